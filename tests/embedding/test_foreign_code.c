/* Code that this process must not run: another user's, or another CPU's. */
#include "frontend/program/driver.h"
#include "tests/cli/shell.h"
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static kn_graph *doubling(void) {
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_affine(kn_input(g, "x", KN_F32, KN_SHAPE(4)), 2, 0));
    return g;
}

static bool hits_cache(void) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cache = true;
    kn_graph *g = doubling();
    kn_program *program = kn_compile(g, &options, NULL);
    assert_non_null(program);
    bool hit = kn_program_was_cached(program);
    kn_program_free(program);
    kn_graph_free(g);
    return hit;
}

static void an_entry_that_others_control_is_replaced(void **state) {
    (void)state;
    static const char *const changes[] = {"chmod g+w cache/*", "chmod o+w cache/*",
                                          "entry=$(echo cache/*) && mv $entry moved && ln -s ../moved $entry",
                                          "entry=$(echo cache/*) && rm $entry && mkfifo $entry", "chown 12345 cache/*"};
    umask(0); /* Kiln's own entries have to be trusted all the same */
    assert_false(hits_cache());
    int count = COUNT_OF(changes) - (geteuid() != 0); /* only root can give a file away */
    for (int i = 0; i < count; i++) {
        assert_true(hits_cache());
        shell(0, changes[i]);
        assert_false(hits_cache());
    }
    assert_true(hits_cache());
}

/* The target is changed by hand, since this machine may run every CPU that has a name. None has x86's XOP and ARM's
 * SVE. */
static void a_cpu_that_the_machine_lacks_is_refused(void **state) {
    (void)state;
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cpu = "native";
    kn_error error = {0};
    driver d;
    assert_true(driver_init(&d, &options, NULL, &error));
    snprintf(d.target.features, sizeof d.target.features, "+xop,+sve");
    kn_graph *g = doubling();
    assert_null(program_compile(&d, 1, &(kn_entry){.name = "run", .graph = g}, &error));
    assert_int_equal(error.status, KN_ERROR_UNSUPPORTED);
    expect_text(error.message, "this machine cannot run code for the CPU");
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_entry_that_others_control_is_replaced),
                                       cmocka_unit_test(a_cpu_that_the_machine_lacks_is_refused)};
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
