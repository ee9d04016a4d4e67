/* A stage's loops as a function of their own. It is given the addresses where its tile starts, so its code depends only
 * on the tile's shape: the same stage in other kernels, or at other places of a buffer, compiles once. */
#include "passes/lower/nest.h"

enum { MOST_ACCESSES = 16, MOST_PARAMETERS = MOST_ACCESSES + 2 * MAX_AXES + 4 };

typedef struct parameters {
    int count;
    lir_value arguments[MOST_PARAMETERS];
    kn_dtype types[MOST_PARAMETERS];
} parameters;

/* Indices as values, checks for a tensor's end and reading ahead all count from the start of the whole tensor. */
static bool can_stand_apart(const stage *s) {
    EACH (x, s->accesses)
        if (!x.buffer || x.checks_end || x.guarded_axes) return false;
    return s->accesses.count <= MOST_ACCESSES && !s->reads_ahead;
}

/* A long kernel is mostly an unrolled loop: its stages repeat, and it waits for its own code. Elsewhere only the stages
 * with much code are worth the chance of a twin. */
static bool is_worth_a_call(const nest *n) {
    const stage *s = n->stage;
    const target *t = n->f->module->target;
    if (t->chaos) return (t->chaos + (uint64_t)s->id) % 2;

    double cycles = (1.0 + s->cycles) / target_lanes(t, (size_t)s->element_bytes);
    for (int a = 0; a < s->axis_count; a++) cycles *= axis_has_loop(&s->axes[a]) ? (double)n->ranges[a].most : 1;
    if (s->kernel->stages.count > LONG_KERNEL_STAGES) return cycles >= CYCLES_WORTH_A_CALL;
    return (s->kind == STAGE_CONTRACT || s->kind == STAGE_REDUCE) && cycles >= CYCLES_THAT_HIDE_A_CALL;
}

/* Returns the value that stands for it in the function. */
static lir_value pass(parameters *p, lir_function *caller, lir_value argument) {
    p->arguments[p->count] = argument;
    p->types[p->count] = lir_dtype(caller, argument);
    return ++p->count;
}

static const stage *without_offsets(arena *a, const stage *s) {
    stage *copy = arena_copy(a, s, sizeof *s);
    copy->accesses.items = arena_copy(a, s->accesses.items, (size_t)s->accesses.count * sizeof(stage_access));
    for (int i = 0; i < s->accesses.count; i++) copy->accesses.items[i].index.offset = 0;
    return copy;
}

/* The nest as the function sees it: its tile starts at 0. Values that are left 0 here are constants. */
static nest passed_nest(nest *outer, parameters *p) {
    lir_function *f = outer->f;
    arena *a = f->module->temporary;
    const stage *s = outer->stage;
    nest n = {.stage = without_offsets(a, s),
              .lanes = 1,
              .pointers = ARENA_NEW(a, lir_value, s->accesses.count),
              .masks = outer->masks,
              .values = ARENA_NEW(a, lir_value, s->exprs.count)};
    for (int i = 0; i < s->accesses.count; i++) n.pointers[i] = pass(p, f, address_of(outer, i));

    bool fetches_factors = s->fetched_factors[0] || s->fetched_factors[1];
    for (int axis = 0; axis < s->axis_count; axis++) {
        range r = outer->ranges[axis];
        int64_t known;
        n.ranges[axis] = r;
        n.ranges[axis].count = lir_is_integer(f, r.count, &known) ? 0 : pass(p, f, r.count);
        if (fetches_factors && s->axes[axis].grid >= 0)
            n.next_starts[axis] = pass(p, f, lir_binary(f, LIR_SUB, outer->next_starts[axis], r.start));
    }

    if (outer->panel) n.panel = pass(p, f, outer->panel);
    if (fetches_factors || s->fetches.count) n.queues = pass(p, f, outer->queues);
    if (outer->is_far) n.is_far = pass(p, f, outer->is_far);
    if (outer->listed_lines) n.listed_lines = pass(p, f, outer->listed_lines);
    return n;
}

static void call_apart(nest *outer, void (*lower)(nest *)) {
    lir_module *m = outer->f->module;
    parameters p = {0};
    nest n = passed_nest(outer, &p);

    n.f = lir_begin(m, m->temporary, NULL, LIR_VOID, p.count, p.types);
    for (int a = 0; a < n.stage->axis_count; a++) {
        int64_t count;
        n.ranges[a].start = lir_index(n.f, 0);
        if (!n.next_starts[a]) n.next_starts[a] = n.ranges[a].start;
        if (lir_is_integer(outer->f, outer->ranges[a].count, &count)) n.ranges[a].count = lir_index(n.f, count);
        if (stops_exactly(n.stage, a)) find_ends(&n);
    }
    lower(&n);

    lir_call(outer->f, lir_pointer(outer->f, LIR_ADDRESS, lir_finish(n.f)), LIR_VOID, p.count, p.arguments);
}

void lower_here_or_apart(nest *n, void (*lower)(nest *)) {
    if (can_stand_apart(n->stage) && is_worth_a_call(n))
        call_apart(n, lower);
    else
        lower(n);
}
