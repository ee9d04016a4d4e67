/* A kernel as a task function. A task takes a run of units; a unit is one tile of the parallel grid axes and one
 * chunk of the tiles along the serial ones. The function names no buffer, so identical kernels compile once. */
#include "passes/lower/nest.h"
#include <math.h>
#include <stdlib.h>

enum {
    LARGEST_STACK_BUFFER = 64, /* bytes; on the stack, such a buffer can end up in registers */
    MOST_STACK_BYTES = 2048
};
enum { DATA = 1, TASK, WORKER };

typedef struct task_function {
    lir_function *f;
    const kernel *kernel;
    lir_value scratch, chunk;
    LIST(struct bound_buffer {
        const buffer *buffer;
        lir_value pointer;
    }) buffers;
    range grid[MAX_AXES], next_grid[MAX_AXES];
    grid_reach reach;
} task_function;

static lir_value pointer_to(const task_function *t, buffer *b) {
    EACH (known, t->buffers)
        if (known.buffer == memory_of(b)) return known.pointer;
    return 0;
}

static lir_value length_pointer(const void *t, buffer *length) { return pointer_to(t, length); }

static void bind_buffers(task_function *t, buffer_list *arguments) {
    lir_function *f = t->f;
    int64_t stack_bytes = 0;
    EACH (s, t->kernel->stages)
        EACH (x, s->accesses) {
            buffer *b = memory_of(x.buffer);
            if (!b || pointer_to(t, b)) continue;
            lir_value pointer;
            if (b->at.storage != STORAGE_SCRATCH) {
                LIST_PUSH(f->module->temporary, *arguments, b);
                pointer = lir_load(f, lir_at(f, DATA, arguments->count, LIR_POINTER), LIR_POINTER, 1, 0);
            } else if (b->size == 1 || (buffer_bytes(b) <= LARGEST_STACK_BUFFER &&
                                        (stack_bytes += buffer_bytes(b)) <= MOST_STACK_BYTES)) {
                pointer = lir_pointer(f, LIR_STACK, buffer_bytes(b));
            } else {
                pointer = lir_at(f, t->scratch, b->at.offset, KN_U8);
            }
            LIST_PUSH(f->module->temporary, t->buffers, ((struct bound_buffer){b, pointer}));
        }
}

static range whole_range(lir_function *f, int64_t extent) {
    lir_value start = lir_index(f, 0);
    return (range){start, lir_index(f, extent), .most = extent, .least = extent};
}

static range scaled_range(lir_function *f, range r, int64_t scale) {
    r.start = lir_with_bits(f, LIR_MUL, r.start, scale);
    return (range){r.start, lir_with_bits(f, LIR_MUL, r.count, scale), .most = r.most * scale,
                   .least = r.least * scale};
}

static nest nest_for(const task_function *t, const stage *s) {
    lir_function *f = t->f;
    arena *a = f->module->temporary;
    nest n = {.f = f,
              .stage = s,
              .lanes = 1,
              .pointers = ARENA_NEW(a, lir_value, s->accesses.count),
              .masks = ARENA_NEW(a, unsigned, s->exprs.count),
              .values = ARENA_NEW(a, lir_value, s->exprs.count)};
    expr_dependence(s, n.masks);
    for (int i = 0; i < s->axis_count; i++) {
        int g = s->axes[i].grid;
        int64_t scale = g < 0 ? 1 : grid_scale(t->kernel, &s->axes[i]);
        n.ranges[i] = g < 0 ? whole_range(f, s->axes[i].extent) : scaled_range(f, t->grid[g], scale);
        n.next_starts[i] = g < 0 || !t->next_grid[g].start ? n.ranges[i].start
                                                           : lir_with_bits(f, LIR_MUL, t->next_grid[g].start, scale);
    }
    if (kernel_has_queues(t->kernel)) n.queues = lir_at(f, t->scratch, t->kernel->queue_offset, KN_U8);
    EACH (x, s->accesses) n.pointers[x_at] = pointer_to(t, x.buffer);
    if (s->partial_stride)
        n.pointers[0] = lir_offset(f, n.pointers[0], lir_with_bits(f, LIR_MUL, t->chunk, s->partial_stride),
                                   s->accesses.items[0].buffer->dtype);
    if (s->kind == STAGE_CONTRACT || s->vectors.transposed_axis >= 0)
        n.panel = lir_at(f, t->scratch, t->kernel->panel_offset, KN_U8);
    return n;
}

/* Where a narrowed axis may end in this tile: at least one step, so that a row with nothing seen is still computed. */
static lir_value needed_count(const task_function *t, const narrowing *cut, int64_t extent) {
    lir_function *f = t->f;
    nest n = nest_for(t, cut->stage);
    int limit = cut->stage->exprs.items[cut->comparison].operands[1], step = narrowing_step(f->module->target);
    lir_value first = lir_convert(f, evaluate(&n, limit), KN_I64),
              whole = lir_constant(f, KN_I64, (scalar){.i = extent});
    if (cut->limit_axis >= 0) bind_axis(&n, cut->limit_axis, lir_with(f, LIR_SUB, n.ranges[cut->limit_axis].count, 1));
    lir_value last = lir_convert(f, evaluate(&n, limit), KN_I64);
    last = lir_select(f, lir_binary(f, LIR_LT, last, first), whole, lir_min(f, last, whole)); /* unless it wrapped */
    last = lir_max(f, last, lir_number(f, KN_I64, 0));
    return lir_convert(f, lir_min(f, lir_with(f, LIR_AND, lir_with(f, LIR_ADD, last, step), -step), whole),
                       lir_index_type(f));
}

static void list_streams(const task_function *t) {
    queue_part listed = {.group = t->kernel->stream_group};
    EACH (own, t->kernel->streams) {
        nest n = nest_for(t, own.stage);
        for (int a = 0; own.in_next_tile && a < own.stage->axis_count; a++) n.ranges[a].start = n.next_starts[a];
        list_lines(t->f, n.queues, &listed, address_of(&n, own.access), &own.box);
    }
}

static void lower_loops(nest *n) {
    const stage *s = n->stage;
    switch (s->kind) {
    case STAGE_MAP:
    case STAGE_SCATTER: lower_map(n); break;
    case STAGE_REDUCE: lower_reduction(n); break;
    case STAGE_RUNNING: lower_running_sum(n); break;
    case STAGE_MIX: lower_mix(n); break;
    case STAGE_SORT: lower_sort(n); break;
    case STAGE_CONTRACT:
        if (!s->prefers_blas || !lower_blas_product(n)) lower_product(n);
        break;
    case STAGE_GUARD:
    case STAGE_CONTROL: break; /* the entry runs these */
    }
}

static void lower_within_limits(nest *n, void (*lower)(nest *)) {
    lir_value has_work = apply_limits(n);
    if (has_work) lir_if(n->f, has_work);
    lower(n);
    if (has_work) lir_end(n->f);
}

static void lower_somewhere(nest *n) { lower_here_or_apart(n, lower_loops); }

static void lower_stage(const task_function *t, const stage *s) {
    nest n = nest_for(t, s);
    bool may_be_skipped = s->narrowing.stage && s->axes[s->narrowing.axis].grid >= 0;
    if (s->narrowing.stage) {
        range *r = &n.ranges[s->narrowing.axis];
        lir_value end = needed_count(t, &s->narrowing, s->axes[s->narrowing.axis].extent);
        r->count = lir_min(t->f, r->count, lir_binary(t->f, LIR_SUB, end, r->start));
        r->is_narrowed = true;
        if (may_be_skipped) lir_if(t->f, lir_binary(t->f, LIR_LT, r->start, end));
    }
    lower_within_limits(&n, lower_somewhere);
    if (may_be_skipped) lir_end(t->f);
}

/* Neighbouring tiles go to one worker, so the axis that moves through the most memory should change most slowly. */
static double reach(const kernel *k, int g) {
    double bytes = g == k->leading ? INFINITY : 0;
    EACH (s, k->stages)
        EACH (x, s->accesses) {
            int64_t stride = llabs(x.index.stride[axis_on_grid(s, g)]);
            if (stride && x.buffer && !x.rare && x.buffer->at.storage != STORAGE_SCRATCH)
                bytes += (double)(buffer_bytes(x.buffer) + stride);
        }
    return bytes;
}

static lir_value divided(lir_function *f, lir_value number, lir_value by) {
    int64_t known;
    return lir_is_integer(f, by, &known) ? lir_quotient(f, number, known) : lir_binary(f, LIR_DIV, number, by);
}

/* Returns the remainder, and leaves the quotient. */
static lir_value take_digit(lir_function *f, lir_value *number, lir_value base) {
    int64_t known;
    lir_value digit =
        lir_is_integer(f, base, &known) ? lir_remainder(f, *number, known) : lir_binary(f, LIR_REM, *number, base);
    *number = divided(f, *number, base);
    return digit;
}

/* Sets the ranges of the parallel or the serial grid axes from a tile's number. */
static void enter_tile(const task_function *t, range *grid, lir_value number, bool serial) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    for (unsigned done = 0;;) {
        int g = -1;
        for (int other = 0; other < k->grid_rank; other++)
            if (!(done >> other & 1) && grid_is_serial(k, other) == serial && (g < 0 || reach(k, other) <= reach(k, g)))
                g = other;
        if (g < 0) return;
        done |= 1U << g;
        int64_t tiles = ceil_div(k->extent[g], k->tile[g]), last = k->extent[g] - (tiles - 1) * k->tile[g];
        range *r = &grid[g];
        r->start = lir_binary(f, LIR_MUL, take_digit(f, &number, t->reach.tiles[g]), t->reach.tile[g]);
        r->count = t->reach.tile[g];
        r->most = k->tile[g];
        r->least = last;
        if (last < k->tile[g])
            r->count = lir_min(f, r->count, lir_binary(f, LIR_SUB, lir_index(f, k->extent[g]), r->start));
    }
}

/* As if the serial axes were not in chunks. */
static void find_next_tile(task_function *t, lir_value parallel_number, lir_value serial_number) {
    lir_value next = lir_with(t->f, LIR_ADD, serial_number, 1), carry = next;
    take_digit(t->f, &carry, t->reach.serial_tiles);
    enter_tile(t, t->next_grid, next, true);
    enter_tile(t, t->next_grid, lir_binary(t->f, LIR_ADD, parallel_number, carry), false);
}

/* Opens a loop over part `part` of `count` things cut into `parts`; lir_end closes it. */
static lir_value for_share(lir_function *f, lir_loop_kind kind, lir_value part, lir_value parts, lir_value count) {
    int64_t things = 0, shares = 1;
    bool is_known = lir_is_integer(f, count, &things) && lir_is_integer(f, parts, &shares);
    lir_value first = is_known && things == shares ? part : divided(f, lir_binary(f, LIR_MUL, part, count), parts);
    if (is_known && things % shares == 0) {
        lir_value zero = lir_index(f, 0);
        return lir_binary(f, LIR_ADD, first, lir_for(f, kind, zero, lir_index(f, things / shares), 1));
    }
    lir_value end = divided(f, lir_binary(f, LIR_MUL, lir_with(f, LIR_ADD, part, 1), count), parts);
    return (is_known && things > shares ? lir_for_some : lir_for)(f, kind, first, end, 1);
}

static lir_value task_number(const task_function *t) { return t->kernel->tasks > 1 ? TASK : lir_index(t->f, 0); }

/* Each task fills the part of a border that lies nearest to its own tiles. */
static void lower_fill(const task_function *t, const stage *s) {
    lir_function *f = t->f;
    nest n = nest_for(t, s);
    int64_t extent = s->axes[0].extent;
    lir_value tasks = t->reach.tasks, first = lir_with_bits(f, LIR_MUL, task_number(t), extent);
    lir_value scaled = lir_binary(f, LIR_ADD, first, lir_quotient(f, tasks, 2)), start = divided(f, scaled, tasks);
    lir_value end = divided(f, lir_with_bits(f, LIR_ADD, scaled, extent), tasks);
    n.ranges[0] = (range){start, lir_binary(f, LIR_SUB, end, start), .most = extent};
    lower_within_limits(&n, lower_map);
}

static void lower_units(task_function *t) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    lir_value chunks = lir_index(f, k->chunks), units = lir_binary(f, LIR_MUL, t->reach.parallel_tiles, chunks);
    lir_value digits[2] = {[1] = for_share(f, LIR_PARALLEL, task_number(t), t->reach.tasks, units)};
    bool chunks_lead = k->leading >= 0 && grid_is_serial(k, k->leading);
    digits[0] = take_digit(f, &digits[1], chunks_lead ? t->reach.parallel_tiles : chunks);
    t->chunk = digits[chunks_lead];
    for (int g = 0; g < k->grid_rank; g++) t->grid[g] = whole_range(f, k->extent[g]);
    enter_tile(t, t->grid, digits[!chunks_lead], false);

    EACH (s, k->stages) {
        if (!s->accumulates || s->kind == STAGE_SCATTER) continue;
        nest n = nest_for(t, s);
        lower_within_limits(&n, lower_clearing);
    }

    lir_value step = for_share(f, LIR_REDUCTION, t->chunk, chunks, t->reach.serial_tiles);
    enter_tile(t, t->grid, step, true);
    if (kernel_has_queues(k)) {
        find_next_tile(t, digits[!chunks_lead], step);
        list_streams(t);
    }
    EACH (s, k->stages) lower_stage(t, s);
    lir_end(f);
    lir_end(f);
}

static lir_function *begin_task(lir_module *m) {
    kn_dtype index = target_index_type(m->target);
    return lir_begin(m, m->temporary, NULL, LIR_VOID, 3, (kn_dtype[]){LIR_POINTER, index, index});
}

/* The mode changes in a function of its own, because LLVM moves arithmetic across such a change. */
static int with_denormals_flushed(lir_module *m, int task) {
    if (!m->target->flushing_bits)
        trap_raise(m->arena->trap, KN_ERROR_UNSUPPORTED, "%s (%s) cannot flush denormals", m->target->triple,
                   m->target->cpu_name);
    lir_function *f = begin_task(m);
    lir_value spare = lir_pointer(f, LIR_STACK, 8);
    lir_value mode = lir_emit(f, (lir_instruction){.op = LIR_FLOAT_MODE, .dtype = KN_U64, .operands = {spare}});
    lir_value flushing = lir_with(f, LIR_OR, mode, m->target->flushing_bits);
    lir_emit(f, (lir_instruction){.op = LIR_SET_FLOAT_MODE, .dtype = LIR_VOID, .operands = {spare, flushing}});
    lir_call(f, lir_pointer(f, LIR_ADDRESS, task), LIR_VOID, 3, (lir_value[]){DATA, TASK, WORKER});
    lir_emit(f, (lir_instruction){.op = LIR_SET_FLOAT_MODE, .dtype = LIR_VOID, .operands = {spare, mode}});
    return lir_finish(f);
}

int lower_kernel(lir_module *m, const kernel *k, buffer_list *arguments) {
    lir_function *f = begin_task(m);
    task_function t = {.f = f, .kernel = k, .scratch = lir_load(f, DATA, LIR_POINTER, 1, 0)};
    if (k->tasks > 1) t.scratch = lir_offset(f, t.scratch, lir_with_bits(f, LIR_MUL, WORKER, k->scratch_bytes), KN_U8);
    bind_buffers(&t, arguments);
    t.reach = reach_of_grid(f, k, length_pointer, &t);
    if (counts_its_tasks(k)) {
        lir_if(f, lir_with(f, LIR_LT, TASK, 0));
        lir_store(f, lir_at(f, DATA, arguments->count + 1, LIR_POINTER), t.reach.tasks, 0);
        lir_else(f);
    }

    EACH (s, k->fills) lower_fill(&t, s);
    lower_units(&t);
    if (counts_its_tasks(k)) lir_end(f);
    int task = lir_finish(f);
    return m->target->flush_denormals ? with_denormals_flushed(m, task) : task;
}
