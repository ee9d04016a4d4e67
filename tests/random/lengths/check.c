/* Runs one program with lengths at several of them, and compares each run with the twin of that size. */
#include "tests/random/lengths/twins.h"
#include "tests/random/trial.h"
#include "tests/support/lengths.h"
#include <stdio.h>
#include <string.h>

enum { EVERY_BOUND, ONE_AT_ONE, ONE_AT_LEAST, CHOICES = 6, RUNS = 2 };

typedef struct candidate {
    uint64_t seed;
    uint32_t kept;
    tape tape;
    kn_graph *graph;
    setting how;
    kn_program *programs[2]; /* interpreted, and compiled */
} candidate;

twin_counts twins_so_far;

static void say_where(kn_error *why, const char *where) {
    kn_error cause = *why;
    error_set(why, cause.status, "%s: %s", where, cause.message);
}

static void choose_sizes(const candidate *c, int choice, int64_t *sizes) {
    uint64_t state = c->seed * CHOICES + (uint64_t)choice;
    for (int i = 0; i < LENGTH_COUNT; i++) {
        uint64_t bound = (uint64_t)c->tape.bounds[i], first = next_random(&state) % bound;
        uint64_t second = next_random(&state) % bound;
        sizes[i] = (int64_t)(choice == EVERY_BOUND ? bound : 1 + (choice % 2 || first > second ? first : second));
    }
    if (choice == ONE_AT_ONE || choice == ONE_AT_LEAST)
        sizes[next_random(&state) % 5 / 2] = choice == ONE_AT_ONE ? 1 : least_length(c->seed);
}

static void add_lengths(tensors *inputs, const int64_t *sizes) {
    for (int i = 0; i < LENGTH_COUNT; i++) *(int64_t *)add_tensor(inputs, length_name(i), KN_I64, KN_SCALAR) = sizes[i];
}

/* An empty value, or its gradient, may read nothing, so a twin may not get as far as checking its indices. */
static bool may_skip_indices(const builder *twin, const kn_error *why) {
    bool has_none = twin->has_empty_value;
    for (int i = 0; i < LENGTH_COUNT; i++) has_none |= twin->exact[i] == 0;
    return has_none && strstr(why->message, "out of range");
}

/* Compiled code leaves out a check whose value reaches no result. */
static bool runs_compiled(const candidate *c, const kn_graph *exact, const tensors *inputs) {
    tensors results = {0};
    bool runs = run_graph(exact, c->how, inputs, RUNS, &results, NULL);
    free_tensors(&results);
    return runs;
}

/* Where Kiln refuses the twin, the runs only have to stay inside their memory. Where the twin's run fails, so do they.
 */
static verdict compare_runs(const candidate *c, const builder *twin, kn_error *why) {
    const kn_graph *exact = twin->gen.graph;
    bool exists = kn_graph_ok(exact, NULL);
    tensors inputs = random_inputs(exact, c->seed), want = {0}, got = {0};
    bool runs = exists && run_graph(exact, REFERENCE, &inputs, RUNS, &want, why);
    add_lengths(&inputs, twin->exact);
    ++*(runs ? &twins_so_far.compared : exists ? &twins_so_far.failing : &twins_so_far.impossible);

    double tolerance = tolerance_for(twin->gen.real);
    verdict result = exists ? PASSED : SKIPPED;
    for (int i = 0; i < COUNT_OF(c->programs) && result != FAILED; i++) {
        bool ran = run_with_lengths(c->programs[i], c->graph, c->how.threads, &inputs, RUNS, &got, why);
        if (runs && !ran) result = may_skip_indices(twin, why) ? SKIPPED : FAILED;
        if (exists && !runs && ran) result = i && runs_compiled(c, exact, &inputs) ? SKIPPED : FAILED;
        if (runs && ran && !twins_agree(exact, &want, &got, tolerance, why))
            result = is_ill_conditioned(exact, c->seed, &want, tolerance) ? SKIPPED : FAILED;
        if (result == FAILED) say_where(why, i ? "compiled" : "interpreted");
        free_tensors(&got);
    }
    free_tensors(&inputs);
    free_tensors(&want);
    return result;
}

static verdict check_sizes(candidate *c, int choice, kn_error *why) {
    int64_t sizes[LENGTH_COUNT];
    choose_sizes(c, choice, sizes);
    builder twin = {.tape = &c->tape, .exact = sizes};
    build_twin(&twin, c->seed, c->kept);

    verdict result = twin.lost_a_length && !kn_graph_ok(twin.gen.graph, why) ? FAILED : compare_runs(c, &twin, why);

    char where[64];
    snprintf(where, sizeof where, "at n = %d, m = %d, k = %d", (int)sizes[0], (int)sizes[1], (int)sizes[2]);
    if (result == FAILED) say_where(why, where);
    kn_graph_free(twin.gen.graph);
    return result;
}

static kn_graph *build_with_lengths(uint64_t seed, uint32_t kept, tape *answers) {
    builder b = {.tape = answers};
    build_twin(&b, seed, kept);
    return b.gen.graph;
}

/* Some graphs go through a file's text first. */
static kn_graph *read_back(kn_graph *g, kn_error *why) {
    char *text = kn_graph_text(g, why);
    kn_graph_free(g);
    g = text ? kn_graph_parse(text, strlen(text), why) : NULL;
    kn_free(text);
    return g;
}

static verdict check_candidate(candidate *c, kn_error *why) {
    if (!kn_graph_ok(c->graph, why)) return refuses_a_length(why) ? REFUSED : FAILED;
    if (c->seed % 5 == 0 && !(c->graph = read_back(c->graph, why))) return FAILED;
    for (int i = 0; i < COUNT_OF(c->programs); i++)
        if (!(c->programs[i] = compile_as(c->graph, i ? c->how : REFERENCE, why))) return FAILED;

    verdict result = SKIPPED;
    for (int choice = 0; choice < CHOICES && result != FAILED; choice++) {
        verdict own = check_sizes(c, choice, why);
        if (own != SKIPPED) result = own;
    }
    return result;
}

/* Whatever the lengths are, a run stays inside its memory. It may fail. */
static void run_without_ranges(uint64_t seed, uint32_t kept) {
    builder b = {.tape = &(tape){0}, .is_unchecked = true};
    build_twin(&b, seed, kept);
    setting how = seed % 3 ? setting_for(seed) : REFERENCE;
    kn_program *program = compile_as(b.gen.graph, how, NULL);

    for (uint64_t run = 0, state = seed; program && run < 8; run++) {
        static const int64_t wild[] = {-1, -1000, 2, 1000, INT32_MAX, (INT64_C(1) << 32) + 3, INT64_MAX, INT64_MIN};
        int64_t sizes[LENGTH_COUNT];
        for (int i = 0; i < LENGTH_COUNT; i++) sizes[i] = wild[next_random(&state) % COUNT_OF(wild)];

        tensors inputs = {0}, results = {0};
        add_lengths(&inputs, sizes);
        run_with_lengths(program, b.gen.graph, how.threads, &inputs, 1, &results, NULL);
        free_tensors(&inputs);
        free_tensors(&results);
    }
    kn_program_free(program);
    kn_graph_free(b.gen.graph);
}

static verdict check(uint64_t seed, uint32_t kept, kn_error *why) {
    if (seed % 4 == 1) run_without_ranges(seed, kept);
    candidate c = {.seed = seed, .kept = kept, .how = setting_for(seed)};
    c.graph = build_with_lengths(seed, kept, &c.tape);
    verdict result = check_candidate(&c, why);
    for (int i = 0; i < COUNT_OF(c.programs); i++) kn_program_free(c.programs[i]);
    kn_graph_free(c.graph);
    return result;
}

static kn_graph *graph_of(uint64_t seed, uint32_t kept) { return build_with_lengths(seed, kept, &(tape){0}); }

const family graphs_with_lengths = {check, graph_of};
