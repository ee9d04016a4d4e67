/* Timing a model. The modes take turns, round by round, so that a busy moment of the machine costs each the same. */
#include "frontend/cli/cli.h"

enum { FEWEST_ROUNDS = 3, MOST_ROUNDS = 15 };
#define ROUND_SECONDS 0.02
#define TOTAL_SECONDS 3.0

typedef struct engine {
    kn_program *program;
    kn_runner *runner;
    const void *const *inputs;
    void **outputs;
    double compile_seconds, seconds[MOST_ROUNDS];
    int64_t runs;
} engine;

/* Floats in [-1, 1), and integers 0, which is a valid index into anything. */
static const void **bench_inputs(const kn_graph *g, tensors given, uint64_t seed) {
    given = with_lengths(g, given);
    strings names = graph_names(g, KN_INPUTS);
    const void **inputs = NEW(const void *, names.count);
    for (int i = 0; i < names.count; i++) {
        kn_tensor input = sized_input(g, names.at[i], given);
        if (find_tensor(given, input.name)) {
            inputs[i] = input_data(&input, find_tensor(given, input.name));
            continue;
        }
        void *data = allocate(bytes_of(&input), 1);
        int64_t count = is_integer(input.dtype) ? 0 : number_count(&input);
        for (int64_t at = 0; at < count; at++)
            set_number(input.dtype, data, at,
                       input.dtype == KN_BOOL ? 1 : (double)(next_random(&seed) >> 11) * 0x1p-52 - 1);
        inputs[i] = data;
    }
    return inputs;
}

static void run_once(engine *e) {
    require(kn_run(e->runner, e->inputs, e->outputs, &last_error));
    e->runs++;
}

static engine start(const arguments *a, kn_graph *g, kn_compile_options options, const void *const *inputs,
                    kn_weights *weights) {
    if (options.mode == KN_REFERENCE) options.device = KN_DEVICE_CPU;
    double began = seconds_now();
    engine e = {.program = keep_program(kn_compile(g, &options, &last_error)), .inputs = inputs};
    e.compile_seconds = seconds_now() - began;
    e.outputs = output_buffers(e.program, 0, inputs); /* first, since the runner checks what room is left */
    e.runner = start_runner(a, e.program, weights);
    run_once(&e); /* packs the weights and warms the caches */
    return e;
}

static double time_round(engine *e) {
    double began = seconds_now(), elapsed = 0;
    for (e->runs = 0; elapsed < ROUND_SECONDS; elapsed = seconds_now() - began)
        for (int64_t more = e->runs / 4 + 1; more; more--) run_once(e);
    return elapsed / (double)e->runs;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_us(double *seconds, int count) {
    qsort(seconds, (size_t)count, sizeof *seconds, ascending);
    return 1e6 * seconds[count / 2];
}

static void print_profile(engine *e, bool json) {
    double total = 0;
    kn_runner_clear_profile(e->runner);
    int64_t runs = 0;
    for (double began = seconds_now(); seconds_now() - began < MOST_ROUNDS * ROUND_SECONDS; runs++) run_once(e);
    const kn_kernel_profile *k;
    for (int i = 0; (k = kn_runner_profile(e->runner, 0, i)); i++) total += k->seconds;
    if (json) fputs(", \"profile\": [", stdout);
    if (!json)
        printf("\n%6s %6s %11s %6s %9s %8s  %s\n", "kernel", "calls", "time us", "share", "GFLOP/s", "GB/s", "ops");
    for (int i = 0; (k = kn_runner_profile(e->runner, 0, i)); i++) {
        double calls = (double)k->calls / (double)runs, time = 1e6 * k->seconds / (double)runs;
        double rate = k->seconds > 0 ? 1e-9 * (double)k->calls / k->seconds : 0;
        if (!json) {
            printf("%6d %6.4g %11.2f %5.1f%% %9.2f %8.2f  %s\n", i, calls, time,
                   total > 0 ? 100 * k->seconds / total : 0, k->flops * rate, k->bytes * rate, printable(k->ops));
            continue;
        }
        printf("%s{\"calls\": %g, \"time_us\": %g, \"gflop_s\": %g, \"gb_s\": %g, \"ops\": ", i ? ", " : "", calls,
               time, k->flops * rate, k->bytes * rate);
        print_json_string(k->ops);
        putchar('}');
    }
    if (json) putchar(']');
}

int command_bench(const arguments *a) {
    kn_compile_options options = compile_options(a);
    kn_mode mode = options.mode;
    if (a->profile && mode == KN_REFERENCE) fail_usage(a, "the reference mode has no kernels to profile");
    require(kn_device_available(options.device, &last_error)); /* which starts the driver, outside the compile time */
    tensors given;
    model m = open_model(a->operands.at[0]);
    kn_graph *g = graph_from_arguments(a, &m, &given);
    const void **inputs = bench_inputs(g, given, a->seed);
    kn_weights *weights = load_weights(a, 1, &g, ALL_OR_NONE);
    engine engines[KN_REFERENCE + 1];
    int count = mode == KN_REFERENCE ? 3 : 2, rounds = 0;
    options.cache = false; /* it is the compiler that is timed */
    for (options.mode = KN_FUSED; (int)options.mode < count; options.mode++)
        engines[options.mode] = start(a, g, options, inputs, weights);
    for (double began = seconds_now();
         rounds < FEWEST_ROUNDS || (rounds < MOST_ROUNDS && seconds_now() - began < TOTAL_SECONDS); rounds++)
        for (int i = 0; i < count; i++) engines[i].seconds[rounds] = time_round(&engines[i]);
    double us[KN_REFERENCE + 1] = {0};
    for (int i = 0; i < count; i++) us[i] = median_us(engines[i].seconds, rounds);

    const engine *e = &engines[mode];
    int threads = a->threads ? (int)a->threads : kn_available_cores(), kernels = kn_program_kernels(e->program, 0);
    size_t workspace = kn_program_workspace_bytes(e->program, threads);
    options.mode = mode;
    options.profile = true;
    engine profiled = a->profile ? start(a, g, options, inputs, weights) : (engine){0};
    if (a->json)
        printf(
            "{\"compile_ms\": %.3f, \"fused_us\": %.4f, \"eager_us\": %.4f, \"kernels\": %d, \"workspace_bytes\": %zu, "
            "\"threads\": %d",
            1e3 * e->compile_seconds, us[KN_FUSED], us[KN_EAGER], kernels, workspace, threads);
    else
        printf("compile    %.1f ms\nkernels    %d\nworkspace  %zu bytes\nthreads    %d\nfused      %.3f us\n"
               "eager      %.3f us (%.2fx)\n",
               1e3 * e->compile_seconds, kernels, workspace, threads, us[KN_FUSED], us[KN_EAGER],
               us[KN_EAGER] / us[KN_FUSED]);
    if (options.device == KN_DEVICE_CUDA) fputs(a->json ? ", \"device\": \"cuda\"" : "device     cuda\n", stdout);
    if (mode == KN_REFERENCE) printf(a->json ? ", \"reference_us\": %.4f" : "reference  %.3f us\n", us[KN_REFERENCE]);
    if (a->profile) print_profile(&profiled, a->json);
    if (a->json) puts("}");
    return EXIT_SUCCESS;
}
