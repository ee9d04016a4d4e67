/* Casts between all real types and the roundings to whole numbers, compiled, against long double arithmetic. */
#include "ir/graph/build.h"
#include "tests/support/expect.h"

enum { COUNT = (1 << 16) + 3, REAL_TYPES = KN_F64 + 1 };

static long double value_at(const kn_tensor *t, int64_t i) {
    scalar x = scalar_load(t->dtype, t->data, i);
    if (dtype_is_inexact(t->dtype)) return x.f;
    return dtype_is_signed(t->dtype) ? (long double)x.i : (long double)x.u;
}

static long double nearest_float(long double x, kn_dtype to) {
    int digits = to == KN_F16 ? 11 : to == KN_BF16 ? 8 : to == KN_F32 ? 24 : 53;
    int largest_exponent = to == KN_F16 ? 15 : to == KN_F64 ? 1023 : 127;
    if (x == 0 || !isfinite(x)) return x;
    int last_place = (int)max64(ilogbl(x), 1 - largest_exponent) - digits + 1;
    long double rounded = ldexpl(rintl(ldexpl(x, -last_place)), last_place);
    return rounded != 0 && ilogbl(rounded) > largest_exponent ? x * INFINITY : rounded;
}

static long double cast_of(long double x, kn_dtype from, kn_dtype to) {
    if (to == KN_BOOL) return x != 0;
    if (dtype_is_inexact(to)) return nearest_float(x, to);
    long double span = ldexpl(1, dtype_bits(to)), lowest = dtype_is_signed(to) ? -span / 2 : 0;
    if (dtype_is_inexact(from)) return isnan(x) ? 0 : fminl(fmaxl(truncl(x), lowest), lowest + span - 1) + 0.0L;
    x = fmodl(x, span) + 0.0L;
    return x < lowest ? x + span : x >= lowest + span ? x - span : x;
}

/* Every pattern of a narrow type. Wider ones end in a tie at a random place, or one bit to either side of it. */
static tensors interesting_values(kn_dtype dtype) {
    tensors input = {0};
    char *data = add_tensor(&input, "x", dtype, KN_SHAPE(COUNT));
    size_t bytes = kn_dtype_size(dtype);
    uint64_t state = dtype;
    for (int64_t i = 0; i < COUNT; i++) {
        uint64_t bits = next_random(&state);
        if (dtype == KN_F64 && i % 4)
            bits = (bits & ~(UINT64_C(0x7ff) << 52)) | (860 + next_random(&state) % 300) << 52;
        bits &= UINT64_MAX << next_random(&state) % (8 * bytes);
        if (!dtype_is_inexact(dtype)) bits >>= next_random(&state) % 2 * (next_random(&state) % 64);
        bits = dtype == KN_BOOL ? (uint64_t)i % 2 : bytes <= 2 ? (uint64_t)i : bits + (uint64_t)(i % 3) - 1;
        memcpy(data + (size_t)i * bytes, &bits, bytes);
    }
    return input;
}

static void expect_same(long double got, long double want, long double x, const char *what, kn_dtype from) {
    if (isnan(want) ? !isnan(got) : got != want || !signbit(got) != !signbit(want))
        fail_msg("%s of the %s %La is %La, not %La", what, kn_dtype_name(from), x, got, want);
}

static void check_casts_from(kn_dtype from) {
    static const ir_op roundings[] = {IR_FLOOR, IR_CEIL, IR_ROUND, IR_TRUNC};
    static long double (*const by_libm[])(long double) = {floorl, ceill, rintl, truncl};
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", from, KN_SHAPE(COUNT));
    for (kn_dtype to = KN_BOOL; to <= KN_F64; to++) kn_output(kn_dtype_name(to), kn_cast(x, to));
    for (int k = 0; k < COUNT_OF(roundings) && from >= KN_F32; k++)
        kn_output(ir_ops[roundings[k]].name, ir_unary(roundings[k], x));
    tensors input = interesting_values(from), results[2];
    setting plainest = FUSED;
#ifdef __x86_64__
    plainest.cpu = "x86-64";
#endif
    assert_true(run_graph(g, FUSED, &input, 1, &results[0], NULL));
    assert_true(run_graph(g, plainest, &input, 1, &results[1], NULL));
    for (int64_t i = 0; i < (kn_dtype_size(from) == 1 ? 256 : COUNT); i++)
        for (int k = 0; k < results[0].count; k++) {
            long double given = value_at(input.at, i);
            long double want = k < REAL_TYPES ? cast_of(given, from, (kn_dtype)k) : by_libm[k - REAL_TYPES](given);
            for (int cpu = 0; cpu < 2; cpu++)
                expect_same(value_at(&results[cpu].at[k], i), want, given, results[0].at[k].name, from);
        }
    free_tensors(&input);
    free_tensors(&results[0]);
    free_tensors(&results[1]);
    kn_graph_free(g);
}

static void casts_round_once_and_saturate(void **state) {
    (void)state;
    for (kn_dtype from = KN_BOOL; from <= KN_F64; from++) check_casts_from(from);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(casts_round_once_and_saturate)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
