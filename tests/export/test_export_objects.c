#include "tests/export/models.h"
#include "tests/support/expect.h"
#include "tests/support/exported.h"

static void a_training_step_has_the_bits_of_the_jit(void **state) {
    (void)state;
    kn_graph *g = small_mlp_step();
    expect_export_matches(g);
    kn_graph_free(g);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_training_step_has_the_bits_of_the_jit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
