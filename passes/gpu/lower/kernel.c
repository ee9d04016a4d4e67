/* A kernel as the function of one thread. Blocks take its units in turn, and a barrier ends each stage. */
#include "ir/graph/lengths/lengths.h"
#include "passes/gpu/lower/lower.h"
#include "passes/gpu/lower/threads.h"
#include <stdlib.h>

/* ---- Parameters ---- */

static void add_once(arena *a, buffer_list *list, buffer *b) {
    EACH (known, *list)
        if (known == b) return;
    LIST_PUSH(a, *list, b);
}

static bool is_variable(buffer *b) {
    b = memory_of(b);
    return b->parent ? is_variable(b->parent) : b->at.storage == STORAGE_WEIGHT || b->at.storage == STORAGE_STATE;
}

static bool stops_after_failure(const gpu_kernel *g) {
    EACH (s, g->kernel->stages)
        EACH (x, s->accesses)
            if (g->heeds_checks && x.writes && is_variable(x.buffer)) return true;
    return false;
}

static void list_buffers(arena *a, gpu_kernel *g, stage_list stages, bool written) {
    EACH (s, stages)
        EACH (x, s->accesses)
            if (x.buffer && x.writes == written && x.buffer->at.storage != STORAGE_SCRATCH && !s->prefers_blas)
                add_once(a, &g->parameters, memory_of(x.buffer));
}

/* Those that it only reads come last. Returns their number. */
static int list_parameters(arena *a, gpu_kernel *g) {
    const kernel *k = g->kernel;
    if (g->guards.count || stops_after_failure(g)) add_once(a, &g->parameters, g->status);
    if (k->scratch_bytes) add_once(a, &g->parameters, g->scratch);
    list_buffers(a, g, k->stages, true);
    list_buffers(a, g, k->fills, true);

    int written = g->parameters.count;
    list_buffers(a, g, k->stages, false);
    list_buffers(a, g, k->fills, false);
    EACH (own, g->guards) add_once(a, &g->parameters, memory_of(own.holds));
    return g->parameters.count - written;
}

/* Arithmetic in 64 bits takes several instructions. */
static bool has_small_indices(stage_list stages) {
    enum { LARGEST = 1 << 30 };
    EACH (s, stages) {
        int64_t extents[MAX_AXES];
        whole_extents(s, extents);
        unsigned outputs = axes_of_kind(s, AXIS_OUTPUT);
        if (2 * points_in(s, extents, outputs) >= LARGEST || points_in(s, extents, ~outputs) >= LARGEST) return false;
        EACH (x, s->accesses) {
            double reach = (double)llabs(x.index.offset);
            for (int a = 0; a < s->axis_count; a++) reach += (double)llabs(x.index.stride[a]) * (double)extents[a];
            if (reach >= LARGEST || (x.buffer && x.buffer->size >= LARGEST / 2)) return false;
        }
    }
    return true;
}

static void bind_buffer(task_function *t, const buffer *b, lir_value pointer) {
    LIST_PUSH(t->f->arena, t->buffers, ((struct bound_buffer){b, pointer}));
}

static void bind_scratch(task_function *t, const gpu_kernel *g) {
    lir_function *f = t->f;
    lir_value far = bound_pointer(t, g->scratch);
    if (far)
        far = lir_offset(f, far,
                         lir_with_bits(f, LIR_MUL, lir_convert(f, block_number(f), KN_I64), t->kernel->scratch_bytes),
                         KN_U8);
    EACH (s, t->kernel->stages)
        EACH (x, s->accesses) {
            const buffer *b = x.buffer;
            if (!b || b->at.storage != STORAGE_SCRATCH || bound_pointer(t, x.buffer)) continue;
            lir_value offset = lir_constant(f, KN_I64, (scalar){.i = b->at.offset});
            bind_buffer(t, b,
                        b->is_shared ? lir_pointer(f, LIR_SHARED, b->at.offset) : lir_offset(f, far, offset, KN_U8));
        }
}

static task_function begin_kernel(lir_module *m, gpu_kernel *g) {
    const kernel *k = g->kernel;
    int read_only = list_parameters(m->temporary, g);
    kn_dtype *types = ARENA_NEW(m->temporary, kn_dtype, g->parameters.count);
    for (int i = 0; i < g->parameters.count; i++) types[i] = LIR_POINTER;

    task_function t = {lir_begin(m, m->temporary, NULL, LIR_VOID, g->parameters.count, types), .kernel = k};
    double units = (double)tile_count(k, false) * (double)tile_count(k, true) * (double)k->chunks;
    if (has_small_indices(k->stages) && has_small_indices(k->fills) && units < INT32_MAX / 2) t.f->index_type = KN_I32;
    t.f->read_only_count = read_only;
    EACH (b, g->parameters) bind_buffer(&t, b, 1 + b_at);
    bind_scratch(&t, g);
    thread_number(t.f, k); /* which makes it a kernel */

    if (stops_after_failure(g))
        lir_if(t.f, lir_with(t.f, LIR_EQ, lir_load(t.f, bound_pointer(&t, g->status), KN_I32, 1, 0), 0));
    return t;
}

static int end_kernel(const task_function *t, const gpu_kernel *g) {
    lir_function *f = t->f;
    if (g->guards.count) barrier(f);
    EACH (own, g->guards) {
        lir_value status = bound_pointer(t, g->status);
        lir_if(f, lir_with(f, LIR_EQ, thread_number(f, t->kernel), 0));
        lir_value earlier = lir_load(f, status, KN_I32, 1, 0),
                  holds = lir_load(f, bound_pointer(t, own.holds), KN_BOOL, 1, 0);
        lir_value stays = lir_binary(f, LIR_OR, holds, lir_with(f, LIR_NE, earlier, 0));
        lir_store(f, status, lir_select(f, stays, earlier, lir_number(f, KN_I32, own.failure)), 0);
        lir_end(f);
    }
    if (stops_after_failure(g)) lir_end(f);
    return lir_finish(f);
}

/* ---- Stages ---- */

static void spread_stage(nest *n) {
    switch (n->stage->kind) {
    case STAGE_MAP: spread_map(n); break;
    case STAGE_SCATTER: spread_scatter(n); break;
    case STAGE_REDUCE: spread_reduction(n); break;
    case STAGE_RUNNING: spread_running_sum(n); break;
    case STAGE_SORT: spread_sort(n); break;
    case STAGE_CONTRACT: spread_product(n); break;
    case STAGE_MIX: /* no pass makes one for a GPU */
    case STAGE_GUARD:
    case STAGE_CONTROL: break;
    }
}

static void end_stage(const task_function *t) {
    const stage *first = t->kernel->stages.items[0];
    if (t->kernel->stages.count > 1 || (first->accumulates && first->kind != STAGE_SCATTER)) barrier(t->f);
}

static void run_units(task_function *t) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    t->lower_loops = spread_stage;
    t->lower_clearing = spread_clearing;
    t->after_stage = end_stage;
    measure_grid(t);

    int64_t known;
    lir_value units = lir_with_bits(f, LIR_MUL, t->reach.parallel_tiles, k->chunks);
    bool is_one_each = lir_is_integer(f, units, &known) && known == k->tasks;
    lir_value unit = k->tasks > 1 ? block_number(f) : lir_index(f, 0);
    lower_unit(t, is_one_each ? unit : lir_for(f, LIR_PARALLEL, unit, units, k->tasks));
    if (!is_one_each) lir_end(f);
}

int lower_gpu_kernel(lir_module *m, gpu_kernel *g) {
    task_function t = begin_kernel(m, g);
    const stage *first = g->kernel->stages.items[0];
    EACH (s, g->kernel->fills) {
        nest n = nest_for(&t, s);
        lower_within_limits(&n, spread_fill);
    }
    if (stage_has_loops(first) && !first->prefers_blas) run_units(&t);
    return end_kernel(&t, g);
}

/* ---- Between a dense tensor and one that has room for its bounds ---- */

static lir_value length_along(const task_function *t, const stage *s, int axis) {
    lir_function *f = t->f;
    lir_value length = lir_load(f, bound_pointer(t, s->control->operands.items[1 + axis]), KN_I64, 1, 0);
    length = lir_min(f, length, lir_constant(f, KN_I64, (scalar){.i = s->node->shape[axis]}));
    return lir_convert(f, lir_max(f, length, lir_number(f, KN_I64, 0)), lir_index_type(f));
}

int lower_gpu_packing(lir_module *m, gpu_kernel *g) {
    task_function t = begin_kernel(m, g);
    lir_function *f = t.f;
    const kernel *k = g->kernel;
    const stage *s = k->stages.items[0];
    const ir_node *n = s->node;
    lir_value lengths[IR_MAX_RANK], count = lir_index(f, 1), padded = lir_index(f, 0);
    for (int d = 0; d < n->rank; d++) {
        bool is_whole = ir_is_value(n->operands[1 + d], (double)n->shape[d]);
        count = times(f, count, lengths[d] = is_whole ? lir_index(f, n->shape[d]) : length_along(&t, s, d));
    }

    lir_value first = thread_in_grid(f, k);
    lir_value dense = lir_for(f, LIR_PARALLEL, first, count, k->tasks * k->threads), rest = dense;
    for (int64_t d = n->rank - 1, stride = 1; d >= 0; stride *= n->shape[d--])
        padded = plus(f, padded, lir_with_bits(f, LIR_MUL, d ? take_digit(f, &rest, lengths[d]) : rest, stride));

    bool packs = n->op == IR_PACK;
    kn_dtype dtype = carrier_of(n->dtype);
    lir_value from = lir_offset(f, bound_pointer(&t, s->control->operands.items[0]), packs ? padded : dense, dtype);
    lir_value to = lir_offset(f, bound_pointer(&t, s->control->results.items[0]), packs ? dense : padded, dtype);
    lir_store(f, to, lir_load(f, from, dtype, 1, 0), 0);
    lir_end(f);
    return end_kernel(&t, g);
}
