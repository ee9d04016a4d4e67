/* Each allocation fails in turn while a program is checked, tapped, profiled, drawn and bound. */
#include "tests/program/programs.h"
#include <stdatomic.h>
#include <stdlib.h>

static bool go_on(const kn_tensor *value, void *context) {
    (void)value, (void)context;
    return true;
}

static bool use_everything(kn_error *error) {
    kn_graph *g = kn_graph_new();
    if (!g) return error_no_memory(error);
    kn_output("y", kn_tap(kn_sqrt(kn_input(g, "x", KN_F32, KN_SCALAR)), "root"));
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.check_finite = options.profile = true;
    options.tap = go_on;
    char *dot = kn_show(g, KN_STAGE_DOT, NULL, error);
    kn_program *program = dot ? kn_compile(g, &options, error) : NULL;
    kn_runner *runner = kn_runner_new(program, NULL, error);
    kn_binding *binding = kn_binding_new(runner, NULL, error);
    bool ok = kn_bind(binding, KN_INPUTS, &(kn_tensor){"x", KN_F32, KN_SCALAR, &(float){9}}, error) &&
              kn_binding_run(binding, error);
    if (ok) assert_float_equal(*(const float *)kn_binding_output(binding, "y")->data, 3, 0);
    kn_binding_free(binding);
    kn_runner_free(runner);
    kn_program_free(program);
    kn_free(dot);
    kn_graph_free(g);
    return ok;
}

static void a_failed_allocation_is_an_error_and_no_leak(void **state) {
    (void)state;
    use_guarded_allocator();
    for (long failing = 0; an_allocation_failed(); failing++) {
        kn_error error = {0};
        fail_allocation_after(failing);
        if (!use_everything(&error)) assert_int_equal(error.status, KN_ERROR_MEMORY);
        assert_int_equal(allocations_alive(), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_failed_allocation_is_an_error_and_no_leak)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
