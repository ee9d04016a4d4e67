/* Fails each allocation of opening, importing and saving in turn: the error says so, and nothing leaks. */
#include "tests/files/scratch.h"

static long countdown, alive;

static void *allocate(void *context, size_t bytes, size_t alignment) {
    (void)context;
    void *memory = NULL;
    if (countdown-- == 0 || posix_memalign(&memory, alignment, bytes) != 0) return NULL;
    alive++;
    return memory;
}

static void release(void *context, void *memory) {
    (void)context;
    alive--;
    free(memory);
}

static bool use_every_call(void) {
    kn_compile_options reference = KN_COMPILE_DEFAULTS;
    reference.mode = KN_REFERENCE;
    kn_onnx *external = kn_onnx_open(SOURCE_DIR "/tests/onnx/models/external.onnx", &why);
    kn_onnx *many_ops = external ? kn_onnx_open(SOURCE_DIR "/tests/onnx/models/opset_11/model.onnx", &why) : NULL;
    kn_graph *g = many_ops ? kn_onnx_import(many_ops, NULL, &why) : NULL;
    bool ok = g && kn_onnx_save(external, NULL, "saved.onnx", &why) &&
              kn_onnx_check(SOURCE_DIR "/tests/onnx/models/network", &reference, NULL, &why) == KN_ONNX_PASS;
    kn_graph_free(g);
    kn_onnx_free(many_ops);
    kn_onnx_free(external);
    return ok;
}

static void any_allocation_may_fail(void **unused) {
    (void)unused;
    kn_set_allocator(&(kn_allocator){allocate, release, NULL});
    long failing = 0;
    for (bool reached = true; reached; failing++) {
        countdown = failing;
        bool ok = use_every_call();
        reached = countdown < 0;
        if (reached) expect_error(ok, KN_ERROR_MEMORY, "out of memory");
        EXPECT_OK(reached || ok);
        assert_int_equal(alive, 0);
    }
    assert_true(failing > 50);
    assert_int_equal(files_in("."), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return RUN_IN_SCRATCH(tests);
}
