/* The nodes that put a LoRA adapter beside a product with a quantised weight, as bytes for a save to insert. */
#pragma once
#include "frontend/onnx/model.h"

typedef struct onnx_branch {
    const onnx_node *product; /* its first output becomes `renamed`, and the sum takes over that name */
    const char *renamed;
    wire fields; /* of the graph, to follow the product */
} onnx_branch;
typedef LIST(onnx_branch) onnx_branches;

/* For all the adapters in the set. Runs under the arena's trap. */
onnx_branches onnx_adapter_branches(arena *a, const kn_onnx *model, const kn_weights *weights);
