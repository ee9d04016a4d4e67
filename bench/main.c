/* Times the suite, fused against eager, beside the machine's ceiling. */
#include "engine.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUND_SECONDS 0.03
#define USAGE                                                                                                          \
    "usage: kiln_bench [--variants | --profile | --blas | --show] [WORKLOAD...]\n"                                     \
    "       kiln_bench --lengths [WORKLOAD]\n"                                                                         \
    "KILN_BENCH_CPU=x86-64-v3 compiles for an older CPU, and KILN_BENCH_DEVICE=cuda for the GPU.\n"

const workload *find_workload(const char *name) {
    const workload *const tables[] = {workloads, variants, large_workloads, NULL};
    for (int table = 0; tables[table]; table++)
        for (const workload *w = tables[table]; w->name; w++)
            if (strcmp(w->name, name) == 0) return w;
    fprintf(stderr, "there is no workload \"%s\"\n" USAGE, name);
    exit(2);
}

static kn_compile_options chosen = KN_COMPILE_DEFAULTS;

static engine start(const workload *w, kn_mode mode, kn_matmul_choice matmul) {
    kn_compile_options options = chosen;
    options.mode = mode;
    options.matmul = matmul;
    return engine_start(w, options);
}

/* Their median times, taken in alternation. */
static void race(const engine *engines, double *times) {
    double seconds[2][ROUNDS];
    for (int turn = 0; turn < 2 * ROUNDS; turn++)
        seconds[turn % 2][turn / 2] = engine_time(&engines[turn % 2], ROUND_SECONDS);
    for (int i = 0; i < 2; i++) times[i] = median(seconds[i], ROUNDS);
}

static void measure(const workload *w) {
    engine engines[2] = {start(w, KN_FUSED, KN_MATMUL_AUTO), start(w, KN_EAGER, KN_MATMUL_AUTO)};
    bool has_ceiling = chosen.device == KN_DEVICE_CPU && (w->flops || w->bytes);
    double times[2], ceiling = !has_ceiling ? 0 : w->flops ? peak_flops() : peak_bandwidth((size_t)w->bytes);
    race(engines, times);
    printf("%-16s %10.1f %8d %11.2f %11.2f %7.2fx", w->name, 1e3 * engines[0].compile_seconds,
           kn_program_kernels(engines[0].program, 0), 1e6 * times[0], 1e6 * times[1], times[1] / times[0]);
    if (has_ceiling)
        printf(" %8.1f of %5.1f %s", 1e-9 * (w->flops + w->bytes) / times[0], 1e-9 * ceiling,
               w->flops ? "GFLOP/s" : "GB/s");
    printf("\n");
    for (int i = 0; i < 2; i++) engine_free(&engines[i]);
}

static void against_blas(const workload *w) {
    engine engines[2] = {start(w, KN_FUSED, KN_MATMUL_GENERATED), start(w, KN_FUSED, KN_MATMUL_BLAS)};
    double times[2];
    race(engines, times);
    printf("%-16s generated %11.2f us, %s %11.2f us, %5.2fx\n", w->name, 1e6 * times[0],
           chosen.device == KN_DEVICE_CUDA ? "cuBLAS" : "OpenBLAS", 1e6 * times[1], times[1] / times[0]);
    for (int i = 0; i < 2; i++) engine_free(&engines[i]);
}

static void profile(const workload *w) {
    chosen.profile = true;
    engine e = engine_start(w, chosen);
    engine_run(&e);
    kn_runner_clear_profile(e.runner);
    engine_time(&e, ROUNDS * ROUND_SECONDS);
    printf("%s:\n%6s %10s %8s %6s\n", w->name, "kernel", "us a call", "GFLOP/s", "GB/s");
    const kn_kernel_profile *k;
    for (int i = 0; (k = kn_runner_profile(e.runner, 0, i)); i++) {
        double each = k->seconds / (double)k->calls;
        printf("%6d %10.1f %8.1f %6.1f  %s\n", i, 1e6 * each, 1e-9 * k->flops / each, 1e-9 * k->bytes / each, k->ops);
    }
    engine_free(&e);
}

static void show(const workload *w) {
    kn_error error;
    kn_graph *g = kn_graph_new();
    w->build(g);
    char *kernels = kn_show(g, KN_STAGE_KERNELS, &chosen, &error);
    require(kernels != NULL, &error);
    printf("%s:\n%s", w->name, kernels);
    kn_free(kernels);
    kn_graph_free(g);
}

static void read_environment(void) {
    const char *device = getenv("KILN_BENCH_DEVICE"), *divisor = getenv("KILN_BENCH_DIVISOR");
    chosen.cpu = getenv("KILN_BENCH_CPU");
    expect(!device || strcmp(device, "cuda") == 0, "KILN_BENCH_DEVICE can only be cuda");
    if (device) chosen.device = KN_DEVICE_CUDA;
    if (divisor) large_divisor = (int)strtol(divisor, NULL, 10);
    expect(large_divisor > 0, "KILN_BENCH_DIVISOR has to be positive");
}

int main(int argc, char **argv) {
    const char *option = argc > 1 && argv[1][0] == '-' ? argv[1] : "";
    int first = *option ? 2 : 1;
    bool other_shapes = strcmp(option, "--variants") == 0;
    void (*act)(const workload *) = strcmp(option, "--show") == 0   ? show
                                    : strcmp(option, "--blas") == 0 ? against_blas
                                                                    : measure;
    if (strcmp(option, "--profile") == 0) act = profile;
    read_environment();
    if (strcmp(option, "--serve") == 0 && argc == 3) {
        chosen.mode = strcmp(argv[2], "eager") == 0 ? KN_EAGER : KN_FUSED;
        serve(chosen);
        return 0;
    }
    if (strcmp(option, "--lengths") == 0) {
        compare_lengths(argv[2], chosen);
        return 0;
    }
    if (strcmp(option, "--write") == 0 && argc == 4) {
        write_start(find_workload(argv[2]), chosen, argv[3]);
        return 0;
    }
    if (*option && act == measure && !other_shapes) {
        fprintf(stderr, USAGE);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (act == measure)
        printf("%-16s %10s %8s %11s %11s %8s %17s\n", "workload", "compile ms", "kernels", "fused us", "eager us",
               "speedup", "rate and ceiling");
    for (int i = first; i < argc; i++) act(find_workload(argv[i]));
    for (const workload *w = other_shapes ? variants : workloads; first == argc && w->name; w++) act(w);
    return 0;
}
