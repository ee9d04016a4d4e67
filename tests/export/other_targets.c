/* Links exported objects for other machines, runs them under QEMU, Wine or Node, and compares with the reference.
 * An argument picks the tests whose names match that pattern, and a second sets how many random graphs each takes. */
#include "runtime/weights.h"
#include "tests/export/all_ops.h"
#include "tests/export/driver/last_operand.h"
#include "tests/export/keyword_spotter.h"
#include "tests/export/machines.h"
#include "tests/export/models.h"
#include "tests/export/scratch.h"
#include "tests/random/generator.h"
#include "tests/support/exported.h"

enum { INPUT_SEED = 11, NOT_EMULATED = -100 };

typedef enum thoroughness {
    LINKED,
    MODELS,     /* inference, int8 and training */
    QUANTIZED,  /* and random quantised graphs */
    EVERY_TYPE, /* and each op with each type */
    RANDOM      /* and random graphs */
} thoroughness;

static const struct tested_machine {
    thoroughness thoroughness;
    machine machine;
} machines[] = {
    {RANDOM, {"aarch64-linux-gnu", "generic", ON_AARCH64("cortex-a53")}},
    {QUANTIZED, {"aarch64-linux-gnu", "cortex-a76", ON_AARCH64("cortex-a76")}},
    {QUANTIZED, {"aarch64-linux-gnu", "generic+dotprod+bf16", ON_AARCH64("max")}},
    {RANDOM, {"armv7-linux-gnueabihf", "generic", ON_ARMV7("cortex-a8")}},
    {MODELS, {"armv7-linux-gnueabihf", "cortex-a7", ON_ARMV7("cortex-a7")}},
    {EVERY_TYPE, {"riscv64-linux-gnu", "rv64gc", ON_RISCV64("")}},
    {RANDOM, {"riscv64-linux-gnu", "rv64gcv", ON_RISCV64(WITH_VECTORS)}},
    {QUANTIZED, {"x86_64-linux-gnu", "x86-64", ON_X86("qemu64,-sse3")}},
    {MODELS, {"x86_64-linux-gnu", "x86-64-v2,x86-64-v3,x86-64-v4", ON_X86("Nehalem")}},
    {MODELS, {"x86_64-linux-gnu", "x86-64,x86-64-v3,x86-64-v4", ON_X86("max,-avx512f")}},
    {MODELS, {"x86_64-windows-gnu", "x86-64-v2,x86-64-v3,x86-64-v4", ON_WINE_AS_MINGW}},
    {MODELS, {"x86_64-linux-android", "x86-64-v2", ON_X86("Nehalem")}},
    {MODELS, {"aarch64-linux-android", "generic", ON_AARCH64("cortex-a53")}},
    {RANDOM, {"x86_64-windows-msvc", "x86-64-v2", ON_WINE_AS_MSVC}},
    {EVERY_TYPE, {"x86_64-windows-gnu", "native", ON_WINE_AS_MINGW}},
    {RANDOM, {"wasm32", "generic", ON_NODE}},
    {QUANTIZED, {"wasm32", "mvp", ON_NODE}},
    {RANDOM, {"thumbv6m-none-eabi", "cortex-m0plus", ON_M0}},
    {MODELS, {"thumbv7m-none-eabi", "cortex-m3", ON_MPS2("an385")}},
    {MODELS, {"thumbv7em-none-eabi", "cortex-m4", ON_MPS2("an386")}},
    {MODELS, {"thumbv7em-none-eabi", "cortex-m4+softfp", ON_MPS2("an386")}},
    {RANDOM, {"thumbv7em-none-eabihf", "cortex-m4", ON_MPS2("an386")}},
    {EVERY_TYPE, {"thumbv7em-none-eabihf", "cortex-m7", ON_MPS2("an500")}},
    {MODELS, {"thumbv7em-none-eabihf", "cortex-m7+nofp.dp", ON_MPS2("an500")}},
    {MODELS, {"thumbv8m.base-none-eabi", "cortex-m23", ON_M33}},
    {MODELS, {"thumbv8m.main-none-eabi", "cortex-m33", ON_M33}},
    {EVERY_TYPE, {"thumbv8m.main-none-eabihf", "cortex-m33", ON_M33}},
    {MODELS, {"thumbv8.1m.main-none-eabi", "cortex-m55", ON_M55}},
    {RANDOM, {"thumbv8.1m.main-none-eabihf", "cortex-m55", ON_M55}},
    {MODELS, {"thumbv8.1m.main-none-eabihf", "cortex-m55+nomve.fp", ON_M55}},
    {MODELS, {"thumbv8.1m.main-none-eabihf", "cortex-m85", ON_M55}},
    {MODELS, {"riscv32-none-elf", "rv32i", ON_RISCV32(",m=false,a=false,f=false,d=false,c=false")}},
    {RANDOM, {"riscv32-none-elf", "rv32imac", ON_RISCV32(",f=false,d=false")}},
    {EVERY_TYPE, {"riscv32-none-elf", "rv32imafc", ON_RISCV32(",d=false")}},
    {EVERY_TYPE, {"riscv32-none-elf", "rv32gcv", ON_RISCV32(WITH_VECTORS)}},
    {MODELS, {"riscv32-none-elf", "rv32imafc_zve32f", ON_RISCV32(",d=false,Zve32f=true")}},
    {MODELS, {"riscv32-none-elf", "rv32imac_zve32x", ON_RISCV32(WITH_VECTORS)}},
    {LINKED, {"x86_64-apple-macos", "x86-64-v2,x86-64-v3", LINK_FOR_APPLE("x86_64-apple-macos10.13")}},
    {LINKED, {"arm64-apple-macos", "apple-m1", LINK_FOR_APPLE("arm64-apple-macos11")}},
    {LINKED, {"arm64-apple-ios", "apple-a7", LINK_FOR_APPLE("arm64-apple-ios12")}},
    {LINKED, {"arm64-apple-ios-simulator", "apple-m1", LINK_FOR_APPLE("arm64-apple-ios14-simulator")}},
    {LINKED, {"x86_64-apple-ios-simulator", "x86-64-v2", LINK_FOR_APPLE("x86_64-apple-ios12-simulator")}},
    {LINKED, {"aarch64-linux-android", "cortex-a76", LINK_FOR_ANDROID("aarch64")}},
    {LINKED, {"aarch64-windows-msvc", "generic", LINK_FOR_WINDOWS_ON_ARM("msvc")}},
    {LINKED, {"aarch64-windows-gnu", "generic", LINK_FOR_WINDOWS_ON_ARM("gnu")}},
};

static void write_main(const tensors *inputs, const tensors *want, int output_count, int runs, const char *driver) {
    FILE *file = fopen("main.c", "w");
    assert_non_null(file);
    fprintf(file, "#include \"model.h\"\n#define RUNS %d\n", runs);
    for (int i = 0; i < inputs->count; i++) {
        fprintf(file, "static const _Alignas(8) uint8_t in%d[] = {", i);
        for (size_t at = 0; at < tensor_bytes(&inputs->at[i]); at++)
            fprintf(file, "%d,", ((const uint8_t *)inputs->at[i].data)[at]);
        fputs("0};\n", file);
    }
    for (int i = 0; i < output_count; i++)
        fprintf(file, "static uint64_t out%d[%zu];\n", i, tensor_bytes(&want->at[i]) / 8 + 1);
    fputs("static const void *const inputs[] = {", file);
    for (int i = 0; i < inputs->count; i++) fprintf(file, "in%d, ", i);
    fputs("NULL};\nstatic void *const outputs[] = {", file);
    for (int i = 0; i < output_count; i++) fprintf(file, "out%d, ", i);
    fputs("NULL};\nstatic const size_t output_bytes[] = {", file);
    for (int i = 0; i < output_count; i++) fprintf(file, "%zu, ", tensor_bytes(&want->at[i]));
    fprintf(file, "0};\n#include \"%s\"\n", driver);
    assert_int_equal(fclose(file), 0);
}

/* Returns the status, and fills `got` with tensors like those of `want`. */
static int32_t read_results(const tensors *want, tensors *got) {
    FILE *file = fopen("results.bin", "rb");
    int32_t status = 0;
    assert_true(file && fread(&status, sizeof status, 1, file) == 1);
    for (const kn_tensor *t = want->at; t < want->at + want->count; t++)
        assert_int_equal(fread(add_tensor(got, t->name, t->dtype, t->shape), 1, tensor_bytes(t), file),
                         tensor_bytes(t));
    assert_int_equal(fgetc(file), EOF);
    assert_int_equal(fclose(file) | remove("results.bin"), 0);
    return status;
}

/* f16 and bf16 results may round to the neighbouring value. */
static bool agree_by_type(const tensors *want, const tensors *got, double tolerance, kn_error *why) {
    for (int i = 0; i < want->count; i++) {
        kn_dtype dtype = want->at[i].dtype;
        double rounding = dtype == KN_F16 ? 0x1p-10 : dtype == KN_BF16 ? 0x1p-7 : 0;
        if (!results_agree(&(tensors){1, {want->at[i]}}, &(tensors){1, {got->at[i]}}, fmax(tolerance, rounding), why))
            return false;
    }
    return true;
}

static kn_precision precision; /* of the graph at hand */

/* Frees the graph. With a report, it embeds the weights. False if QEMU 7.2 has failed its own assertion, as it does at
 * some RISC-V vector conversions. */
static bool export_and_start(const machine *m, kn_graph *g, const char *what, kn_export_report *report) {
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.target = m->triple;
    compile.cpu = m->cpu;
    compile.precision = precision;
    options.compile = &compile;
    options.report = report;
    options.embed_weights = report != NULL;
    expect_export(g, "model.o", &options);

    char command[4096];
    snprintf(command, sizeof command, "(%s) 2> errors.txt", m->command);
    if (system(command) == 0) return true;
    if (system("grep -q 'decode_save_opc: Assertion' errors.txt || ! cat errors.txt") != 0)
        fail_msg("%s: failed: %s", what, m->command);
    print_message("%s: the emulator cannot run it\n", what);
    return false;
}

/* Returns the model's status; if that is 0, its results have to agree. Frees the graph. */
static int status_on(const machine *m, kn_graph *g, const char *what, int runs, double tolerance) {
    kn_error error;
    tensors inputs = random_inputs(g, INPUT_SEED), want, got = {0};
    if (!run_graph(g, REFERENCE, &inputs, runs, &want, &error)) fail_msg("%s: %s", what, error.message);
    write_main(&inputs, &want, kn_graph_count(g, KN_OUTPUTS), runs, "driver.h");

    int status = export_and_start(m, g, what, NULL) ? read_results(&want, &got) : NOT_EMULATED;
    if (!status && !agree_by_type(&want, &got, tolerance, &error)) fail_msg("%s: %s", what, error.message);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    return status;
}

static void links(void **state) {
    write_main(&(tensors){0}, &(tensors){0}, 0, 1, "driver.h");
    export_and_start(*state, small_mlp_step(), "the MLP", NULL);
    export_and_start(*state, integer_layers(), "int8", NULL);
    export_and_start(*state, all_ops(KN_F16), "f16", NULL);
}

static void models(void **state) {
    assert_int_equal(status_on(*state, small_mlp_step(), "the MLP", 5, 1e-5), 0);
    assert_int_equal(status_on(*state, recurrent_cell(), "the cell", 3, 1e-5), 0);
    assert_int_equal(status_on(*state, wide_product(), "the wide product", 2, 1e-5), 0);
    assert_int_equal(status_on(*state, integer_layers(), "int8", 2, 0), 0);
}

static void every_type(void **state) {
    for (kn_dtype dtype = KN_I8; dtype <= KN_F64; dtype++) {
        int status = status_on(*state, all_ops(dtype), kn_dtype_name(dtype), 1, dtype == KN_F64 ? 1e-13 : 1e-5);
        assert_true(status == 0 || status == NOT_EMULATED);
    }
}

/* Without instructions for their type, roots are computed in integers. */
static void roots_are_exact(void **state) {
    (void)state;
    enum { COUNT = 3000 };
    static double x[COUNT] = {
        0, -0.0, -1, INFINITY, -INFINITY, NAN, 0x1p-1074, 0x1.fffffffffffffp1023, 4, 0x1.fffffffffffffp1};
    static float narrow[COUNT] = {0, -0.0F, -1, INFINITY, -INFINITY, NAN, 0x1p-149F, 0x1.fffffep127F, 4, 0x1.fffffep1F};
    uint64_t seed = 1;
    for (int i = 10; i < COUNT; i++) {
        x[i] = ldexp(next_unit(&seed), (int)(next_random(&seed) % 2090) - 1070);
        narrow[i] = (float)ldexp(next_unit(&seed), (int)(next_random(&seed) % 272) - 145);
    }

    kn_graph *g = kn_graph_new();
    kn_output("y", kn_sqrt(kn_parameter("x", kn_constant(g, KN_F64, KN_SHAPE(COUNT), x))));
    kn_output("z", kn_sqrt(kn_parameter("narrow", kn_constant(g, KN_F32, KN_SHAPE(COUNT), narrow))));
    assert_int_equal(status_on(&(machine){"thumbv6m-none-eabi", NULL, ON_M0}, g, "sqrt", 1, 0), 0);
}

/* A graph that magnifies rounding proves nothing, and the driver lacks the generator's extern ops. */
static bool is_usable(const kn_graph *g, double tolerance) {
    tensors inputs = random_inputs(g, INPUT_SEED), want = {0}, got = {0};
    bool usable = !g->externs.count && run_graph(g, REFERENCE, &inputs, 2, &want, NULL) &&
                  run_graph(g, FUSED, &inputs, 2, &got, NULL) && results_agree(&want, &got, tolerance / 20, NULL);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    return usable;
}

static int seeds = 60;

static bool has_quantized_weights(const kn_graph *g) {
    EACH (v, g->variables)
        if (v->node->op == IR_PARAMETER && (v->node->dtype == KN_I8 || v->node->dtype == KN_U8)) return true;
    return false;
}

static void compare_random_graphs(const machine *m, int count, bool only_quantized) {
    int compared = 0;
    for (int seed = 0, tried = 0; tried < count; seed++) {
        char what[32];
        snprintf(what, sizeof what, "seed %d", seed);
        kn_dtype real;
        kn_graph *g = generate_graph((uint64_t)seed, UINT32_MAX, &real);
        precision = has_bf16_products((uint64_t)seed) ? KN_PRECISION_BF16 : KN_PRECISION_F32;
        double tolerance = real == KN_F32 || precision == KN_PRECISION_BF16 ? 1e-4 : 1e-10;
        bool is_wanted = !only_quantized || has_quantized_weights(g) || precision == KN_PRECISION_BF16;
        tried += is_wanted;
        if (!is_wanted || !is_usable(g, tolerance)) {
            kn_graph_free(g);
            continue;
        }
        int status = status_on(m, g, what, 2, tolerance);
        assert_true(status == 0 || status == NOT_EMULATED);
        compared += status == 0;
    }
    precision = KN_PRECISION_F32;
    print_message("%d graphs compared\n", compared);
    assert_true(compared >= count / 2);
}

static void random_graphs(void **state) { compare_random_graphs(*state, seeds, false); }
/* With products of 8-bit levels, of blocks of 4 to 8 bits, and of bf16. */
static void quantized_graphs(void **state) { compare_random_graphs(*state, seeds / 2, true); }

/* Embedded weights are packed while compiling. This machine runs the plans, which is faster than an emulator. */
static void random_graphs_with_embedded_weights(void **state) {
    (void)state;
    int compared = 0;
    for (uint64_t seed = 0; compared < 3 * seeds; seed++) {
        kn_dtype real;
        kn_graph *g = generate_graph(seed, UINT32_MAX, &real);
        double tolerance = real == KN_F32 ? 1e-4 : 1e-10;
        bool is_wanted = kn_graph_count(g, KN_PARAMETERS) && !has_bf16_products(seed);
        EACH (v, g->variables) is_wanted &= !v->update || v->node->op != IR_PARAMETER;
        if (is_wanted && is_usable(g, tolerance)) {
            kn_error error;
            tensors inputs = random_inputs(g, INPUT_SEED), want, got;
            bool ran = run_graph(g, REFERENCE, &inputs, 1, &want, &error) &&
                       run_as_microcontroller(g, 0, &inputs, &got, &error);
            tensors outputs = want;
            outputs.count = kn_graph_count(g, KN_OUTPUTS);
            if (!ran || !agree_by_type(&outputs, &got, tolerance, &error))
                fail_msg("seed %d: %s", (int)seed, error.message);
            free_tensors(&inputs);
            free_tensors(&want);
            free_tensors(&got);
            compared++;
        }
        kn_graph_free(g);
    }
}

/* Windows grows a stack a page at a time. The operands' addresses take three. */
static void large_frames_are_probed_on_windows(void **state) {
    (void)state;
    const machine both[] = {{"x86_64-windows-msvc", NULL, ON_WINE_AS_MSVC},
                            {"x86_64-windows-gnu", NULL, ON_WINE_AS_MINGW}};
    for (const machine *m = both; m < both + COUNT_OF(both); m++) {
        kn_graph *g = kn_graph_new();
        kn_value x = kn_input(g, "x", KN_F32, KN_SCALAR), operands[OPERANDS], y;
        for (int i = 0; i < OPERANDS; i++) operands[i] = i + 1 < OPERANDS ? x : kn_neg(x);
        kn_extern_options options = KN_EXTERN_DEFAULTS;
        options.operand_count = OPERANDS;
        options.operands = operands;
        kn_output("y", kn_extern(g, "last_operand", last_operand, NULL, &options, &y));

        tensors inputs = random_inputs(g, INPUT_SEED), got = {0};
        write_text("both.h", "#include \"last_operand.h\"\n#include \"driver.h\"\n");
        write_main(&inputs, &inputs, 1, 1, "both.h");
        export_and_start(m, g, "the probe", NULL);
        expect_command("grep -q chkstk model.h");
        assert_int_equal(read_results(&inputs, &got), 0);
        assert_true(*(const float *)got.at[0].data == -*(const float *)inputs.at[0].data);
        free_tensors(&inputs);
        free_tensors(&got);
    }
}

/* Each layer may be a step from the reference, and the last mostly averages that out. */
static void expect_spotter_takes(const machine *m, double most_for_a_multiply_add) {
    enum { STACK_OF_A_HELPER = 32 }; /* the M0+ calls one for its wide products */
    kn_graph *g = keyword_spotter();
    kn_export_report report = KN_EXPORT_REPORT_DEFAULTS;
    tensors inputs = random_bytes_for(g), want, got = {0};
    assert_true(run_graph(g, REFERENCE, &inputs, 1, &want, NULL));
    write_main(&inputs, &want, 1, 1, "measure.h");
    export_and_start(m, g, "the spotter", &report);

    assert_int_equal(read_results(&(tensors){2, {want.at[0], {"counts", KN_U32, KN_SHAPE(2), NULL}}}, &got), 0);
    for (int i = 0; i < SPOTTER_WORDS; i++)
        assert_in_range(abs(((const int8_t *)got.at[0].data)[i] - ((const int8_t *)want.at[0].data)[i]), 0, 1);
    const uint32_t *counts = got.at[1].data;
    double each = (double)counts[0] / SPOTTER_MULTIPLY_ADDS;
    print_message(
        "%s %s: flash %lld with weights of %lld, RAM %lld, stack %lld of which %u used, %.2f instructions each\n",
        m->triple, m->cpu, (long long)report.flash_bytes, (long long)report.embedded_bytes, (long long)report.ram_bytes,
        (long long)report.stack_bytes, counts[1], each);
    assert_true(each <= most_for_a_multiply_add && counts[1] <= report.stack_bytes + STACK_OF_A_HELPER &&
                report.ram_bytes <= 24 << 10);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
}

static void the_keyword_spotter_takes_few_instructions(void **state) {
    (void)state;
    expect_spotter_takes(&(machine){"thumbv6m-none-eabi", "cortex-m0plus", ON_M0}, INFINITY);
    expect_spotter_takes(&(machine){"thumbv7m-none-eabi", "cortex-m3", ON_MPS2("an385")}, INFINITY);
    expect_spotter_takes(&(machine){"thumbv7em-none-eabi", "cortex-m4", ON_MPS2("an386")}, 2);
    expect_spotter_takes(&(machine){"thumbv7em-none-eabihf", "cortex-m4", ON_MPS2("an386")}, 2);
    expect_spotter_takes(&(machine){"thumbv8.1m.main-none-eabihf", "cortex-m55", ON_M55}, 0.5);
}

static void an_older_x86_gets_an_error(void **state) {
    (void)state;
#if !defined(__x86_64__)
    skip();
#endif
    const struct {
        machine machine;
        int status;
    } cases[] = {{{"x86_64", "x86-64", ON_X86("qemu64,-sse3")}, 0},
                 {{"x86_64", "x86-64-v2", ON_X86("qemu64")}, -1},
                 {{"x86_64", "x86-64-v2", ON_X86("Nehalem")}, 0},
                 {{"x86_64", "x86-64-v3", ON_X86("Nehalem")}, -1},
                 {{"x86_64", "x86-64-v3", ON_X86("max,-fma")}, -1},
                 {{"x86_64", "x86-64-v3", ON_X86("max,-xsave")}, -1},
                 {{"x86_64", "x86-64-v3", ON_X86("max")}, 0},
                 {{"x86_64", "x86-64-v4", ON_X86("max,-avx512f")}, -1},
                 {{"x86_64", "x86-64-v3,x86-64-v4", ON_X86("Nehalem")}, -1}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(status_on(&cases[i].machine, small_mlp_step(), cases[i].machine.command, 2, 1e-5),
                         cases[i].status);
}

int main(int argc, char **argv) {
    static const struct CMUnitTest kinds[] = {[LINKED] = cmocka_unit_test(links),
                                              [MODELS] = cmocka_unit_test(models),
                                              [QUANTIZED] = cmocka_unit_test(quantized_graphs),
                                              [EVERY_TYPE] = cmocka_unit_test(every_type),
                                              [RANDOM] = cmocka_unit_test(random_graphs)};
    static struct CMUnitTest tests[5 + COUNT_OF(kinds) * COUNT_OF(machines)] = {
        cmocka_unit_test(roots_are_exact), cmocka_unit_test(large_frames_are_probed_on_windows),
        cmocka_unit_test(random_graphs_with_embedded_weights),
        cmocka_unit_test(the_keyword_spotter_takes_few_instructions), cmocka_unit_test(an_older_x86_gets_an_error)};
    static char names[COUNT_OF(tests)][128];
    size_t count = 5;
    for (const struct tested_machine *m = machines; m < machines + COUNT_OF(machines); m++)
        for (unsigned kind = m->thoroughness == LINKED ? LINKED : MODELS; kind <= m->thoroughness; kind++, count++) {
            snprintf(names[count], sizeof *names, "%s on %s %s", kinds[kind].name, m->machine.triple, m->machine.cpu);
            tests[count] = (struct CMUnitTest){names[count], kinds[kind].test_func, NULL, NULL, (void *)&m->machine};
        }

    if (argc > 1) cmocka_set_test_filter(argv[1]);
    if (argc > 2) seeds = (int)strtol(argv[2], NULL, 10);
    return _cmocka_run_group_tests("other targets", tests, count, enter_scratch, leave_scratch);
}
