/* Exports for CUDA in front of real compilers and linkers, and the options that they refuse. */
#include "runtime/memory.h"
#include "tests/cuda/export/models.h"
#include "tests/export/scratch.h"

#define STRICT " -Wall -Wextra -pedantic -Wshadow -Wconversion -Werror "

static kn_compile_options compile;

static kn_export_options usual_options(void) {
    kn_export_options options = KN_EXPORT_DEFAULTS;
    compile = for_cuda(KN_MATMUL_AUTO);
    options.compile = &compile;
    return options;
}

/* Its inputs are called like what the header's own code uses. */
static kn_graph *awkward_sum(void) {
    kn_graph *g = kn_graph_new();
    kn_value sum = kn_parameter("one", kn_ones(g, KN_F32, KN_SCALAR));
    const char *const names[] = {"inputs_", "sum_run_indexed", "instance"};
    for (int i = 0; i < COUNT_OF(names); i++) sum = kn_add(sum, kn_input(g, names[i], KN_F32, KN_SCALAR));
    kn_output("outputs", sum);
    return g;
}

static void write_user(void) {
    write_text("main.c", "#include \"sum.h\"\n"
                         "#include \"outside.h\"\n"
                         "int halve(const void *const *in, void *const *out, void *context) {\n"
                         "    return !in || !out || context;\n"
                         "}\n"
                         "int main(void) {\n"
                         "    static char memory[SUM_TOTAL_BYTES(1)];\n"
                         "    const float x[3] = {2, 3, 4};\n"
                         "    float y = 0;\n"
                         "    sum_instance m = sum_instance_in(memory, NULL);\n"
                         "    int status = sum_init(&m, 0);\n"
                         "    if (!status) status = sum_run(&m, x, x + 1, x + 2, &y);\n"
                         "    printf(\"%g %d %s\\n\", y, status == SUM_NO_GPU, sum_error_text(&m, status));\n"
                         "    sum_release(&m);\n"
                         "    return outside_prepare(NULL) != OUTSIDE_BAD_BLOCK;\n"
                         "}\n");
}

static void two_headers_compile_as_c99_and_cpp_and_need_only_the_driver(void **state) {
    (void)state;
    kn_export_options options = usual_options();
    kn_export_report report = KN_EXPORT_REPORT_DEFAULTS;
    options.report = &report;
    expect_export(with_extern(NULL), "outside.o", &options);
    expect_export(awkward_sum(), "sum.o", &options);
    assert_string_equal(report.link_line, "cc main.c sum.o -ldl");
    assert_true(report.device_bytes >= 4 && report.flash_bytes > 100 && !report.stack_bytes);
    expect_command("test -z \"$(nm -u sum.o)\" && ! nm -g sum.o | grep -v ' T sum_'");

    write_user();
    expect_command("c++ -std=c++11" STRICT "-x c++ main.c -x none sum.o outside.o -ldl -o user");
    expect_command("test \"$(./user)\" = '10 0 no error'");
    expect_command("cc -std=c99 -O2" STRICT "main.c sum.o outside.o -ldl -o user");
    expect_command("test \"$(./user)\" = '10 0 no error'");
    expect_command(
        "touch libcuda.so.1 && LD_LIBRARY_PATH=. ./user | grep -q \"^0 1 NVIDIA's driver is not installed\"");

    expect_command("sed 's/KN_CUDA_TEXT != 0x/KN_CUDA_TEXT != 1 + 0x/' outside.h > older.h");
    expect_command("cc -E -include sum.h older.h 2>&1 >/dev/null | grep -q 'different versions of Kiln'");
    expect_export(doubled_rows(), "other.o", &(kn_export_options){sizeof options, &compile, .name = "sum"});
    expect_command("cc main.c other.o outside.o -ldl 2>&1 | grep -q 'sum_data_'");
}

static void the_host_may_be_a_jetson(void **state) {
    (void)state;
    kn_export_options options = usual_options();
    options.target = "aarch64-linux-gnu";
    compile.matmul = KN_MATMUL_BLAS;
    expect_export(wide_product(), "jetson.o", &options);
    expect_command("readelf -h jetson.o | grep -q AArch64 && grep -q '^.target sm_' jetson.o");
    expect_command("grep -q 'driver and cuBLAS\\.$' jetson.h");
}

static void expect_refused(const char *entry, const kn_export_options *options, const char *part) {
    kn_error error;
    kn_graph *g = small_mlp_step();
    assert_false(kn_export_entries(1, &(kn_entry){.name = entry, .graph = g}, "refused.o", options, &error));
    if (!strstr(error.message, part)) fail_msg("%s", error.message);
    assert_int_not_equal(access("refused.h", F_OK), 0);
    kn_graph_free(g);
}

static void what_means_nothing_on_a_gpu_is_refused_by_name(void **state) {
    (void)state;
    const char *const targets[] = {"wasm32", "x86_64-windows-msvc", "aarch64-linux-android", "riscv64-linux-gnu"};
    kn_export_options options = usual_options();
    for (int i = 0; i < COUNT_OF(targets); i++) {
        options.target = targets[i];
        expect_refused("run", &options, targets[i]);
    }

    options = usual_options();
    expect_refused("fetch", &options, "refused_fetch");
    options.embed_weights = true;
    expect_refused("run", &options, "updates the weights");
    options.ram_budget = 1 << 20;
    expect_refused("run", &options, "RAM budget");
    compile.cpu = "x86-64-v2,x86-64-v3";
    expect_refused("run", &options, "no CPU");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_headers_compile_as_c99_and_cpp_and_need_only_the_driver),
                                       cmocka_unit_test(the_host_may_be_a_jetson),
                                       cmocka_unit_test(what_means_nothing_on_a_gpu_is_refused_by_name)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
