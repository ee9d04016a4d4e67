/* Saves memory: on a microcontroller by the choice of merges, and under a budget by computing the first layers in
 * strips. Only the planner knows what a choice takes, so each is planned. */
#include "frontend/program/driver.h"
#include "passes/graph/bodies.h"
#include "passes/graph/passes.h"
#include <math.h>

enum { MOST_STRIPS = 32, LONGER_CHAINS_TRIED = 8 /* after the first that fits */ };

static bool is_window(const ir_node *n) { return n->op == IR_WINDOW; }

typedef struct cost {
    int64_t bytes;
    double cycles;
} cost;

static void add_block(const block *b, int64_t *scratch, double *cycles) {
    EACH (k, b->kernels) {
        const control *inner = k->stages.items[0]->control;
        *scratch = max64(*scratch, k->scratch_bytes);
        *cycles += k->cycles;
        for (int i = 0; inner && i < 2 && inner->bodies[i]; i++) add_block(inner->bodies[i], scratch, cycles);
    }
}

static cost cost_of(const plan *p) {
    cost sum = {p->workspace_bytes, 0};
    int64_t scratch = 0;
    add_block(&p->main, &scratch, &sum.cycles);
    sum.bytes += round_up(scratch, BUFFER_ALIGNMENT);
    EACH (r, p->recipes) sum.bytes += r->bytes;
    return sum;
}

/* Leaves the graph's outputs and updates as they were. */
static cost try_strips(driver *d, const planner *model, ir_graph *g, strips how) {
    arena_reset(&d->trial);
    ir_list roots = ir_roots(&d->trial, g);
    if (how.count > 1) run_pass(d, g, compute_in_strips, &how);
    planner p = *model;
    p.arena = &d->trial;
    p.only_estimates = true;
    cost found = cost_of(make_plan(&p, g));

    int next = 0;
    for (; next < g->outputs.count; next++) g->outputs.items[next].value = roots.items[next];
    EACH (v, g->variables)
        if (v->update) v->update = roots.items[next++];
    return found;
}

/* On a microcontroller, a tenth less RAM is worth about a fifth more time. */
static double burden_of(cost c) { return (double)c.bytes * sqrt(c.cycles); }

void choose_window_merges(driver *d, planner *p, ir_graph *g) {
    p->windows = WINDOWS_BY_ESTIMATE;
    if (!d->target.is_microcontroller || !graph_holds_node(g, is_window)) return;

    double least = INFINITY;
    for (planner trial = *p; trial.windows <= WINDOWS_STAY_APART; trial.windows++) {
        double burden = burden_of(try_strips(d, &trial, g, (strips){0}));
        if (burden >= least) continue;
        least = burden;
        p->windows = trial.windows;
    }
}

typedef struct choice {
    strips how;
    cost cost;
} choice;

/* Among those that fit, the faster; and else the smaller. */
static bool is_better(cost a, cost b, int64_t budget) {
    return a.bytes <= budget && b.bytes <= budget ? a.cycles < b.cycles : a.bytes < b.bytes;
}

/* More strips take more time and code, so it stops at the first number that fits. A chain that ends too early gains
 * nothing from them. */
static choice best_for_chain(driver *d, const planner *p, ir_graph *g, strips how, int64_t budget) {
    choice best = {how, {INT64_MAX, INFINITY}};
    int most = (int)min64(how.rows, MOST_STRIPS), futile = 0;
    while (how.count < most && best.cost.bytes > budget && futile < 2) {
        how.count = (int)min64(how.count + (how.count + 2) / 3, most);
        cost found = try_strips(d, p, g, how);
        futile = found.bytes < best.cost.bytes ? 0 : futile + 1;
        if (!futile) best = (choice){how, found};
    }
    return best;
}

/* Of the blocks in RAM, with room for their stamps. */
static int64_t variable_bytes(const driver *d) {
    const int64_t *blocks = d->signature->block_bytes;
    int64_t weights = d->embeds_weights ? 0 : blocks[INSTANCE_WEIGHTS], state = blocks[INSTANCE_STATE];
    int stamps = (weights > 0) + (state > 0) + !d->settled_value;
    return round_up(weights, BUFFER_ALIGNMENT) + round_up(state, BUFFER_ALIGNMENT) + (int64_t)stamps * BUFFER_ALIGNMENT;
}

void fit_budget(driver *d, planner *p, ir_graph *g) {
    choose_window_merges(d, p, g);
    int64_t budget = d->ram_budget - variable_bytes(d);
    choice best = {.cost = try_strips(d, p, g, (strips){0})};
    if (best.cost.bytes <= budget) return;

    chain_search chains = {.arena = &d->arena};
    run_pass(d, g, find_chains, &chains);
    for (int i = 0, since_a_fit = 0; i < chains.found.count && since_a_fit <= LONGER_CHAINS_TRIED; i++) {
        choice own = best_for_chain(d, p, g, chains.found.items[i], budget);
        if (is_better(own.cost, best.cost, budget)) best = own;
        since_a_fit += best.cost.bytes <= budget;
    }
    if (best.how.count > 1) run_pass(d, g, compute_in_strips, &best.how);
}

void cut_strips_at_random(driver *d, ir_graph *g) {
    chain_search chains = {.arena = &d->arena};
    run_pass(d, g, find_chains, &chains);
    if (!chains.found.count) return;

    strips how = chains.found.items[chaos(&d->target, 1) % (uint64_t)chains.found.count];
    how.count = (int)min64(how.rows, 2 + (int64_t)(chaos(&d->target, 2) % 3));
    run_pass(d, g, compute_in_strips, &how);
}
