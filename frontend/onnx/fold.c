/* Values at import time. Shape arithmetic is built as ordinary nodes, and the reference interpreter evaluates them when
 * an op asks for a value. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/sizes.h"
#include "ir/graph/counts.h"
#include "ir/reference/reference.h"
#include <math.h>
#include <stdio.h>

enum { LARGEST_FOLDED = 1 << 22, LARGEST_PEEKED = 1 << 16, MOST_ASSUMPTIONS = 4096 };

/* The worst thing that a node depends on. */
typedef enum source { FROM_CONSTANTS, FROM_EXAMPLES, FROM_LENGTHS, FROM_RUN } source;
typedef struct origin {
    source source;
    const ir_node *cause;
    bool counted; /* a count goes into it */
} origin;

static const void *source_data(onnx_importer *im, const ir_node *n) {
    if (n->op == IR_CONSTANT) return n->data;
    if (n->op == IR_PARAMETER) return kn_weights_find(im->g->stored, n->name)->data;
    const kn_tensor *example = ir_map_get(&im->examples, n);
    if (im->examples_read) im->examples_read[example - im->options.inputs] = true;
    void *data = arena_alloc(im->arena, ir_bytes(n));
    dtype_convert(data, n->dtype, example->data, example->dtype, n->size);
    return data;
}

static source own_source(const onnx_importer *im, const ir_node *n) {
    if (n->op == IR_CONSTANT) return FROM_CONSTANTS;
    if (n->op == IR_PARAMETER) return FROM_EXAMPLES;
    if (n->lengths || ir_op_takes_lengths(n->op)) return FROM_RUN;
    if (n->size > LARGEST_FOLDED || ir_kind(n) == IR_CONTROL || n->op == IR_ARGUMENT || n->op == IR_KEY)
        return FROM_RUN;
    if (n->op == IR_CONTRACT && n->size > LARGEST_PEEKED) return FROM_RUN;
    if (n->op == IR_INPUT) return ir_map_get(&im->examples, n) ? FROM_EXAMPLES : FROM_RUN;
    return FROM_CONSTANTS;
}

static origin origin_of(onnx_importer *im, ir_node *x) {
    ir_list order = ir_walk(im->arena, 1, &x, &im->origins);
    EACH (n, order) {
        origin worst = {own_source(im, n), n, false};
        bool counted = n->op == IR_COUNT;
        for (int i = 0; i < ir_value_operands(n); i++) {
            const origin *operand = ir_map_get(&im->origins, n->operands[i]);
            if (operand->source > worst.source) worst = *operand;
            counted |= operand->counted;
        }
        worst.counted = counted;
        ir_map_put(&im->origins, n, arena_copy(im->arena, &worst, sizeof worst));
    }
    return *(const origin *)ir_map_get(&im->origins, x);
}

void onnx_count_as_length(onnx_importer *im, ir_node *x) {
    if (origin_of(im, x).source == FROM_RUN) ((origin *)ir_map_get(&im->origins, x))->source = FROM_LENGTHS;
}

void will_compute(onnx_op *o, double count) {
    onnx_importer *im = o->scope->importer;
    if (!(count <= (double)(ONNX_MOST_COMPUTED - im->computed)))
        unsupported(o, "more than %d numbers have to be computed at import", ONNX_MOST_COMPUTED);
    im->computed += (int64_t)count;
}

static double steps_of(const ir_node *n) {
    double size = (double)n->size;
    if (n->op == IR_CONTRACT) {
        ir_dims labels = ir_contract_labels(n, 0);
        for (int d = 0; d < labels.rank; d++) size *= labels.at[d] < n->rank ? 1 : (double)n->operands[0]->shape[d];
        return fmax(size, (double)n->size);
    }
    if (n->op == IR_ARGSORT) return size * log2(2 + (double)n->shape[n->rank - 1]);
    if (n->op == IR_REDUCE || n->op == IR_SCATTER) return size + (double)n->operands[n->operand_count - 1]->size;
    return size;
}

static const void *compute(onnx_op *o, const ir_node *n) {
    onnx_importer *im = o->scope->importer;
    if (n->op == IR_CONSTANT || n->op == IR_PARAMETER || n->op == IR_INPUT) return source_data(im, n);
    const void **operands = ARENA_NEW(im->arena, const void *, n->operand_count);
    for (int i = 0; i < n->operand_count; i++) operands[i] = ir_map_get(&im->values, n->operands[i]);
    if (n->op == IR_CHECK && !*(const bool *)operands[1]) invalid(o, "%s", n->name);
    will_compute(o, steps_of(n));
    void *result = arena_alloc(im->arena, ir_bytes(n));
    reference_node(n, operands, result);
    return result;
}

ir_node *count_along(onnx_op *o, ir_node *x, unsigned axes) {
    for (int d = 0; d < x->rank; d++)
        if (axes >> d & 1 && ir_length_of(x, d)) {
            unsigned others = axes & ~(1U << d);
            note_measured(o, x);
            return others ? ir_binary(IR_MUL, real_size(o, x, d), count_along(o, x, others)) : real_size(o, x, d);
        }

    ir_node *count = ir_count(x, axes, KN_I64);
    ir_map_put(&o->scope->importer->values, count, (void *)compute(o, count)); /* so x is never evaluated for it */
    return count;
}

static const void *evaluate(onnx_op *o, ir_node *x) {
    onnx_importer *im = o->scope->importer;
    ir_list order = ir_walk(im->arena, 1, &x, &im->values);
    EACH (n, order) ir_map_put(&im->values, n, (void *)compute(o, n));
    return ir_map_get(&im->values, x);
}

const void *constant_data(onnx_op *o, ir_node *x) {
    bool cheap = x->size <= LARGEST_PEEKED && origin_of(o->scope->importer, x).source == FROM_CONSTANTS;
    return cheap ? evaluate(o, x) : NULL;
}

bool can_be_known(onnx_op *o, ir_node *x) { return origin_of(o->scope->importer, x).source <= FROM_EXAMPLES; }

bool depends_on_data(onnx_op *o, ir_node *x) { return origin_of(o->scope->importer, x).source == FROM_RUN; }

bool depends_on_count(onnx_op *o, ir_node *x) { return origin_of(o->scope->importer, x).counted; }

static void assume(onnx_op *o, ir_node *x, const void *data, const ir_node *cause) {
    onnx_importer *im = o->scope->importer;
    char message[400];
    snprintf(message, sizeof message,
             "the model was imported for another value of \"%s\", which node \"%s\" needs in advance", cause->name,
             o->node->name);
    ir_node *holds = ir_binary(IR_EQ, ir_widen(x), ir_widen(ir_constant(o->g, x->dtype, ir_dims_of(x), data)));
    EACH (earlier, im->assumptions)
        if (earlier.holds == holds) return;
    if (im->assumptions.count == MOST_ASSUMPTIONS)
        unsupported(o, "more than %d shapes or settings depend on inputs or parameters", MOST_ASSUMPTIONS);
    LIST_PUSH(im->arena, im->assumptions, ((onnx_assumption){holds, arena_string(im->arena, message)}));
}

_Noreturn void refuse_setting(onnx_op *o, ir_node *x, const char *advice) {
    origin from = origin_of(o->scope->importer, x);
    if (from.source == FROM_LENGTHS) unsupported(o, "a shape or setting depends on a run-time length%s", advice);
    if (from.cause->op != IR_INPUT) unsupported(o, "a shape or setting depends on data%s", advice);
    unsupported(o, "a shape or setting depends on the value of input \"%s\", which was not supplied%s",
                from.cause->name, advice);
}

const void *required_data(onnx_op *o, ir_node *x) {
    if (x->size == 0) return "";
    origin from = origin_of(o->scope->importer, x);
    if (from.source > FROM_EXAMPLES) refuse_setting(o, x, "");
    const void *data = evaluate(o, x);
    if (from.source == FROM_EXAMPLES) assume(o, x, data, from.cause);
    if (from.counted) LIST_PUSH(&o->g->scratch, o->settings, ((onnx_setting){x, ALL_ELEMENTS}));
    return data;
}
