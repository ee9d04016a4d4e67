/* Facts about element types, and single elements of any type. */
#pragma once
#include "kiln/runtime.h"

enum { DTYPE_COUNT = KN_C128 + 1 };

static inline bool dtype_is_valid(kn_dtype t) { return (unsigned)t < DTYPE_COUNT; }
static inline bool dtype_is_signed(kn_dtype t) { return t >= KN_I8 && t <= KN_I64; }
static inline bool dtype_is_unsigned(kn_dtype t) { return t >= KN_U8 && t <= KN_U64; }
static inline bool dtype_is_integer(kn_dtype t) { return t >= KN_I8 && t <= KN_U64; }
static inline bool dtype_is_half(kn_dtype t) { return t == KN_F16 || t == KN_BF16; }
static inline bool dtype_is_float(kn_dtype t) { return t >= KN_F16 && t <= KN_F64; }
static inline bool dtype_is_complex(kn_dtype t) { return t == KN_C64 || t == KN_C128; }
static inline bool dtype_is_inexact(kn_dtype t) { return t >= KN_F16 && t <= KN_C128; }
static inline int dtype_bits(kn_dtype t) { return 8 * (int)kn_dtype_size(t); }
/* The type of a complex type's parts; any other type itself. */
static inline kn_dtype dtype_part(kn_dtype t) { return t == KN_C64 ? KN_F32 : t == KN_C128 ? KN_F64 : t; }

/* One real element, widened: floats in `f`, integers and bool sign- or zero-extended in `i` and `u`. */
typedef union scalar {
    double f;
    int64_t i;
    uint64_t u;
} scalar;

scalar scalar_load(kn_dtype dtype, const void *data, int64_t index);
/* Floats round to nearest even; integers wrap. */
void scalar_store(kn_dtype dtype, void *data, int64_t index, scalar value);
/* Float to integer truncates and saturates, with NaN to 0. The result is exactly a value of type `to`. */
scalar scalar_cast(scalar value, kn_dtype from, kn_dtype to);
/* The least and greatest values of a real type: infinities for floats. */
scalar scalar_lowest(kn_dtype dtype);
scalar scalar_highest(kn_dtype dtype);
/* Casts an array of any type, at any alignment. Complex to real keeps the real part. */
void dtype_convert(void *to, kn_dtype to_type, const void *from, kn_dtype from_type, int64_t count);

/* "f32[2,3]", by value so that it can be used inside a printf call. */
typedef struct type_name {
    char text[200];
} type_name;
type_name dtype_describe(kn_dtype dtype, int rank, const int64_t *dims);

/* The element count; -1 for a negative dimension, or if byte offsets could overflow. */
int64_t dims_size(int rank, const int64_t *dims);
bool dims_equal(int rank, const int64_t *dims, int other_rank, const int64_t *other);
