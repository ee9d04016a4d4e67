#include "runtime/dtype.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read as the low bytes of a word");

static const struct {
    const char *name;
    size_t size;
} types[DTYPE_COUNT] = {{"bool", 1}, {"i8", 1},  {"i16", 2}, {"i32", 4}, {"i64", 8},
                        {"u8", 1},   {"u16", 2}, {"u32", 4}, {"u64", 8}, {"f16", 2},
                        {"bf16", 2}, {"f32", 4}, {"f64", 8}, {"c64", 8}, {"c128", 16}};

size_t kn_dtype_size(kn_dtype dtype) { return dtype_is_valid(dtype) ? types[dtype].size : 0; }
const char *kn_dtype_name(kn_dtype dtype) { return dtype_is_valid(dtype) ? types[dtype].name : "invalid"; }

static int half_mantissa_bits(kn_dtype dtype) { return dtype == KN_F16 ? 10 : 7; }

static double half_decode(kn_dtype dtype, uint64_t bits) {
    int mantissa_bits = half_mantissa_bits(dtype), top = (1 << (15 - mantissa_bits)) - 1;
    int exponent = (int)(bits >> mantissa_bits) & top, mantissa = (int)bits & ((1 << mantissa_bits) - 1);
    double magnitude = mantissa ? NAN : INFINITY;
    if (exponent < top)
        magnitude = ldexp(exponent ? mantissa + (1 << mantissa_bits) : mantissa,
                          (exponent ? exponent : 1) - top / 2 - mantissa_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint64_t half_encode(kn_dtype dtype, double value) {
    int mantissa_bits = half_mantissa_bits(dtype), top = (1 << (15 - mantissa_bits)) - 1, bias = top / 2;
    uint64_t sign = signbit(value) ? 0x8000 : 0, infinity = (uint64_t)top << mantissa_bits;
    if (isnan(value)) return sign | infinity | 1U << (mantissa_bits - 1);
    if (isinf(value)) return sign | infinity;
    int exponent = value == 0 || ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
    /* A mantissa that rounds up to the next power of two carries into the exponent by itself. */
    uint64_t bits = ((uint64_t)(exponent + bias - 1) << mantissa_bits) +
                    (uint64_t)nearbyint(ldexp(fabs(value), mantissa_bits - exponent));
    return sign | (bits < infinity ? bits : infinity);
}

scalar scalar_load(kn_dtype dtype, const void *data, int64_t index) {
    if (dtype == KN_F32) {
        float value;
        memcpy(&value, (const char *)data + 4 * index, 4);
        return (scalar){.f = value};
    }
    scalar value = {.u = 0};
    int spare = 64 - dtype_bits(dtype);
    memcpy(&value, (const char *)data + (int64_t)types[dtype].size * index, types[dtype].size);
    if (dtype_is_half(dtype)) value.f = half_decode(dtype, value.u);
    if (dtype_is_signed(dtype)) value.i = (int64_t)(value.u << spare) >> spare;
    if (dtype == KN_BOOL) value.u = value.u != 0;
    return value;
}

void scalar_store(kn_dtype dtype, void *data, int64_t index, scalar value) {
    if (dtype == KN_F32) {
        float narrow = (float)value.f;
        memcpy((char *)data + 4 * index, &narrow, 4);
        return;
    }
    if (dtype_is_half(dtype)) value.u = half_encode(dtype, value.f);
    if (dtype == KN_BOOL) value.u &= 1;
    memcpy((char *)data + (int64_t)types[dtype].size * index, &value, types[dtype].size);
}

scalar scalar_lowest(kn_dtype dtype) {
    if (dtype_is_float(dtype)) return (scalar){.f = -INFINITY};
    return (scalar){.u = dtype_is_signed(dtype) ? ~scalar_highest(dtype).u : 0};
}

scalar scalar_highest(kn_dtype dtype) {
    if (dtype_is_float(dtype)) return (scalar){.f = INFINITY};
    if (!dtype_is_integer(dtype)) return (scalar){.u = 1};
    return (scalar){.u = UINT64_MAX >> (64 - dtype_bits(dtype) + dtype_is_signed(dtype))};
}

static scalar saturate(double value, kn_dtype to) {
    double limit = ldexp(1, dtype_bits(to) - dtype_is_signed(to));
    if (isnan(value)) return (scalar){.u = 0};
    if (value >= limit) return scalar_highest(to);
    if (value <= (dtype_is_signed(to) ? -limit : 0)) return scalar_lowest(to);
    return dtype_is_signed(to) ? (scalar){.i = (int64_t)value} : (scalar){.u = (uint64_t)value};
}

/* Keeps 53 bits and marks any that are lost, so that rounding again to a narrower float is still correct. */
static double integer_rounded_to_odd(scalar value, bool is_signed) {
    bool negative = is_signed && value.i < 0;
    uint64_t magnitude = negative ? -value.u : value.u;
    if (magnitude >> 53 && magnitude & 0x7ff) magnitude = (magnitude & ~UINT64_C(0x7ff)) | 0x800;
    return negative ? -(double)magnitude : (double)magnitude;
}

scalar scalar_cast(scalar value, kn_dtype from, kn_dtype to) {
    if (to == KN_BOOL) return (scalar){.u = dtype_is_float(from) ? value.f != 0 : value.u != 0};
    if (dtype_is_float(from) && !dtype_is_float(to)) return saturate(value.f, to);
    if (!dtype_is_float(from) && to == KN_F64)
        value.f = dtype_is_signed(from) ? (double)value.i : (double)value.u;
    else if (!dtype_is_float(from) && dtype_is_float(to))
        value.f = integer_rounded_to_odd(value, dtype_is_signed(from));
    uint64_t stored;
    scalar_store(to, &stored, 0, value);
    return scalar_load(to, &stored, 0);
}

void dtype_convert(void *to, kn_dtype to_type, const void *from, kn_dtype from_type, int64_t count) {
    if (to_type == from_type) {
        if (count) memmove(to, from, (size_t)count * kn_dtype_size(to_type));
        return;
    }
    int to_parts = 1 + dtype_is_complex(to_type), from_parts = 1 + dtype_is_complex(from_type);
    kn_dtype source = dtype_part(from_type), target = dtype_part(to_type);
    for (int64_t i = 0; i < count; i++)
        for (int part = 0; part < to_parts; part++) {
            scalar value = part < from_parts ? scalar_load(source, from, i * from_parts + part) : (scalar){.u = 0};
            scalar_store(target, to, i * to_parts + part, scalar_cast(value, source, target));
        }
}

type_name dtype_describe(kn_dtype dtype, int rank, const int64_t *dims) {
    type_name name;
    size_t length = (size_t)snprintf(name.text, sizeof name.text, "%s[", kn_dtype_name(dtype));
    for (int d = 0; d < rank && length + 24 < sizeof name.text; d++)
        length += (size_t)snprintf(name.text + length, sizeof name.text - length, "%s%" PRId64, d ? "," : "", dims[d]);
    snprintf(name.text + length, sizeof name.text - length, "]");
    return name;
}

int64_t dims_size(int rank, const int64_t *dims) {
    const int64_t limit = INT64_C(1) << 48;
    int64_t size = 1;
    bool empty = false;
    for (int d = 0; d < rank; d++) {
        if (dims[d] < 0 || dims[d] > limit / size) return -1;
        empty |= dims[d] == 0;
        size *= dims[d] ? dims[d] : 1;
    }
    return empty ? 0 : size;
}

bool dims_equal(int rank, const int64_t *dims, int other_rank, const int64_t *other) {
    return rank == other_rank && (rank == 0 || memcmp(dims, other, (size_t)rank * sizeof *dims) == 0);
}

int64_t kn_shape_size(kn_shape shape) {
    return shape.rank < 0 || shape.rank > KN_MAX_RANK ? -1 : dims_size(shape.rank, shape.dims);
}
