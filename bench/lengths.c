/* Times one program with run-time lengths against programs that are compiled for each size. */
#include "engine.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ROUND_SECONDS 0.02

static kn_graph *graph_at(const sized_workload *w, sizes at) {
    kn_graph *g = kn_graph_new();
    w->build(g, at);
    return g;
}

static engine start_at(const sized_workload *w, sizes at, kn_compile_options options) {
    double began = now();
    engine e = engine_of((kn_entry){.name = "main", .graph = graph_at(w, at)}, options, began);
    engine_fill(&e, 10);
    return e;
}

static void set_lengths(const engine *e, sizes at) {
    for (int i = 0; i < kn_program_count(e->program, 0, KN_INPUTS); i++) {
        const kn_tensor *t = kn_program_tensor(e->program, 0, KN_INPUTS, i);
        if (t->dtype == KN_I64) *(int64_t *)e->inputs[i] = strcmp(t->name, "rows") == 0 ? at.rows : at.steps;
    }
}

static void compare_at(const sized_workload *w, const engine *bounded, sizes at, kn_compile_options options) {
    engine exact = start_at(w, at, options);
    set_lengths(bounded, at);
    double times[2][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        times[0][round] = engine_time(bounded, ROUND_SECONDS);
        times[1][round] = engine_time(&exact, ROUND_SECONDS);
    }

    double own = median(times[0], ROUNDS), other = median(times[1], ROUNDS);
    printf("  %4" PRId64 " x %-6" PRId64 " %10.4f ms, exact %10.4f ms: %.2f\n", at.rows, at.steps, 1e3 * own,
           1e3 * other, own / other);
    fflush(stdout);
    engine_free(&exact);
}

void compare_lengths(const char *only, kn_compile_options options) {
    for (const sized_workload *w = sized_workloads; w->name; w++) {
        if (only && strcmp(only, w->name) != 0) continue;
        engine bounded = start_at(w, w->bounds, options);
        printf("%s, up to %" PRId64 " x %" PRId64 ", compiled in %.0f ms:\n", w->name, w->bounds.rows, w->bounds.steps,
               1e3 * bounded.compile_seconds);
        for (const sizes *at = w->runs; at->rows; at++) compare_at(w, &bounded, *at, options);
        engine_free(&bounded);
    }
}
