#include "frontend/ops/algebra/sweeps.h"

enum {
    MOST_CARRIES = 3,
    SMALLEST_VECTOR_BATCH = 16,
    WIDEST_ACROSS = 4 /* columns of matrices whose vectors run across the batch */
};

ir_node *steps_down(ir_node *m, int64_t rows) {
    return ir_with_length(ir_iota(m->graph, KN_I64, IR_DIMS(rows), 0), 0, height_of(kn_narrow(m, -2, 0, rows)));
}

void repeat_steps(kn_function step, void *context, int count, kn_value *carries, ir_node *numbers, bool reverse) {
    ir_graph *g = carries[0]->graph;
    kn_value first[MOST_CARRIES];
    for (int i = 0; i < count; i++) first[i] = carries[i];
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = count;
    options.carries = first;
    options.sequence_count = 1;
    options.sequences = &numbers;
    options.reverse = reverse;
    if (carries[0]->size) kn_scan(g, step, context, &options, carries);
}

/* Short rows fill no vector, so a batch of small matrices is carried with the batch axes innermost. */
static bool is_better_across(const ir_node *m) {
    int64_t rows = m->shape[m->rank - 2], columns = m->shape[m->rank - 1];
    return columns && columns <= WIDEST_ACROSS && m->size >= rows * columns * SMALLEST_VECTOR_BATCH;
}

static ir_node *batch_last(ir_node *x) { return ir_move_axis(ir_move_axis(x, x->rank - 1, 0), x->rank - 1, 0); }
static ir_node *batch_first(ir_node *x) { return ir_move_axis(ir_move_axis(x, 0, x->rank - 1), 0, x->rank - 1); }

typedef struct turned_step {
    kn_function step;
    void *context;
    int count;
} turned_step;

static void step_across_batch(const kn_value *in, kn_value *out, void *context) {
    const turned_step *t = context;
    kn_value turned[MOST_CARRIES + 1];
    for (int i = 0; i < t->count; i++) turned[i] = batch_first(in[i]);
    turned[t->count] = in[t->count];
    t->step(turned, out, t->context);
    for (int i = 0; i < t->count; i++) out[i] = batch_last(out[i]);
}

void sweep_rows(kn_function step, void *context, int count, kn_value *carries, bool reverse) {
    ir_node *steps = steps_down(carries[0], kn_dim(carries[0], -2));
    if (ir_failed(carries[0]->graph) || !is_better_across(carries[0])) {
        repeat_steps(step, context, count, carries, steps, reverse);
        return;
    }

    for (int i = 0; i < count; i++) carries[i] = batch_last(carries[i]);
    repeat_steps(step_across_batch, &(turned_step){step, context, count}, count, carries, steps, reverse);
    for (int i = 0; i < count; i++) carries[i] = batch_first(carries[i]);
}

ir_node *with_row_margin(ir_node *m) {
    int64_t width = kn_dim(m, -1);
    if (ir_length_of(m, m->rank - 1)) return m;
    return kn_pad(m, -1, 0, width > WIDEST_ACROSS ? round_up(width, ROW_GRANULE) - width : 0, 0);
}
