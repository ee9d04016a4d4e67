/* Compares compiled random graphs with the reference interpreter:  random_graphs [--lengths] FIRST_SEED COUNT
 * With --lengths, compares graphs that have run-time lengths with the same graphs at exact sizes.
 * A failure prints its seed and the smallest graph found that still fails. */
#include "tests/random/trial.h"
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static verdict check(uint64_t seed, uint32_t kept, kn_error *why) {
    kn_dtype real;
    kn_graph *g = generate_graph(seed, kept, &real);
    tensors inputs = random_inputs(g, seed), want = {0}, got = {0};
    double tolerance = tolerance_for(real);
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

static kn_graph *graph_of(uint64_t seed, uint32_t kept) { return generate_graph(seed, kept, &(kn_dtype){0}); }

static const family fixed_graphs = {check, graph_of};

static void report(const family *kind, uint64_t seed) {
    uint32_t kept = UINT32_MAX;
    kn_error why;
    for (int step = 2 * MOST_STEPS - 1; step >= 0; step--) {
        uint32_t fewer = kept & ~(1U << step % MOST_STEPS);
        if (fewer != kept && kind->check(seed, fewer, &why) == FAILED) kept = fewer;
    }
    kind->check(seed, kept, &why);
    setting how = setting_for(seed);
    kn_graph *g = kind->graph_of(seed, kept);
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
    bool with_lengths = argc > 1 && strcmp(argv[1], "--lengths") == 0;
    const family *kind = with_lengths ? &graphs_with_lengths : &fixed_graphs;
    if (argc != 3 + with_lengths) {
        fprintf(stderr, "usage: %s [--lengths] FIRST_SEED COUNT\n", argv[0]);
        return 2;
    }
    uint64_t first = strtoull(argv[argc - 2], NULL, 10), count = strtoull(argv[argc - 1], NULL, 10);
    int totals[FAILED + 1] = {0};
    use_guarded_allocator();
    signal(SIGSEGV, on_crash);
    signal(SIGABRT, on_crash);
    for (uint64_t seed = first; seed < first + count; seed++) {
        crash_note_length = (size_t)snprintf(crash_note, sizeof crash_note, "seed %" PRIu64 " crashed\n", seed);
        verdict result = kind->check(seed, UINT32_MAX, &(kn_error){0});
        if (result == FAILED) report(kind, seed);
        totals[result]++;
    }
    printf("random_graphs: %d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    if (with_lengths)
        printf("%d refused, or %.1f%%; of their sizes, %d were compared, %d failed alike, and %d have no twin\n",
               totals[REFUSED], 100.0 * totals[REFUSED] / (double)count, twins_so_far.compared, twins_so_far.failing,
               twins_so_far.impossible);
    if (allocations_alive()) printf("%ld allocations leaked\n", allocations_alive());
    return totals[FAILED] || allocations_alive() || totals[SKIPPED] + totals[REFUSED] > 2 + totals[PASSED] / 50;
}
