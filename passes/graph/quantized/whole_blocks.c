/* A weight that ends inside its last block is cut from one with whole blocks, and no loop can follow its scales through
 * that cut. So the product takes all of it: the other factor is padded with zeros, or the result is cut instead. */
#include "passes/graph/quantized/quantized.h"

enum { DEEPEST_VIEW = 8 };

/* Whether what is cut off shares it with something that stays, so that it is as finite as that. */
static bool is_shared_across_cut(const ir_node *x, int axis, int64_t kept) {
    int64_t run = run_along(x, axis);
    return run && kept % run && round_up(kept, run) == x->shape[axis];
}

static bool cuts_last_block(const ir_node *slice, int axis) {
    ir_node *whole = slice->operands[0];
    for (int d = 0; d < slice->rank; d++)
        if (slice->attrs[d] || slice->attrs[slice->rank + d] != 1 || (d != axis && slice->shape[d] != whole->shape[d]))
            return false;

    scaled_steps parts;
    int64_t kept = slice->shape[axis];
    return is_like_a_weight(whole) && find_steps(whole, &parts) && is_shared_across_cut(parts.scale, axis, kept) &&
           (!parts.offset || is_shared_across_cut(parts.offset, axis, kept));
}

/* Under any casts and views; or NULL. */
static ir_node *uncut(const ir_node *x, int axis, int depth) {
    if (x->op == IR_SLICE) return cuts_last_block(x, axis) ? x->operands[0] : NULL;

    int below = x->op == IR_CAST ? axis : x->op == IR_PERMUTE || x->op == IR_RESHAPE ? same_axis_below(x, axis) : -1;
    ir_node *whole = below < 0 || depth == DEEPEST_VIEW ? NULL : uncut(x->operands[0], below, depth + 1);
    if (!whole) return NULL;
    return x->op == IR_RESHAPE ? ir_reshape(whole, ir_dims_with(ir_dims_of(x), axis, whole->shape[below]))
                               : ir_with_operands(x, &whole);
}

static ir_node *with_whole_factor(factors f, int side, int axis, ir_node *whole) {
    int64_t label = f.labels[side].at[axis], kept = f.at[side]->shape[axis];
    int other = axis_with(f.labels[!side], label);
    if (other >= 0) f.at[!side] = ir_pad_zeros(f.at[!side], other, 0, whole->shape[axis] - kept);
    f.at[side] = whole;

    ir_node *product = ir_contract(f.at[0], f.labels[0], f.at[1], f.labels[1], f.rank);
    return label < f.rank ? ir_slice(product, (int)label, 0, kept, 1) : product;
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    if (old->op != IR_CONTRACT) return NULL;
    factors f = factors_of(ir_add(r->into, described));
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < f.at[side]->rank; axis++) {
            ir_node *whole = uncut(f.at[side], axis, 0);
            if (whole) return with_whole_factor(f, side, axis, whole);
        }
    return NULL;
}

void multiply_whole_blocks(ir_graph *g) { ir_rewrite_graph(g, rule, NULL); }
