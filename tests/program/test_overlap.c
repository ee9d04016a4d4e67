/* Outputs that would overwrite something: read-only DLPack tensors, and strided ones that share bytes. */
#include "frontend/program/overlap.h"
#include "tests/program/programs.h"

/* DLManagedTensorVersioned, as dlpack.h declares it. */
typedef struct {
    uint32_t major, minor;
    void *manager_ctx, (*deleter)(void *);
    uint64_t flags;
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} managed;

enum { READ_ONLY = 1, IS_COPIED = 2 };

static kn_runner *runner;
static kn_binding *binding;
static kn_error error;
static float memory[32];

static int set_up(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2, 2));
    kn_output("twice", kn_add(x, x));
    kn_output("minus", kn_neg(x));
    runner = runner_for(g, OPTIONS);
    binding = kn_binding_new(runner, NULL, NULL);
    kn_graph_free(g);
    for (int i = 0; i < COUNT_OF(memory); i++) memory[i] = (float)i;
    return !binding;
}

static int tear_down(void **state) {
    (void)state;
    kn_binding_free(binding);
    kn_runner_free(runner);
    return allocations_alive() != 0;
}

static bool bind_view(const char *name, int first, int64_t down, int64_t across, uint64_t flags) {
    int64_t shape[] = {2, 2}, strides[] = {down, across};
    managed m = {1, 3, NULL, NULL, flags, memory + first, 1, 0, 2, 2, 32, 1, shape, strides, 0};
    return kn_bind_dlpack_versioned(binding, *name == 'x' ? KN_INPUTS : KN_OUTPUTS, name, &m, &error);
}

static void expect_failure(bool ok, const char *part) {
    assert_false(ok);
    expect_part(error.message, part);
}

static void a_read_only_tensor_is_only_an_input(void **state) {
    (void)state;
    assert_true(bind_view("x", 0, 2, 1, READ_ONLY) && bind_view("twice", 4, 2, 1, IS_COPIED));
    expect_failure(bind_view("minus", 8, 2, 1, READ_ONLY | IS_COPIED), "output \"minus\" was given a read-only");
    assert_true(kn_binding_run(binding, &error));
    assert_memory_equal(memory + 4, ((float[]){0, 2, 4, 6, 8, 9}), 6 * sizeof(float));
    expect_failure(kn_bind_dlpack_versioned(binding, KN_INPUTS, "x", &(uint32_t){2}, &error), "of version 1, but of 2");
}

static void views_may_interleave_but_not_overlap(void **state) {
    (void)state;
    assert_true(bind_view("x", 0, 6, 3, 0) && bind_view("twice", 1, 6, 3, 0) && bind_view("minus", 11, -6, -3, 0));
    assert_true(kn_binding_run(binding, &error));
    assert_memory_equal(memory, ((float[]){0, 0, -9, 3, 6, -6, 6, 12, -3, 9, 18, -0.0F}), 12 * sizeof(float));

    assert_true(bind_view("minus", 10, 4, 2, 0));
    expect_failure(kn_binding_run(binding, &error), "output \"minus\" overlaps output \"twice\"");
    assert_true(bind_view("minus", 9, 4, 2, 0));
    expect_failure(kn_binding_run(binding, &error), "output \"minus\" overlaps input \"x\"");
    expect_failure(bind_view("minus", 20, 1, 1, 0), "output \"minus\" overlaps itself");
    expect_failure(bind_view("minus", 20, INT64_MAX / 4, INT64_MAX / 4, 0), "out of the address space");
}

enum { BYTES = 1024 };

/* Adds 1 to the count of each byte of each element. */
static strided random_view(uint64_t *seed, char *counts) {
    strided x = {counts + BYTES / 2 + (int)(next_unit(seed) * 24), {.rank = 2}, 1 << (int)(next_unit(seed) * 3), {0}};
    for (int d = 0; d < 2; d++) {
        x.shape.dims[d] = 1 + (int)(next_unit(seed) * 3);
        x.strides[d] = ((int)(next_unit(seed) * 15) - 7) * x.element_bytes;
    }
    for (int i = 0; i < x.shape.dims[0]; i++)
        for (int j = 0; j < x.shape.dims[1]; j++)
            for (int k = 0; k < x.element_bytes; k++) x.data[i * x.strides[0] + j * x.strides[1] + k]++;
    return x;
}

static void overlaps_agree_with_counting_bytes(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        char first[BYTES] = {0}, second[BYTES] = {0};
        strided a = random_view(&seed, first), b = random_view(&seed, second);
        bool within = false, between = false;
        for (int i = 0; i < BYTES; i++) {
            within |= first[i] > 1;
            between |= first[i] && second[i];
        }
        b.data = first + (b.data - second);
        assert_int_equal(overlap_within(&a), within ? OVERLAPPING : APART);
        assert_int_equal(overlap_between(&a, &b), between ? OVERLAPPING : APART);
    }
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_read_only_tensor_is_only_an_input, set_up, tear_down),
        cmocka_unit_test_setup_teardown(views_may_interleave_but_not_overlap, set_up, tear_down),
        cmocka_unit_test(overlaps_agree_with_counting_bytes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
