/* The elements of a tensor of any type, as numbers: reading, writing and converting them. */
#include "frontend/cli/cli.h"
#include <inttypes.h>
#include <math.h>

bool same_shape(kn_shape a, kn_shape b) {
    return a.rank == b.rank && memcmp(a.dims, b.dims, (size_t)a.rank * sizeof *a.dims) == 0;
}

size_t bytes_of(const kn_tensor *t) { return (size_t)kn_shape_size(t->shape) * kn_dtype_size(t->dtype); }
int64_t number_count(const kn_tensor *t) { return kn_shape_size(t->shape) * (1 + is_complex(t->dtype)); }

const char *type_text(kn_dtype dtype, kn_shape shape) {
    const char *text = format("%s[", kn_dtype_name(dtype));
    for (int d = 0; d < shape.rank; d++)
        text = format("%s%s%s", text, d ? "," : "", shape.dims[d] < 0 ? "?" : format("%" PRId64, shape.dims[d]));
    return format("%s]", text);
}

/* f16 and bf16 differ only in how their 15 bits divide into exponent and fraction. */
static int fraction_bits(kn_dtype half) { return half == KN_F16 ? 10 : 7; }

static double from_half(kn_dtype dtype, int bits) {
    int width = fraction_bits(dtype), top = 0x7fff >> width;
    int exponent = bits >> width & top, fraction = bits & ((1 << width) - 1);
    double size = ldexp(exponent ? fraction + (1 << width) : fraction, exponent + !exponent - top / 2 - width);
    if (exponent == top) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static uint16_t to_half(kn_dtype dtype, double value) {
    int width = fraction_bits(dtype), top = 0x7fff >> width, sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) return (uint16_t)(sign | (isnan(value) ? 0x7fff : top << width));
    double exponent = fmax(logb(value), 1 - (top >> 1));
    double steps = nearbyint(ldexp(fabs(value), width - (int)exponent)); /* a carry runs on into the exponent */
    return (uint16_t)(sign | (int)fmin(ldexp(exponent + (top >> 1) - 1, width) + steps, top << width));
}

long double get_number(const kn_tensor *t, int64_t i) {
    switch (t->dtype) {
    case KN_BOOL:
    case KN_U8: return ((const uint8_t *)t->data)[i];
    case KN_U16: return ((const uint16_t *)t->data)[i];
    case KN_U32: return ((const uint32_t *)t->data)[i];
    case KN_U64: return ((const uint64_t *)t->data)[i];
    case KN_I8: return ((const int8_t *)t->data)[i];
    case KN_I16: return ((const int16_t *)t->data)[i];
    case KN_I32: return ((const int32_t *)t->data)[i];
    case KN_I64: return ((const int64_t *)t->data)[i];
    case KN_F16:
    case KN_BF16: return from_half(t->dtype, ((const uint16_t *)t->data)[i]);
    case KN_F32:
    case KN_C64: return ((const float *)t->data)[i];
    case KN_F64:
    case KN_C128: break;
    }
    return ((const double *)t->data)[i];
}

void set_number(kn_dtype dtype, void *data, int64_t i, long double value) {
    switch (dtype) {
    case KN_BOOL:
    case KN_U8: ((uint8_t *)data)[i] = (uint8_t)value; break;
    case KN_U16: ((uint16_t *)data)[i] = (uint16_t)value; break;
    case KN_U32: ((uint32_t *)data)[i] = (uint32_t)value; break;
    case KN_U64: ((uint64_t *)data)[i] = (uint64_t)value; break;
    case KN_I8: ((int8_t *)data)[i] = (int8_t)value; break;
    case KN_I16: ((int16_t *)data)[i] = (int16_t)value; break;
    case KN_I32: ((int32_t *)data)[i] = (int32_t)value; break;
    case KN_I64: ((int64_t *)data)[i] = (int64_t)value; break;
    case KN_F16:
    case KN_BF16: ((uint16_t *)data)[i] = to_half(dtype, (double)value); break;
    case KN_F32:
    case KN_C64: ((float *)data)[i] = (float)value; break;
    case KN_F64:
    case KN_C128: ((double *)data)[i] = (double)value; break;
    }
}

static _Noreturn void fail_element(const kn_tensor *t, kn_dtype dtype, int64_t i) {
    fail("the model takes \"%s\" as %s, which cannot hold its element %" PRId64 ", %Lg", t->name, kn_dtype_name(dtype),
         i, get_number(t, i));
}

kn_tensor converted(const kn_tensor *t, kn_dtype dtype) {
    enum { LARGEST_F16 = 65504 }; /* no type overflows below it */
    if (t->dtype == dtype) return *t;
    if (is_complex(t->dtype) && !is_complex(dtype))
        fail("\"%s\" is complex, but the model takes %s", t->name, kn_dtype_name(dtype));
    bool whole = dtype <= KN_U64, is_signed = dtype >= KN_I8 && dtype <= KN_I64;
    long double limit = dtype == KN_BOOL ? 2 : ldexpl(1, 8 * (int)kn_dtype_size(dtype) - is_signed);
    int64_t stride = 1 + (is_complex(dtype) && !is_complex(t->dtype));
    void *data = allocate((size_t)kn_shape_size(t->shape), kn_dtype_size(dtype));
    kn_tensor result = {t->name, dtype, t->shape, data};

    for (int64_t i = 0, count = number_count(t); i < count; i++) {
        long double value = get_number(t, i);
        if (whole && !(value == truncl(value) && value < limit && value >= (is_signed ? -limit : 0)))
            fail_element(t, dtype, i);
        set_number(dtype, data, i * stride, value);
        if (fabsl(value) > LARGEST_F16 && isfinite(value) && isinf(get_number(&result, i * stride)))
            fail_element(t, dtype, i);
    }
    return result;
}
