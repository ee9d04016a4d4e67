#include "frontend/onnx/adapters.h"
#include "frontend/nn/lora/adapter.h"
#include "runtime/weights.h"
#include <stdio.h>
#include <string.h>

enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OP = 4 };

typedef struct brancher {
    arena *arena;
    const kn_onnx *model;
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

/* ---- Writing ---- */

static wire bytes_of(const void *data, size_t size) { return (wire){data, (const uint8_t *)data + size}; }

static wire joined(arena *a, wire first, wire second) {
    size_t size = wire_size(first) + wire_size(second);
    uint8_t *both = arena_alloc(a, size + 1);
    if (wire_size(first)) memcpy(both, first.at, wire_size(first));
    if (wire_size(second)) memcpy(both + wire_size(first), second.at, wire_size(second));
    return bytes_of(both, size);
}

static void add_varints(arena *a, wire *message, uint64_t tag, uint64_t value) {
    uint8_t bytes[2 * WIRE_LONGEST_VARINT];
    size_t size = wire_put_varint(bytes, tag);
    *message = joined(a, *message, bytes_of(bytes, size + wire_put_varint(bytes + size, value)));
}

static void add_number(arena *a, wire *message, uint64_t number, uint64_t value) {
    add_varints(a, message, number << 3 | WIRE_VARINT, value);
}

static void add_bytes(arena *a, wire *message, uint64_t number, wire payload) {
    add_varints(a, message, number << 3 | WIRE_BYTES, wire_size(payload));
    *message = joined(a, *message, payload);
}

static void add_string(arena *a, wire *message, uint64_t number, const char *string) {
    add_bytes(a, message, number, bytes_of(string, strlen(string)));
}

static void add_node(arena *a, wire *graph, const char *op, const char *first, const char *second, const char *output,
                     const char *name) {
    wire node = {0};
    add_string(a, &node, NODE_INPUT, first);
    add_string(a, &node, NODE_INPUT, second);
    add_string(a, &node, NODE_OUTPUT, output);
    add_string(a, &node, NODE_NAME, name);
    add_string(a, &node, NODE_OP, op);
    add_bytes(a, graph, GRAPH_NODE, node);
}

/* The first `columns` of a matrix, transposed. */
static void add_transposed(arena *a, wire *graph, kn_tensor as, const kn_tensor *t, int64_t columns, double factor) {
    int64_t rows = t->shape.dims[0];
    kn_dtype dtype = as.dtype;
    const double *numbers = scaled_numbers(a, t, factor);
    size_t bytes = (size_t)(rows * columns) * kn_dtype_size(dtype);
    void *data = arena_alloc(a, bytes + 1);
    for (int64_t i = 0; i < rows * columns; i++)
        scalar_store(dtype, data, i, (scalar){.f = numbers[i % rows * t->shape.dims[1] + i / rows]});

    wire tensor = {0};
    add_number(a, &tensor, TENSOR_DIMS, (uint64_t)columns);
    add_number(a, &tensor, TENSOR_DIMS, (uint64_t)rows);
    add_number(a, &tensor, TENSOR_TYPE, onnx_type_code(dtype));
    add_string(a, &tensor, TENSOR_NAME, as.name);
    add_bytes(a, &tensor, TENSOR_RAW, bytes_of(data, bytes));
    add_bytes(a, graph, GRAPH_INITIALIZER, tensor);
}

/* A name that the model does not have, though it may have been given adapters before. */
static const char *new_name(const brancher *b, const char *stem, const char *suffix) {
    size_t size = strlen(stem) + strlen(suffix) + sizeof "/lora/2147483647";
    char *name = arena_alloc(b->arena, size);
    for (int number = 1; !*name || names_get(&b->producers, name) || names_get(&b->model->tensors_by_name, name);
         number++)
        snprintf(name, size, "%s/lora%d/%s", stem, number, suffix);
    return name;
}

static void add_branch(brancher *b, const onnx_node *n, product p, const lora_adapter *adapter) {
    arena *a = b->arena;
    const onnx_tensor *scales = p.scales ? names_get(&b->model->tensors_by_name, p.scales) : NULL;
    kn_dtype dtype = scales && dtype_is_float(scales->tensor.dtype) ? scales->tensor.dtype : KN_F32;
    const char *y = n->outputs.items[0], *down = new_name(b, y, "down.weight"), *up = new_name(b, y, "up.weight");
    const char *thin = new_name(b, y, "down"), *update = new_name(b, y, "up");

    int64_t depth = onnx_int_of(n, "K", adapter->in); /* an import may have padded it with zeros, to whole blocks */
    if (depth < 0 || depth > adapter->in)
        trap_raise(a->trap, KN_ERROR_INVALID, "the adapter of \"%s\" does not fit the node \"%s\"", p.weight, n->name);

    onnx_branch branch = {n, new_name(b, y, "base"), {0}};
    add_transposed(a, &branch.fields, (kn_tensor){down, .dtype = dtype}, adapter->a, depth, 1);
    add_transposed(a, &branch.fields, (kn_tensor){up, .dtype = dtype}, adapter->b, adapter->rank,
                   adapter_scale(adapter) * p.factor);
    add_node(a, &branch.fields, "MatMul", p.x, down, thin, thin);
    add_node(a, &branch.fields, "MatMul", thin, up, update, update);
    add_node(a, &branch.fields, "Add", branch.renamed, update, y, branch.renamed);
    LIST_PUSH(a, b->branches, branch);
}

/* ---- All adapters ---- */

static void add_branches_of(brancher *b, const char *weight, const lora_adapter *adapter) {
    const onnx_tensor *t = names_get(&b->model->tensors_by_name, weight);
    if (!t || !dtype_is_integer(t->tensor.dtype))
        trap_raise(b->arena->trap, KN_ERROR_INVALID, "the set has an adapter for \"%s\"%s", weight,
                   t ? "; add it to that weight first, with kn_lora_merge" : ", which the model does not have");

    int before = b->branches.count;
    EACH (n, b->model->graph->nodes) {
        product p = n->outputs.count ? product_of(b, n) : (product){0};
        if (p.weight && strcmp(p.weight, weight) == 0) add_branch(b, n, p, adapter);
    }
    if (b->branches.count == before)
        trap_raise(b->arena->trap, KN_ERROR_UNSUPPORTED,
                   "the adapter of \"%s\" has no place in the file: no MatMul, Gemm, MatMulNBits or MatMulInteger of "
                   "its main graph takes that weight",
                   weight);
}

onnx_branches onnx_adapter_branches(arena *a, const kn_onnx *model, const kn_weights *weights) {
    brancher b = {a, model, {0}, {0}};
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
