/* Steps for the tensor ops and for every element type. Modes may round a computed float differently, so whatever jumps
 * (a cast, a comparison, a sort, a branch cut) gets fresh inputs, or values that were computed exactly from them. */
#include "tests/random/generator.h"
#include <math.h>

typedef kn_value (*unary_op)(kn_value);
typedef kn_value (*binary_op)(kn_value, kn_value);
typedef kn_value (*reduction_op)(kn_value, kn_shape, bool);
#define ONE_OF(gen, choices) ((choices)[draw(gen, COUNT_OF(choices))])

static kn_value fresh_like(generator *gen, kn_dtype dtype, kn_value x) {
    kn_shape shape = kn_shape_of(x);
    if (shape.rank && !draw(gen, 4)) shape.dims[draw(gen, shape.rank)] = 1;
    return fresh_input(gen, dtype, shape);
}

static kn_value bounded(kn_value x) { return kn_affine(kn_tanh(x), 0.8, 0); }
static kn_value above_one(kn_value x) { return kn_affine(kn_tanh(x), 0.8, 2); }

static kn_shape draw_axes(generator *gen, kn_value x) {
    kn_shape axes = {0};
    for (int d = 0; d < x->rank; d++)
        if (!draw(gen, x->rank)) axes.dims[axes.rank++] = d - x->rank * draw(gen, 2);
    return axes;
}

/* ---- Smooth functions, of real and of complex values ---- */

/* x has parts within (-1, 1). */
static kn_value smooth_function(generator *gen, kn_value x, kn_value y) {
    static const unary_op anywhere[] = {kn_exp, kn_expm1, kn_sin, kn_cos, kn_tan, kn_tanh, kn_square, kn_conj, kn_neg};
    static const unary_op right_of_zero[] = {
        kn_log, kn_log1p, kn_sqrt, kn_rsqrt, kn_reciprocal, kn_abs, kn_sign, kn_phase, kn_reciprocal_or_zero};
    static const binary_op of_two[] = {kn_add, kn_sub, kn_mul, kn_div, kn_pow};
    kn_value shifted = kn_affine(x, 1, 2);
    switch (draw(gen, 4)) {
    case 0: return ONE_OF(gen, anywhere)(x);
    case 1: return ONE_OF(gen, right_of_zero)(shifted);
    case 2: return kn_pow(kn_affine(x, 0.5, 1), kn_integer(gen->graph, draw(gen, 7) - 2));
    default: return ONE_OF(gen, of_two)(shifted, kn_affine(y, 0.25, 0.75));
    }
}

static kn_value real_function(generator *gen, kn_value x) {
    kn_value y = bounded(draw_partner(gen, kn_shape_of(x)));
    switch (draw(gen, 9)) {
    case 0: return kn_atan2(x, above_one(y));
    case 1: return kn_erf(x);
    case 2: return kn_clamp(x, -0.4321, 0.6789);
    case 3: return kn_clamp_between(x, kn_affine(y, 1, -0.4321), kn_affine(y, 1, 0.6789));
    case 4: return kn_minimum(x, kn_affine(y, 1, 0.0731));
    case 5: return kn_pow(above_one(bounded(x)), kn_scalar(gen->graph, draw(gen, 3) - 0.5));
    default: return smooth_function(gen, bounded(x), y);
    }
}

static kn_value draw_complex(generator *gen, kn_value x) {
    kn_value y = draw_partner(gen, kn_shape_of(x));
    if (!draw(gen, 4))
        return kn_mul(bounded(x), kn_affine(fresh_like(gen, gen->real == KN_F32 ? KN_C64 : KN_C128, x), 0.9, 0));
    return draw(gen, 3) ? kn_complex(bounded(x), bounded(y)) : kn_polar(bounded(x), y);
}

static kn_value real_again(kn_value z) { return kn_sub(kn_real(z), kn_affine(kn_imag(z), 0.5, 0)); }

/* ---- Moving elements of any type ---- */

static kn_value moved(generator *gen, kn_value x) {
    if (!x->rank || !x->size) return kn_unsqueeze(x, -1);
    int axis = draw(gen, x->rank), size = (int)x->shape[axis], start = draw(gen, size);
    kn_value parts[2];
    switch (draw(gen, 10)) {
    case 0: return kn_slice(x, axis, start, KN_OPEN, (1 + draw(gen, 3)) * (start % 2 ? 1 : -1));
    case 1: return kn_flip(x, axis);
    case 2: return kn_pad(x, axis, start % 3, draw(gen, 4) - 1, 1);
    case 3: return kn_stack(2, (kn_value[]){x, kn_flip(x, 0)}, axis);
    case 4: return kn_tile(x, KN_SHAPE(1 + start % 2, 1 + draw(gen, 3)));
    case 5: return kn_flatten(x, axis, -1);
    case 6: return size == 1 ? kn_squeeze(x, axis) : kn_concat(2, (kn_value[]){kn_full_like(x, 1), x}, axis);
    case 7:
        kn_split(x, axis, 2, (int64_t[]){start, size - start}, parts);
        return kn_concat(2, (kn_value[]){parts[1], parts[0]}, axis);
    case 8: return x->rank < 2 ? x : (start % 2 ? kn_tril : kn_triu)(x, draw(gen, 5) - 2);
    default: return x->rank < 2 ? x : kn_adjoint(x);
    }
}

static kn_value indexed(generator *gen, kn_value x) {
    int axis = draw(gen, x->rank);
    int64_t size = kn_dim(x, axis);
    if (size < 3) return x;
    kn_dtype index_type = (kn_dtype)(KN_I8 + draw(gen, 8));
    kn_value part = kn_flip(kn_narrow(x, axis, 0, 1 + draw(gen, (int)min64(4, size - 2))), axis);
    switch (draw(gen, 5)) {
    case 0: return kn_slice_at(x, axis, fresh_input(gen, index_type, KN_SCALAR), size - 2);
    case 1: return kn_update_at(x, axis, fresh_input(gen, index_type, KN_SCALAR), part);
    case 2: return kn_take_along_axis(x, fresh_like(gen, index_type, part), axis);
    case 3: return kn_scatter(x, fresh_input(gen, index_type, kn_shape_of(part)), part, axis);
    default: /* rounding to a narrow float is a jump */
        return dtype_is_half(x->dtype) ? x
                                       : kn_scatter_add(x, fresh_input(gen, index_type, kn_shape_of(part)), part, axis);
    }
}

/* ---- Reductions and products, of real and of complex values within (-1, 1) ---- */

static kn_value reduced(generator *gen, kn_value x) {
    kn_shape axes = draw_axes(gen, x);
    bool keep = draw(gen, 2);
    if (!x->size) return kn_prod_over(x, axes, keep);
    switch (draw(gen, 5)) {
    case 0: return kn_mean_over(x, axes, keep);
    case 1: return kn_variance_over(x, axes, keep, false);
    case 2: return kn_logsumexp_over(x, axes, keep);
    case 3: return kn_prod_over(kn_affine(x, 0.05, 1), x->rank ? KN_AXES(-1) : axes, keep);
    default: return x->rank ? kn_affine(kn_cumsum(x, -1), 1.0 / (double)kn_dim(x, -1), 0) : x;
    }
}

static kn_value multiplied(generator *gen, kn_value x) {
    if (x->rank == 1) return kn_outer(x, draw_shaped(gen, KN_SHAPE(draw_size(gen))));
    if (x->rank < 2 || !x->size) return x;
    static const char *const equations[] = {"...ij,jk->...ki", "...ij,jk->...", "...ij,jk->...jk", "...ij,jk->k..."};
    kn_value other = draw_shaped(gen, KN_SHAPE(kn_dim(x, -1), 1 + draw(gen, 5)));
    if (!draw(gen, 4)) { /* a chain, whose order depends on the sizes */
        kn_value last = draw_shaped(gen, KN_SHAPE(kn_dim(other, 1), draw_size(gen)));
        kn_value chain = kn_einsum("kl,...ij,jk->...li", 3, (kn_value[]){last, x, other});
        return kn_affine(chain, 1 / (double)other->size, 0);
    }
    kn_value product = draw(gen, 3) ? kn_einsum(ONE_OF(gen, equations), 2, (kn_value[]){x, other}) : kn_gram(x);
    return kn_affine(product, 1 / (double)(kn_dim(x, -1) * kn_dim(x, -2)), 0);
}

static kn_value factored(generator *gen, kn_value x) {
    int64_t n = min64(min64(kn_dim(x, -1), kn_dim(x, -2)), 1 + draw(gen, 5));
    if (!n || gen->depth > 1 || gen->graph->node_count > 1000) return x;
    kn_value b = kn_narrow(x, -2, 0, n), a = kn_affine(kn_narrow(b, -1, 0, n), 0.3 / (double)n, 0);
    a = kn_add(a, kn_eye(gen->graph, a->dtype, n, n));
    int choice = draw(gen, 4);
    switch (draw(gen, 4)) {
    case 0: return kn_solve(choice ? kn_flip(a, -2) : a, b);
    case 1: return kn_triangular_solve(a, b, choice & 1, choice & 2);
    case 2: return kn_cholesky(a);
    default: return kn_det(choice ? kn_flip(a, -1) : a);
    }
}

static kn_value combined(generator *gen, kn_value x) {
    int choice = draw(gen, 5);
    return choice < 2 ? reduced(gen, x) : choice < 4 ? multiplied(gen, x) : factored(gen, x);
}

static kn_value real_combination(generator *gen, kn_value x) { return combined(gen, bounded(x)); }

static kn_value through_complex(generator *gen, kn_value x) {
    kn_value z = draw_complex(gen, x);
    switch (draw(gen, 5)) {
    case 0: return real_again(draw(gen, 2) ? moved(gen, z) : indexed(gen, z));
    case 1: return real_again(combined(gen, z));
    default: return real_again(smooth_function(gen, z, draw(gen, 3) ? draw_complex(gen, x) : bounded(x)));
    }
}

/* ---- Exact computations on fresh inputs ---- */

/* Integer inputs are 0 to 2; this spreads them over the type's range, and leaves some small. */
static kn_value draw_integers(generator *gen, kn_dtype dtype, kn_value like) {
    kn_value x = fresh_like(gen, dtype, like);
    if (dtype == KN_BOOL || !draw(gen, 4)) return x;
    if (draw(gen, 3))
        return kn_cast(
            kn_mul(fresh_like(gen, KN_F64, like), kn_scalar(gen->graph, exp2(2 + draw(gen, dtype_bits(dtype))))),
            dtype);
    return kn_sub(kn_mul(x, kn_integer(gen->graph, 1 + draw(gen, 1 << 30))), kn_integer(gen->graph, 1));
}

static kn_value integer_op(generator *gen, kn_value x) {
    static const unary_op of_one[] = {kn_neg, kn_abs, kn_sign, kn_square, kn_not, kn_relu, kn_floor, kn_ones_like};
    static const binary_op of_two[] = {kn_add,        kn_sub,         kn_mul,     kn_floor_div, kn_rem, kn_mod,
                                       kn_pow,        kn_maximum,     kn_minimum, kn_and,       kn_or,  kn_xor,
                                       kn_shift_left, kn_shift_right, kn_eq,      kn_ne,        kn_lt,  kn_ge};
    static const reduction_op reductions[] = {kn_sum_over, kn_prod_over, kn_any_over,    kn_all_over,
                                              kn_max_over, kn_min_over,  kn_argmax_over, kn_argmin_over};
    kn_dtype other = (kn_dtype)draw(gen, KN_U64 + 1);
    if (draw(gen, 2) || x->dtype == KN_U64 || other == KN_U64) other = x->dtype; /* u64 and a signed type give f64 */
    int axis = draw(gen, x->rank);
    switch (x->rank && x->size ? draw(gen, 12) : 0) {
    case 1: return ONE_OF(gen, of_one)(x);
    case 2: return kn_cast(x, (kn_dtype)draw(gen, KN_U64 + 1));
    case 3: return moved(gen, x);
    case 4: return indexed(gen, x);
    case 5: {
        kn_shape axes = draw_axes(gen, x);
        return ONE_OF(gen, reductions)(x, axes, axis % 2);
    }
    case 6: return draw(gen, 2) ? kn_cumsum(x, axis) : kn_sort(x, axis, draw(gen, 2));
    case 7: return kn_matmul(x, fresh_input(gen, other, KN_SHAPE(kn_dim(x, -1), draw_size(gen))));
    default: {
        binary_op op = ONE_OF(gen, of_two);
        return op(x, draw_integers(gen, other, x));
    }
    }
}

/* An exact result joins the graph as a factor or a value of its own. A prime modulus makes every bit count. */
static kn_value rejoined(generator *gen, kn_value x, kn_value exact) {
    if (dtype_is_integer(exact->dtype))
        exact = kn_affine(kn_mod(kn_cast(exact, KN_I64), kn_integer(gen->graph, 251)), 0.008, -1);
    exact = kn_cast(real_again(kn_cast(exact, KN_C128)), gen->real);
    return ir_same_shape(x, exact) ? kn_mul(x, exact) : exact;
}

static kn_value through_integers(generator *gen, kn_value x) {
    kn_value exact = draw_integers(gen, (kn_dtype)draw(gen, KN_U64 + 1), x);
    for (int ops = 1 + draw(gen, 3); ops > 0 && exact->size <= LARGEST_VALUE && exact->rank <= 5; ops--)
        exact = integer_op(gen, exact);
    return rejoined(gen, x, exact);
}

/* Bytes less a zero point, which may be none, a constant or an input. */
static kn_value draw_levels(generator *gen, kn_shape shape) {
    kn_dtype type = draw(gen, 2) ? KN_U8 : KN_I8;
    kn_value bytes = kn_cast(kn_affine(fresh_input(gen, KN_F64, shape), 300, 0), type);
    kn_value levels = kn_cast(bytes, KN_I32);
    if (!draw(gen, 3)) return levels;
    if (draw(gen, 2)) return kn_sub(levels, kn_integer(gen->graph, draw(gen, 400) - 130));
    return kn_sub(levels, kn_cast(draw_integers(gen, type, kn_zeros(gen->graph, type, KN_SCALAR)), KN_I32));
}

/* A grouped convolution along one axis, which with one tap is a batch of matrix products. */
static kn_value byte_product(generator *gen, kn_value x) {
    int64_t groups = 1 + draw(gen, 2), depth = draw_size(gen), taps = 1 + draw(gen, 3), margin = draw(gen, 2);
    kn_value input = draw_levels(gen, KN_SHAPE(groups * depth, taps + draw(gen, 20)));
    kn_value weight = draw_levels(gen, KN_SHAPE(groups, 1 + draw(gen, 40), depth, taps));
    ir_node *windows = ir_window(ir_pad_zeros(input, 1, margin, margin), 1, taps, 1, 1);
    windows = ir_reshape(windows, IR_DIMS(groups, depth, kn_dim(windows, 1), taps));
    int64_t position = 1 + draw(gen, 2), channel = 3 - position;
    return rejoined(gen, x, ir_contract(windows, IR_DIMS(0, 3, position, 4), weight, IR_DIMS(0, channel, 3, 4), 3));
}

/* One correctly rounded op, so that even a narrow result is the same in every mode. */
static kn_value jumping_op(generator *gen, kn_value x) {
    static const unary_op of_one[] = {kn_floor, kn_ceil, kn_round, kn_trunc, kn_sign, kn_isnan, kn_isinf, kn_abs};
    static const binary_op of_two[] = {kn_add, kn_mul, kn_maximum, kn_le, kn_gt, kn_rem, kn_mod, kn_equal};
    kn_value y = fresh_like(gen, (kn_dtype)(KN_F16 + draw(gen, 4)), x);
    int axis = draw(gen, x->rank);
    switch (draw(gen, x->rank && x->size ? 10 : 7)) {
    case 0: return ONE_OF(gen, of_one)(kn_mul(x, kn_integer(gen->graph, 4)));
    case 1: return kn_cast(kn_mul(x, kn_integer(gen->graph, 4)), (kn_dtype)draw(gen, DTYPE_COUNT));
    case 2: return kn_quantize(x, draw(gen, 8));
    case 3: return kn_bitcast(x, x->dtype == KN_F64 ? KN_I64 : x->dtype == KN_F32 ? KN_U32 : KN_I16);
    case 4: return draw(gen, 2) ? kn_floor_div(x, kn_scalar(gen->graph, -0.3)) : kn_allclose(x, y, 0.5, 1.5);
    case 7: return kn_argsort(x, axis, draw(gen, 2));
    case 8: return kn_topk(x, 1 + draw(gen, (int)x->shape[axis]), axis, NULL);
    case 9: return kn_argmin_over(x, KN_AXES(axis), draw(gen, 2));
    default: return ONE_OF(gen, of_two)(x, y);
    }
}

static kn_value through_any_float(generator *gen, kn_value x) {
    kn_value exact = fresh_like(gen, (kn_dtype)(KN_F16 + draw(gen, 6)), x);
    if (draw(gen, 2)) exact = moved(gen, exact);
    if (dtype_is_float(exact->dtype)) return rejoined(gen, x, jumping_op(gen, exact));
    return rejoined(gen, x, kn_quantize(exact, draw(gen, 20)));
}

static kn_value source(generator *gen, kn_value x) {
    if (!x->rank) return NULL;
    int64_t size = kn_dim(x, -1);
    kn_dtype dtype = (kn_dtype)draw(gen, DTYPE_COUNT);
    kn_value made = draw(gen, 2) ? kn_arange(gen->graph, dtype, (double)size, 0, -1)
                    : size < 3   ? kn_eye(gen->graph, dtype, x->rank > 1 ? kn_dim(x, -2) : 1, size)
                                 : kn_one_hot(fresh_input(gen, KN_U8, KN_SCALAR), size, dtype);
    return kn_add(x, bounded(kn_cast(made, gen->real)));
}

/* Keys of any type, often with ties; and the whole order, or a part near either end. */
static kn_value sorted(generator *gen, kn_value x) {
    int axis = draw(gen, x->rank);
    if (!x->rank) return NULL;
    kn_value keys = fresh_input(gen, draw(gen, 2) ? gen->real : (kn_dtype)draw(gen, KN_F64 + 1), kn_shape_of(x)), order;
    int64_t size = kn_dim(x, axis), count = min64(size, 1 + draw(gen, draw(gen, 2) ? 4 : (int)size));
    switch (draw(gen, 3)) {
    case 0: order = kn_argsort(keys, axis, draw(gen, 2)); break;
    case 1: order = kn_narrow(kn_argsort(keys, axis, false), axis, draw(gen, (int)(size - count + 1)), count); break;
    default: kn_topk(keys, count, axis, &order);
    }
    return kn_take_along_axis(x, order, axis);
}

/* To a spectrum and back, with a length of its own, and a change in between. */
static kn_value through_spectrum(generator *gen, kn_value x) {
    int axis = draw(gen, x->rank);
    if (!x->rank || !x->size) return NULL;
    int64_t size = kn_dim(x, axis), length = size + draw(gen, x->size / size <= 8 ? 160 : 8);
    switch (draw(gen, x->rank < KN_MAX_RANK ? 3 : 2)) {
    case 0: return kn_narrow(kn_real(kn_ifft(kn_conj(kn_fft(x, length, axis)), 0, axis)), axis, length - size, size);
    case 1: return kn_narrow(kn_irfft(kn_conj(kn_rfft(x, length, axis)), length, axis), axis, length - size, size);
    default: break;
    }

    int64_t frame = 1 + draw(gen, (int)min64(kn_dim(x, -1), 12)), hop = (frame + 1) / 2;
    kn_value window = kn_affine(kn_arange(gen->graph, gen->real, 0, (double)frame, 1), 0.05, 1);
    return kn_istft(kn_conj(kn_stft(x, window, hop, true)), window, hop, true, kn_dim(x, -1));
}

const step_kind op_steps[] = {
    {"real function", 5, real_function},
    {"move", 5, moved},
    {"index", 2, indexed},
    {"sort", 3, sorted},
    {"source", 1, source},
    {"combine", 4, real_combination},
    {"through complex", 4, through_complex},
    {"through integers", 6, through_integers},
    {"through any float", 4, through_any_float},
    {"through spectrum", 1, through_spectrum},
    {"byte product", 1, byte_product},
    {0},
};
