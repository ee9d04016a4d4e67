/* An entry's schedule as steps, which runtime/cuda/steps.h follows. Checks stay on the device, and a scan whose count
 * is known unrolls into the CUDA graph. Only other scans and extern ops always need the host. */
#include "passes/gpu/gpu.h"
#include "passes/gpu/lower/lower.h"
#include <string.h>

enum { MOST_REPLAYED_LAUNCHES = 1 << 16 };

typedef struct scheduler {
    gpu_schedule *out;
    arena *arena;
    kn_cuda_entry *entry;
    lowered_entry lowered;
    buffer status, scratch;
    double launches, repeats; /* in a run; of the current block in a run */
} scheduler;

/* ---- Routes ---- */

static void add_constant(scheduler *s, buffer *b) {
    gpu_schedule *g = s->out;
    b->at.offset = round_up(g->constant_bytes, KN_CUDA_ALIGNMENT);
    LIST_PUSH(s->arena, g->constants, ((struct lir_datum){b->data, b->at.offset, buffer_bytes(b)}));
    g->constant_bytes = b->at.offset + buffer_bytes(b);
    b->data = NULL;
}

static void add_route(scheduler *s, buffer *b, int64_t element) {
    static const int tables[] = {[STORAGE_INPUT] = KN_CUDA_INPUTS,        [STORAGE_OUTPUT] = KN_CUDA_OUTPUTS,
                                 [STORAGE_WEIGHT] = KN_CUDA_WEIGHTS,      [STORAGE_STATE] = KN_CUDA_STATE,
                                 [STORAGE_PREPARED] = KN_CUDA_PREPARED,   [STORAGE_CONSTANT] = KN_CUDA_CONSTANTS,
                                 [STORAGE_WORKSPACE] = KN_CUDA_WORKSPACE, [STORAGE_SLICE] = KN_CUDA_SLICES};
    b = memory_of(b);
    if (b->at.storage == STORAGE_CONSTANT && b->data) add_constant(s, b);
    int64_t offset = b->at.offset + element * (int64_t)kn_dtype_size(b->dtype);
    kn_cuda_route route = {b == &s->status ? KN_CUDA_STATUS : tables[b->at.storage], b->at.index, offset,
                           buffer_bytes(b)};
    LIST_PUSH(s->arena, s->out->routes, route);
    s->out->steps.items[s->out->steps.count - 1].route_count++;
}

/* Valid until the next. Routes are added to the last step. */
static kn_cuda_step *add_step(scheduler *s, int kind) {
    gpu_schedule *g = s->out;
    kn_cuda_step *step = ARENA_NEW(g->lowering->module->temporary, kn_cuda_step, 1); /* zeroed, with all of its union */
    step->kind = kind;
    step->first_route = g->routes.count;
    step->timed = -1;
    LIST_PUSH(s->arena, g->steps, *step);
    s->launches += kind == KN_CUDA_LAUNCH || kind == KN_CUDA_PRODUCT ? s->repeats : 0;
    return &g->steps.items[g->steps.count - 1];
}

static int add_failure(scheduler *s, const ir_node *n, const char *what) {
    lowering *l = s->out->lowering;
    kn_error located;
    ir_locate(&located, KN_ERROR_RUN, n->origin, what);
    const char *message = arena_string(s->arena, located.message);
    LIST_PUSH(s->arena, l->failures, message);
    return l->failures.count;
}

/* ---- Kernels ---- */

static int64_t place_of_kernel(scheduler *s, int function) {
    EACH (known, s->out->kernels)
        if (known == function) return known_at;
    LIST_PUSH(s->arena, s->out->kernels, function);
    return s->out->kernels.count - 1;
}

static kn_cuda_step *add_launch(scheduler *s, gpu_launch *l) {
    l->heeds_checks = s->entry->has_checks;
    l->status = &s->status;
    l->scratch = &s->scratch;
    int64_t place = place_of_kernel(s, lower_gpu_launch(s->out->lowering->module, l));

    kn_cuda_step *step = add_step(s, KN_CUDA_LAUNCH);
    step->as.launch = (kn_cuda_launch){place, l->blocks, l->kernels.items[0]->threads, l->shared_bytes};
    EACH (b, l->parameters) add_route(s, b, 0);
    s->lowered.workspace.fixed = max64(s->lowered.workspace.fixed, s->scratch.at.offset + l->scratch_bytes);
    return step;
}

static kn_cuda_step *add_product(scheduler *s, const stage *product) {
    kn_cuda_step *step = add_step(s, KN_CUDA_PRODUCT);
    kn_cuda_product *call = &step->as.product;
    const stage_access *x[3];
    describe_for_cublas(s->out->lowering->module->temporary, product, call, x);
    if (call->factor_type == KN_CUDA_TYPE_F32) call->compute_type = s->out->compute_type;
    for (int i = 0; i < 3; i++) add_route(s, x[i]->buffer, x[i]->index.offset);
    s->out->calls_cublas = true;
    return step;
}

static bool is_guard(const kernel *k) { return k->stages.items[0]->kind == STAGE_GUARD; }

/* A single block goes on to test the guards that follow it. Returns how many there are. */
static int take_guards(scheduler *s, gpu_launch *l, kernel *const *next, int count) {
    const kernel *k = l->kernels.items[0];
    if (l->kernels.count > 1 || k->tasks > 1 || k->stages.items[0]->prefers_blas) return 0;
    for (int i = 0; i < count && i < MOST_JOINED_GUARDS && is_guard(next[i]); i++) {
        const stage *check = next[i]->stages.items[0];
        guard own = {check->accesses.items[0].buffer, add_failure(s, check->node, check->node->name)};
        LIST_PUSH(s->out->lowering->module->temporary, l->guards, own);
    }
    return l->guards.count;
}

/* Returns how many of the kernels that has taken. Those that are timed share no launch. */
static int add_kernels(scheduler *s, kernel **kernels, int count) {
    lowering *timer = s->out->lowering->times_kernels ? s->out->lowering : NULL;
    kernel *k = kernels[0];
    const stage *first = k->stages.items[0];
    gpu_launch l = {.kernels = {kernels, 1, 1}};
    while (!timer && l.kernels.count < count && kernels[l.kernels.count]->shares_launch) l.kernels.count++;
    int computing = is_guard(k) ? 0 : l.kernels.count,
        guards = take_guards(s, &l, kernels + computing, count - computing);

    if (first->prefers_blas && k->fills.count) add_launch(s, &l);
    kn_cuda_step *step = first->prefers_blas ? add_product(s, first) : add_launch(s, &l);
    s->lowered.kernels += computing;
    if (timer && computing) {
        step->timed = timer->timed.count;
        LIST_PUSH(s->arena, timer->timed, k);
    }
    return computing + guards;
}

/* ---- Control ---- */

static void add_block(scheduler *s, const block *b);

static void add_bodies(scheduler *s, const control *c, double repeats) {
    int opener = s->out->steps.count - 1;
    double outer = s->repeats;
    s->repeats *= repeats;
    for (int b = 0; b < 2 && c->bodies[b]; b++) {
        int before = s->out->steps.count;
        add_block(s, c->bodies[b]);
        s->out->steps.items[opener].bodies[b] = s->out->steps.count - before;
    }
    s->repeats = outer;
}

static void add_scan(scheduler *s, const ir_node *n, const control *c) {
    scalar count;
    bool is_known = ir_is_splat(n->operands[0], &count);
    int64_t length = n->attrs[IR_SCAN_LENGTH];
    add_step(s, KN_CUDA_SCAN)->as.scan =
        (kn_cuda_scan){is_known ? max64(0, count.i) : -1, length, n->attrs[IR_SCAN_REVERSED]};
    add_route(s, c->operands.items[0], 0);
    EACH (slice, c->slices) {
        add_route(s, slice, 0);
        add_route(s, slice->parent, 0);
    }
    s->entry->is_replayable &= is_known;
    add_bodies(s, c, (double)length);
}

static void add_extern(scheduler *s, const ir_node *n, const control *c) {
    gpu_schedule *g = s->out;
    int function = 0;
    while (function < g->externs.count && strcmp(g->externs.items[function], n->name) != 0) function++;
    if (function == g->externs.count) LIST_PUSH(s->arena, g->externs, arena_string(s->arena, n->name));

    int failure = add_failure(s, n, "the extern function failed");
    add_step(s, KN_CUDA_EXTERN)->as.call = (kn_cuda_extern){function, c->operands.count, failure};
    EACH (b, c->operands) add_route(s, b, 0);
    EACH (b, c->results) add_route(s, b, 0);
    s->entry->is_replayable = false;
}

static void add_control(scheduler *s, kernel *k) {
    enum { MOST_PACKING_BLOCKS = 1024 };
    const ir_node *n = k->stages.items[0]->node;
    const control *c = k->stages.items[0]->control;
    if (n->op == IR_SCAN) add_scan(s, n, c);
    if (n->op == IR_EXTERN) add_extern(s, n, c);
    if (ir_op_packs(n->op)) {
        k->tasks = min64(ceil_div(n->size, k->threads), MOST_PACKING_BLOCKS);
        add_launch(s, &(gpu_launch){.kernels = {&k, 1, 1}});
    }
    if (n->op == IR_WHILE || n->op == IR_COND) {
        add_step(s, n->op == IR_WHILE ? KN_CUDA_WHILE : KN_CUDA_BRANCH);
        add_route(s, c->operands.items[0], 0);
        s->entry->has_decisions = true;
        s->launches += s->repeats;
        add_bodies(s, c, 1);
    }
}

static void add_block(scheduler *s, const block *b) {
    for (int i = 0; i < b->kernels.count;) {
        if (b->kernels.items[i]->stages.items[0]->kind == STAGE_CONTROL)
            add_control(s, b->kernels.items[i++]);
        else
            i += add_kernels(s, b->kernels.items + i, b->kernels.count - i);
        arena_reset(s->out->lowering->module->temporary);
    }
}

static bool has_guards(const block *b) {
    EACH (k, b->kernels) {
        const control *c = k->stages.items[0]->control;
        if (is_guard(k)) return true;
        for (int i = 0; c && i < 2 && c->bodies[i]; i++)
            if (has_guards(c->bodies[i])) return true;
    }
    return false;
}

lowered_entry schedule_for_gpu(gpu_schedule *g, int part_count, const entry_part *parts, kn_cuda_entry *entry) {
    scheduler s = {g, g->lowering->module->arena, .entry = entry, .repeats = 1};
    s.status = s.scratch = (buffer){.at.storage = STORAGE_WORKSPACE, .dtype = KN_U8};
    entry->first_step = g->steps.count;
    entry->is_replayable = !g->lowering->times_kernels;
    for (int i = 0; i < part_count; i++) entry->has_checks |= has_guards(parts[i].block);

    for (int i = 0; i < part_count; i++) {
        s.scratch.at.offset = parts[i].plan->workspace_bytes;
        s.lowered.workspace.fixed = max64(s.lowered.workspace.fixed, parts[i].plan->workspace_bytes);
        g->slice_count = max64(g->slice_count, parts[i].plan->slice_count);
        add_block(&s, parts[i].block);
    }

    entry->step_count = g->steps.count - entry->first_step;
    entry->is_replayable &= s.launches > 1 && s.launches <= MOST_REPLAYED_LAUNCHES;
    g->workspace_bytes = max64(g->workspace_bytes, s.lowered.workspace.fixed);
    return s.lowered;
}
