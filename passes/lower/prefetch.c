/* The prefetcher. The addresses of the cache lines that will be needed next are listed in a queue in scratch, and a
 * busy loop fetches a few at each beat, so that it reaches the end of the list as it finishes. */
#include "passes/lower/nest.h"

enum {
    /* A position has 32 bits, of which the upper ones count lines. So it cannot leave the queue. */
    FRACTION_BITS = 32 - QUEUE_BITS,
    MOST_LINES_IN_A_BEAT = QUEUE_SLACK
};

/* void (queue, first, groups in a run, count, stride, count, stride, bytes in a group) */
static int lister(lir_module *m) {
    kn_dtype index = target_index_type(m->target);
    lir_function *f = lir_begin(m, m->temporary, NULL, LIR_VOID, 8,
                                (kn_dtype[]){LIR_POINTER, LIR_POINTER, index, index, index, index, index, index});
    enum { QUEUE = 1, FIRST, GROUPS, INNER_COUNT, INNER_STRIDE, OUTER_COUNT, OUTER_STRIDE, GROUP_BYTES };
    int lanes = target_lanes(m->target, kn_dtype_size(index));
    lir_value zero = lir_index(f, 0), end = lir_variable(f, QUEUE);
    lir_value ramp = lir_binary(f, LIR_MUL, lir_ramp(f, index, lanes), GROUP_BYTES);

    lir_value offset = lir_binary(f, LIR_MUL, lir_for(f, LIR_SERIAL, zero, OUTER_COUNT, 1), OUTER_STRIDE);
    lir_value inner = lir_for(f, LIR_SERIAL, zero, INNER_COUNT, 1);
    offset = lir_binary(f, LIR_ADD, offset, lir_binary(f, LIR_MUL, inner, INNER_STRIDE));
    lir_value run = lir_offset(f, FIRST, offset, KN_U8), to = lir_get(f, end);

    lir_value group = lir_for(f, LIR_SERIAL, zero, GROUPS, lanes);
    lir_value from = lir_offset(f, run, lir_binary(f, LIR_MUL, group, GROUP_BYTES), KN_U8);
    lir_store(f, lir_offset(f, to, group, LIR_POINTER), lir_offset(f, from, ramp, KN_U8), 0);
    lir_end(f);

    lir_set(f, end, lir_offset(f, to, GROUPS, LIR_POINTER));
    lir_end(f);
    lir_end(f);
    return lir_finish(f);
}

box_values whole_box(lir_function *f, const line_box *box, int64_t group) {
    box_values values = {.groups = lir_index(f, ceil_div(box->lines, group))};
    for (int d = 0; d < 2; d++) {
        values.counts[d] = lir_index(f, box->counts[d]);
        values.strides[d] = lir_index(f, box->strides[d]);
    }
    return values;
}

box_values box_in_run(nest *n, const stream *own, int64_t group) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[own->access];
    int64_t element = (int64_t)kn_dtype_size(x->buffer->dtype);
    box_values box = whole_box(f, &own->box, group);

    lir_value run = lir_index(f, 1), counts[2] = {run, run};
    for (int a = 0; a < n->stage->axis_count; a++) {
        lir_value steps = lir_with(f, LIR_SUB, n->ranges[a].count, 1);
        if (own->box.axes[0] >> a & 1) run = plus(f, run, times(f, steps, stride_along(n, x, a)));
        for (int d = 0; d < 2; d++) {
            if (!(own->box.axes[1 + d] >> a & 1)) continue;
            int64_t pace = x->index.stride[a] * element / own->box.strides[d];
            counts[d] = plus(f, counts[d], lir_with_bits(f, LIR_MUL, steps, pace));
            if (pace == 1) box.strides[d] = lir_with_bits(f, LIR_MUL, stride_along(n, x, a), element);
        }
    }

    box.groups = lir_min(f, box.groups, rounded_quotient(f, run, group * CACHE_LINE_BYTES / element));
    for (int d = 0; d < 2; d++) box.counts[d] = lir_min(f, box.counts[d], counts[d]);
    return box;
}

void list_lines(lir_function *f, lir_value queue, int64_t group, lir_value first, box_values box) {
    lir_value arguments[] = {queue,          first,         box.groups,     box.counts[0],
                             box.strides[0], box.counts[1], box.strides[1], lir_index(f, group * CACHE_LINE_BYTES)};
    lir_call(f, lir_pointer(f, LIR_ADDRESS, lister(f->module)), LIR_VOID, COUNT_OF(arguments), arguments);
}

fetcher start_fetching(lir_function *f, lir_value queue, queue_part part, double beats) {
    if (!part.count) return (fetcher){0};
    int64_t rate =
        min64((int64_t)((double)(part.count << FRACTION_BITS) / beats), MOST_LINES_IN_A_BEAT << FRACTION_BITS);
    lir_value start = lir_constant(f, KN_U32, (scalar){.i = part.first << FRACTION_BITS});
    return (fetcher){queue, lir_variable(f, start), rate, .group = part.group};
}

void slow_down(lir_function *f, fetcher *which, lir_value share) {
    if (!which->queue) return;
    lir_value whole = lir_constant(f, KN_U32, (scalar){.i = which->rate / WHOLE_SHARE});
    which->slower_rate = lir_binary(f, LIR_MUL, whole, lir_convert(f, share, KN_U32));
}

void stop_at_end(lir_function *f, fetcher *which, queue_part part) {
    which->end = lir_constant(f, KN_U32, (scalar){.i = (part.first + part.count - 1) << FRACTION_BITS});
}

static lir_value bits_from(lir_function *f, lir_value position, int lowest) {
    return lir_convert(f, lir_with_bits(f, LIR_SHR, position, lowest), lir_index_type(f));
}

void fetch_some(lir_function *f, const fetcher *from) {
    if (!from->queue) return;
    int64_t lines = 1, group = from->group;
    while (lines << FRACTION_BITS < from->rate) lines *= 2;

    lir_value position = lir_get(f, from->position), start = 0, within = lir_index(f, 0);
    lir_value entry = lir_offset(f, from->queue,
                                 bits_from(f, position, FRACTION_BITS + __builtin_ctzll((uint64_t)group)), LIR_POINTER);
    if (lines < group)
        within = lir_with_bits(f, LIR_AND, bits_from(f, position, FRACTION_BITS - __builtin_ctz(CACHE_LINE_BYTES)),
                               (group - lines) * CACHE_LINE_BYTES);
    for (int64_t i = 0; i < lines; i++) {
        if (i % group == 0)
            start =
                lir_offset(f, lir_load(f, lir_at(f, entry, i / group, LIR_POINTER), LIR_POINTER, 1, 0), within, KN_U8);
        lir_prefetch(f, lir_at(f, start, i % group * CACHE_LINE_BYTES, KN_U8));
    }
    position = from->slower_rate ? lir_binary(f, LIR_ADD, position, from->slower_rate)
                                 : lir_with_bits(f, LIR_ADD, position, from->rate);
    lir_set(f, from->position, from->end ? lir_min(f, position, from->end) : position);
}

/* A smaller tile has fewer lines and fewer beats alike, so the rate stays. */
void start_own_streams(nest *n, double beats) {
    lir_function *f = n->f;
    n->streams = start_fetching(f, n->queues, n->stage->fetches, beats);
    if (!n->listed_lines || !n->streams.queue) return;

    lir_value listed = lir_convert(f, n->listed_lines, KN_U32);
    int64_t share_before = (n->stage->fetches.first << FRACTION_BITS) / n->stage->kernel->stream_lines;
    lir_set(f, n->streams.position, lir_with_bits(f, LIR_MUL, listed, share_before));
    n->streams.end = lir_with(f, LIR_SHL, lir_with(f, LIR_SUB, listed, 1), FRACTION_BITS);
}

void fetch_streams(const nest *n) {
    if (n->is_far) lir_if(n->f, n->is_far);
    fetch_some(n->f, &n->streams);
    if (n->is_far) lir_end(n->f);
}

/* ---- In maps and reductions ---- */

/* While the loop goes through one group of pages, it fetches the next group, from all its pages in turn. */
static void read_ahead(nest *n) {
    lir_function *f = n->f;
    const stage_access *x = &n->stage->accesses.items[n->stage->reads_ahead];
    int64_t element = (int64_t)kn_dtype_size(x->buffer->dtype), step = n->lanes * element,
            group = PAGES_READ_AHEAD * PAGE_BYTES;
    lir_value offset = lir_with_bits(f, LIR_MUL, first_lane_index(n, x), element);
    lir_value within = lir_with_bits(f, LIR_AND, offset, group - 1);
    lir_value page =
        lir_with_bits(f, LIR_MUL, lir_with_bits(f, LIR_AND, within, (PAGES_READ_AHEAD - 1) * step), PAGE_BYTES / step);
    lir_value place = lir_with_bits(f, LIR_AND, lir_with_bits(f, LIR_DIV, within, PAGES_READ_AHEAD), -step);
    lir_value next =
        lir_binary(f, LIR_ADD, lir_binary(f, LIR_SUB, offset, within), lir_binary(f, LIR_ADD, page, place));
    for (int64_t done = 0; done < step; done += CACHE_LINE_BYTES)
        lir_prefetch(f, lir_at(f, lir_offset(f, n->pointers[n->stage->reads_ahead], next, KN_U8), group + done, KN_U8));
}

void fetch_ahead(nest *n) {
    if (n->stage->reads_ahead) read_ahead(n);
    fetch_streams(n);
}

void lower_near_and_far(nest *n, void (*lower)(nest *)) {
    if (!n->is_far || has_long_body(n)) {
        lower(n);
        return;
    }

    stage idle = *n->stage;
    idle.fetches.count = 0;
    nest far = branch_of(n), near = branch_of(n);
    far.is_far = near.is_far = 0;
    near.stage = &idle;

    lir_if(n->f, n->is_far);
    lower(&far);
    lir_else(n->f);
    lower(&near);
    lir_end(n->f);
}

void start_streams(nest *n, int lanes) {
    double beats = 1;
    for (int a = 0; a < n->stage->axis_count; a++)
        if (axis_has_loop(&n->stage->axes[a]))
            beats *= (double)ceil_div(n->ranges[a].most,
                                      a == n->stage->vectors.axis ? lanes : max64(1, n->stage->vectors.unroll[a]));
    start_own_streams(n, beats);
}
