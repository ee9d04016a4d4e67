/* Exports that must fail: each names its cause and leaves the earlier files as they were. */
#include "tests/export/models.h"
#include "tests/export/scratch.h"
#include <signal.h>
#include <sys/resource.h>

#define OLD_HEADER "/* The model \"old\", compiled by Kiln for x86_64 */"

static kn_graph *tiny(void) {
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(2)), kn_parameter("w", kn_ones(g, KN_F32, KN_SHAPE(2)))));
    return g;
}

static void expect_failure(kn_graph *g, const char *path, const kn_export_options *options, const char *part) {
    kn_error error;
    write_text("old.o", "object");
    write_text("old.h", OLD_HEADER);
    assert_false(kn_export(g, path, options, &error));
    if (!strstr(error.message, part)) fail_msg("the error is: %s\nbut should hold: %s", error.message, part);
    assert_false(kn_export(g, path, options, NULL));
    expect_command("test \"$(cat old.o old.h; ls -A | tr -d '\\n')\" = 'object" OLD_HEADER "old.hold.o'");
    kn_graph_free(g);
}

static void bad_targets(void **state) {
    (void)state;
    const char *const cases[][3] = {{"", NULL, "unknown target \"\""},
                                    {"sparc-sun-solaris", NULL, "unknown target"},
                                    {"x86_64-pc-window-msvc", NULL, "the nearest is x86_64-windows-msvc"},
                                    {"thumbv7m-none-eabihf", NULL, "the nearest is thumbv7em-none-eabihf"},
                                    {"x86_64-linux-gnux32", NULL, "unknown target"},
                                    {"x86_64-linux-msvc", NULL, "unknown target"},
                                    {"x86_64-", NULL, "unknown target"},
                                    {"i686-linux-gnu", NULL, "unknown target"},
                                    {"thumbv7em", NULL, "unknown target"},
                                    {"aarch64-none", NULL, "unknown target"},
                                    {"arm-linux-gnueabi", NULL, "the nearest is armv7-linux-gnueabihf"},
                                    {"x86_64", "pentium4", "unknown CPU \"pentium4\""},
                                    {"x86_64", "skylake-avx51", "the nearest is skylake-avx512"},
                                    {"x86_64", "x86-64-v2+avxvnni", "needs a CPU with avx2"},
                                    {"x86_64", "x86-64-v3+sve", "has +avxvnni"},
                                    {"aarch64", "x86-64-v3", "unknown CPU \"x86-64-v3\" for aarch64"},
                                    {"aarch64", "cortex-a53,cortex-a76", "only an export for x86-64 takes a list"},
                                    {"arm-none-eabi", "cortex-a53", "unknown CPU"},
                                    {"arm-none-eabi", "cortexm55", "the nearest is cortex-m55"},
                                    {"arm-none-eabihf", "cortex-m3", "has no floating-point unit"},
                                    {"x86_64", "x86-64-v2,", "unknown CPU \"\""},
                                    {"x86_64", "x86-64-v2,native", "cannot hold native"},
                                    {"riscv32", "rv64gc", "start with rv32i"},
                                    {"riscv32", "rv", "start with rv32i"},
                                    {"riscv32", "rv32imq", "unknown extension \"q\""},
                                    {"riscv32", "rv32im_", "unknown extension \"\""},
                                    {"riscv32", "sifive-u74", "unknown CPU"},
                                    {"riscv64", "rv64imac", "needs the extension d"},
                                    {"wasm32", "native", "unknown CPU \"native\""},
                                    {NULL, "", "unknown CPU \"\""}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        kn_compile_options compile = KN_COMPILE_DEFAULTS;
        kn_export_options options = KN_EXPORT_DEFAULTS;
        options.target = cases[i][0];
        compile.cpu = cases[i][1];
        options.compile = &compile;
        expect_failure(tiny(), "old.o", &options, cases[i][2]);
    }
}

static void bad_arguments(void **state) {
    (void)state;
    expect_failure(NULL, "old.o", NULL, "the graph is NULL");
    expect_failure(tiny(), NULL, NULL, "needs a file name");
    expect_failure(tiny(), "./", NULL, "needs a file name");
    expect_failure(tiny(), "old.h", NULL, "give the object's name");
    expect_failure(tiny(), "missing/old.o", NULL, "missing/old.o");
    expect_failure(tiny(), "old.o", &(kn_export_options){0}, "initialiser");
    kn_export_options options = KN_EXPORT_DEFAULTS;
    for (const char *const *name = (const char *[]){"", "a-b", "2x", "_x", "kn", "KN_x", NULL}; *name; name++) {
        options.name = *name;
        expect_failure(tiny(), "old.o", &options, "must be a C identifier");
    }
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    compile.mode = KN_REFERENCE;
    options.compile = &compile;
    expect_failure(tiny(), "old.o", &options, "the reference mode");
}

static void bad_models(void **state) {
    (void)state;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    kn_graph *g = tiny();
    kn_matmul(kn_input(g, "a", KN_F32, KN_SHAPE(2, 3)), kn_input(g, "b", KN_F32, KN_SHAPE(4, 5)));
    expect_failure(g, "old.o", NULL, "matmul");
    for (const char *const *name = (const char *[]){"old_init", "class", NULL}; *name; name++) {
        kn_value x = kn_input(g = tiny(), "x", KN_F32, KN_SHAPE(2)), result;
        kn_extern_options call = KN_EXTERN_DEFAULTS;
        call.operand_count = 1;
        call.operands = &x;
        kn_output("z", kn_extern(g, *name, NULL, NULL, &call, &result));
        expect_failure(g, "old.o", NULL, "cannot be exported");
    }
    options.target = "wasm32";
    kn_output("big", kn_neg(kn_input(g = tiny(), "huge", KN_F32, KN_SHAPE(1 << 15, 1 << 15))));
    expect_failure(g, "old.o", &options, "a 32-bit target");
}

static void bad_weights(void **state) {
    (void)state;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.embed_weights = true;
    expect_failure(small_mlp_step(), "old.o", &options, "entry \"run\" updates the weights");
    kn_graph *g = tiny();
    kn_output("z", kn_loaded_parameter(g, "table", KN_F32, KN_SHAPE(3)));
    expect_failure(g, "old.o", &options, "\"table\" (f32[3]) is missing");
    kn_output("z", kn_sum(kn_loaded_parameter(g = tiny(), "huge", KN_F32, KN_SHAPE(1 << 29))));
    expect_failure(g, "old.o", &options, "an object holds");
    options.weights_path = "missing/old.safetensors";
    expect_failure(tiny(), "old.o", &options, "missing/old.safetensors");
    for (const char *const *path = (const char *[]){"old.o", "./old.h", NULL}; *path; path++) {
        options.weights_path = *path;
        expect_failure(tiny(), "old.o", &options, "a file of their own");
    }
    kn_weights *weights = kn_weights_new(0);
    assert_true(kn_weights_set(weights, &(kn_tensor){"w", KN_F32, KN_SHAPE(3), (float[3]){0}}, NULL));
    options.weights = weights;
    options.weights_path = NULL;
    expect_failure(tiny(), "old.o", &options, "f32[3]");
    kn_weights_free(weights);
}

/* One of the two files fits under the limit, and the other does not. */
static void a_full_disk_replaces_neither_file(void **state) {
    (void)state;
    struct rlimit before;
    struct stat object, header;
    expect_export(tiny(), "old.o", NULL);
    assert_int_equal(stat("old.o", &object) | stat("old.h", &header) | getrlimit(RLIMIT_FSIZE, &before), 0);
    off_t larger = object.st_size > header.st_size ? object.st_size : header.st_size;
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)larger - 1, before.rlim_max}), 0);
    expect_failure(tiny(), "old.o", NULL, "old.");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    use_guarded_allocator();
    kn_export_options options = KN_EXPORT_DEFAULTS;
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    compile.cpu = "x86-64-v2,x86-64-v3";
    options.target = "x86_64";
    options.compile = &compile;
    options.embed_weights = true;

    kn_graph *g = tiny();
    long of_graph = allocations_alive();
    for (long count = 0;; count++) {
        kn_error error;
        fail_allocation_after(count);
        bool ok = kn_export(g, "old.o", &options, &error);
        assert_int_equal(allocations_alive(), of_graph);
        if (ok && !an_allocation_failed()) break;
        if (!ok) assert_int_equal(error.status, KN_ERROR_MEMORY);
    }
    kn_graph_free(g);
    kn_set_allocator(NULL);
}

static void only_kilns_own_header_is_replaced(void **state) {
    (void)state;
    kn_error error;
    kn_graph *g = tiny();
    write_text("own.h", "int by_hand(void);");
    assert_false(kn_export(g, "own.o", NULL, &error));
    assert_non_null(strstr(error.message, "own.h"));
    expect_command("grep -q by_hand own.h && test ! -e own.o && rm own.h");
    assert_true(kn_export(g, "own.o", NULL, &error));
    expect_export(g, "own.o", NULL);
    expect_command("rm own.o own.h");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bad_targets),
                                       cmocka_unit_test(bad_arguments),
                                       cmocka_unit_test(bad_models),
                                       cmocka_unit_test(bad_weights),
                                       cmocka_unit_test(only_kilns_own_header_is_replaced),
                                       cmocka_unit_test(a_full_disk_replaces_neither_file),
                                       cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
