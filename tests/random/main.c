/* Compares compiled random graphs with the reference interpreter:  random_graphs FIRST_SEED COUNT
 * A failure prints its seed and the smallest graph found that still fails. */
#include "tests/random/generator.h"
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *older_cpu(uint64_t choice) {
#if defined(__x86_64__)
    return choice % 2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? "x86-64-v3" : "x86-64";
#else
    (void)choice;
    return NULL;
#endif
}

/* Mostly fused with tiny tiles; now and then eager, real tiles, BLAS or an older instruction set. */
static setting setting_for(uint64_t seed) {
    uint64_t state = ~seed;
    setting how = {.mode = next_random(&state) % 8 ? KN_FUSED : KN_EAGER, .threads = 1 + (int)(seed % 3)};
    if (next_random(&state) % 8 && !has_large_values(seed)) how.chaos = seed + 1;
    if (next_random(&state) % 6 == 0) how.matmul = KN_MATMUL_BLAS;
    if (next_random(&state) % 3 == 0) how.cpu = older_cpu(next_random(&state));
    if (has_bf16_products(seed)) how.precision = KN_PRECISION_BF16;
    return how;
}

/* A graph that magnifies rounding, or sits on a kink, proves nothing: the reference disagrees with itself there. */
static bool is_ill_conditioned(const kn_graph *g, uint64_t seed, const tensors *want, double tolerance) {
    bool unstable = false;
    for (uint64_t trial = 0, state = seed; trial < 4 && !unstable; trial++) {
        tensors inputs = random_inputs(g, seed), moved;
        for (const kn_tensor *t = inputs.at; t < inputs.at + inputs.count; t++)
            for (int64_t i = 0; dtype_is_inexact(t->dtype) && i < number_count(t); i++)
                set_number(t, i, get_number(t, i) + tolerance / 100 * (next_unit(&state) - 0.5));
        unstable =
            run_graph(g, REFERENCE, &inputs, 2, &moved, NULL) && !results_agree(want, &moved, tolerance / 2, NULL);
        free_tensors(&inputs);
        free_tensors(&moved);
    }
    return unstable;
}

typedef enum verdict { PASSED, SKIPPED, FAILED } verdict;

static verdict check(uint64_t seed, uint32_t kept, kn_error *why) {
    kn_dtype real;
    kn_graph *g = generate_graph(seed, kept, &real);
    tensors inputs = random_inputs(g, seed), want = {0}, got = {0};
    double tolerance = real == KN_F32 ? 1e-4 : 1e-10;
    verdict result = FAILED;
    if (run_graph(g, REFERENCE, &inputs, 2, &want, why) && run_graph(g, setting_for(seed), &inputs, 2, &got, why))
        result = results_agree(&want, &got, tolerance, why)      ? PASSED
                 : is_ill_conditioned(g, seed, &want, tolerance) ? SKIPPED
                                                                 : FAILED;
    free_tensors(&inputs);
    free_tensors(&want);
    free_tensors(&got);
    kn_graph_free(g);
    return result;
}

static void report(uint64_t seed) {
    uint32_t kept = UINT32_MAX;
    kn_error why;
    for (int step = 2 * MOST_STEPS - 1; step >= 0; step--) {
        uint32_t fewer = kept & ~(1U << step % MOST_STEPS);
        if (fewer != kept && check(seed, fewer, &why) == FAILED) kept = fewer;
    }
    check(seed, kept, &why);
    setting how = setting_for(seed);
    kn_graph *g = generate_graph(seed, kept, &(kn_dtype){0});
    char *shown = kn_show(g, KN_STAGE_GRAPH, NULL, NULL);
    printf("seed %" PRIu64 " (%s, %s tiles, cpu %s) fails: %s\n%s\n", seed, how.mode == KN_FUSED ? "fused" : "eager",
           how.chaos ? "tiny" : "real", how.cpu ? how.cpu : "native", why.message, shown ? shown : "");
    fflush(stdout);
    kn_free(shown);
    kn_graph_free(g);
}

static char crash_note[64];
static size_t crash_note_length;

static void on_crash(int signal_number) {
    if (write(STDERR_FILENO, crash_note, crash_note_length) < 0) _exit(1);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s FIRST_SEED COUNT\n", argv[0]);
        return 2;
    }
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    int totals[3] = {0};
    use_guarded_allocator();
    signal(SIGSEGV, on_crash);
    signal(SIGABRT, on_crash);
    for (uint64_t seed = first; seed < first + count; seed++) {
        crash_note_length = (size_t)snprintf(crash_note, sizeof crash_note, "seed %" PRIu64 " crashed\n", seed);
        verdict result = check(seed, UINT32_MAX, &(kn_error){0});
        if (result == FAILED) report(seed);
        totals[result]++;
    }
    printf("random_graphs: %d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    if (allocations_alive()) printf("%ld allocations leaked\n", allocations_alive());
    return totals[FAILED] || allocations_alive() || totals[SKIPPED] > 2 + totals[PASSED] / 50;
}
