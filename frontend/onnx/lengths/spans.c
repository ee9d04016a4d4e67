/* The least and the greatest value that a scalar can have, by interval arithmetic from the lengths' ranges. */
#include "frontend/onnx/lengths/lengths.h"
#include "ir/graph/counts.h"
#include <math.h>

enum { DEEPEST = 200 };

static const onnx_span anything = {-INFINITY, INFINITY};

static bool is_finite(onnx_span s) { return isfinite(s.low) && isfinite(s.high); }

static onnx_span of_corners(ir_op op, onnx_span a, onnx_span b) {
    if (!is_finite(a) || !is_finite(b) || (op == IR_DIV && b.low <= 0 && b.high >= 0)) return anything;
    onnx_span s = {INFINITY, -INFINITY};
    for (int corner = 0; corner < 4; corner++) {
        double x = corner & 1 ? a.high : a.low, y = corner & 2 ? b.high : b.low, z = op == IR_MUL ? x * y : x / y;
        s = (onnx_span){fmin(s.low, z), fmax(s.high, z)};
    }
    return s;
}

static onnx_span of_op(const ir_node *x, const onnx_span *in) {
    onnx_span a = in[0], b = in[1];
    switch (x->op) {
    case IR_CAST:
    case IR_DETACH:
    case IR_CHECK: return a;
    case IR_NEG: return (onnx_span){-a.high, -a.low};
    case IR_ADD: return (onnx_span){a.low + b.low, a.high + b.high};
    case IR_SUB: return (onnx_span){a.low - b.high, a.high - b.low};
    case IR_MUL:
    case IR_DIV: return of_corners(x->op, a, b);
    case IR_MIN: return (onnx_span){fmin(a.low, b.low), fmin(a.high, b.high)};
    case IR_MAX: return (onnx_span){fmax(a.low, b.low), fmax(a.high, b.high)};
    case IR_SELECT: return (onnx_span){fmin(b.low, in[2].low), fmax(b.high, in[2].high)};
    case IR_FLOOR:
    case IR_TRUNC:
    case IR_ROUND:
    case IR_CEIL: {
        double (*whole)(double) = x->op == IR_FLOOR   ? floor
                                  : x->op == IR_CEIL  ? ceil
                                  : x->op == IR_TRUNC ? trunc
                                                      : rint;
        return (onnx_span){whole(a.low), whole(a.high)};
    }
    case IR_SQRT: return a.low >= 0 ? (onnx_span){sqrt(a.low), sqrt(a.high)} : anything;
    case IR_REM: {
        double most = b.high - dtype_is_integer(x->dtype);
        return b.low > 0 ? (onnx_span){fmin(0, fmax(a.low, -most)), fmax(0, fmin(a.high, most))} : anything;
    }
    default: return anything;
    }
}

/* Rounding keeps the order of values, but wrapping does not. An integer's ends are exact or infinite. */
static onnx_span in_type(onnx_span s, const ir_node *x) {
    if (x->dtype == KN_F32 || x->dtype == KN_F64) {
        if (x->dtype == KN_F32) s = (onnx_span){(float)s.low, (float)s.high};
        return is_finite(s) ? s : anything;
    }
    if (x->dtype != KN_I32 && x->dtype != KN_I64) return anything;

    double limit = x->dtype == KN_I32 ? INT32_MAX : 0x1p52;
    s = (onnx_span){s.low >= -limit && s.low <= limit ? trunc(s.low) : -INFINITY,
                    s.high >= -limit && s.high <= limit ? trunc(s.high) : INFINITY};
    bool only_picks = x->op == IR_MIN || x->op == IR_MAX || x->op == IR_SELECT || x->op == IR_CHECK;
    return only_picks || is_finite(s) ? s : anything;
}

static onnx_span span_at(onnx_importer *im, const ir_node *x, int depth) {
    const onnx_span *known = ir_map_get(&im->spans, x);
    if (known) return *known;
    if (x->op == IR_CONSTANT && !dtype_is_complex(x->dtype)) {
        double value = scalar_cast(scalar_load(x->dtype, x->data, 0), x->dtype, KN_F64).f;
        return isfinite(value) ? (onnx_span){value, value} : anything;
    }
    if (x->dtype == KN_BOOL) return (onnx_span){0, 1};
    if (x->op == IR_COUNT) return (onnx_span){(double)ir_count_value(x), (double)ir_count_value(x)};

    onnx_span s = anything, in[3] = {anything, anything, anything};
    if (depth < DEEPEST && (ir_kind(x) == IR_ELEMENTWISE || x->op == IR_CHECK || x->op == IR_DETACH)) {
        bool may_be_nan = false;
        for (int i = 0; i < x->operand_count; i++) {
            in[i] = span_at(im, x->operands[i], depth + 1);
            may_be_nan |= dtype_is_float(x->operands[i]->dtype) && !is_finite(in[i]);
        }
        if (!may_be_nan) s = in_type(of_op(x, in), x);
    }
    ir_map_put(&im->spans, x, arena_copy(im->arena, &s, sizeof s));
    return s;
}

onnx_span span_of_scalar(onnx_importer *im, const ir_node *x) { return span_at(im, x, 0); }

ir_node *note_length(onnx_importer *im, ir_node *x, int64_t low, int64_t high) {
    onnx_span s = span_of_scalar(im, x);
    s = (onnx_span){fmax(s.low, (double)low), fmin(s.high, (double)high)};
    ir_map_put(&im->spans, x, arena_copy(im->arena, &s, sizeof s));
    ir_map_put(&im->elements, x, arena_copy(im->arena, (const void *)&x, sizeof(ir_node *)));
    onnx_count_as_length(im, x);
    return x;
}
