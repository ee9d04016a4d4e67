/* Complex functions, spelled out in real arithmetic. Operands have one shape and type. Each formula is exact algebra on
 * either side of every select, so differentiating it gives the function's own derivatives of any order. */
#pragma once
#include "frontend/ops/call.h"

static inline ir_node *real_part(ir_node *z) { return ir_unary(IR_REAL, z); }
static inline ir_node *imaginary_part(ir_node *z) { return ir_unary(IR_IMAG, z); }
static inline ir_node *from_parts(ir_node *re, ir_node *im) { return ir_binary(IR_COMPLEX, re, im); }

/* Part 0 is the real one, and of a real value, that value. */
static inline ir_node *complex_part(ir_node *x, int part) {
    return dtype_is_complex(x->dtype) ? ir_unary(part ? IR_IMAG : IR_REAL, x) : x;
}

/* A binary primitive between each part of z and a real value; z may be real too. */
ir_node *with_each_part(ir_op op, ir_node *z, ir_node *real);
/* |z|^2; z may be real too. */
ir_node *squared_magnitude(ir_node *z);

ir_node *complex_mul(ir_node *z, ir_node *w);
ir_node *complex_div(ir_node *z, ir_node *w);
ir_node *complex_abs(ir_node *z);
ir_node *complex_sqrt(ir_node *z);
ir_node *complex_exp(ir_node *z);
ir_node *complex_expm1(ir_node *z);
ir_node *complex_log(ir_node *z);
ir_node *complex_log1p(ir_node *z);
ir_node *complex_sin(ir_node *z);
ir_node *complex_cos(ir_node *z);
ir_node *complex_tan(ir_node *z);
ir_node *complex_tanh(ir_node *z);
