/* Steps for views, broadcasts, reductions, products, state and gradients. Kinks sit at odd offsets, where rounding is
 * unlikely to put a value on the other side, and results are scaled to stay near 1. */
#include "tests/random/generator.h"
#include <math.h>

static int draw_axis(generator *gen, kn_value x) { return draw(gen, x->rank); }
static kn_value scaled(kn_value x, int64_t terms) { return kn_affine(x, 1 / sqrt((double)max64(terms, 1)), 0); }

static kn_value unary(generator *gen, kn_value x) {
    switch (draw(gen, 11)) {
    case 0: return kn_neg(x);
    case 1: return kn_abs(kn_affine(x, 1, 0.12345));
    case 2: return kn_relu(kn_affine(x, 1, -0.054321));
    case 3: return kn_exp(kn_tanh(x));
    case 4: return kn_log(kn_affine(kn_square(x), 1, 1.5));
    case 5: return kn_rsqrt(kn_affine(kn_square(x), 1, 0.5));
    case 6: return kn_sin(x);
    case 7: return kn_gelu(x);
    case 8: return kn_sigmoid(x);
    case 9: return kn_tanh(x);
    default: return kn_affine(x, 0.75, 0.25);
    }
}

static kn_value binary(generator *gen, kn_value x) {
    kn_value y = draw_partner(gen, kn_shape_of(x));
    switch (draw(gen, 6)) {
    case 0: return kn_sub(y, x);
    case 1: return kn_mul(x, y);
    case 2: return kn_div(x, kn_affine(kn_square(y), 1, 1));
    case 3: return kn_maximum(x, kn_affine(y, 1, 0.0731));
    case 4: return kn_where(fresh_input(gen, KN_BOOL, kn_shape_of(y)), x, y);
    default: return kn_add(x, y);
    }
}

static kn_value reshape(generator *gen, kn_value x) {
    kn_shape shape = {.rank = 1 + draw(gen, 4), .dims = {1, 1, 1, 1}};
    int64_t rest = x->size;
    for (int64_t factor = 2; rest > 1; factor++)
        for (; rest % factor == 0; rest /= factor) shape.dims[draw(gen, shape.rank)] *= factor;
    return x->size ? kn_reshape(x, shape) : NULL;
}

static kn_value view(generator *gen, kn_value x) {
    if (!x->rank) return NULL;
    int axis = draw_axis(gen, x), size = (int)x->shape[axis], start = draw(gen, size), step = 1 + draw(gen, 3);
    switch (size ? draw(gen, 6) : 0) {
    case 1: return ir_slice(x, axis, start, 1 + draw(gen, (size - 1 - start) / step + 1), step);
    case 2: return ir_flip(x, axis);
    case 3: return ir_window(x, axis, 1 + draw(gen, (int)min64(4, (size - 1) / step + 1)), 1 + draw(gen, 3), step);
    default: return kn_transpose(x, axis, draw_axis(gen, x));
    }
}

static kn_value broadcast(generator *gen, kn_value x) {
    int axis = draw(gen, x->rank + 1);
    return ir_broadcast(ir_unsqueeze(x, axis), ir_dims_insert(ir_dims_of(x), axis, draw_size(gen)));
}

/* To a short last axis from a first one, or back. */
static kn_value interleave(generator *gen, kn_value x) {
    int count = 2 + draw(gen, 3);
    if (!draw(gen, 3)) return kn_stack(count, (kn_value[]){x, draw_shaped(gen, kn_shape_of(x)), kn_tanh(x), x}, -1);

    bool to_last = draw(gen, 2);
    kn_value parts = fresh_input(gen, gen->real, to_last ? KN_SHAPE(count, x->size) : KN_SHAPE(x->size, count));
    kn_value line = kn_reshape(x, to_last ? KN_SHAPE(x->size, 1) : KN_SHAPE(1, x->size));
    return kn_add(kn_transpose(parts, 0, 1), line);
}

static kn_value concat(generator *gen, kn_value x) {
    if (!x->rank) return NULL;
    int axis = draw_axis(gen, x), before = draw(gen, 3);
    kn_shape other = kn_shape_of(x);
    if (draw(gen, 2)) return ir_pad(x, axis, before, draw(gen, 3), ir_full(gen->graph, gen->real, IR_NO_DIMS, 0.25));
    if (draw(gen, 2)) other.dims[axis] = draw(gen, 5);
    return kn_concat(2 + draw(gen, 2), (kn_value[]){draw_shaped(gen, other), x, x}, axis);
}

/* Each part is made from all the earlier ones, joined as a list or one at a time. */
static kn_value growing_concat(generator *gen, kn_value x) {
    if (!x->rank || !x->size) return NULL;
    int axis = draw_axis(gen, x);
    kn_value parts[4] = {x}, joined = x;
    for (int count = 1; count < 4; count++) {
        kn_value summary = kn_mean_over(kn_tanh(joined), KN_AXES(axis), true);
        parts[count] = draw(gen, 2) ? kn_mul(x, summary) : summary;
        joined =
            draw(gen, 3) ? kn_concat(count + 1, parts, axis) : kn_concat(2, (kn_value[]){joined, parts[count]}, axis);
    }
    return joined;
}

static kn_value reduce(generator *gen, kn_value x) {
    kn_shape axes = {0};
    int64_t terms = 1;
    for (int d = 0; d < x->rank; d++)
        if (!draw(gen, x->rank)) terms *= x->shape[axes.dims[axes.rank++] = d];
    bool keep = draw(gen, 3);
    if (!terms || draw(gen, 3)) return kn_affine(kn_sum_over(x, axes, keep), 1.0 / (double)max64(terms, 1), 0);
    /* Values that are only equal on paper would tie in one mode and not in another. */
    return kn_max_over(kn_add(x, fresh_input(gen, gen->real, kn_shape_of(x))), axes, keep);
}

static kn_value running_sum(generator *gen, kn_value x) {
    int axis = draw_axis(gen, x);
    return x->rank ? scaled(ir_cumsum(x, axis), x->shape[axis]) : NULL;
}

static kn_value matmul(generator *gen, kn_value x) {
    if (!x->rank) return NULL;
    int64_t inner = kn_dim(x, -1), columns = draw_size(gen);
    kn_shape shape = kn_shape_of(x);
    switch (x->rank > 1 ? draw(gen, 5) : draw(gen, 2)) {
    case 0: return scaled(kn_matmul(x, draw_shaped(gen, KN_SHAPE(inner, columns))), inner);
    case 1: return scaled(kn_linear_with(x, draw_shaped(gen, KN_SHAPE(columns, inner)), NULL), inner);
    case 2: return scaled(kn_matmul(draw_shaped(gen, KN_SHAPE(columns, kn_dim(x, -2))), x), kn_dim(x, -2));
    case 3: return scaled(kn_matmul(x, kn_transpose(kn_tanh(x), -1, -2)), inner);
    default:
        shape.dims[x->rank - 2] = inner;
        shape.dims[x->rank - 1] = columns;
        return scaled(kn_matmul(x, draw_shaped(gen, shape)), inner);
    }
}

static kn_value indexed(generator *gen, kn_value x) {
    int axis = draw_axis(gen, x);
    if (kn_dim(x, axis) < 3) return NULL;
    if (draw(gen, 2))
        return kn_gather(x, fresh_input(gen, draw(gen, 2) ? KN_I32 : KN_I64, KN_SHAPE(1 + draw(gen, 5))), axis);
    kn_shape shape = kn_shape_of(x), spread;
    shape.dims[axis] = 1 + draw(gen, 4);
    spread = shape;
    for (int d = 0; d < x->rank; d++) spread.dims[d] = d == axis || draw(gen, 2) ? shape.dims[d] : 1;
    kn_value indices = kn_broadcast_to(fresh_input(gen, KN_I32, spread), shape), values = draw_shaped(gen, shape);
    return draw(gen, 3) ? ir_scatter(x, indices, values, axis, draw(gen, 2)) : ir_gather(x, indices, axis);
}

static kn_value normalize(generator *gen, kn_value x) {
    if (!x->rank || !x->size) return NULL;
    switch (draw(gen, 4)) {
    case 0: return kn_softmax(x, draw_axis(gen, x));
    case 1: return kn_log_softmax(x, draw_axis(gen, x));
    case 2: return kn_layer_norm_with(x, draw_shaped(gen, KN_SHAPE(kn_dim(x, -1))), NULL, 0.1);
    default: {
        kn_shape rows = kn_shape_of(x);
        rows.rank--;
        return kn_dim(x, -1) < 3 ? NULL : kn_softmax_cross_entropy(x, fresh_input(gen, KN_I32, rows));
    }
    }
}

static kn_value attention(generator *gen, kn_value x) {
    if (x->rank < 2 || !x->size) return NULL;
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    kn_shape keys = kn_shape_of(x);
    if (draw(gen, 2)) keys.dims[x->rank - 2] = draw_size(gen);
    if (x->rank > 2 && keys.dims[x->rank - 3] % 2 == 0 && draw(gen, 2)) keys.dims[x->rank - 3] /= 2;
    options.causal = draw(gen, 2);
    if (!draw(gen, 3))
        options.mask =
            fresh_input(gen, draw(gen, 2) ? KN_BOOL : gen->real, KN_SHAPE(kn_dim(x, -2), keys.dims[x->rank - 2]));
    kn_value k = draw_shaped(gen, keys);
    return kn_attention(x, k, draw_shaped(gen, keys), &options);
}

static kn_value convolution(generator *gen, kn_value x) {
    if (x->rank < 3 || x->rank > 4 || !x->size) return NULL;
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.groups = draw(gen, 3) ? 1 : x->shape[1] % 2 ? x->shape[1] : 2;
    kn_shape weight = {x->rank, {options.groups * (1 + draw(gen, 9)), x->shape[1] / options.groups}};
    options.stride.rank = options.padding.rank = options.dilation.rank = x->rank - 2;
    bool is_dense = draw(gen, 2); /* as Winograd's form needs */
    for (int d = 0; d < x->rank - 2; d++) {
        options.stride.dims[d] = is_dense ? 1 : 1 + draw(gen, 3);
        options.padding.dims[d] = draw(gen, 3);
        options.dilation.dims[d] = is_dense ? 1 : 1 + !draw(gen, 4);
        weight.dims[2 + d] =
            1 + draw(gen,
                     (int)min64(5, (x->shape[2 + d] + 2 * options.padding.dims[d] - 1) / options.dilation.dims[d] + 1));
    }
    return scaled(kn_conv_with(x, draw_shaped(gen, weight), NULL, &options), kn_shape_size(weight) / weight.dims[0]);
}

static kn_value gradient(generator *gen, kn_value y) {
    kn_value x = draw(gen, 2) || !gen->graph->variables.count
                     ? draw_value(gen)
                     : gen->graph->variables.items[draw(gen, gen->graph->variables.count)]->node;
    const ir_node *base = x;
    while (ir_kind(base) == IR_VIEW || base->op == IR_CAST || base->op == IR_REAL || base->op == IR_IMAG)
        base = base->operands[0];
    if (base->op == IR_CONSTANT || x->dtype != gen->real || gen->graph->node_count > 1500) return NULL;
    return kn_tanh(scaled(kn_grad(kn_sum(kn_sin(y)), x), y->size / max64(x->size, 1)));
}

static kn_value update(generator *gen, kn_value x) {
    if (gen->depth || !gen->graph->variables.count) return NULL;
    const ir_variable *v = gen->graph->variables.items[draw(gen, gen->graph->variables.count)];
    kn_value old = v->node;
    if (v->update || old->dtype != gen->real) return NULL;
    if (x->size != old->size) x = draw(gen, 2) ? kn_grad(kn_sum(kn_sin(x)), old) : old->rank ? ir_flip(old, 0) : old;
    x = kn_reshape(x, kn_shape_of(old));
    return kn_assign(old, draw(gen, 3) ? kn_add(kn_affine(old, 0.5, 0), kn_tanh(x)) : x);
}

static void scan_step(const kn_value *in, kn_value *out, void *context) {
    generator *gen = context;
    int outer = gen->count;
    gen->depth++;
    gen->values[gen->count++] = in[0];
    kn_value y = gen->values[gen->count++] = kn_add(in[0], in[1]);
    for (int steps = draw(gen, 4); steps > 0; steps--) {
        y = random_step(gen, y);
        gen->values[gen->count++] = y;
    }
    out[0] = kn_tanh(kn_add(in[1], y->size == in[0]->size ? kn_reshape(y, kn_shape_of(in[0]))
                                                          : kn_mul(in[0], kn_sum(scaled(y, y->size * y->size)))));
    out[1] = y;
    gen->depth--;
    gen->count = outer;
}

static kn_value scan(generator *gen, kn_value x) {
    if (!x->rank || gen->depth > 1 || x->shape[0] > 9) return NULL;
    kn_shape element = {.rank = x->rank - 1};
    for (int d = 0; d < element.rank; d++) element.dims[d] = x->shape[d + 1];
    kn_value first = draw_shaped(gen, element), results[2];
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = options.sequence_count = options.stacked_count = 1;
    options.carries = &first;
    options.sequences = &x;
    options.reverse = draw(gen, 2);
    if (!draw(gen, 4)) options.steps = fresh_input(gen, KN_I32, KN_SCALAR);
    kn_scan(gen->graph, scan_step, gen, &options, results);
    return results[draw(gen, 2)];
}

const step_kind core_steps[] = {
    {"unary", 10, unary},
    {"binary", 14, binary},
    {"reshape", 6, reshape},
    {"view", 10, view},
    {"broadcast", 2, broadcast},
    {"interleave", 1, interleave},
    {"concat", 4, concat},
    {"growing concat", 1, growing_concat},
    {"reduce", 7, reduce},
    {"running sum", 1, running_sum},
    {"matmul", 10, matmul},
    {"indexed", 3, indexed},
    {"normalize", 4, normalize},
    {"attention", 2, attention},
    {"convolution", 4, convolution},
    {"gradient", 8, gradient},
    {"update", 5, update},
    {"scan", 2, scan},
    {0},
};
