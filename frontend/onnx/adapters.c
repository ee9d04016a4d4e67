#include "frontend/onnx/adapters.h"
#include "frontend/nn/lora/adapter.h"
#include "frontend/onnx/edit/edit.h"
#include "runtime/weights.h"
#include <string.h>

typedef struct brancher {
    onnx_editor editor;
    name_table producers;
    onnx_branches branches;
} brancher;

/* A node whose first output is x times a quantised weight, times a factor. */
typedef struct product {
    const char *x, *weight;
    const char *scales; /* which have the type of the result; NULL for f32 */
    double factor;
} product;

/* ---- Finding the products ---- */

static bool is_op(const onnx_node *n, const char *op, int inputs) {
    return n && strcmp(n->op, op) == 0 && n->inputs.count >= inputs;
}

static const onnx_node *producer_of(const brancher *b, const onnx_node *n, int input) {
    return names_get(&b->producers, n->inputs.items[input]);
}

static double alpha_of(const onnx_node *n) {
    const onnx_attribute *alpha = onnx_attribute_of(n, "alpha");
    return alpha && alpha->floats.count ? alpha->floats.items[0] : 1;
}

static product dequantized_product(const brancher *b, const onnx_node *n) {
    const onnx_node *source = producer_of(b, n, 1);
    if (is_op(source, "Transpose", 1)) source = producer_of(b, source, 0);
    if (!is_op(source, "DequantizeLinear", 2) || onnx_int_of(n, "transA", 0)) return (product){0};
    return (product){n->inputs.items[0], source->inputs.items[0], source->inputs.items[1], alpha_of(n)};
}

static product integer_product(const brancher *b, const onnx_node *sums) {
    const onnx_node *quantizer = producer_of(b, sums, 0);
    if (!is_op(quantizer, "DynamicQuantizeLinear", 1) && !is_op(quantizer, "QuantizeLinear", 1)) return (product){0};
    return (product){quantizer->inputs.items[0], sums->inputs.items[1], NULL, 1};
}

static product scaled_sums(const brancher *b, const onnx_node *scaling) {
    for (int i = 0; i < 2; i++) {
        const onnx_node *cast = producer_of(b, scaling, i),
                        *sums = is_op(cast, "Cast", 1) ? producer_of(b, cast, 0) : NULL;
        if (is_op(sums, "MatMulInteger", 2)) return integer_product(b, sums);
    }
    return (product){0};
}

static product product_of(const brancher *b, const onnx_node *n) {
    const char *whole = " com.microsoft.MatMulNBits com.microsoft.MatMulBnb4 com.microsoft.DynamicQuantizeMatMul ";
    if (is_op(n, "MatMul", 2) || is_op(n, "Gemm", 2)) return dequantized_product(b, n);
    if (onnx_is_one_of(n, whole) && n->inputs.count >= 3)
        return (product){n->inputs.items[0], n->inputs.items[1], n->inputs.items[2], 1};
    if (is_op(n, "com.microsoft.MatMulIntegerToFloat", 2)) return integer_product(b, n);
    return is_op(n, "Mul", 2) ? scaled_sums(b, n) : (product){0};
}

/* ---- The branches ---- */

/* The first `columns` of a matrix, transposed. */
static void add_transposed(onnx_editor *e, onnx_graph *into, kn_tensor as, const kn_tensor *t, int64_t columns,
                           double factor) {
    int64_t rows = t->shape.dims[0];
    const double *numbers = scaled_numbers(e->arena, t, factor);
    void *data = arena_alloc(e->arena, (size_t)(rows * columns) * kn_dtype_size(as.dtype) + 1);
    for (int64_t i = 0; i < rows * columns; i++)
        scalar_store(as.dtype, data, i, (scalar){.f = numbers[i % rows * t->shape.dims[1] + i / rows]});

    onnx_tensor *added = onnx_new_tensor(e, (kn_tensor){as.name, as.dtype, KN_SHAPE(columns, rows), data});
    LIST_PUSH(e->arena, into->initializers, added);
}

static void add_branch(brancher *b, const onnx_node *n, product p, const lora_adapter *adapter) {
    onnx_editor *e = &b->editor;
    int64_t depth = onnx_int_of(n, "K", adapter->in); /* an import may have padded it with zeros, to whole blocks */
    if (depth < 0 || depth > adapter->in)
        trap_raise(e->arena->trap, KN_ERROR_INVALID, "the adapter of \"%s\" does not fit the node \"%s\"", p.weight,
                   n->name);

    const onnx_tensor *scales = p.scales ? names_get(&e->model->tensors_by_name, p.scales) : NULL;
    kn_dtype dtype = scales && dtype_is_float(scales->tensor.dtype) ? scales->tensor.dtype : KN_F32;
    const char *y = n->outputs.items[0], *base = onnx_fresh_name(e, y, "base");
    const char *down = onnx_fresh_name(e, y, "lora_down.weight"), *up = onnx_fresh_name(e, y, "lora_up.weight");
    const char *thin = onnx_fresh_name(e, y, "lora_down"), *update = onnx_fresh_name(e, y, "lora_up");

    onnx_graph added = {0};
    add_transposed(e, &added, (kn_tensor){down, .dtype = dtype}, adapter->a, depth, 1);
    add_transposed(e, &added, (kn_tensor){up, .dtype = dtype}, adapter->b, adapter->rank,
                   adapter_scale(adapter) * p.factor);
    onnx_append(e, &added, "MatMul", thin, ONNX_INPUTS(p.x, down));
    onnx_append(e, &added, "MatMul", update, ONNX_INPUTS(thin, up));
    onnx_append(e, &added, "Add", y, ONNX_INPUTS(base, update));
    onnx_branch branch = {n, base, onnx_serialize_fields(e, &added)};
    LIST_PUSH(e->arena, b->branches, branch);
}

/* ---- All adapters ---- */

static void add_branches_of(brancher *b, const char *weight, const lora_adapter *adapter) {
    const onnx_editor *e = &b->editor;
    const onnx_tensor *t = names_get(&e->model->tensors_by_name, weight);
    if (!t || !dtype_is_integer(t->tensor.dtype))
        trap_raise(e->arena->trap, KN_ERROR_INVALID, "the set has an adapter for \"%s\"%s", weight,
                   t ? "; add it to that weight first, with kn_lora_merge" : ", which the model does not have");

    int before = b->branches.count;
    EACH (n, e->model->graph->nodes) {
        product p = n->outputs.count ? product_of(b, n) : (product){0};
        if (p.weight && strcmp(p.weight, weight) == 0) add_branch(b, n, p, adapter);
    }
    if (b->branches.count == before)
        trap_raise(e->arena->trap, KN_ERROR_UNSUPPORTED,
                   "the adapter of \"%s\" has no place in the file: no MatMul, Gemm, MatMulNBits or MatMulInteger of "
                   "its main graph takes that weight",
                   weight);
}

onnx_branches onnx_adapter_branches(arena *a, const kn_onnx *model, const kn_weights *weights) {
    brancher b = {.editor = onnx_start_editing(a, model)};
    EACH (n, model->graph->nodes)
        EACH (name, n->outputs) names_put(a, &b.producers, name, (void *)n);

    name_table done = {0};
    for (int i = 0; i < kn_weights_count(weights); i++) {
        const char *name = kn_weights_name(weights, i);
        if (!is_adapter_name(name) || names_get(&model->tensors_by_name, name)) continue;

        char *weight = arena_string(a, name);
        *strrchr(weight, '.') = '\0';
        lora_adapter adapter;
        if (!names_get(&done, weight) && find_adapter(a, weights, weight, &adapter))
            add_branches_of(&b, weight, &adapter);
        names_put(a, &done, weight, weight);
    }
    return b.branches;
}
