/* Removes what only matters to the frontend and to differentiation: calls, markers and complex types. */
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"

static ir_node *as_pairs(ir_graph *g, const ir_node *source) {
    ir_dims shape = ir_dims_insert(ir_dims_of(source), source->rank, 2);
    ir_node described = *source;
    described.dtype = dtype_part(source->dtype);
    described.rank = shape.rank;
    described.shape = shape.at;
    return ir_add(g, &described);
}

static ir_lengths given_lengths(const ir_node *n) {
    ir_lengths lengths = {0};
    for (int d = 1; d < n->operand_count; d++) lengths.at[d - 1] = n->operands[d];
    return lengths;
}

static ir_node *legalize(ir_rewriter *r, const ir_node *old, const ir_node *n) {
    if (ir_kind(n) == IR_SOURCE) return dtype_is_complex(n->dtype) ? as_pairs(r->into, n) : NULL;
    if (ir_kind(n) == IR_CONTROL) return NULL;
    ir_node *x = n->operands[0];
    switch (n->op) {
    case IR_WEAK:
    case IR_FRESH:
    case IR_DETACH: return x;
    case IR_REPACK:
        return dtype_is_complex(old->dtype)
                   ? ir_repack(x, ir_dims_insert(ir_dims_of(old), old->rank, 2), given_lengths(n))
                   : NULL;
    case IR_COMPLEX: {
        ir_node *real = ir_unsqueeze(x, old->rank);
        return ir_concat(2, (ir_node *[]){real, ir_unsqueeze(n->operands[1], old->rank)}, old->rank);
    }
    case IR_REAL:
    case IR_IMAG: return ir_squeeze(ir_slice(x, old->rank, n->op == IR_IMAG, 1, 1), old->rank);
    case IR_RESULT: return x->op == IR_CALL ? ir_inline(r->into, x->bodies[0], x->operands)[n->attrs[0]] : NULL;
    default: return NULL;
    }
}

void legalize_graph(ir_graph *g, void *unused) { ir_rewrite_graph(g, legalize, unused); }
