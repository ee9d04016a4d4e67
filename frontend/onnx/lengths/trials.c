/* Intervals are loose where a length goes into a size twice, as in the padding n - n / 2 * 2, and layer upon layer the
 * bounds would double. A size that comes from a single length is therefore worked out for each value of that. */
#include "frontend/onnx/lengths/lengths.h"
#include "ir/reference/reference.h"
#include <math.h>

enum { MOST_STEPS = 512, MOST_WORK = 1 << 22, MOST_WORK_IN_ALL = 1 << 26 };

typedef struct formula {
    onnx_importer *importer;
    int count, variable; /* its step, or -1 */
    bool rereads;        /* it takes some step's value twice, or has an op without intervals */
    struct step {
        const ir_node *node;
        int operands[3];
        scalar value;
    } steps[MOST_STEPS];
} formula;

static bool is_bounded(onnx_span s) { return isfinite(s.low) && isfinite(s.high); }

/* Returns the step that gives x; -1 if there are too many, or several variables. */
static int add_step(formula *f, const ir_node *x, int depth) {
    while (x->op == IR_DETACH || (x->op == IR_CHECK && is_bounded(span_of_scalar(f->importer, x->operands[0]))))
        x = x->operands[0];
    for (int i = 0; i < f->count; i++)
        if (f->steps[i].node == x) {
            f->rereads |= !is_settled(x);
            return i;
        }
    if (depth == MOST_STEPS || x->op == IR_BITCAST || dtype_is_complex(x->dtype)) return -1;

    struct step step = {.node = x};
    bool is_op = ir_kind(x) == IR_ELEMENTWISE;
    for (int k = 0; is_op && k < x->operand_count; k++)
        if ((step.operands[k] = add_step(f, x->operands[k], depth + 1)) < 0) return -1;
    if (f->count == MOST_STEPS || (!is_op && !is_settled(x) && f->variable >= 0)) return -1;

    if (is_settled(x)) step.value = scalar_load(x->dtype, x->data, 0);
    if (!is_op && !is_settled(x)) f->variable = f->count;
    f->steps[f->count] = step;
    return f->count++;
}

static int64_t value_at(formula *f, int64_t variable) {
    f->importer->tried += f->count;
    f->steps[f->variable].value.i = variable;
    for (struct step *s = f->steps; s < f->steps + f->count; s++) {
        const ir_node *x = s->node;
        if (ir_kind(x) != IR_ELEMENTWISE) continue;
        scalar a = f->steps[s->operands[0]].value, b = f->steps[s->operands[1]].value;
        kn_dtype type = x->operands[x->op == IR_SELECT]->dtype;
        s->value = x->op == IR_CAST ? scalar_cast(a, type, x->dtype)
                                    : reference_scalar(x->op, type, a, b, f->steps[s->operands[2]].value);
    }
    return f->steps[f->count - 1].value.i;
}

/* False unless the size is worth trying, for each value of its variable in `range`. */
static bool read_formula(formula *f, const ir_node *size, onnx_span *range) {
    if (f->importer->tried > MOST_WORK_IN_ALL || add_step(f, size, 0) < 0 || f->variable < 0 || !f->rereads)
        return false;

    const ir_node *variable = f->steps[f->variable].node;
    *range = span_of_scalar(f->importer, variable);
    double work = (range->high - range->low + 1) * f->count;
    return variable->dtype == KN_I64 && work > 0 && work <= MOST_WORK;
}

onnx_span tried_span(onnx_importer *im, const ir_node *size) {
    onnx_span loose = span_of_scalar(im, size), found = {INFINITY, -INFINITY}, range;
    formula f = {.importer = im, .variable = -1, .rereads = !is_bounded(loose)};
    if (!read_formula(&f, size, &range)) return loose;

    for (int64_t at = (int64_t)range.low; at <= (int64_t)range.high; at++) {
        double value = (double)value_at(&f, at);
        found = (onnx_span){fmin(found.low, value), fmax(found.high, value)};
    }
    return (onnx_span){fmax(found.low, loose.low), fmin(found.high, loose.high)};
}

int64_t tried_divisor(onnx_importer *im, const ir_node *size) {
    formula f = {.importer = im, .variable = -1};
    onnx_span range;
    if (!is_bounded(span_of_scalar(im, size)) || !read_formula(&f, size, &range)) return 1;

    int64_t first = value_at(&f, (int64_t)range.low), divisor = first;
    bool varies = false;
    for (int64_t at = (int64_t)range.low + 1; at <= (int64_t)range.high && divisor > -1 && divisor != 1; at++) {
        int64_t value = value_at(&f, at);
        divisor = value < 0 ? 1 : gcd64(divisor, value);
        varies |= value != first;
    }
    return varies ? divisor : 1;
}
