/* One plan serves all lengths, so it is made for the bounds and for a short run. This says how short. */
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"

static bool slides_along_a_length(const ir_node *n) { return n->op == IR_WINDOW && ir_length_of(n, (int)n->attrs[0]); }

int64_t image_divisor(ir_list nodes) {
    int64_t longest_side = 0;
    EACH (n, nodes)
        if (slides_along_a_length(n) && slides_along_a_length(n->operands[0]))
            longest_side = max64(longest_side, n->operands[0]->operands[0]->shape[n->attrs[0]]);
    return longest_side ? min64(max64(longest_side / SMALL_IMAGE_SIDE, 2), SMALL_IMAGE_DIVISOR) : 0;
}

int64_t divisor_within_range(int64_t divisor, const ir_node *length) {
    int64_t low, high;
    return ir_length_range(length, &low, &high) && low > 0 ? min64(divisor, ceil_div(high, low)) : divisor;
}

bool is_zero_in_long_runs(const ir_node *length) {
    return length->op == IR_SELECT && length->operands[0]->op == IR_LE && ir_is_value(length->operands[2], 0);
}
