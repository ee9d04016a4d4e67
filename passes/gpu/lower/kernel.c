/* A launch as the function of one thread. Blocks take their kernel's units in turn, and a barrier ends each stage. */
#include "passes/gpu/lower/lower.h"
#include "passes/gpu/lower/threads.h"
#include <stdlib.h>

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

static bool is_for_one_thread(const stage *s) {
    return s->kind <= STAGE_REDUCE && box_threads(&s->threads) == 1 && !limited_axes(s) && !s->narrowing.stage &&
           !s->accumulates;
}

/* Scalars, as in an optimizer's schedule, follow each other on the first thread. */
static void end_stage(const task_function *t, const stage *s) {
    stage_list all = t->kernel->stages;
    for (int i = 0; i + 1 < all.count; i++)
        if (all.items[i] == s && is_for_one_thread(s) && is_for_one_thread(all.items[i + 1])) return;
    if (all.count > 1 || (s->accumulates && s->kind != STAGE_SCATTER)) barrier(t->f);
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
    lir_value unit = k->tasks > 1 ? block_number(f, k) : lir_index(f, 0);
    lower_unit(t, is_one_each ? unit : lir_for(f, LIR_PARALLEL, unit, units, k->tasks));
    if (!is_one_each) lir_end(f);
}

/* ---- Parameters ---- */

/* Variables have to stay. And a length that has been refused says nothing about the size of the caller's buffers. */
static bool stops_after_failure(const gpu_launch *l, const kernel *k) {
    if (l->heeds_checks && k->stages.items[0]->kind == STAGE_CONTROL) return true;
    EACH (s, k->stages)
        EACH (x, s->accesses)
            if (l->heeds_checks && x.writes && is_variable(x.buffer)) return true;
    return false;
}

static void list_buffers(arena *a, gpu_launch *l, bool written) {
    EACH (k, l->kernels)
        for (int fills = 0; fills < 2; fills++)
            EACH (s, fills ? k->fills : k->stages)
                EACH (x, s->accesses)
                    if (x.buffer && x.writes == written && x.buffer->at.storage != STORAGE_SCRATCH && !s->prefers_blas)
                        add_buffer_once(a, &l->parameters, memory_of(x.buffer));
}

/* Those that it only reads come last. Returns their number. */
static int list_parameters(arena *a, gpu_launch *l) {
    EACH (k, l->kernels) {
        if (l->guards.count || stops_after_failure(l, k)) add_buffer_once(a, &l->parameters, l->status);
        if (k->scratch_bytes) add_buffer_once(a, &l->parameters, l->scratch);
    }
    list_buffers(a, l, true);

    int written = l->parameters.count;
    list_buffers(a, l, false);
    EACH (own, l->guards) add_buffer_once(a, &l->parameters, memory_of(own.holds));
    return l->parameters.count - written;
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

static lir_function *begin_launch(lir_module *m, gpu_launch *l) {
    int read_only = list_parameters(m->temporary, l);
    kn_dtype *types = ARENA_NEW(m->temporary, kn_dtype, l->parameters.count);
    for (int i = 0; i < l->parameters.count; i++) types[i] = LIR_POINTER;
    lir_function *f = lir_begin(m, m->temporary, NULL, LIR_VOID, l->parameters.count, types);
    f->read_only_count = read_only;

    bool is_small = m->target->chaos % 11 != 10;
    EACH (k, l->kernels) {
        double units = (double)tile_count(k, false) * (double)tile_count(k, true) * (double)k->chunks;
        is_small &= has_small_indices(k->stages) && has_small_indices(k->fills) && units < INT32_MAX / 2;
    }
    if (is_small) f->index_type = KN_I32;
    thread_number(f, l->kernels.items[0]); /* which makes it a kernel */
    return f;
}

static void bind_buffer(task_function *t, const buffer *b, lir_value pointer) {
    LIST_PUSH(t->f->arena, t->buffers, ((struct bound_buffer){b, pointer}));
}

/* What is not in shared memory lies after the scratch of the launch's earlier kernels. */
static void bind_buffers(task_function *t, const gpu_launch *l) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    EACH (b, l->parameters) bind_buffer(t, b, 1 + b_at);
    lir_value block = lir_convert(f, block_number(f, k), KN_I64),
              start = lir_with_bits(f, LIR_MUL, block, k->scratch_bytes);

    EACH (s, k->stages)
        EACH (x, s->accesses) {
            const buffer *b = x.buffer;
            if (!b || b->at.storage != STORAGE_SCRATCH || bound_pointer(t, x.buffer)) continue;
            lir_value far = b->is_shared ? 0 : lir_with_bits(f, LIR_ADD, start, l->scratch_bytes + b->at.offset);
            bind_buffer(t, b,
                        far ? lir_offset(f, bound_pointer(t, l->scratch), far, KN_U8)
                            : lir_pointer(f, LIR_SHARED, b->at.offset));
        }
}

/* ---- Kernels ---- */

static void test_guards(const task_function *t, const gpu_launch *l) {
    lir_function *f = t->f;
    lir_value place = bound_pointer(t, l->status);
    barrier(f);
    lir_if(f, lir_with(f, LIR_EQ, thread_number(f, t->kernel), 0));
    lir_value status = lir_load(f, place, KN_I32, 1, 0);
    EACH (own, l->guards) {
        lir_value holds = lir_load(f, bound_pointer(t, own.holds), KN_BOOL, 1, 0);
        lir_value stays = lir_binary(f, LIR_OR, holds, lir_with(f, LIR_NE, status, 0));
        status = lir_select(f, stays, status, lir_number(f, KN_I32, own.failure));
    }
    lir_store(f, place, status, 0);
    lir_end(f);
}

static void run_kernel(lir_function *f, const gpu_launch *l, const kernel *k) {
    task_function t = {f, .kernel = k};
    const stage *first = k->stages.items[0];
    bind_buffers(&t, l);
    lir_value status = stops_after_failure(l, k) ? lir_load(f, bound_pointer(&t, l->status), KN_I32, 1, 0) : 0;
    if (status) lir_if(f, lir_with(f, LIR_EQ, status, 0));

    EACH (s, k->fills) {
        nest n = nest_for(&t, s);
        lower_within_limits(&n, spread_fill);
    }
    if (first->kind == STAGE_CONTROL) spread_packing(&t);
    if (stage_has_loops(first) && !first->prefers_blas) run_units(&t);
    if (l->guards.count) test_guards(&t, l);
    if (status) lir_end(f);
}

int lower_gpu_launch(lir_module *m, gpu_launch *l) {
    lir_function *f = begin_launch(m, l);
    EACH (k, l->kernels) {
        bool is_last = k_at == l->kernels.count - 1;
        k->first_block = l->blocks;
        if (!is_last) lir_if(f, lir_with_bits(f, LIR_LT, block_number(f, k), k->tasks));
        run_kernel(f, l, k);
        if (!is_last) lir_else(f);

        l->blocks += k->tasks;
        l->shared_bytes = max64(l->shared_bytes, k->shared_bytes);
        l->scratch_bytes += k->tasks * k->scratch_bytes;
    }
    for (int i = 1; i < l->kernels.count; i++) lir_end(f);
    return lir_finish(f);
}
