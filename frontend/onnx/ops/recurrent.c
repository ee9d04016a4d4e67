/* RNN, GRU and LSTM. The inputs of all steps are projected in one product, and a scan does the rest. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/quantized.h"
#include "runtime/host/locale.h"
#include <math.h>
#include <stdio.h>

enum { X, W, R, B, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES, W_SCALE, W_ZERO, R_SCALE, R_ZERO };
enum { RNN = 1, GRU = 3, LSTM = 4 }; /* each is its number of gates */
enum { MOST_ACTIVATIONS = 3 };

typedef struct activation {
    const char *name;
    double alpha, beta;
} activation;

/* One direction. */
typedef struct cell {
    onnx_op *op;
    int gates, states;
    int64_t hidden;
    const activation *activations;
    ir_node *weight, *inner_bias, *peepholes; /* inner_bias is only GRU's, where the reset gate scales it */
    quantized levels;                         /* instead of the weight, in DynamicQuantizeLSTM */
} cell;

static ir_node *gates_of(const cell *c, ir_node *x, int axis, int first, int count) {
    return ir_slice(x, axis, first * c->hidden, count * c->hidden, 1);
}

static ir_node *project(ir_node *x, ir_node *weight) { return kn_linear_with(x, weight, NULL); }

static ir_node *project_levels(onnx_op *o, ir_node *x, quantized weight) {
    return scaled_product(o, quantized_by_range(o, x), weight, NULL);
}

static ir_node *project_state(const cell *c, ir_node *h) {
    return c->weight ? project(h, c->weight) : project_levels(c->op, h, c->levels);
}

static ir_node *activate(const cell *c, int which, ir_node *x) {
    activation a = c->activations[which];
    ir_node *y = onnx_activate(a.name, x, a.alpha, a.beta);
    if (!y) unsupported(c->op, "activation \"%s\"", a.name);
    return y;
}

static ir_node *gate(const cell *c, int which, ir_node *x) {
    double limit = float_attribute(c->op, "clip", INFINITY);
    return activate(c, which, isinf(limit) ? x : kn_clamp(x, -limit, limit));
}

static ir_node *gru_step(const cell *c, ir_node *h, ir_node *x) {
    bool linear = int_attribute(c->op, "linear_before_reset", 0);
    ir_node *own = project(h, gates_of(c, c->weight, 0, 0, linear ? 3 : 2));
    ir_node *update = gate(c, 0, kn_add(gates_of(c, x, 1, 0, 1), gates_of(c, own, 1, 0, 1)));
    ir_node *reset = gate(c, 0, kn_add(gates_of(c, x, 1, 1, 1), gates_of(c, own, 1, 1, 1)));
    own = linear ? gates_of(c, own, 1, 2, 1) : project(kn_mul(reset, h), gates_of(c, c->weight, 0, 2, 1));
    if (c->inner_bias) own = kn_add(own, c->inner_bias);
    ir_node *fresh = gate(c, 1, kn_add(gates_of(c, x, 1, 2, 1), linear ? kn_mul(reset, own) : own));
    return kn_add(fresh, kn_mul(update, kn_sub(h, fresh)));
}

static ir_node *lstm_gate(const cell *c, ir_node *sums, int index, ir_node *memory) {
    ir_node *sum = gates_of(c, sums, 1, index, 1);
    return gate(c, 0, c->peepholes ? kn_add(sum, kn_mul(gates_of(c, c->peepholes, 0, index, 1), memory)) : sum);
}

static void lstm_step(const cell *c, const kn_value *state, ir_node *sums, kn_value *next) {
    enum { INPUT, OUTPUT, FORGET, FRESH };
    ir_node *input = lstm_gate(c, sums, INPUT, state[1]);
    ir_node *forget =
        flag_attribute(c->op, "input_forget", false) ? kn_affine(input, -1, 1) : lstm_gate(c, sums, FORGET, state[1]);
    next[1] = kn_add(kn_mul(forget, state[1]), kn_mul(input, gate(c, 1, gates_of(c, sums, 1, FRESH, 1))));
    next[0] = kn_mul(lstm_gate(c, sums, OUTPUT, next[1]), activate(c, 2, next[1]));
}

/* From the states, the projected input and which sequences are still running, to the states and the output. */
static void step(const kn_value *in, kn_value *out, void *context) {
    const cell *c = context;
    ir_node *x = in[c->states];
    if (c->gates == RNN) out[0] = gate(c, 0, kn_add(x, project_state(c, in[0])));
    if (c->gates == GRU) out[0] = gru_step(c, in[0], x);
    if (c->gates == LSTM) lstm_step(c, in, kn_add(x, project_state(c, in[0])), out);
    out[c->states] = out[0];
    for (int i = 0; i <= c->states && c->op->in[LENGTHS]; i++)
        out[i] = choose(in[c->states + 1], out[i], i < c->states ? in[i] : ir_like(in[0], 0));
}

static double next_number(onnx_op *o, const char *name, int *used) {
    const onnx_attribute *a = attribute(o, name, ATTRIBUTE_FLOATS);
    return a && *used < a->floats.count ? a->floats.items[(*used)++] : NAN;
}

/* The alphas and betas go, in order, to those activations that have one. */
static void read_activations(onnx_op *o, int each, int directions, activation *list) {
    static const char *const defaults[] = {"Sigmoid", "Tanh", "Tanh"};
    static const char *const with_numbers[] = {"Affine",    "ScaledTanh",      "HardSigmoid",
                                               "LeakyRelu", "ThresholdedRelu", "Elu"};
    enum { WITH_BETA = 3 };
    const onnx_attribute *names = attribute(o, "activations", ATTRIBUTE_STRINGS);
    if (names && names->strings.count < each * directions) invalid(o, "it needs %d activations", each * directions);
    for (int i = 0, alphas = 0, betas = 0; i < each * directions; i++) {
        list[i] = (activation){names ? names->strings.items[i] : defaults[each == 1 ? 1 : i % each], NAN, NAN};
        for (int j = 0; j < COUNT_OF(with_numbers); j++) {
            if (!same_but_for_case(list[i].name, with_numbers[j])) continue;
            list[i].alpha = next_number(o, "activation_alpha", &alphas);
            if (j < WITH_BETA) list[i].beta = next_number(o, "activation_beta", &betas);
        }
    }
}

/* One direction's part of an input that has to be [directions, shape...]; NULL if it is absent. */
static ir_node *part_of(onnx_op *o, int index, int direction, int directions, ir_dims shape) {
    ir_node *x = o->in[index];
    ir_dims whole = ir_dims_insert(shape, 0, directions);
    if (x && !dims_equal(x->rank, x->shape, whole.rank, whole.at))
        invalid(o, "input %d is %s, but should be %s", index + 1, IR_TYPE(x),
                dtype_describe(x->dtype, whole.rank, whole.at).text);
    return x ? ir_reshape(ir_slice(x, 0, direction, 1, 1), shape) : NULL;
}

/* A quantised weight is [depth, width], with one scale and zero point, or one for each column. */
static quantized levels_of(onnx_op *o, int index, int scale, int direction, int directions, ir_dims shape) {
    ir_dims each = o->in[scale]->rank == 1 ? IR_NO_DIMS : IR_DIMS(shape.at[1]);
    return (quantized){part_of(o, index, direction, directions, shape), part_of(o, scale, direction, directions, each),
                       part_of(o, scale + 1, direction, directions, each)};
}

/* [steps, batch, 1]: whether the step is within the sequence. */
static ir_node *still_running(onnx_op *o, int64_t steps, int64_t batch) {
    ir_node *lengths = o->in[LENGTHS];
    if (!dtype_is_integer(lengths->dtype) || lengths->size != batch)
        invalid(o, "sequence_lens is %s, but should be %" PRId64 " integers", IR_TYPE(lengths), batch);

    char message[80];
    snprintf(message, sizeof message, "sequence_lens holds a length that is not between 0 and %" PRId64, steps);
    lengths = ir_reshape(ir_cast(lengths, KN_I64), IR_DIMS(batch, 1));
    ir_node *most = ir_cast(ir_size_of(o->in[X], 0), KN_U64);
    lengths = ir_check(lengths, apply(IR_LE, ir_cast(lengths, KN_U64), most), message);
    return apply(IR_LT, ir_iota(o->g, KN_I32, IR_DIMS(steps, batch, 1), 0), ir_cast(lengths, KN_I32));
}

/* Gives the last states, then the outputs. */
static void run_direction(cell c, int d, int directions, bool reverse, kn_value *results) {
    onnx_op *o = c.op;
    ir_node *x = o->in[X], *carries[2], *sequences[2];
    int64_t width = c.gates * c.hidden, steps = x->shape[0], batch = x->shape[1];
    ir_node *bias = part_of(o, B, d, directions, IR_DIMS(2 * width));
    c.peepholes = part_of(o, PEEPHOLES, d, directions, IR_DIMS(3 * c.hidden));
    if (bias) {
        ir_node *own = gates_of(&c, bias, 0, c.gates, c.gates);
        if (c.gates == GRU) c.inner_bias = gates_of(&c, own, 0, 2, 1);
        if (c.gates == GRU) own = ir_pad_zeros(gates_of(&c, own, 0, 0, 2), 0, 0, c.hidden);
        bias = kn_add(gates_of(&c, bias, 0, 0, c.gates), own);
    }
    if (o->in[W_SCALE]) {
        c.levels = levels_of(o, R, R_SCALE, d, directions, IR_DIMS(c.hidden, width));
        sequences[0] = project_levels(o, x, levels_of(o, W, W_SCALE, d, directions, IR_DIMS(x->shape[2], width)));
        if (bias) sequences[0] = kn_add(sequences[0], bias);
    } else {
        c.weight = part_of(o, R, d, directions, IR_DIMS(width, c.hidden));
        sequences[0] = kn_linear_with(x, part_of(o, W, d, directions, IR_DIMS(width, x->shape[2])), bias);
    }
    if (o->in[LENGTHS]) sequences[1] = still_running(o, steps, batch);
    for (int i = 0; i < c.states; i++) {
        carries[i] = part_of(o, FIRST_H + i, d, directions, IR_DIMS(batch, c.hidden));
        if (!carries[i]) carries[i] = ir_full(o->g, x->dtype, IR_DIMS(batch, c.hidden), 0);
        carries[i] = ir_fitted_to(carries[i], (ir_lengths){.at = {ir_length_of(x, 1)}});
    }
    kn_scan_options options = {sizeof options, c.states, carries, o->in[LENGTHS] ? 2 : 1, sequences, 1,
                               reverse,        steps,    NULL};
    kn_scan(o->g, step, &c, &options, results);
}

static void meet_batches(onnx_op *o) {
    expect_fixed(o, o->in[X], 1U << 2);
    for (int round = 0; round < 2; round++)
        for (int i = LENGTHS; i <= FIRST_C; i++) {
            if (i != LENGTHS) expect_fixed(o, o->in[i], ~2U);
            if (o->in[i]) meet_along(o, &o->in[X], 1, &o->in[i], i != LENGTHS);
        }
}

static ir_node *recurrent(onnx_op *o) {
    const char *direction = string_attribute(o, "direction", "forward");
    bool batch_first = flag_attribute(o, "layout", false);
    int gates = o->rule->detail, each = gates == RNN ? 1 : gates - 1,
        directions = same(direction, "bidirectional") ? 2 : 1;
    expect_rank(o, o->in[X], 3, 3);
    expect_rank(o, o->in[R], 3, 3);
    for (int i = 0; i <= FIRST_C && batch_first; i++)
        if (o->in[i] && (i == X || i >= FIRST_H)) o->in[i] = kn_transpose(o->in[i], 0, 1);
    meet_batches(o);
    activation activations[2 * MOST_ACTIVATIONS];
    read_activations(o, each, directions, activations);
    cell c = {o, gates, gates == LSTM ? 2 : 1,
              .hidden = modest(o, int_attribute(o, "hidden_size", o->in[R]->shape[o->in[W_SCALE] ? 1 : 2]))};
    kn_value results[2][3];
    for (int d = 0; d < directions; d++) {
        c.activations = activations + (d ? each : 0);
        run_direction(c, d, directions, d == 1 || same(direction, "reverse"), results[d]);
    }
    for (int i = 0; i <= c.states; i++) {
        bool is_output = i == c.states;
        ir_node *y = kn_stack(directions, (kn_value[]){results[0][i], results[directions - 1][i]}, is_output);
        o->out[is_output ? 0 : 1 + i] = ir_cast(batch_first ? ir_move_axis(y, y->rank - 2, 0) : y, o->type);
    }
    return o->out[0];
}

#define RECURRING                                                                                                      \
    "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout?"

const onnx_rule onnx_recurrent_rules[] = {
    {"GRU", 7, "XWWwss", ON_FLOATS, recurrent, GRU, RECURRING " linear_before_reset"},
    {"LSTM", 7, "XWWwsssw", ON_FLOATS, recurrent, LSTM, RECURRING " input_forget?"},
    {"RNN", 7, "XWWwss", ON_FLOATS, recurrent, RNN, RECURRING},
    {"com.microsoft.DynamicQuantizeLSTM", 0, "XWWwssswSSSS", ON_FLOATS, recurrent, LSTM, RECURRING " input_forget?"},
    {0}};
