/* Products whose scales change from block to block of the sum. The activations' levels are signed and have no zero
 * point, so that of the weights costs one sum for each block of activations, and nothing for each weight. */
#include "passes/graph/quantized/quantized.h"
#include <math.h>

enum { SHORTEST_BLOCK = 8 };

/* A factor's parts, with the summed axis as [blocks, steps, group] from `axis` on. */
typedef struct side_parts {
    ir_node *levels, *scale, *offset, *zero;
    int axis;
} side_parts;

/* The one summed axis that is longer than 1, or -1. */
static int64_t only_summed_label(const factors *f) {
    int64_t found = -1;
    for (int d = 0; d < f->labels[0].rank; d++) {
        if (f->labels[0].at[d] < f->rank || f->at[0]->shape[d] == 1) continue;
        if (found >= 0) return -1;
        found = f->labels[0].at[d];
    }
    return found;
}

/* The longest that all scales allow and that a step can write out; 0 if that is too short to pay. */
static int64_t block_length(const side_parts *sides, int64_t group) {
    int64_t length = sides[0].levels->shape[sides[0].axis];
    for (int side = 0; side < 2; side++) {
        const ir_node *parts[] = {sides[side].scale, sides[side].offset, sides[side].zero};
        for (int i = 0; i < COUNT_OF(parts); i++)
            if (parts[i]) length = common_run(length, run_along(parts[i], sides[side].axis));
    }
    length = common_run(length, LONGEST_UNROLLED_STEP * group);
    return length >= SHORTEST_BLOCK && length % group == 0 ? length : 0;
}

static ir_node *for_each_block(ir_node *x, const side_parts *side) {
    if (!x) return NULL;
    return first_along(ir_reshape(x, ir_dims_of(side->levels)), 6U << side->axis);
}

/* ---- Levels of fewer than 8 bits ---- */

/* Some bits of each level, by way of bytes that hold those of several steps. The planner packs the bytes. */
static ir_node *through_plane(ir_node *levels, int steps_axis, int first_bit, int bits) {
    int fields = 8 / bits;
    ir_dims shape = ir_dims_of(levels), split = ir_dims_with(shape, steps_axis, shape.at[steps_axis] / fields);
    split = ir_dims_insert(split, steps_axis, fields);

    ir_node *all = ir_reshape(ir_cast(levels, KN_U8), split), *bytes = NULL;
    for (int i = 0; i < fields; i++) {
        ir_node *field = ir_with(IR_SHR, ir_slice(all, steps_axis, i, 1, 1), first_bit);
        field = ir_with(IR_SHL, ir_with(IR_AND, field, (1 << bits) - 1), i * bits);
        bytes = bytes ? ir_binary(IR_OR, bytes, field) : field;
    }

    kn_dtype type = levels->dtype == KN_I16 ? KN_I16 : KN_U8;
    ir_node *shifts = ir_cast(ir_with(IR_MUL, ir_iota(levels->graph, KN_I32, split, steps_axis), bits), type);
    ir_node *field = ir_binary(IR_SHR, ir_cast(ir_broadcast(bytes, split), type), shifts);
    field = ir_with(IR_AND, field, (1 << bits) - 1);
    return ir_reshape(first_bit ? ir_with(IR_SHL, field, first_bit) : field, shape);
}

static ir_node *through_planes(ir_node *levels, int steps_axis) {
    interval own = interval_of(levels);
    int64_t steps = levels->shape[steps_axis];
    int bits = own.low < 0 ? 8 : 1 + ilogb(fmax(own.high, 1));
    while (bits < 8 && steps % (8 / (bits & -bits))) bits += bits & -bits;
    if (bits > 6) return levels;

    ir_node *joined = NULL;
    for (int width = 4, done = 0; width > 0; done += bits & width, width /= 2) {
        ir_node *plane = bits & width ? through_plane(levels, steps_axis, done, width) : NULL;
        if (plane) joined = joined ? ir_binary(IR_OR, joined, plane) : plane;
    }
    return joined ? ir_cast(joined, levels->dtype) : levels;
}

/* ---- The product ---- */

static ir_node *scaled_dots(const factors *f, side_parts a, side_parts b) {
    ir_node *totals = ir_reduce(IR_ADD, ir_cast(a.levels, KN_I32), 6U << a.axis), *start = ir_like(totals, 0);
    scalar zero;
    if (!ir_is_splat(b.zero, &zero))
        b.offset = combined(IR_SUB, b.offset, ir_binary(IR_MUL, b.scale, ir_cast(b.zero, KN_F32)));
    else if (zero.i)
        start = ir_with(IR_MUL, totals, (double)-zero.i);

    factors packed = *f;
    if (is_like_a_weight(b.levels)) packed.at[1] = through_planes(b.levels, b.axis + 1);
    ir_node *product = dots_of(&packed, (ir_node *[]){a.scale, b.scale, start});
    if (!b.offset) return product;

    ir_node *sums = ir_binary(IR_MUL, ir_cast(totals, KN_F32), a.scale);
    return ir_binary(IR_ADD, product, ir_contract(sums, f->labels[0], b.offset, f->labels[1], f->rank));
}

/* With the factor on side `first` as the activations. */
static ir_node *with_activations(const factors *given, const scaled_steps *sides, level_types types, int first) {
    factors f = {.labels = {given->labels[first], given->labels[!first]}, .rank = given->rank};
    int64_t label = only_summed_label(given);
    side_parts parts[2];
    for (int i = 0; i < 2; i++) {
        const scaled_steps *own = &sides[i ? !first : first];
        narrow_levels found;
        if (!find_levels(own->steps, types.at[!i], &found)) return NULL;
        parts[i] =
            (side_parts){f.at[i] = found.levels, own->scale, own->offset, found.zero, axis_with(f.labels[i], label)};
    }

    int64_t length = block_length(parts, types.group);
    interval zeros = interval_of(parts[1].zero);
    if (!length || parts[0].offset || !ir_is_value(parts[0].zero, 0) || fmax(-zeros.low, zeros.high) > INT16_MAX)
        return NULL;

    split_label(&f, label, length);
    split_label(&f, f.labels[0].at[parts[0].axis + 1], types.group);
    for (side_parts *p = parts; p < parts + 2; p++) {
        p->levels = f.at[p - parts];
        *p = (side_parts){p->levels, for_each_block(p->scale, p), for_each_block(p->offset, p),
                          for_each_block(p->zero, p), p->axis};
    }
    return scaled_dots(&f, parts[0], parts[1]);
}

ir_node *product_of_blocks(const factors *f, const scaled_steps *sides, level_types types) {
    if (types.group == 1 || !suits_dots(f) || only_summed_label(f) < 0) return NULL;
    int first = is_like_a_weight(f->at[0]);
    ir_node *product = with_activations(f, sides, types, first);
    return product ? product : with_activations(f, sides, types, !first);
}
