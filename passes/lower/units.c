/* A kernel's stages on one unit of its grid: one tile of the parallel axes, and one chunk of the tiles along the serial
 * ones. A CPU's tasks and a GPU's blocks both go through here. */
#include "passes/lower/units.h"
#include <math.h>
#include <stdlib.h>

lir_value bound_pointer(const task_function *t, buffer *b) {
    EACH (known, t->buffers)
        if (known.buffer == memory_of(b)) return known.pointer;
    return 0;
}

static range whole_range(lir_function *f, int64_t extent) {
    lir_value start = lir_index(f, 0);
    return (range){start, lir_index(f, extent), .most = extent, .least = extent, .unit = lowest_bit(extent)};
}

static range scaled_range(lir_function *f, range r, int64_t scale) {
    r.start = lir_with_bits(f, LIR_MUL, r.start, scale);
    return (range){r.start, lir_with_bits(f, LIR_MUL, r.count, scale), .most = r.most * scale, .least = r.least * scale,
                   .unit = r.unit * lowest_bit(scale)};
}

nest bare_nest(const task_function *t, const stage *s) {
    lir_function *f = t->f;
    arena *a = f->module->temporary;
    nest n = {.f = f,
              .stage = s,
              .lanes = 1,
              .pointers = ARENA_NEW(a, lir_value, s->accesses.count),
              .masks = ARENA_NEW(a, unsigned, s->exprs.count),
              .values = ARENA_NEW(a, lir_value, s->exprs.count)};
    expr_dependence(s, n.masks);
    EACH (x, s->accesses) n.pointers[x_at] = bound_pointer(t, x.buffer);
    return n;
}

/* In the last tile, the range goes on to the end of its axis. */
static range open_ended(const task_function *t, int g, range r, int64_t extent) {
    lir_function *f = t->f;
    lir_value is_last = lir_binary(f, LIR_LE, t->reach.ends[g], plus(f, t->grid[g].start, t->grid[g].count));
    lir_value count = lir_select(f, is_last, minus(f, lir_index(f, extent), r.start), r.count);
    return (range){r.start, count, .most = extent, .least = 1};
}

nest nest_for(const task_function *t, const stage *s) {
    lir_function *f = t->f;
    nest n = bare_nest(t, s);
    EACH (member, t->kernel->stages)
        if (member == s) n.ends = t->ends[member_at];

    for (int i = 0; i < s->axis_count; i++) {
        int g = s->axes[i].grid;
        int64_t scale = g < 0 ? 1 : grid_scale(t->kernel, &s->axes[i]);
        n.ranges[i] = g < 0 ? whole_range(f, s->axes[i].extent) : scaled_range(f, t->grid[g], scale);
        if (g >= 0 && s->start.outruns_grid && is_limited(&s->axes[i]))
            n.ranges[i] = open_ended(t, g, n.ranges[i], s->axes[i].extent);
        n.next_starts[i] = g < 0 || !t->next_grid[g].start ? n.ranges[i].start
                                                           : lir_with_bits(f, LIR_MUL, t->next_grid[g].start, scale);
    }
    if (kernel_has_queues(t->kernel)) n.queues = lir_at(f, t->scratch, t->kernel->queue_offset, KN_U8);
    if (s->fetches.count) n.is_far = t->reach.is_far;
    if (s->fetches.count) n.listed_lines = t->listed_lines;
    if (s->partial_stride)
        n.pointers[0] = lir_offset(f, n.pointers[0], lir_with_bits(f, LIR_MUL, t->chunk, s->partial_stride),
                                   s->accesses.items[0].buffer->dtype);
    if (t->scratch && (s->kind == STAGE_CONTRACT || s->vectors.transposed_axis >= 0))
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

/* The next tile is taken to be as large as this one. */
static void list_streams(task_function *t) {
    lir_function *f = t->f;
    int64_t group = t->kernel->stream_group;
    bool shrinks = false;
    lir_value entries = lir_index(f, 0);

    EACH (own, t->kernel->streams) {
        nest n = nest_for(t, own.stage);
        box_values box = whole_box(f, &own.box, group);
        if (limited_axes(own.stage) & (own.box.axes[0] | own.box.axes[1] | own.box.axes[2])) {
            apply_limits(&n);
            box = box_in_run(&n, &own, group);
            shrinks = true;
        }
        for (int a = 0; own.in_next_tile && a < own.stage->axis_count; a++) n.ranges[a].start = n.next_starts[a];

        if (t->reach.is_far) lir_if(f, t->reach.is_far);
        list_lines(f, lir_offset(f, n.queues, entries, LIR_POINTER), group, address_of(&n, own.access), box);
        if (t->reach.is_far) lir_end(f);
        entries = plus(f, entries, times(f, box.groups, times(f, box.counts[0], box.counts[1])));
    }
    if (shrinks) t->listed_lines = lir_with_bits(f, LIR_MUL, entries, group);
}

void lower_within_limits(nest *n, void (*lower)(nest *)) {
    lir_value has_work = apply_limits(n);
    join_dense_rows(n);
    if (has_work) lir_if(n->f, has_work);
    lower(n);
    if (has_work) lir_end(n->f);
}

static lir_value suits_the_run(nest *n, const stage *form) {
    lir_value suits = lir_number(n->f, KN_BOOL, 1);
    for (int a = 0; a < n->stage->axis_count; a++) {
        if (!is_limited(&form->axes[a])) continue;
        int most = a == form->registers.row_axis ? form->most_rows : 1;
        suits = lir_binary(n->f, LIR_AND, suits, lir_with_bits(n->f, LIR_LE, needed_extent(n, a), most));
    }
    return suits;
}

/* `n` is the stage's own nest, and `form` the first of its other forms that is left to try. */
static void lower_a_form(const task_function *t, nest *n, const stage *form) {
    if (!form) {
        lower_within_limits(n, t->lower_loops);
        return;
    }

    lir_if(t->f, suits_the_run(n, form));
    nest few = nest_for(t, form);
    lower_within_limits(&few, t->lower_loops);
    lir_else(t->f);
    lower_a_form(t, n, form->other_form);
    lir_end(t->f);
}

static void lower_stage(const task_function *t, const stage *s) {
    nest n = nest_for(t, s);
    bool may_be_skipped = s->narrowing.stage && s->axes[s->narrowing.axis].grid >= 0;
    if (s->narrowing.stage) {
        range *r = &n.ranges[s->narrowing.axis];
        lir_value end = needed_count(t, &s->narrowing, s->axes[s->narrowing.axis].extent);
        r->count = lir_min(t->f, r->count, lir_binary(t->f, LIR_SUB, end, r->start));
        r->is_narrowed = true;
        r->unit = 0;
        if (may_be_skipped) lir_if(t->f, lir_binary(t->f, LIR_LT, r->start, end));
    }
    lower_a_form(t, &n, s->other_form);
    if (may_be_skipped) lir_end(t->f);
    if (t->after_stage) t->after_stage(t, s);
}

/* Neighbouring tiles go to one worker, so the axis that moves through the most memory should change most slowly. */
static double reach(const kernel *k, int leading, int g) {
    double bytes = g == leading ? INFINITY : 0;
    EACH (s, k->stages)
        EACH (x, s->accesses) {
            int64_t stride = llabs(x.index.stride[axis_on_grid(s, g)]);
            if (stride && x.buffer && !x.rare && x.buffer->at.storage != STORAGE_SCRATCH)
                bytes += (double)(buffer_bytes(x.buffer) + stride);
        }
    return bytes;
}

lir_value divided_by(lir_function *f, lir_value number, lir_value by) {
    int64_t known;
    return lir_is_integer(f, by, &known) ? lir_quotient(f, number, known) : lir_binary(f, LIR_DIV, number, by);
}

lir_value take_digit(lir_function *f, lir_value *number, lir_value base) {
    int64_t known;
    lir_value whole = *number;
    if (lir_is_integer(f, base, &known)) {
        lir_value digit = lir_remainder(f, whole, known);
        *number = lir_quotient(f, whole, known);
        return digit;
    }
    *number = lir_binary(f, LIR_DIV, whole, base);
    return lir_binary(f, LIR_SUB, whole, lir_binary(f, LIR_MUL, *number, base));
}

/* Sets which tile a number stands for along each parallel or serial grid axis. */
static void take_digits(const task_function *t, lir_value number, bool serial, int leading, lir_value *digits) {
    const kernel *k = t->kernel;
    for (;;) {
        int g = -1;
        for (int other = 0; other < k->grid_rank; other++)
            if (!digits[other] && grid_is_serial(k, other) == serial &&
                (g < 0 || reach(k, leading, other) <= reach(k, leading, g)))
                g = other;
        if (g < 0) return;
        digits[g] = take_digit(t->f, &number, t->reach.tiles[g]);
    }
}

static range range_of_tile(const task_function *t, int g, lir_value number) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    int64_t last = k->extent[g] - (ceil_div(k->extent[g], k->tile[g]) - 1) * k->tile[g];
    lir_value size = lir_index(f, k->tile[g]);
    range r = {lir_binary(f, LIR_MUL, number, size), size, .most = k->tile[g], .least = last,
               .unit = lowest_bit(k->tile[g] | last | t->reach.granule[g])};
    if (t->reach.granule[g]) {
        r.start = start_of_tile(f, &t->reach, g, number);
        r.count = lir_binary(f, LIR_SUB, start_of_tile(f, &t->reach, g, lir_with(f, LIR_ADD, number, 1)), r.start);
    }
    if (last < k->tile[g]) r.count = lir_min(f, r.count, lir_binary(f, LIR_SUB, lir_index(f, k->extent[g]), r.start));
    return r;
}

/* Sets the ranges of the parallel or the serial grid axes from a tile's number. */
static void enter_tile(const task_function *t, range *grid, lir_value number, bool serial) {
    const kernel *k = t->kernel;
    lir_value digits[MAX_AXES] = {0}, if_short[MAX_AXES] = {0};
    take_digits(t, number, serial, k->leading, digits);
    if (t->reach.is_short && !serial) take_digits(t, number, serial, k->short_leading, if_short);

    for (int g = 0; g < k->grid_rank; g++) {
        if (if_short[g]) digits[g] = lir_select(t->f, t->reach.is_short, if_short[g], digits[g]);
        if (digits[g]) grid[g] = range_of_tile(t, g, digits[g]);
    }
}

/* As if the serial axes were not in chunks. */
static void find_next_tile(task_function *t, lir_value parallel_number, lir_value serial_number) {
    lir_value next = lir_with(t->f, LIR_ADD, serial_number, 1), carry = next;
    take_digit(t->f, &carry, t->reach.serial_tiles);
    enter_tile(t, t->next_grid, next, true);
    enter_tile(t, t->next_grid, lir_binary(t->f, LIR_ADD, parallel_number, carry), false);
}

lir_value for_share(lir_function *f, lir_loop_kind kind, lir_value part, lir_value parts, lir_value count) {
    int64_t things = 0, shares = 1;
    bool is_known = lir_is_integer(f, count, &things) && lir_is_integer(f, parts, &shares);
    lir_value first = is_known && things == shares ? part : divided_by(f, lir_binary(f, LIR_MUL, part, count), parts);
    if (is_known && things % shares == 0) {
        lir_value zero = lir_index(f, 0);
        return lir_binary(f, LIR_ADD, first, lir_for(f, kind, zero, lir_index(f, things / shares), 1));
    }
    lir_value end = divided_by(f, lir_binary(f, LIR_MUL, lir_with(f, LIR_ADD, part, 1), count), parts);
    return (is_known && things > shares ? lir_for_some : lir_for)(f, kind, first, end, 1);
}

void lower_unit(task_function *t, lir_value unit) {
    lir_function *f = t->f;
    const kernel *k = t->kernel;
    lir_value chunks = lir_index(f, k->chunks), digits[2] = {[1] = unit};
    bool chunks_lead = k->leading >= 0 && grid_is_serial(k, k->leading);
    digits[0] = take_digit(f, &digits[1], chunks_lead ? t->reach.parallel_tiles : chunks);
    t->chunk = digits[chunks_lead];
    for (int g = 0; g < k->grid_rank; g++) t->grid[g] = whole_range(f, k->extent[g]);
    enter_tile(t, t->grid, digits[!chunks_lead], false);

    EACH (s, k->stages) {
        if (!s->accumulates || s->kind == STAGE_SCATTER) continue;
        nest n = nest_for(t, s);
        lower_within_limits(&n, t->lower_clearing);
        if (t->after_stage) t->after_stage(t, s);
    }

    lir_value step = for_share(f, LIR_REDUCTION, t->chunk, chunks, t->reach.serial_tiles);
    enter_tile(t, t->grid, step, true);
    if (kernel_has_queues(k)) {
        find_next_tile(t, digits[!chunks_lead], step);
        list_streams(t);
    }
    EACH (s, k->stages) lower_stage(t, s);
    lir_end(f);
}
