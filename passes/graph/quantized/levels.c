/* Takes a dequantised value apart again: into integer steps with their scale, and the steps into narrow levels with
 * their zero point. Views and padding are moved onto the parts, so a convolution's windows are windows of bytes. */
#include "passes/graph/quantized/quantized.h"
#include <math.h>

enum { MOST_VISITS = 128, DEEPEST_SCALE = 8 };

/* ---- Intervals ---- */

static interval interval_of_type(kn_dtype type) {
    return (interval){scalar_cast(scalar_lowest(type), type, KN_F64).f,
                      scalar_cast(scalar_highest(type), type, KN_F64).f};
}

static bool holds(interval outer, interval inner) { return outer.low <= inner.low && inner.high <= outer.high; }

static interval search_interval(const ir_node *x, int *visits);

static interval product_of(interval a, interval b) {
    return (interval){fmin(fmin(a.low * b.low, a.low * b.high), fmin(a.high * b.low, a.high * b.high)),
                      fmax(fmax(a.low * b.low, a.low * b.high), fmax(a.high * b.low, a.high * b.high))};
}

static bool is_sum(const ir_node *x) { return x->op == IR_REDUCE && x->attrs[0] == IR_ADD && x->size; }

/* For a plain sum or a contraction, before any wrapping. */
static interval of_terms(const ir_node *x, int *visits) {
    interval term = search_interval(x->operands[0], visits);
    if (is_sum(x)) {
        double count = (double)x->operands[0]->size / (double)x->size;
        return product_of(term, (interval){count, count});
    }
    factors f = factors_of(x);
    term = product_of(term, search_interval(x->operands[1], visits));
    return product_of(term, (interval){term_count(&f), term_count(&f)});
}

/* A clamp has none, so a search ends at the layer before. */
static bool has_binary_rule(const ir_node *x) {
    bool is_arithmetic = x->op == IR_ADD || x->op == IR_SUB || x->op == IR_MUL;
    return (is_arithmetic || (x->op >= IR_AND && x->op <= IR_SHR)) && x->dtype != KN_BOOL;
}

/* Before any wrapping; or everything. */
static interval of_binary(const ir_node *x, int *visits) {
    interval a = search_interval(x->operands[0], visits), b = search_interval(x->operands[1], visits);
    interval any = {-INFINITY, INFINITY};
    switch (x->op) {
    case IR_ADD: return (interval){a.low + b.low, a.high + b.high};
    case IR_SUB: return (interval){a.low - b.high, a.high - b.low};
    case IR_MUL: return product_of(a, b);
    case IR_AND:
        return a.low < 0 && b.low < 0
                   ? any
                   : (interval){0, fmin(a.low < 0 ? INFINITY : a.high, b.low < 0 ? INFINITY : b.high)};
    case IR_OR:
    case IR_XOR:
        return a.low < 0 || b.low < 0 ? any : (interval){0, ldexp(2, ilogb(fmax(1, fmax(a.high, b.high)))) - 1};
    case IR_SHL: return a.low < 0 || b.low < 0 || b.high > 8 ? any : (interval){0, ldexp(a.high, (int)b.high)};
    case IR_SHR: return a.low < 0 || b.low < 0 ? any : (interval){0, floor(ldexp(a.high, -(int)fmin(b.low, 64)))};
    default: return any;
    }
}

static interval search_interval(const ir_node *x, int *visits) {
    interval all = interval_of_type(x->dtype), own = all;
    scalar value;
    if (++*visits > MOST_VISITS || dtype_is_float(x->dtype)) return all;
    if (ir_is_splat(x, &value)) {
        own.low = own.high = scalar_cast(value, x->dtype, KN_F64).f;
    } else if (x->op == IR_CONSTANT && x->size <= 1 << 16 && dtype_bits(x->dtype) > 8) {
        own = (interval){all.high, all.low};
        for (int64_t i = 0; i < x->size; i++) {
            double element = scalar_cast(scalar_load(x->dtype, x->data, i), x->dtype, KN_F64).f;
            own = (interval){fmin(own.low, element), fmax(own.high, element)};
        }
    } else if (only_moves(x) || x->op == IR_CAST || x->op == IR_GATHER || x->op == IR_CONCAT || x->op == IR_HINT) {
        own = search_interval(x->operands[0], visits);
        for (int i = 1; i < x->operand_count && x->op == IR_CONCAT; i++) {
            interval part = search_interval(x->operands[i], visits);
            own = (interval){fmin(own.low, part.low), fmax(own.high, part.high)};
        }
    } else if (x->op == IR_MASKED) {
        interval inside = search_interval(x->operands[0], visits), fill = search_interval(x->operands[2], visits);
        own = (interval){fmin(inside.low, fill.low), fmax(inside.high, fill.high)};
    } else if (is_sum(x) || x->op == IR_CONTRACT || x->op == IR_DOTS) {
        own = of_terms(x, visits);
    } else if (has_binary_rule(x)) {
        own = of_binary(x, visits);
    }
    return holds(all, own) && fabs(own.low) + fabs(own.high) < 0x1p52 ? own : all;
}

interval interval_of(const ir_node *x) { return search_interval(x, &(int){0}); }

/* ---- What both searches need ---- */

static bool is_fixed(const ir_node *x, int depth) {
    if (x->op == IR_CONSTANT || x->op == IR_PARAMETER || x->size == 1) return true;
    if (depth > DEEPEST_SCALE || (!only_moves(x) && ir_kind(x) != IR_ELEMENTWISE)) return false;
    for (int i = 0; i < x->operand_count; i++)
        if (!is_fixed(x->operands[i], depth + 1)) return false;
    return true;
}

/* A vector has no axis to repeat along, as when a product has one row; there a weight will do. */
static bool repeats(const ir_node *x) {
    for (int d = 0; d < x->rank; d++)
        if (x->shape[d] > 1 && (run_along(x, d) != 1 || (x->shape[d] == x->size && is_fixed(x, 0)))) return true;
    return x->size == 1;
}

/* The place of the one part that is not all zeros, or -1. */
static int padded_part(const ir_node *concat) {
    int found = -1;
    for (int i = 0; i < concat->operand_count; i++) {
        if (ir_is_value(concat->operands[i], 0)) continue;
        if (found >= 0) return -1;
        found = i;
    }
    return found;
}

/* x, which is constant along the concatenation's axis, in the shape of `like`. */
static ir_node *stretched(ir_node *x, const ir_node *concat, const ir_node *like) {
    return ir_broadcast(first_along(x, 1U << concat->attrs[0]), ir_dims_of(like));
}

static ir_node *padded_with(const ir_node *concat, int place, ir_node *inside, ir_node *padding) {
    ir_node **parts = ir_nodes(concat->graph, concat->operand_count);
    for (int i = 0; i < concat->operand_count; i++)
        parts[i] = i == place ? inside : ir_cast(stretched(padding, concat, concat->operands[i]), inside->dtype);
    return ir_with_operands(concat, parts);
}

/* The mask under a hint, if it is padding with zeros past a length. The mask of a sum is better left to stop it. */
static const ir_node *padding_under(const ir_node *hint) {
    const ir_node *mask = hint->operands[0];
    return mask->op == IR_MASKED && ir_is_value(mask->operands[2], 0) ? mask : NULL;
}

static ir_node *masked_like(const ir_node *mask, ir_node *x, ir_node *fill) {
    fill = ir_cast(ir_reshape(first_along(fill, ~0U), IR_NO_DIMS), x->dtype);
    return masked(x, (int)mask->attrs[0], mask->operands[1], fill);
}

static bool is_uniform(const ir_node *x) {
    for (int d = 0; d < x->rank; d++)
        if (run_along(x, d)) return false;
    return true;
}

/* ---- Steps ---- */

static bool search_steps(ir_node *x, scaled_steps *found, int *visits);

static bool steps_of_padding(const ir_node *x, scaled_steps *found, int *visits) {
    int place = padded_part(x);
    if (place < 0 || !search_steps(x->operands[place], found, visits)) return false;
    if (found->offset || run_along(found->scale, (int)x->attrs[0])) return false;
    found->steps = padded_with(x, place, found->steps, ir_like(found->steps, 0));
    found->scale = stretched(found->scale, x, x);
    return true;
}

static bool steps_of_hint(const ir_node *x, scaled_steps *found, int *visits) {
    const ir_node *mask = padding_under(x);
    if (!search_steps((mask ? mask : x)->operands[0], found, visits)) return false;
    if (mask && (found->offset || run_along(found->scale, (int)mask->attrs[0]))) return false;
    found->steps = viewed_as(x, mask ? masked_like(mask, found->steps, ir_like(found->steps, 0)) : found->steps);
    return true;
}

static bool steps_of_arithmetic(const ir_node *x, scaled_steps *found, int *visits) {
    for (int side = 0; side < (x->op == IR_SUB ? 1 : 2); side++) {
        ir_node *other = evened(x->operands[!side]);
        if (!repeats(other) || !search_steps(x->operands[side], found, visits)) continue;
        if (x->op == IR_MUL) found->scale = combined(IR_MUL, found->scale, other);
        found->offset = combined(x->op, found->offset, other);
        return repeats(found->scale);
    }
    return false;
}

/* As in an average pool. */
static bool steps_of_sum(const ir_node *x, scaled_steps *found, int *visits) {
    unsigned axes = (unsigned)x->attrs[1];
    if (!search_steps(x->operands[0], found, visits) || found->offset) return false;
    for (int d = 0; d < x->rank; d++)
        if (axes >> d & 1 && run_along(found->scale, d)) return false;

    ir_node *sums = ir_reduce(IR_ADD, found->steps, axes);
    *found = (scaled_steps){sums, first_along(found->scale, axes), NULL};
    return holds(interval_of_type(KN_I32), of_terms(sums, &(int){0}));
}

static bool search_steps(ir_node *x, scaled_steps *found, int *visits) {
    if (++*visits > MOST_VISITS) return false;
    if (only_moves(x)) {
        if (!search_steps(x->operands[0], found, visits)) return false;
        *found = (scaled_steps){viewed_as(x, found->steps), viewed_as(x, found->scale), viewed_as(x, found->offset)};
        return true;
    }

    switch (x->op) {
    case IR_HINT: return steps_of_hint(x, found, visits);
    case IR_CONCAT: return steps_of_padding(x, found, visits);
    case IR_REDUCE: return is_sum(x) && steps_of_sum(x, found, visits);
    case IR_MUL:
    case IR_ADD:
    case IR_SUB: return steps_of_arithmetic(x, found, visits);
    case IR_CAST:
        x = x->operands[0];
        if (!dtype_is_integer(x->dtype) || !holds(interval_of_type(KN_I32), interval_of(x))) return false;
        *found = (scaled_steps){ir_cast(x, KN_I32), ir_full(x->graph, KN_F32, ir_dims_of(x), 1), NULL};
        return true;
    default: return false;
    }
}

bool find_steps(ir_node *x, scaled_steps *found) { return x->dtype == KN_F32 && search_steps(x, found, &(int){0}); }

/* ---- Levels ---- */

static bool search_levels(ir_node *x, kn_dtype type, narrow_levels *found, int *visits);

static bool levels_of_padding(const ir_node *x, kn_dtype type, narrow_levels *found, int *visits) {
    int place = padded_part(x);
    if (place < 0 || !search_levels(x->operands[place], type, found, visits)) return false;
    if (run_along(found->zero, (int)x->attrs[0]) || !holds(interval_of_type(type), interval_of(found->zero)))
        return false;

    scalar zero;
    ir_node *padding = ir_is_splat(found->zero, &zero) ? ir_like(found->levels, (double)zero.i) : found->zero;
    *found = (narrow_levels){padded_with(x, place, found->levels, padding), stretched(found->zero, x, x)};
    return true;
}

static bool levels_of_hint(const ir_node *x, kn_dtype type, narrow_levels *found, int *visits) {
    const ir_node *mask = padding_under(x);
    if (!search_levels((mask ? mask : x)->operands[0], type, found, visits)) return false;
    if (mask && (!is_uniform(found->zero) || !holds(interval_of_type(type), interval_of(found->zero)))) return false;
    found->levels = viewed_as(x, mask ? masked_like(mask, found->levels, found->zero) : found->levels);
    return true;
}

static bool levels_below(const ir_node *x, kn_dtype type, narrow_levels *found, int *visits) {
    if (only_moves(x)) {
        if (!search_levels(x->operands[0], type, found, visits)) return false;
        *found = (narrow_levels){viewed_as(x, found->levels), viewed_as(x, found->zero)};
        return true;
    }
    if (x->op == IR_HINT) return levels_of_hint(x, type, found, visits);
    if (x->op == IR_CONCAT) return levels_of_padding(x, type, found, visits);
    if (x->op == IR_CAST) {
        ir_node *from = x->operands[0];
        return dtype_is_integer(from->dtype) && holds(interval_of_type(x->dtype), interval_of(from)) &&
               search_levels(from, type, found, visits);
    }

    if ((x->op != IR_SUB && x->op != IR_ADD) || x->dtype != KN_I32) return false;
    ir_node *zero = evened(x->operands[1]);
    if (!repeats(zero) || !search_levels(x->operands[0], type, found, visits)) return false;
    found->zero = combined(x->op == IR_SUB ? IR_ADD : IR_SUB, found->zero, zero);
    return true;
}

static bool search_levels(ir_node *x, kn_dtype type, narrow_levels *found, int *visits) {
    if (++*visits > MOST_VISITS) return false;
    if (levels_below(x, type, found, visits)) return true;

    interval own = interval_of(x), room = interval_of_type(type);
    if (own.high - own.low > UINT8_MAX || !holds(interval_of_type(KN_I16), own)) return false;
    double shift = holds(room, own) ? 0 : fmax(room.low, INT8_MIN) - own.low;
    found->levels = ir_cast(shift ? ir_with(IR_ADD, ir_cast(x, KN_I32), shift) : x, type);
    found->zero = ir_full(x->graph, KN_I32, ir_dims_of(x), shift);
    return true;
}

bool find_levels(ir_node *steps, kn_dtype type, narrow_levels *found) {
    return search_levels(steps, type, found, &(int){0});
}
