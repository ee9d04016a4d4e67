/* Exported headers in front of real C and C++ compilers. */
#include "runtime/memory.h"
#include "tests/export/models.h"
#include "tests/export/scratch.h"

#define STRICT " -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror "

static void the_name_comes_from_the_file(void **state) {
    (void)state;
    const char *const cases[][3] = {{"./my model-v1.2.obj", "my model-v1.2.h", "my_model_v1_2_run"},
                                    {"3d", "3d.h", "model_3d_run"},
                                    {"kn.o", "kn.h", "model_kn_run"},
                                    {"\xc3\xa9.o", "\xc3\xa9.h", "model_run"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char command[256];
        expect_export(with_extern(NULL), cases[i][0], NULL);
        snprintf(command, sizeof command, "grep -q '^int %s(' '%s' && nm '%s' | grep -q ' T %s$'", cases[i][2],
                 cases[i][1], cases[i][0], cases[i][2]);
        expect_command(command);
    }
}

static void an_entry_may_have_hundreds_of_arguments(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value sum = kn_scalar(g, 0);
    for (int i = 0; i < 200; i++) {
        char name[16];
        snprintf(name, sizeof name, "x%d", i);
        sum = kn_add(sum, kn_input(g, name, KN_F64, KN_SCALAR));
    }
    kn_output("sum", sum);
    expect_export(g, "many.o", NULL);
    write_text("user.c",
               "#include \"many.h\"\n"
               "int main(void) {\n"
               "    static _Alignas(MANY_ALIGNMENT) char memory[MANY_TOTAL_BYTES(1)];\n"
               "    many_instance m = many_instance_in(memory, NULL);\n"
               "    double x[200], sum;\n"
               "    const void *inputs[200];\n"
               "    for (int i = 0; i < 200; i++) x[i] = i, inputs[i] = x + i;\n"
               "    return many_init(&m, 0) || many_run_indexed(&m, inputs, (void *[]){&sum}) || sum != 19900;\n"
               "}\n");
    expect_command("cc" STRICT "user.c many.o -o user && ./user");
}

static void objects_are_position_independent_and_show_only_their_names(void **state) {
    (void)state;
    expect_export(small_mlp_step(), "step.o", NULL);
    expect_export(recurrent_cell(), "cell.o", NULL);
    expect_command("cc -shared -nostdlib -Wl,-z,defs,-z,text,--fatal-warnings step.o cell.o -o both.so");
    expect_command("! nm -g --defined-only step.o | grep -v ' T step_'");
}

static void the_header_gives_the_link_line(void **state) {
    (void)state;
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    compile.matmul = KN_MATMUL_BLAS;
    options.compile = &compile;
    options.name = "wide";
    expect_export(wide_product(), "wide-2.obj", &options);
    write_text("main.c", "#include \"wide-2.h\"\nint main(void) { return wide_prepare(NULL) != WIDE_BAD_BLOCK; }\n");
    expect_command("test \"$(nm -u wide-2.obj | tr -d ' ')\" = Ucblas_sgemm");
    expect_command("$(sed -n 's/.*Link with: //p' wide-2.h) -o user && ./user");

    kn_graph *g = kn_graph_new(); /* large enough for BLAS, which another architecture may not have */
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(1024, 1024));
    kn_output("y", kn_matmul(x, x));
    compile.matmul = KN_MATMUL_AUTO;
    options.target = "wasm32";
    expect_export(g, "large.o", &options);
    expect_command("! grep -q blas large.h large.o");
}

/* The stack is painted below the caller's frame, and searched afterwards. */
static void the_report_bounds_the_stack_and_gives_the_memory(void **state) {
    (void)state;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    kn_export_report report = KN_EXPORT_REPORT_DEFAULTS;
    options.report = &report;
    expect_export(small_mlp_step(), "step.o", &options);
    assert_string_equal(report.link_line, "cc main.c step.o");
    write_text("main.c",
               "#include \"step.h\"\n"
               "#include <string.h>\n"
               "#include <ucontext.h>\n"
               "static _Alignas(STEP_ALIGNMENT) char memory[STEP_TOTAL_BYTES(1)], stack[1 << 16];\n"
               "static float x[STEP_RUN_X_COUNT], loss;\n"
               "static int32_t labels[STEP_RUN_LABELS_COUNT];\n"
               "static step_instance m;\n"
               "static int status;\n"
               "static void work(void) { status = step_init(&m, 0) || step_run(&m, x, labels, &loss); }\n"
               "int main(void) {\n"
               "    ucontext_t here, there;\n"
               "    m = step_instance_in(memory, NULL);\n"
               "    memset(stack, 0x5a, sizeof stack);\n"
               "    getcontext(&there);\n"
               "    there.uc_stack.ss_sp = stack, there.uc_stack.ss_size = sizeof stack, there.uc_link = &here;\n"
               "    makecontext(&there, work, 0);\n"
               "    swapcontext(&here, &there);\n"
               "    size_t used = sizeof stack - strspn(stack, \"\\x5a\");\n"
               "    return status || used > STEP_STACK_BYTES || 5 * used < STEP_STACK_BYTES ||\n"
               "           STEP_STACK_BYTES != STACK || sizeof memory != RAM;\n"
               "}\n");
    char command[1200];
    snprintf(command, sizeof command, "%s -DSTACK=%lld -DRAM=%lld -o user && ./user", report.link_line,
             (long long)report.stack_bytes, (long long)report.ram_bytes);
    expect_command(command);
}

static void given_weights_are_loaded_and_stored_states_come_first(void **state) {
    (void)state;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    kn_weights *weights = kn_weights_new(0);
    assert_true(kn_weights_set(weights, &(kn_tensor){"gain", KN_F32, KN_SCALAR, (float[]){3}}, NULL));
    assert_true(kn_weights_set(weights, &(kn_tensor){"mean", KN_F64, KN_SCALAR, (double[]){5}}, NULL));
    options.weights = weights;
    for (int embed = 0; embed < 2; embed++) {
        kn_graph *g = kn_graph_new();
        kn_value one = kn_ones(g, KN_F32, KN_SCALAR);
        kn_output("y", kn_mul(kn_parameter("gain", one), kn_state("mean", one)));
        assert_true(kn_graph_set_weights(g, weights, NULL));
        options.embed_weights = embed;
        options.weights_path = embed ? NULL : "apart.safetensors";
        expect_export(g, embed ? "inside.o" : "apart.o", &options);
    }
    kn_weights_free(weights);
    expect_command("grep -q 'Then load the weights' apart.h && ! grep -q 'apart_init(' apart.h");
    write_text("user.c", "#include \"inside.h\"\n"
                         "int main(void) {\n"
                         "    static _Alignas(INSIDE_ALIGNMENT) char memory[INSIDE_TOTAL_BYTES(1)];\n"
                         "    inside_instance m = inside_instance_in(memory, NULL);\n"
                         "    float y;\n"
                         "    return inside_init(&m, 0) || inside_run(&m, &y) || y != 15;\n"
                         "}\n");
    expect_command("cc" STRICT "user.c inside.o -o user && ./user");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_name_comes_from_the_file),
                                       cmocka_unit_test(an_entry_may_have_hundreds_of_arguments),
                                       cmocka_unit_test(objects_are_position_independent_and_show_only_their_names),
                                       cmocka_unit_test(given_weights_are_loaded_and_stored_states_come_first),
                                       cmocka_unit_test(the_header_gives_the_link_line),
                                       cmocka_unit_test(the_report_bounds_the_stack_and_gives_the_memory)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
