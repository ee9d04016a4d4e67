/* Sorts and selections at the lengths where their method changes, against the reference's qsort. */
#include "ir/graph/build.h"
#include "tests/support/expect.h"

typedef enum pattern { RANDOM, RISING, FALLING, FEW_VALUES, EXTREMES, PATTERN_COUNT } pattern;

static double number_for(pattern p, int64_t i, uint64_t *state) {
    static const double extremes[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-40, -1e-40, 1, 1 + 1e-12, -1, 3e38};
    switch (p) {
    case RANDOM: return ldexp(next_unit(state) - 0.5, (int)(next_random(state) % 66));
    case RISING: return (double)i;
    case FALLING: return (double)-i;
    case FEW_VALUES: return (double)(next_random(state) % 3);
    default: return extremes[next_random(state) % COUNT_OF(extremes)];
    }
}

/* A row for each pattern. The keys are cast from f64, which saturates, so integers reach both their limits. */
static void check_rows(kn_dtype type, int64_t length, int64_t count, const char *cpu) {
    kn_graph *g = kn_graph_new();
    kn_value keys = kn_cast(kn_input(g, "x", KN_F64, KN_SHAPE(PATTERN_COUNT, length)), type), largest;
    kn_topk(keys, count, 1, &largest);
    kn_output("largest", largest);
    kn_output("smallest", kn_narrow(kn_argsort(keys, 1, false), 1, 0, count));

    tensors inputs = random_inputs(g, 0), want, got;
    uint64_t state = (uint64_t)length;
    for (int64_t i = 0; i < PATTERN_COUNT * length; i++)
        set_number(&inputs.at[0], i, number_for((pattern)(i / length), i % length, &state));

    kn_error error = {0};
    if (!run_graph(g, REFERENCE, &inputs, 1, &want, &error) ||
        !run_graph(g, (setting){.mode = KN_FUSED, .cpu = cpu, .threads = 2}, &inputs, 1, &got, &error) ||
        !results_agree(&want, &got, 0, &error))
        fail_msg("%d of %d %s: %s", (int)count, (int)length, kn_dtype_name(type), error.message);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    kn_graph_free(g);
}

static void every_type_keeps_its_order(void **state) {
    (void)state;
    for (kn_dtype type = KN_BOOL; type <= KN_F64; type++) {
        check_rows(type, 70, 70, NULL);
        check_rows(type, 333, 7, NULL);
    }
}

static void every_method_agrees(void **state) {
    (void)state;
    static const int sizes[][2] = {{1, 1},    {2, 2},    {3, 2},     {17, 17},     {64, 64},   {65, 3},
                                   {129, 32}, {1000, 1}, {1000, 33}, {1281, 1281}, {50003, 50}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        check_rows(KN_F32, sizes[i][0], sizes[i][1], NULL);
        check_rows(KN_F64, sizes[i][0], sizes[i][1], NULL);
#if defined(__x86_64__)
        check_rows(KN_F32, sizes[i][0], sizes[i][1], "x86-64");
#endif
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_type_keeps_its_order),
                                       cmocka_unit_test(every_method_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
