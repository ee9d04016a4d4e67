/* What the elementwise primitives mean, in machine instructions and with no call to any library. */
#pragma once
#include "ir/graph/ops.h"
#include "ir/loop/loop.h"

/* In the loop IR, f16 and bf16 values are their bits. */
static inline kn_dtype carrier_of(kn_dtype dtype) { return dtype_is_half(dtype) ? KN_U16 : dtype; }

lir_value expand_constant(lir_function *f, kn_dtype dtype, scalar value);
/* Any elementwise op but a cast. `result` only matters to a bitcast. */
lir_value expand_op(lir_function *f, ir_op op, kn_dtype result, const lir_value *operands);
/* Adds to each lane of the sum the products within one word of a and b, which are bytes, i16s or bf16s. */
lir_value expand_dot(lir_function *f, lir_value a, lir_value b, lir_value sum);
/* With AVX-512: for a vector of i32s below 256, those bytes of the table, each in the low bits of an i32. */
lir_value expand_lookup(lir_function *f, lir_value table, lir_value index);
lir_value expand_cast(lir_function *f, lir_value x, kn_dtype from, kn_dtype to);
lir_value expand_rounding(lir_function *f, ir_op op, lir_value x);

/* The elementary functions, in f32 and f64. */
lir_value expand_sqrt(lir_function *f, lir_value x);
lir_value expand_exp(lir_function *f, lir_value x);
lir_value expand_expm1(lir_function *f, lir_value x);
lir_value expand_tanh(lir_function *f, lir_value x);
lir_value expand_erf(lir_function *f, lir_value x);
lir_value expand_log(lir_function *f, lir_value x);
lir_value expand_log1p(lir_function *f, lir_value x);
lir_value expand_sin_or_cos(lir_function *f, lir_value x, bool cosine);
lir_value expand_atan2(lir_function *f, lir_value y, lir_value x);
lir_value expand_pow(lir_function *f, lir_value x, lir_value y);
lir_value expand_fmod(lir_function *f, lir_value a, lir_value b);

/* ---- Tools for writing them ---- */

/* The same constant or polynomial, for each precision. Coefficients go from the constant term up. */
typedef struct polynomial {
    int count;
    const double *terms;
} polynomial;

static inline bool is_double(const lir_function *f, lir_value x) { return lir_dtype(f, x) == KN_F64; }
static inline int mantissa_bits(const lir_function *f, lir_value x) { return is_double(f, x) ? 52 : 23; }
static inline lir_value number_like(lir_function *f, lir_value x, double value) {
    return lir_number(f, lir_dtype(f, x), value);
}
static inline lir_value bits_of(lir_function *f, lir_value x) {
    return lir_bitcast(f, x, is_double(f, x) ? KN_I64 : KN_I32);
}
/* `by_precision` holds the f32 polynomial, then the f64 one. */
lir_value evaluate_polynomial(lir_function *f, const polynomial *by_precision, lir_value x);
/* x * factor + addend */
lir_value scaled_add(lir_function *f, lir_value x, double factor, lir_value addend);
/* `magnitude` must have a clear sign bit. */
lir_value with_sign_of(lir_function *f, lir_value magnitude, lir_value sign);
/* Adding this rounds a small float to an integer, which then sits in the sum's low bits. */
static inline double rounding_shift(const lir_function *f, lir_value x) {
    return is_double(f, x) ? 0x1.8p52 : 0x1.8p23;
}
static inline lir_value plus(lir_function *f, lir_value a, lir_value b) { return lir_binary(f, LIR_ADD, a, b); }
static inline lir_value minus(lir_function *f, lir_value a, lir_value b) { return lir_binary(f, LIR_SUB, a, b); }
static inline lir_value times(lir_function *f, lir_value a, lir_value b) { return lir_binary(f, LIR_MUL, a, b); }
lir_value has_sign_bit(lir_function *f, lir_value x);
lir_value negate_if(lir_function *f, lir_value condition, lir_value x);

/* A number of twice the precision: the sum of two floats. */
typedef struct pair {
    lir_value high, low;
} pair;

/* Each half has about half the digits. */
pair split_in_halves(lir_function *f, lir_value x);
/* `larger` may also be zero. */
pair exact_sum(lir_function *f, lir_value larger, lir_value smaller);
pair exact_product(lir_function *f, lir_value a, lir_value b);
/* Either `low` may be none. */
pair product_of_pairs(lir_function *f, pair a, pair b);
/* exp, with subnormal results. */
lir_value exp_of_pair(lir_function *f, pair x);

/* `usual`, but path(a, b) in the lanes where `is_rare`. The path sits behind a branch, in a function that the whole
 * module shares. It is given the other lanes too, and must be safe on any value. */
typedef lir_value rare_path(lir_function *f, lir_value a, lir_value b);
lir_value unless_rare(lir_function *f, lir_value usual, lir_value is_rare, rare_path *path, lir_value a, lir_value b);
