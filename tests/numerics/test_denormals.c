/* Subnormals are kept unless the option says otherwise, and the caller's floating-point mode is left alone. */
#include "runtime/host/float_mode.h"
#include "tests/program/programs.h"
#include <float.h>

enum { COUNT = 1 << 17 }; /* enough for several tasks */

static void expect_subnormals(kn_mode mode, bool flushed) {
    static float x[COUNT], scaled[COUNT];
    for (int i = 0; i < COUNT; i++) x[i] = i % 2 ? 0x1p-120F : 0x1p-130F;
    kn_graph *g = kn_graph_new();
    kn_value factors = kn_constant(g, KN_F32, KN_SHAPE(2), (float[]){0x1p20F, 0x1p-10F});
    kn_output("scaled", kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(COUNT / 2, 2)), factors));
    kn_output("folded", kn_square(kn_full(g, KN_F64, KN_SHAPE(1), 0x1p-520)));
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.mode = mode;
    options.flush_denormals = flushed;
    kn_runner *runner = runner_for(g, options);
    double folded;
    float_mode own = enter_float_mode(!flushed); /* the caller's mode makes no difference */
    bool ran = kn_run(runner, (const void *[]){x}, (void *[]){scaled, &folded}, NULL);
    leave_float_mode(own);
    assert_true(ran);
    for (int i = 0; i < COUNT; i++) assert_true(scaled[i] == (flushed ? 0 : i % 2 ? 0x1p-130F : 0x1p-110F));
    assert_true(folded == (flushed ? 0 : 0x1p-1040));
    volatile float smallest = FLT_MIN, half = smallest / 2;
    assert_true(half * 2 == FLT_MIN);
    kn_runner_free(runner);
    kn_graph_free(g);
}

static void each_mode_follows_the_option(void **state) {
    (void)state;
    for (kn_mode mode = KN_FUSED; mode <= KN_REFERENCE; mode++) {
        expect_subnormals(mode, true);
        expect_subnormals(mode, false); /* on the same workers */
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_mode_follows_the_option)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
