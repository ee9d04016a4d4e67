/* Fails each allocation of saving and loading in turn: the error says so, and nothing leaks or is left on the disk. */
#include "tests/files/scratch.h"

static bool use_every_file(kn_weights *weights, kn_weights *state, kn_graph *caller) {
    static const double data[1000];
    const kn_tensor given[] = {{"w", KN_F64, KN_SHAPE(3), data}, {"z", KN_C128, KN_SHAPE(2), data}};
    kn_graph *sample = kn_graph_load(SOURCE_DIR "/tests/files/sample.kiln", &why), *back = NULL;
    char *source = NULL;
    bool ok = sample && kn_tensors_save(2, given, "t", &why) && kn_weights_load(weights, "t", &why) &&
              kn_tensors_save(1, given, "t.npy", &why) && kn_weights_load_as(state, "s", "t.npy", &why) &&
              kn_weights_set_metadata(weights, "k", "v", &why) && kn_checkpoint_save(weights, state, NULL, "c", &why) &&
              kn_checkpoint_load(weights, state, NULL, "c", &why) && kn_graph_set_weights(sample, weights, &why);
    if (ok) {
        kn_call(caller, sample, 1, (kn_value[]){kn_input(caller, "x", KN_F32, KN_SHAPE(2, 3))}, NULL);
        kn_output("large", kn_constant(caller, KN_F64, KN_SHAPE(COUNT_OF(data)), data));
        ok = kn_graph_save(caller, "g.kiln", &why) && (back = kn_graph_load("g.kiln", &why)) &&
             (source = kn_graph_text(back, &why));
    }
    kn_free(source);
    kn_graph_free(sample);
    kn_graph_free(back);
    return ok;
}

static void any_allocation_may_fail(void **unused) {
    (void)unused;
    use_guarded_allocator();
    long failing = 0;
    for (bool reached = true; reached; failing++) {
        fail_allocation_after(-1);
        kn_weights *weights = kn_weights_new(0), *state = kn_weights_new(0);
        kn_graph *caller = kn_graph_new();
        fail_allocation_after(failing);
        bool ok = use_every_file(weights, state, caller);
        reached = an_allocation_failed();
        if (reached) expect_error(ok, KN_ERROR_MEMORY, "out of memory");
        EXPECT_OK(reached || ok);
        kn_weights_free(weights);
        kn_weights_free(state);
        kn_graph_free(caller);
        assert_int_equal(allocations_alive(), 0);
    }
    assert_true(failing > 50);
    assert_int_equal(files_in("."), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return RUN_IN_SCRATCH(tests);
}
