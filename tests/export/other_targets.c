/* Links exported objects for other machines, runs them under QEMU or Node, and compares with the reference.
 * An argument picks the tests whose names match that pattern. */
#include "runtime/weights.h"
#include "tests/export/all_ops.h"
#include "tests/export/models.h"
#include "tests/export/scratch.h"
#include "tests/random/generator.h"
#include "tests/support/exported.h"

#define CLANG "${CLANG:-clang-19} -O1 -Wall -Werror -fuse-ld=lld -I" DRIVER_DIR " main.c model.o "
#define ARM_LIBGCC "/usr/lib/gcc-cross/arm-linux-gnueabihf/12/libgcc.a"
#define ON_BOARD(board)                                                                                                \
    CLANG "--target=thumbv7em-none-eabihf -mcpu=cortex-m4 -ffreestanding -nostdlib -T " DRIVER_DIR                     \
          "/board.ld " ARM_LIBGCC " -o program && timeout 120 qemu-system-arm -M " board                               \
          " -semihosting -display none -serial none -monitor none -kernel program"
#define ON_X86(cpu) CLANG "-o program && qemu-x86_64 -cpu " cpu " ./program"

enum { INPUT_SEED = 11 };

typedef struct machine {
    const char *triple, *cpu, *command;
} machine;

static const machine aarch64 = {
    "aarch64-linux-gnu", NULL,
    CLANG "--target=aarch64-linux-gnu -static -o program && qemu-aarch64 -cpu cortex-a53 ./program"};
static const machine wasm32 = {
    "wasm32", NULL,
    CLANG "--target=wasm32 -ffreestanding -nostdlib -Wl,--no-entry -o program.wasm && node " DRIVER_DIR "/run.js"};
static const machine cortex_m4f = {"thumbv7em-none-eabihf", NULL, ON_BOARD("mps2-an386")};
/* The same code on a Cortex-M7. This libgcc is for Linux, and turns floats into i64 with f64 instructions. */
static const machine cortex_m7 = {"thumbv7em-none-eabihf", NULL, ON_BOARD("mps2-an500")};

static void write_main(const tensors *inputs, const tensors *want, int output_count, int runs) {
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
    fputs("0};\n#include \"driver.h\"\n", file);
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

/* Returns the model's status; if that is 0, its results have to agree. Frees the graph. */
static int status_on(const machine *m, kn_graph *g, const char *what, int runs, double tolerance) {
    kn_error error;
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.target = m->triple;
    compile.cpu = m->cpu;
    options.compile = &compile;
    tensors inputs = random_inputs(g, INPUT_SEED), want, got = {0};
    if (!run_graph(g, REFERENCE, &inputs, runs, &want, &error) || !imports_are_allowed(g, m->triple, m->cpu, &error))
        fail_msg("%s: %s", what, error.message);
    write_main(&inputs, &want, kn_graph_count(g, KN_OUTPUTS), runs);
    expect_export(g, "model.o", &options);
    if (system(m->command) != 0) fail_msg("%s: failed: %s", what, m->command);
    int status = read_results(&want, &got);
    if (!status && !agree_by_type(&want, &got, tolerance, &error)) fail_msg("%s: %s", what, error.message);
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    return status;
}

static void training(void **state) {
    assert_int_equal(status_on(*state, small_mlp_step(), "the MLP", 5, 1e-5), 0);
    assert_int_equal(status_on(*state, recurrent_cell(), "the cell", 3, 1e-5), 0);
    assert_int_equal(status_on(*state, wide_product(), "the wide product", 2, 1e-5), 0);
}

static void every_type(void **state) {
    for (kn_dtype dtype = KN_I8; dtype <= KN_F64; dtype++)
        assert_int_equal(status_on(*state, all_ops(dtype), kn_dtype_name(dtype), 1, dtype == KN_F64 ? 1e-13 : 1e-5), 0);
}

/* Without f64 instructions the root is computed in integers. */
static void f64_roots_are_exact(void **state) {
    enum { COUNT = 3000 };
    static double x[COUNT] = {
        0, -0.0, -1, INFINITY, -INFINITY, NAN, 0x1p-1074, 0x1.fffffffffffffp1023, 4, 0x1.fffffffffffffp1};
    uint64_t seed = 1;
    for (int i = 10; i < COUNT; i++) x[i] = ldexp(next_unit(&seed), (int)(next_random(&seed) % 2090) - 1070);
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_sqrt(kn_parameter("x", kn_constant(g, KN_F64, KN_SHAPE(COUNT), x))));
    assert_int_equal(status_on(*state, g, "sqrt", 1, 0), 0);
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

static void random_graphs(void **state) {
    enum { SEEDS = 60 };
    int compared = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        char what[32];
        snprintf(what, sizeof what, "seed %d", seed);
        kn_dtype real;
        kn_graph *g = generate_graph((uint64_t)seed, UINT32_MAX, &real);
        double tolerance = real == KN_F32 ? 1e-4 : 1e-10;
        if (!is_usable(g, tolerance)) {
            kn_graph_free(g);
            continue;
        }
        assert_int_equal(status_on(*state, g, what, 2, tolerance), 0);
        compared++;
    }
    print_message("%d graphs compared\n", compared);
    assert_true(compared >= SEEDS * 2 / 3);
}

static void an_older_x86_gets_an_error(void **state) {
    (void)state;
#if !defined(__x86_64__)
    skip();
#endif
    const struct {
        machine machine;
        int status;
    } cases[] = {
        {{"x86_64", "x86-64", ON_X86("qemu64,-sse3")}, 0}, {{"x86_64", "x86-64-v2", ON_X86("qemu64")}, -1},
        {{"x86_64", "x86-64-v2", ON_X86("Nehalem")}, 0},   {{"x86_64", "x86-64-v3", ON_X86("Nehalem")}, -1},
        {{"x86_64", "x86-64-v3", ON_X86("max,-fma")}, -1}, {{"x86_64", "x86-64-v3", ON_X86("max,-xsave")}, -1},
        {{"x86_64", "x86-64-v3", ON_X86("max")}, 0},       {{"x86_64", "x86-64-v4", ON_X86("max,-avx512f")}, -1}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(status_on(&cases[i].machine, small_mlp_step(), cases[i].machine.command, 2, 1e-5),
                         cases[i].status);
}

#define ON(test, m) {#test " on " #m, test, NULL, NULL, (void *)&m}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {ON(training, aarch64),
                                       ON(training, wasm32),
                                       ON(training, cortex_m4f),
                                       ON(every_type, aarch64),
                                       ON(every_type, wasm32),
                                       ON(every_type, cortex_m7),
                                       ON(random_graphs, aarch64),
                                       ON(random_graphs, wasm32),
                                       ON(random_graphs, cortex_m7),
                                       ON(f64_roots_are_exact, cortex_m4f),
                                       cmocka_unit_test(an_older_x86_gets_an_error)};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
