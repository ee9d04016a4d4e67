/* A transform as passes of small dense ones, in Stockham's order, which needs no reordering at the end.
 *
 * Between passes a value is [..., parts, rest, done, inner]: `done` has the low digits of the output's index, and
 * `rest` the low digits of the input's. A pass contracts the parts and the top digit of `rest` with a table, and puts
 * the new digit on top of `done`. The tables are expressions of constants, so they fold, or are computed once before a
 * run. */
#include "frontend/ops/fourier/fourier.h"
#include <math.h>

ir_node *with_last_axes(ir_node *x, int replaced, ir_dims axes) {
    for (int d = 0; d < x->rank - replaced; d++) axes = ir_dims_insert(axes, d, x->shape[d]);
    return ir_reshape(x, axes);
}

/* ---- Tables ---- */

static ir_node *counting(ir_graph *g, ir_dims shape, int axis) { return ir_iota(g, KN_I64, shape, axis); }

/* cos(2 pi (turns / period + quarters / 4)) in f64, for -1 to 1 quarters. The angle is reduced in integers, so the
 * result is exact where it is 0 or 1. */
static ir_node *cosine(ir_node *turns, int64_t period, ir_node *quarters) {
    double quarter = (double)period;
    ir_node *angle = apply(IR_ADD, ir_with(IR_MUL, turns, 4), ir_with(IR_MUL, ir_with(IR_ADD, quarters, 4), quarter));
    angle = ir_with(IR_REM, angle, 4 * quarter);
    angle = ir_with(IR_SUB, ir_unary(IR_ABS, ir_with(IR_SUB, angle, 2 * quarter)), quarter);
    return ir_unary(IR_SIN, ir_with(IR_MUL, ir_with(IR_DIV, ir_cast(angle, KN_F64), quarter), M_PI_2));
}

ir_node *unit_roots(ir_node *turns, int64_t period, int sign, kn_dtype type) {
    ir_node *quarters = ir_with(IR_MUL, counting(turns->graph, IR_DIMS(2, 1, 1), 0), -sign);
    return ir_cast(cosine(ir_unsqueeze(turns, 1), period, quarters), type);
}

ir_node *signal_product(ir_node *x, ir_node *factor) {
    ir_node *real = ir_slice(factor, 0, 0, 1, 1), *imaginary = ir_slice(factor, 0, 1, 1, 1);
    ir_node *signs = ir_cast(ir_constant(x->graph, KN_F64, IR_DIMS(2), (double[]){-1, 1}), x->dtype);
    for (int d = 1; d < factor->rank; d++) signs = ir_unsqueeze(signs, d);

    ir_node *swapped = ir_flip(x, x->rank - factor->rank);
    return ir_binary(IR_ADD, apply(IR_MUL, x, real), apply(IR_MUL, swapped, apply(IR_MUL, imaginary, signs)));
}

/* ---- Passes ---- */

typedef struct pass {
    int64_t radix, rest, done; /* what is left of `rest` afterwards, and what was done before */
    int64_t digits;            /* so many of the new one are wanted */
    int sign, parts;
    double scale;
    bool has_twiddles;
} pass;

/* A pass that is the only one leaves the parts innermost, as a complex result has them. */
static bool interleaves(const pass *p) { return p->rest == 1 && p->done == 1; }

/* [rest, old part, old digit, new part and digit]. Without twiddles, the first axis has size 1. */
static ir_node *table_for(const ir_node *x, const pass *p) {
    ir_graph *g = x->graph;
    int64_t rest = p->has_twiddles ? p->rest : 1;
    ir_dims shape = IR_DIMS(rest, x->shape[x->rank - 5], x->shape[x->rank - 4], p->parts * p->digits);
    double minor = (double)(interleaves(p) ? p->parts : p->digits);
    ir_node *part = ir_with(interleaves(p) ? IR_REM : IR_DIV, counting(g, shape, 3), minor);
    ir_node *digit = ir_with(interleaves(p) ? IR_DIV : IR_REM, counting(g, shape, 3), minor);

    ir_node *position = ir_binary(IR_ADD, ir_with(IR_MUL, counting(g, shape, 2), (double)rest), counting(g, shape, 0));
    ir_node *quarters = ir_with(IR_MUL, ir_binary(IR_SUB, counting(g, shape, 1), part), p->sign);
    ir_node *values = cosine(ir_binary(IR_MUL, position, digit), p->radix * rest, quarters);
    return ir_cast(ir_with(IR_MUL, values, p->scale), x->dtype);
}

/* [..., parts, digit, rest, done, inner] to [..., parts, rest, digit, done, inner]. The product makes the new part and
 * digit as one axis, which gives it longer rows. */
static ir_node *contract_digit(ir_node *x, const pass *p) {
    enum { REST, NEW, DONE, INNER, OLD_PART, OLD_DIGIT };
    int lead = x->rank - 5;
    ir_dims own = {.rank = x->rank}, tables = IR_DIMS(lead + REST, lead + OLD_PART, lead + OLD_DIGIT, lead + NEW);
    for (int d = 0; d < lead; d++) own.at[d] = d;
    for (int d = 0; d < 5; d++) own.at[lead + d] = lead + (int[]){OLD_PART, OLD_DIGIT, REST, DONE, INNER}[d];

    ir_node *table = table_for(x, p);
    if (!p->has_twiddles) {
        table = ir_squeeze(table, 0);
        tables = ir_dims_remove(tables, 0);
    }

    ir_dims made = IR_DIMS(p->digits, p->done, kn_dim(x, -1));
    ir_node *y =
        with_last_axes(ir_contract(x, own, table, tables, lead + 4), 3, ir_dims_insert(made, interleaves(p), p->parts));
    return ir_move_axis(y, lead + 1 + interleaves(p), lead);
}

/* On [..., 2, rest, digit, done, inner]. */
static ir_node *twiddled(ir_node *x, const pass *p) {
    ir_dims shape = IR_DIMS(p->rest, p->digits);
    ir_node *turns = ir_binary(IR_MUL, counting(x->graph, shape, 0), counting(x->graph, shape, 1));
    ir_node *roots = unit_roots(ir_reshape(turns, IR_DIMS(turns->size)), p->radix * p->rest, p->sign, x->dtype);
    return signal_product(x, with_last_axes(roots, 2, IR_DIMS(p->rest, p->digits, 1, 1)));
}

/* A matrix for each value of `rest` can have the twiddles multiplied in, which saves a map. A first pass would then go
 * through its input by columns, which only short rows allow. The sizes were fitted on a Zen 5. */
static bool takes_in_twiddles(ir_node *x, const pass *p) {
    enum { FEWEST_USES = 8, MOST_BYTES = 64 << 10, MOST_BYTES_AT_FIRST = 8 << 10 };
    int64_t inputs = kn_dim(x, -4) * kn_dim(x, -3),
            bytes = inputs * p->parts * p->digits * (int64_t)kn_dtype_size(x->dtype);
    return x->size / inputs >= FEWEST_USES && bytes <= (p->done * kn_dim(x, -1) > 1 ? MOST_BYTES : MOST_BYTES_AT_FIRST);
}

static ir_node *apply_pass(ir_node *x, pass p) {
    int64_t given = kn_dim(x, -3), digits = ceil_div(given, p.rest), done = p.done, inner = kn_dim(x, -1);
    p.has_twiddles = takes_in_twiddles(x, &p);

    x = ir_pad_zeros(x, x->rank - 3, 0, digits * p.rest - given);
    x = with_last_axes(x, 3, IR_DIMS(digits, p.rest, done, inner));
    if (ir_failed(x->graph)) return x;

    x = contract_digit(x, &p);
    if (!p.has_twiddles && p.rest > 1) x = twiddled(x, &p);
    return with_last_axes(x, 3, IR_DIMS(p.digits * done, inner));
}

static ir_node *in_passes(ir_node *x, fourier f, const radices *r) {
    x = ir_unsqueeze(x, x->rank - 1);
    for (int64_t i = 0, rest = f.length; i < r->count && !ir_failed(x->graph); i++) {
        rest /= r->at[i];
        int64_t done = kn_dim(x, -2);
        pass p = {r->at[i], rest, done, r->at[i], f.sign, 2, 1, false};
        if (rest == 1) p = (pass){p.radix, 1, done, ceil_div(f.wanted, done), f.sign, f.parts, f.scale, false};
        x = apply_pass(x, p);
    }
    return ir_slice(ir_squeeze(x, x->rank - 3), x->rank - 3, 0, f.wanted, 1);
}

ir_node *fourier_transform(ir_node *x, fourier f) {
    if (ir_failed(x->graph)) return x;
    radices r = choose_radices(&f, x);
    if (!r.count) return by_convolution(x, f);

    int64_t rows = rows_for(&f, x);
    return rows ? by_rows(x, f, rows) : in_passes(x, f, &r);
}
