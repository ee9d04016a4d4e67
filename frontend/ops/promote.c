/* Type promotion, which follows JAX's table with 64-bit types on, and C scalars, which adopt a type. */
#include "frontend/ops/call.h"
#include <inttypes.h>
#include <stdio.h>

static kn_dtype larger(kn_dtype a, kn_dtype b) { return a > b ? a : b; }

kn_dtype promote_types(kn_dtype a, kn_dtype b) {
    kn_dtype low = a < b ? a : b, high = larger(a, b);
    if (dtype_is_signed(low) && dtype_is_unsigned(high))
        return high == KN_U64 ? KN_F64 : larger(low, (kn_dtype)(high - KN_U8 + KN_I16));
    if (low == KN_F16 && high == KN_BF16) return KN_F32;
    return low == KN_F64 && high == KN_C64 ? KN_C128 : high;
}

static kn_dtype as_float(kn_dtype t) { return dtype_is_inexact(t) ? t : dtype_bits(t) == 64 ? KN_F64 : KN_F32; }

static kn_dtype adopt(kn_dtype tensor, kn_dtype weak) {
    if (dtype_is_complex(weak)) return promote_types(as_float(tensor), KN_C64);
    return dtype_is_float(weak) ? as_float(tensor) : tensor == KN_BOOL ? KN_I64 : tensor;
}

kn_dtype settled_type(const ir_node *x) {
    return !is_weak_float(x) ? x->dtype : dtype_is_complex(x->dtype) ? KN_C64 : KN_F32;
}

/* The operands that an op only moves or selects from are those from `first` up to `end`. */
static void find_moved_operands(const ir_node *n, int *first, int *end) {
    bool moves_first =
        n->op == IR_RESHAPE || n->op == IR_PERMUTE || n->op == IR_BROADCAST || n->op == IR_SLICE || n->op == IR_GATHER;
    *first = n->op == IR_SELECT;
    *end = n->op == IR_SELECT || n->op == IR_CONCAT ? n->operand_count : moves_first;
}

/* The budget bounds the recursion, and the visits to nodes that several paths reach. */
static ir_node *cast_early(ir_node *x, kn_dtype type, int *budget) {
    int first, end;
    find_moved_operands(x, &first, &end);
    kn_value *operands = end && (*budget)-- > 0 ? new_values(x->graph, x->operand_count) : NULL;
    if (!operands) return ir_cast(x, type);

    for (int i = 0; i < x->operand_count; i++)
        operands[i] = i >= first && i < end ? cast_early(x->operands[i], type, budget) : x->operands[i];
    return ir_with_operands(x, operands);
}

bool may_wrap(const ir_node *x, kn_dtype type) {
    scalar given;
    if (x->op != IR_WEAK || x->dtype != KN_I64 || !dtype_is_integer(type) || type == KN_I64) return false;
    if (!ir_is_splat(x->operands[0], &given)) return true;
    return scalar_cast(scalar_cast(given, KN_I64, type), type, KN_I64).i != given.i ||
           (given.i < 0 && dtype_is_unsigned(type));
}

ir_node *fits_type(ir_node *integer, kn_dtype type) {
    if (type == KN_U64) return ir_binary(IR_LE, ir_like(integer, 0), integer);
    return ir_binary(IR_EQ, ir_cast(ir_cast(integer, type), KN_I64), integer);
}

static ir_node *checked_to_fit(ir_node *integer, kn_dtype type) {
    char message[96];
    snprintf(message, sizeof message, "a number does not fit %s; cast the tensor to a wider type", kn_dtype_name(type));
    return ir_check(integer, fits_type(integer, type), message);
}

ir_node *cast_value(ir_node *x, kn_dtype type) {
    enum { MOST_MOVES = 256 };
    if (x->op != IR_WEAK) return ir_cast(x, type);
    if (may_wrap(x, type) && !ir_is_splat(x->operands[0], &(scalar){0}))
        return ir_cast(checked_to_fit(x->operands[0], type), type);
    return x->dtype == type ? x->operands[0] : cast_early(x->operands[0], type, &(int){MOST_MOVES});
}

ir_node *settled(ir_node *x) { return cast_value(x, settled_type(x)); }

ir_node *carried(ir_node *x) {
    if (is_weak_float(x)) x->graph->weak_calls |= call_bit(x->graph);
    return cast_value(x, x->dtype);
}

kn_dtype unify(int count, kn_value *values, type_rule rule) {
    kn_dtype types[2] = {KN_BOOL, KN_BOOL}; /* of the tensors, and of the C scalars */
    bool seen[2] = {false, false};
    for (int i = 0; i < count; i++) {
        if (!values[i]) continue;
        int weak = values[i]->op == IR_WEAK;
        types[weak] = promote_types(types[weak], values[i]->dtype);
        seen[weak] = true;
    }
    kn_dtype type = !seen[0] ? types[1] : seen[1] ? adopt(types[0], types[1]) : types[0];
    if (rule == AS_FLOAT) type = as_float(type);
    kn_dtype computed = rule == AS_STORED ? type : dtype_is_half(type) ? KN_F32 : type == KN_BOOL ? KN_U8 : type;
    for (int i = 0; i < count; i++)
        if (values[i]) values[i] = ir_cast(cast_value(values[i], type), computed);
    return seen[0] ? type : type | WEAK_TYPES;
}

kn_dtype unify_elementwise(int count, kn_value *values, type_rule rule) {
    common_shape(count, values); /* so that an error shows the types as they were given */
    kn_dtype type = unify(count, values, rule);
    broadcast_together(count, values);
    return type;
}

kn_dtype unify_tensors(int count, kn_value *values, type_rule rule) {
    bool all_weak = true;
    for (int i = 0; i < count; i++) all_weak &= !values[i] || values[i]->op == IR_WEAK;
    for (int i = 0; i < count && all_weak; i++) values[i] = values[i] ? carried(values[i]) : NULL;
    return unify(count, values, rule) & ~WEAK_TYPES;
}

void require_order(ir_node *x) {
    if (dtype_is_complex(x->dtype)) ir_fail(x->graph, "complex values have no order: %s", IR_TYPE(x));
}

void require_scalars_fit(int count, const kn_value *values, kn_dtype type) {
    type &= ~WEAK_TYPES;
    scalar given;
    for (int i = 0; i < count; i++)
        if (may_wrap(values[i], type) && ir_is_splat(values[i]->operands[0], &given))
            ir_fail(values[i]->graph, "the number %" PRId64 " does not fit %s; cast the tensor to a wider type",
                    given.i, kn_dtype_name(type));
}

bool is_known_number(const ir_node *x, double *value) {
    scalar found;
    if (!ir_is_splat(x->op == IR_WEAK ? x->operands[0] : x, &found)) return false;
    *value = scalar_cast(found, x->dtype, KN_F64).f;
    return true;
}
