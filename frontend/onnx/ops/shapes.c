/* Ops that move elements in a way that is known at import. */
#include "frontend/onnx/lengths/lengths.h"
#include "frontend/onnx/ops/sizes.h"

static ir_node *identity(onnx_op *o) { return o->in[0]; }

/* Whether the sizes of the first input, and those that the second gives, are all known at import. */
static bool is_static(onnx_op *o) { return !o->in[0]->lengths && (!o->in[1] || can_be_known(o, o->in[1])); }

static ir_node *reshape(onnx_op *o) {
    if (!is_static(o)) return reshape_at_run_time(o);
    ir_node *x = o->in[0];
    ir_dims dims = dims_of_list(o, integers_of(o, o->in[1]));
    kn_shape shape = {.rank = dims.rank};
    bool copies_zeros = !flag_attribute(o, "allowzero", false);
    for (int d = 0; d < dims.rank; d++)
        shape.dims[d] = dims.at[d] == 0 && copies_zeros ? x->shape[axis_in(o, d, x->rank)] : dims.at[d];
    follows_operands(o, o->in[1], ALL_ELEMENTS);
    return kn_reshape(x, shape);
}

static ir_node *flatten(onnx_op *o) {
    ir_node *x = o->in[0];
    int64_t given = int_attribute(o, "axis", 1);
    int axis = given == x->rank ? x->rank : axis_in(o, given, x->rank);
    return ir_reshape(x, IR_DIMS(dims_size(axis, x->shape), dims_size(x->rank - axis, x->shape + axis)));
}

static ir_node *squeeze(onnx_op *o) {
    ir_node *x = o->in[0];
    integers axes = moved_list(o, "axes", 13, 1);
    unsigned mask = axes_in(o, axes, x->rank);
    if (axes.count == 0 && o->opset < 13) axes.count = -1;
    for (int d = 0; d < x->rank; d++) {
        if (axes.count < 0 && ir_length_of(x, d))
            x = ir_check(x, ir_with(IR_NE, ir_length_of(x, d), 1), "a length of 1 would change the rank");
        if (mask >> d & 1) x = of_size(o, x, d, (onnx_size){1, NULL});
        if (axes.count < 0 && x->shape[d] == 1) mask |= 1U << d;
        if (mask >> d & 1 && x->shape[d] != 1) invalid(o, "axis %d of %s does not have size 1", d, IR_TYPE(x));
    }
    return reduced_shape(x, mask, false);
}

static ir_node *unsqueeze(onnx_op *o) {
    integers axes = moved_list(o, "axes", 13, 1);
    ir_dims shape = ir_dims_of(o->in[0]);
    if (axes.count < 0) invalid(o, "the axes are missing");
    int rank = shape.rank + dims_of_list(o, axes).rank;
    unsigned mask = axes_in(o, axes, rank);
    for (int d = 0; d < rank; d++)
        if (mask >> d & 1) shape = ir_dims_insert(shape, d, 1);
    return ir_reshape(o->in[0], shape);
}

static ir_node *transpose(onnx_op *o) {
    integers given = ints_attribute(o, "perm");
    ir_dims order = {.rank = o->in[0]->rank};
    for (int d = 0; d < order.rank; d++) order.at[d] = order.rank - 1 - d;
    return ir_permute(o->in[0], given.count < 0 ? order : dims_of_list(o, given));
}

static ir_node *expand(onnx_op *o) {
    if (!is_static(o)) return expand_at_run_time(o);
    ir_dims wanted = dims_of_list(o, integers_of(o, o->in[1]));
    broadcast_dims(ir_dims_of(o->in[0]), wanted, &wanted);
    return sized_by(o, ir_broadcast(o->in[0], wanted), o->in[1]);
}

static ir_node *tile(onnx_op *o) {
    if (!is_static(o)) return tile_at_run_time(o);
    integers repeats = integers_of(o, o->in[1]);
    kn_shape list = {.rank = o->in[0]->rank};
    if (repeats.count != list.rank) invalid(o, "%d repeats do not fit %s", repeats.count, IR_TYPE(o->in[0]));
    for (int d = 0; d < list.rank; d++) list.dims[d] = repeats.at[d];
    return sized_by(o, kn_tile(o->in[0], list), o->in[1]);
}

static ir_node *concat(onnx_op *o) {
    for (int i = 0; i < o->count; i++) required(o, i);
    int axis = axis_in(o, required_int(o, "axis"), o->in[0]->rank);
    for (int d = 0; d < o->in[0]->rank && has_input_with_lengths(o); d++)
        for (int i = 0; i < 2 * o->count && d != axis; i++) meet_along(o, &o->in[0], d, &o->in[i % o->count], d);
    return ir_concat(o->count, o->in, axis);
}

static ir_node *split(onnx_op *o) {
    ir_node *x = o->in[0];
    int axis = axis_in(o, int_attribute(o, "axis", 0), x->rank), count = o->node->outputs.count;
    if (ir_length_of(x, axis) || (o->in[1] && !can_be_known(o, o->in[1]))) return split_at_run_time(o, axis);

    integers sizes = moved_list(o, "split", 13, 1);
    int64_t stated = sizes.count > 0 ? sizes.count : int_attribute(o, "num_outputs", count), start = 0;
    if (count == 0 || stated != count) invalid(o, "it has %d outputs for %" PRId64 " parts", count, stated);
    int64_t total = x->shape[axis], even = o->opset < 18 ? total / count : ceil_div(total, count);
    for (int i = 0; i < count; i++) {
        int64_t size = sizes.count > 0 ? sizes.at[i] : min64(even, total - start);
        o->out[i] = ir_slice(x, axis, start, size, 1);
        start += size;
    }
    if (start != total) invalid(o, "the parts do not add up to axis %d of %s", axis, IR_TYPE(x));
    return o->out[0];
}

/* Ends count from the back if they are negative, and are then clamped. */
static ir_node *slice_axis(ir_node *x, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = x->shape[axis], last = step > 0 ? size : size - 1;
    if (size == 0) return x;
    step = max64(-size, min64(step, size));
    start = max64(0, min64(start < 0 ? start + size : start, last));
    end = max64(step > 0 ? 0 : -1, min64(end < 0 ? end + size : end, last));
    int64_t count = step > 0 ? ceil_div(max64(0, end - start), step) : ceil_div(max64(0, start - end), -step);
    return ir_slice(x, axis, start, count, step);
}

static ir_node *slice(onnx_op *o) {
    ir_node *x = o->in[0];
    size_list starts = moved_sizes(o, "starts", 10, 1), ends = moved_sizes(o, "ends", 10, 2);
    integers axes = moved_list(o, "axes", 10, 3), steps = moved_list(o, "steps", 10, 4);
    if (starts.count < 0 || ends.count != starts.count || (axes.count >= 0 && axes.count != starts.count) ||
        (steps.count >= 0 && steps.count != starts.count))
        invalid(o, "the starts, ends, axes and steps differ in number");
    axes_in(o, axes, x->rank);
    for (int i = 0; i < starts.count; i++) {
        if (steps.count > 0 && steps.at[i] == 0) invalid(o, "a step is 0");
        int axis = axis_in(o, axes.count < 0 ? i : axes.at[i], x->rank);
        int64_t step = steps.count < 0 ? 1 : steps.at[i];
        if (is_settled(starts.at[i]) && is_settled(ends.at[i]) && !ir_length_of(x, axis))
            x = slice_axis(x, axis, settled_size(starts.at[i]), settled_size(ends.at[i]), step);
        else
            x = slice_at_run_time(o, x, axis, starts.at[i], ends.at[i], step);
    }
    return x;
}

/* A slice of x, which is joined anew if x has been padded along another axis. Then x itself has one reader, and its
 * parts are written straight to their final places. */
static ir_node *margin_of(ir_node *x, int axis, int64_t start, int64_t count, int64_t step) {
    if (x->op != IR_CONCAT || x->operand_count != 3 || x->attrs[0] == axis)
        return ir_slice(x, axis, start, count, step);
    ir_node *parts[3];
    for (int i = 0; i < 3; i++) parts[i] = ir_slice(x->operands[i], axis, start, count, step);
    return ir_concat(3, parts, (int)x->attrs[0]);
}

/* Padding with elements of x itself. A margin wider than x is added in rounds, each a whole number of periods. */
static ir_node *pad_with_own(onnx_op *o, ir_node *x, int axis, int64_t before, int64_t after, const char *mode) {
    int64_t size = x->shape[axis], period = same(mode, "wrap") ? size : size - 1;
    if (size == 0 && (before || after)) invalid(o, "an empty axis has nothing to pad with");
    while (before || after) {
        int64_t now = x->shape[axis];
        bool edge = same(mode, "edge") || size == 1, wrap = same(mode, "wrap");
        int64_t most = edge ? INT64_MAX : (now - !wrap) / period * period;
        int64_t amounts[] = {min64(before, most), min64(after, most)};
        ir_node *margins[2];
        for (int end = 0; end < 2; end++) {
            int64_t n = amounts[end];
            margins[end] =
                edge   ? ir_broadcast(margin_of(x, axis, end ? now - 1 : 0, 1, 1), ir_dims_with(ir_dims_of(x), axis, n))
                : wrap ? margin_of(x, axis, end ? 0 : now - n, n, 1)
                       : margin_of(x, axis, end ? now - 2 : n, n, -1);
        }
        x = ir_concat(3, (ir_node *[]){margins[0], x, margins[1]}, axis);
        before -= amounts[0];
        after -= amounts[1];
    }
    return x;
}

static ir_node *pad(onnx_op *o) {
    ir_node *x = o->in[0];
    const char *mode = string_attribute(o, "mode", "constant");
    size_list pads = moved_sizes(o, "pads", 11, 1);
    integers axes = integers_of(o, o->in[3]);
    int count = axes.count < 0 ? x->rank : axes.count;
    if (pads.count != 2 * count) invalid(o, "%d pads do not fit %d axes", (int)max64(0, pads.count), count);
    ir_node *value = o->in[2] && o->in[2]->size ? lone(o, o->in[2])
                                                : ir_full(o->g, x->dtype, IR_NO_DIMS, float_attribute(o, "value", 0));
    axes_in(o, axes, x->rank);
    for (int i = count - 1; i >= 0; i--) {
        int axis = axes.count < 0 ? i : axis_in(o, axes.at[i], x->rank);
        ir_node *amounts[] = {pads.at[i], pads.at[count + i]};
        bool are_known = is_settled(amounts[0]) && is_settled(amounts[1]);
        int64_t before = are_known ? modest(o, settled_size(amounts[0])) : 0;
        int64_t after = are_known ? modest(o, settled_size(amounts[1])) : 0;
        if (are_known && !before && !after) continue;
        if (!are_known || (ir_length_of(x, axis) && (!same(mode, "constant") || before < 0 || after < 0)))
            x = pad_at_run_time(o, x, axis, amounts, mode, value);
        else if (same(mode, "constant"))
            x = ir_pad(x, axis, before, after, value);
        else
            x = pad_with_own(o, ir_pad(x, axis, min64(before, 0), min64(after, 0), value), axis, max64(before, 0),
                             max64(after, 0), mode);
    }
    return x;
}

static ir_node *centred_at_run_time(onnx_op *o, ir_node *x, int axis, ir_node *size) {
    ir_node *change = folded(o, IR_SUB, size, real_size(o, x, axis));
    ir_node *before = folded_with(o, IR_DIV, change, 2), *amounts[] = {before, folded(o, IR_SUB, change, before)};
    x = pad_at_run_time(o, x, axis, amounts, "constant", ir_full(o->g, x->dtype, (ir_dims){0}, 0));
    return with_size(x, axis, bounded_size(o, size, NO_BOUND));
}

static ir_node *center_crop_pad(onnx_op *o) {
    ir_node *x = o->in[0];
    size_list sizes = sizes_of(o, o->in[1]);
    integers axes = ints_attribute(o, "axes");
    if (sizes.count != (axes.count < 0 ? x->rank : axes.count)) invalid(o, "the sizes do not fit the axes");
    for (int i = 0; i < sizes.count; i++) {
        int axis = axes.count < 0 ? i : axis_in(o, axes.at[i], x->rank);
        int64_t change = is_settled(sizes.at[i]) ? modest(o, settled_size(sizes.at[i])) - x->shape[axis] : 0;
        x = is_settled(sizes.at[i]) && !ir_length_of(x, axis) ? ir_pad_zeros(x, axis, change / 2, change - change / 2)
                                                              : centred_at_run_time(o, x, axis, sizes.at[i]);
    }
    return x;
}

static bool depth_is_last(onnx_op *o) { return same(string_attribute(o, "mode", "DCR"), "DCR"); }

static ir_node *depth_to_space(onnx_op *o) {
    expect_rank(o, o->in[0], 4, 4);
    expect_fixed(o, o->in[0], 1U << 1);
    int64_t block = modest(o, required_int(o, "blocksize"));
    ir_node *x = split_axis_in(o, split_axis_in(o, o->in[0], 1, block), 2, block);
    if (depth_is_last(o))
        x = ir_permute(x, IR_DIMS(0, 3, 4, 1, 5, 2));
    else
        x = ir_permute(ir_reshape(x, IR_DIMS(x->shape[0], x->shape[3], block, block, x->shape[4], x->shape[5])),
                       IR_DIMS(0, 1, 4, 2, 5, 3));
    return merge_axes(merge_axes(x, 4, 6), 2, 4);
}

static ir_node *space_to_depth(onnx_op *o) {
    expect_rank(o, o->in[0], 4, 4);
    ir_node *x = o->in[0];
    int64_t block = modest(o, required_int(o, "blocksize"));
    for (int d = 2; d < 4 && block > 0; d++) /* only the length has to divide */
        if (ir_length_of(x, d)) x = with_size(x, d, (onnx_size){round_up(x->shape[d], block), ir_length_of(x, d)});

    const int64_t *in = x->shape;
    if (block < 1 || in[2] % block || in[3] % block)
        invalid(o, "%s does not divide into blocks of %" PRId64, IR_TYPE(o->in[0]), block);
    x = ir_reshape(x, IR_DIMS(in[0], in[1], in[2] / block, block, in[3] / block, block));
    return merge_axes(ir_permute(x, depth_is_last(o) ? IR_DIMS(0, 3, 5, 1, 2, 4) : IR_DIMS(0, 1, 3, 5, 2, 4)), 1, 4);
}

static ir_node *triangle(onnx_op *o) {
    ir_node *x = o->in[0], *k = o->in[1] ? lone(o, o->in[1]) : NULL;
    bool upper = flag_attribute(o, "upper", true);
    expect_rank(o, x, 2, KN_MAX_RANK);
    if (!k || constant_data(o, k)) return (upper ? kn_triu : kn_tril)(x, k ? integer_of(o, k) : 0);
    ir_dims shape = ir_dims_of(x);
    ir_node *diagonal =
        ir_binary(IR_SUB, ir_iota(o->g, KN_I64, shape, x->rank - 1), ir_iota(o->g, KN_I64, shape, x->rank - 2));
    return ir_select(upper ? apply(IR_LE, k, diagonal) : apply(IR_LE, diagonal, k), x, ir_like(x, 0));
}

static ir_node *shape_of(onnx_op *o) {
    int rank = o->in[0]->rank;
    int64_t ends[] = {int_attribute(o, "start", 0), int_attribute(o, "end", rank)};
    for (int i = 0; i < 2; i++) ends[i] = max64(0, min64(ends[i] < 0 ? ends[i] + rank : ends[i], rank));
    if (ends[1] <= ends[0]) return index_list(o, 0, NULL);

    ir_node *sizes[IR_MAX_RANK];
    for (int64_t d = ends[0]; d < ends[1]; d++) sizes[d] = ir_unsqueeze(count_along(o, o->in[0], 1U << d), 0);
    return ir_concat((int)(ends[1] - ends[0]), sizes + ends[0], 0);
}

static ir_node *size_of(onnx_op *o) { return count_along(o, o->in[0], all_axes(o->in[0])); }

const onnx_rule onnx_shape_rules[] = {
    {"CenterCropPad", 18, "XS", AS_GIVEN, center_crop_pad, 0, "axes"},
    {"Concat", 4, "X*", AS_GIVEN, concat, 0, "axis"},
    {"DepthToSpace", 1, "X", AS_GIVEN, depth_to_space, 0, "blocksize mode=DCR|CRD"},
    {"Expand", 8, "XS", AS_GIVEN, expand, 0, ""},
    {"Flatten", 1, "X", AS_GIVEN, flatten, 0, "axis"},
    {"Identity", 1, "X", AS_GIVEN, identity, 0, ""},
    {"Pad", 2, "Xsss", AS_GIVEN, pad, 0, "mode=constant|reflect|edge|wrap pads <11 value"},
    {"Reshape", 5, "XS", AS_GIVEN, reshape, 0, "allowzero?"},
    {"Shape", 1, "X", AS_GIVEN, shape_of, 0, "start end"},
    {"Size", 1, "X", AS_GIVEN, size_of, 0, ""},
    {"Slice", 1, "Xssss", AS_GIVEN, slice, 0, "starts ends axes"},
    {"SpaceToDepth", 1, "X", AS_GIVEN, space_to_depth, 0, "blocksize mode=DCR|CRD"},
    {"Split", 2, "Xs", AS_GIVEN, split, 0, "axis split num_outputs"},
    {"Squeeze", 1, "Xs", AS_GIVEN, squeeze, 0, "axes"},
    {"Tile", 6, "XS", AS_GIVEN, tile, 0, ""},
    {"Transpose", 1, "X", AS_GIVEN, transpose, 0, "perm"},
    {"Trilu", 14, "Xs", AS_GIVEN, triangle, 0, "upper?"},
    {"Unsqueeze", 1, "Xs", AS_GIVEN, unsqueeze, 0, "axes"},
    {0}};
