/* The table of primitives, as data. */
#include "ir/graph/ops.h"
#include "runtime/dtype.h"

#define INFO(id, name, kind, operands, types, cost) {name, IR_##kind, operands, types, cost},
const ir_op_info ir_ops[IR_OP_COUNT] = {IR_OPS(INFO)};

int ir_type_class(kn_dtype dtype) {
    if (dtype == KN_BOOL) return T_BOOL;
    if (dtype_is_integer(dtype)) return T_INT;
    if (dtype_is_half(dtype)) return T_HALF;
    return dtype_is_float(dtype) ? T_FLOAT : dtype_is_complex(dtype) ? T_COMPLEX : 0;
}
