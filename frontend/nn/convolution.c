/* Convolution is a product with a windowed view, which the generated matmul reads in place. The channels come last in
 * that product, so they are its vector axis; the result is only viewed with them second. */
#include "frontend/nn/convolution.h"
#include <inttypes.h>

static void read_list(ir_node *x, const char *name, kn_shape given, int axes, int64_t least, int64_t *numbers) {
    if (given.rank != 0 && given.rank != 1 && given.rank != axes)
        ir_fail(x->graph, "the %s has %d numbers, but %s has %d spatial axes", name, given.rank, IR_TYPE(x), axes);
    for (int d = 0; d < axes && !ir_failed(x->graph); d++) {
        if (given.rank) numbers[d] = given.dims[given.rank == 1 ? 0 : d];
        if (numbers[d] < least || numbers[d] > INT32_MAX)
            ir_fail(x->graph, "a %s of %" PRId64 " is out of range", name, numbers[d]);
    }
}

static kn_conv_options conv_options_from(ir_node *x, const kn_conv_options *given) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    if (!READ_OPTIONS(options, given)) ir_fail(x->graph, "%s", OPTIONS_FAULT(given));
    return options;
}

bool read_geometry(ir_node *x, kn_shape kernel, const kn_conv_options *given, geometry *g) {
    kn_conv_options options = conv_options_from(x, given);
    if (x->rank < 3 || x->rank > 2 + MOST_SPATIAL_AXES)
        ir_fail(x->graph, "the input %s is not [batch, channels, 1 to 3 axes]", IR_TYPE(x));
    if (ir_failed(x->graph)) return false;
    *g = (geometry){.axes = x->rank - 2, .stride = {1, 1, 1}, .dilation = {1, 1, 1}, .groups = options.groups};
    read_list(x, "kernel", kernel, g->axes, 1, g->kernel);
    read_list(x, "stride", options.stride, g->axes, 1, g->stride);
    read_list(x, "dilation", options.dilation, g->axes, 1, g->dilation);
    read_list(x, "padding", options.padding, g->axes, 0, g->before);
    read_list(x, "padding", options.padding, g->axes, 0, g->after);
    if (options.output_padding.rank) ir_fail(x->graph, "only a transposed convolution has an output padding");
    if (g->groups > 1) ir_require_fixed(x, 1);
    if (g->groups < 1 || x->shape[1] % g->groups)
        ir_fail(x->graph, "the channels of %s are not divisible by %" PRId64 " groups", IR_TYPE(x), g->groups);
    return !ir_failed(x->graph);
}

ir_node *windows_of(ir_node *x, const geometry *g, double padding) {
    int first = x->rank - g->axes;
    for (int d = g->axes - 1; d >= 0; d--)
        x = ir_pad(x, first + d, g->before[d], g->after[d], ir_full(x->graph, x->dtype, IR_NO_DIMS, padding));
    for (int d = 0; d < g->axes; d++) x = ir_window(x, first + d, g->kernel[d], g->stride[d], g->dilation[d]);
    return x;
}

static void append(ir_dims *list, int64_t value) { *list = ir_dims_insert(*list, list->rank, value); }

static void correlate(const kn_value *in, kn_value *out, void *context) {
    const geometry *g = context;
    int group = 1 + g->axes, channel = group + 1, rank = channel + 1; /* labels; those from `rank` on are summed */
    ir_dims of_x = IR_DIMS(0, group, rank), of_weight = IR_DIMS(group, channel, rank);
    for (int d = 0; d < g->axes; d++) append(&of_x, 1 + d);
    for (int d = 0; d < g->axes; d++) {
        append(&of_x, rank + 1 + d);
        append(&of_weight, rank + 1 + d);
    }
    ir_node *y = ir_contract(split_groups(windows_of(in[0], g, 0), 1, g->groups), of_x,
                             split_groups(in[1], 0, g->groups), of_weight, rank);
    y = ir_reshape(y, ir_dims_with(ir_dims_remove(ir_dims_of(y), channel), group, in[1]->shape[0]));
    out[0] = ir_move_axis(y, group, 1);
}

/* The product of a transposed convolution: windows [batch, group, in, blocks..., taps...] and a weight
 * [group, in, out, taps..., phases...] give [batch, (blocks, phases)..., group, out]. */
typedef struct phased_product {
    int axes, rank;
    ir_dims of_windows, of_weight;
    int64_t phases[MOST_SPATIAL_AXES];
} phased_product;

/* The taps of `count` phases from `first` on, last tap first. The phases become a new last axis. */
static ir_node *taps_of_phases(ir_node *weight, int axis, int64_t first, int64_t count, int64_t phases) {
    weight = ir_slice(weight, axis, first, weight->shape[axis] - first, 1);
    return ir_flip(ir_window(weight, axis, count, phases, 1), axis);
}

/* The phases that lack a tap get a product of their own, because a zero in its place would turn an infinity into NaN.
 */
static ir_node *multiply_phases(const phased_product *p, int d, ir_node *windows, ir_node *weight) {
    if (d == p->axes || ir_failed(weight->graph))
        return ir_contract(windows, p->of_windows, weight, p->of_weight, p->rank);
    int64_t kernel = weight->shape[3 + d], phases = p->phases[d], taps = ceil_div(kernel, phases);
    int64_t full = kernel - (taps - 1) * phases, rest = phases - full;
    ir_node *first = multiply_phases(p, d + 1, windows, taps_of_phases(weight, 3 + d, 0, full, phases));
    if (!rest) return first;
    if (taps == 1) return ir_pad_zeros(first, 2 + 2 * d, 0, rest);

    windows = ir_slice(windows, 3 + p->axes + d, 1, taps - 1, 1);
    ir_node *second = multiply_phases(p, d + 1, windows, taps_of_phases(weight, 3 + d, full, rest, phases));
    return ir_concat(2, (ir_node *[]){first, second}, 2 + 2 * d);
}

/* From the product to [batch, channels, positions...], given [batch, positions...]. Joined products are interleaved by
 * a copy, in the order that they have here. With one channel a group they were not computed channels-last, and that
 * order would cost two transposes. */
static ir_node *merge_phases(ir_node *x, ir_dims shape, int64_t channels) {
    if (x->op != IR_CONCAT || x->shape[x->rank - 1] > 1)
        return ir_move_axis(ir_reshape(x, ir_dims_insert(shape, shape.rank, channels)), shape.rank, 1);
    return ir_reshape(ir_move_axis(x, x->rank - 2, 1), ir_dims_insert(shape, 1, channels));
}

/* Only the padding's place depends on a length. A run may want up to `spare` more windows than follow from it, of those
 * that reach the last element. */
static ir_node *with_room_after(ir_node *y, geometry *g, int d, int64_t spare) {
    int axis = 2 + d;
    if (!ir_length_of(y, axis)) return y;
    if (g->after[d] < 0) y = ir_slice(y, axis, 0, max64(0, y->shape[axis] + g->after[d]), 1);
    g->after[d] = max64(0, g->after[d]);

    int64_t lacking = min64(spare, (g->kernel[d] - 1) * g->dilation[d] - g->after[d]);
    if (lacking <= 0 || !ir_length_of(y, axis)) return y;
    return ir_with_length(y, axis,
                          ir_with(IR_MIN, ir_length_plus(ir_length_of(y, axis), lacking), (double)y->shape[axis]));
}

/* Output position q * stride + r only meets the taps j * stride + r, so each phase r is a plain convolution of y with
 * a shorter, flipped kernel, and no product is spent on the zeros of a dilated y. In a gradient, the result's length
 * need not differ from its size by whole strides. */
static ir_node *spread(ir_node *y, ir_node *weight, const geometry *g, const int64_t *sizes, bool is_gradient) {
    if (ir_failed(y->graph)) return y;
    int group = 1 + 2 * g->axes, channel = group + 1, rank = channel + 1;
    phased_product p = {g->axes, rank, IR_DIMS(0, group, rank), IR_DIMS(group, rank, channel), {0}};
    ir_dims shape = IR_DIMS(y->shape[0]);
    geometry phased = {.axes = g->axes, .stride = {1, 1, 1}};
    int64_t skipped[MOST_SPATIAL_AXES] = {0}, channels = weight->shape[1] * g->groups;
    weight = split_groups(weight, 0, g->groups);
    for (int d = 0; d < g->axes; d++) {
        int64_t phases = g->dilation[d] > 1 ? 1 : g->stride[d], taps = ceil_div(g->kernel[d], phases);
        int64_t first = g->before[d] / phases, blocks = max64(1, ceil_div(g->before[d] + sizes[d], phases) - first);
        y = ir_dilate(y, 2 + d, g->stride[d] / phases);
        phased.kernel[d] = taps;
        phased.dilation[d] = g->dilation[d];
        phased.before[d] = (taps - 1) * g->dilation[d] - first;
        phased.after[d] = first + blocks - y->shape[2 + d];
        y = with_room_after(y, &phased, d, is_gradient ? ceil_div(g->stride[d] - 1, phases) : 0);
        skipped[d] = g->before[d] - first * phases;
        p.phases[d] = phases;
        append(&p.of_windows, 1 + 2 * d);
        append(&p.of_weight, rank + 1 + d);
        append(&shape, blocks * phases);
    }
    for (int d = 0; d < g->axes; d++) {
        append(&p.of_windows, rank + 1 + d);
        append(&p.of_weight, 2 + 2 * d);
    }

    ir_node *windows = split_groups(windows_of(y, &phased, 0), 1, g->groups);
    ir_node *x = merge_phases(multiply_phases(&p, 0, windows, weight), shape, channels);
    for (int d = 0; d < g->axes; d++) x = ir_slice(x, 2 + d, skipped[d], sizes[d], 1);
    return x;
}

static ir_node *weight_gradient(ir_node *x, ir_node *weight, ir_node *cotangent, void *g) {
    kn_value y, gradient;
    correlate((kn_value[]){x, weight}, &y, g);
    pull_back(1, &y, &cotangent, 1, &weight, &gradient);
    return gradient;
}

/* Transposing the windows would store one column for each tap; a transposed convolution needs none. */
static void correlate_backward(const kn_value *in, kn_value *gradients, void *context) {
    gradients[1] = weight_gradient(in[0], in[1], in[3], context);
    gradients[0] = spread(in[3], in[1], context, in[0]->shape + 2, true);
}

/* The results along one axis for which a tap lies in an input of that size, and where it lies for the first of them. */
typedef struct reach {
    int64_t first, count, position;
} reach;

static int64_t excess_of_padding(const geometry *g, int d) {
    return g->before[d] + g->after[d] - (g->kernel[d] - 1) * g->dilation[d];
}

static int64_t results_along(int64_t size, const geometry *g, int d) {
    return ceil_div(max64(0, size + excess_of_padding(g, d)), g->stride[d]);
}

static reach reach_of_tap(int64_t size, const geometry *g, int d, int64_t tap) {
    int64_t offset = tap * g->dilation[d] - g->before[d], first = ceil_div(max64(0, -offset), g->stride[d]);
    int64_t end = min64(results_along(size, g, d), ceil_div(max64(0, size - offset), g->stride[d]));
    return (reach){first, max64(0, end - first), first * g->stride[d] + offset};
}

/* A wide dilation, as in DeepLab, spends much of a product on padding. With many channels, a product for each tap on
 * what it really reaches is faster. A length counts as half its bound; and it cannot lie on an axis of 1. */
static bool goes_tap_by_tap(const ir_node *x, const ir_node *weight, const geometry *g, int d) {
    enum { FEWEST_CHANNELS = 64, MOST_TAPS = 7 };
    if (ir_failed(x->graph) || g->dilation[d] == 1 || g->kernel[d] > MOST_TAPS || weight->shape[1] < FEWEST_CHANNELS)
        return false;

    bool has_length = ir_length_of(x, 2 + d);
    int64_t size = has_length ? x->shape[2 + d] / 2 : x->shape[2 + d], reached = 0;
    for (int64_t tap = 0; tap < g->kernel[d]; tap++) {
        if (has_length && reach_of_tap(x->shape[2 + d], g, d, tap).count == 1) return false;
        reached += reach_of_tap(size, g, d, tap).count;
    }
    return reached && (double)reached <= 0.85 * (double)g->kernel[d] * (double)results_along(size, g, d);
}

/* A tap's results from `first` on, among zeros. Padding would write those that a short run does not have. */
static ir_node *placed_among(ir_node *term, int axis, int64_t first, ir_node *results, int64_t bound) {
    ir_graph *g = term->graph;
    ir_node *start = ir_length(g, -first), *moved = ir_slice_at(term, axis, start, 1, results, bound);
    ir_dims line = ir_dims_of(moved);
    for (int d = 0; d < line.rank; d++) line.at[d] = d == axis ? bound : 1;

    ir_node *places = ir_with(IR_SUB, ir_iota(g, KN_I64, line, axis), (double)first);
    ir_node *exists = kn_and(kn_ge(places, ir_like(places, 0)), kn_lt(places, ir_size_of(term, axis)));
    return ir_select(ir_broadcast(exists, ir_dims_of(moved)), moved, ir_like(moved, 0));
}

static ir_node *convolve_reals(ir_node *x, ir_node *weight, const void *g);

static ir_node *sum_over_taps(ir_node *x, ir_node *weight, const geometry *g, int d) {
    geometry of_tap = *g;
    of_tap.kernel[d] = of_tap.dilation[d] = of_tap.stride[d] = 1;
    of_tap.before[d] = of_tap.after[d] = 0;

    int axis = 2 + d;
    int64_t bound = results_along(x->shape[axis], g, d);
    ir_node *sum = NULL, *results = ir_length_of(x, axis);
    if (results) results = ir_steps_below(ir_length_plus(results, excess_of_padding(g, d)), g->stride[d]);

    for (int64_t tap = 0; tap < g->kernel[d]; tap++) {
        reach r = reach_of_tap(x->shape[axis], g, d, tap);
        if (!r.count) continue;
        ir_node *part = ir_slice(x, axis, r.position, r.count, g->stride[d]);
        if (results)
            part = ir_with_length(part, axis,
                                  ir_binary(IR_MIN, ir_size_of(part, axis), ir_steps_within(results, r.first, 1)));

        ir_node *term = convolve_reals(part, ir_slice(weight, axis, tap, 1, 1), &of_tap);
        term = results ? placed_among(term, axis, r.first, results, bound)
                       : ir_pad_zeros(term, axis, r.first, bound - r.first - r.count);
        sum = sum ? ir_binary(IR_ADD, sum, term) : term;
    }
    return sum;
}

static ir_node *convolve_reals(ir_node *x, ir_node *weight, const void *g) {
    for (int d = 0; d < x->rank - 2; d++)
        if (goes_tap_by_tap(x, weight, g, d)) return sum_over_taps(x, weight, g, d);
    return call_composite(&(composite){2, 1, correlate, correlate_backward, (void *)g}, (kn_value[]){x, weight});
}

ir_node *convolve(ir_node *x, ir_node *weight, const geometry *g) { return bilinear(convolve_reals, x, weight, g); }

typedef struct transposed {
    geometry of_convolution;
    const int64_t *sizes;
} transposed;

static void spread_forward(const kn_value *in, kn_value *out, void *context) {
    const transposed *t = context;
    const geometry *g = &t->of_convolution;
    out[0] = spread(in[0], in[1], g, t->sizes, false);

    /* Each element that the input lacks takes a stride from the result. */
    for (int d = 0; d < g->axes; d++) {
        ir_node *length = ir_length_of(in[0], 2 + d);
        if (!length) continue;
        ir_node *at_zero = ir_length(length->graph, t->sizes[d] - g->stride[d] * in[0]->shape[2 + d]);
        out[0] = ir_with_length(out[0], 2 + d, ir_steps_below(ir_length_sum(at_zero, g->stride[d], length), 1));
    }
}

static void spread_backward(const kn_value *in, kn_value *gradients, void *context) {
    transposed *t = context;
    gradients[1] = weight_gradient(in[3], in[1], in[0], &t->of_convolution);
    gradients[0] = convolve(in[3], in[1], &t->of_convolution);
}

static ir_node *spread_reals(ir_node *y, ir_node *weight, const void *t) {
    return call_composite(&(composite){2, 1, spread_forward, spread_backward, (void *)t}, (kn_value[]){y, weight});
}

/* The length that so many windows cover along spatial axis d. */
static int64_t span_of(const geometry *g, int d, int64_t windows) {
    int64_t steps;
    if (__builtin_mul_overflow(windows - 1, g->stride[d], &steps) || steps > INT64_MAX / 4) steps = INT64_MAX / 4;
    return steps + (g->kernel[d] - 1) * g->dilation[d] + 1;
}

ir_node *convolve_transposed(ir_node *y, ir_node *weight, const geometry *g, const int64_t *sizes) {
    transposed t = {*g, sizes};
    for (int d = 0; d < g->axes; d++)
        t.of_convolution.after[d] = span_of(g, d, kn_dim(y, 2 + d)) - g->before[d] - sizes[d];
    return bilinear(spread_reals, y, weight, &t);
}

/* ---- The public ops ---- */

static kn_shape kernel_of(const ir_node *x, const ir_node *weight) {
    if (weight->rank != x->rank)
        ir_fail(x->graph, "the weight %s and the input %s differ in rank", IR_TYPE(weight), IR_TYPE(x));
    kn_shape kernel = {.rank = (int)min64(max64(0, weight->rank - 2), KN_MAX_RANK)};
    for (int d = 0; d < kernel.rank; d++) {
        ir_require_fixed(weight, 2 + d);
        kernel.dims[d] = weight->shape[2 + d];
    }
    return kernel;
}

/* Ends the op. It is a transposed convolution if there are `sizes`. */
static kn_value end_convolution(kn_value x, kn_value weight, kn_value bias, const geometry *g, const int64_t *sizes) {
    if (bias && (bias->rank != 1 || bias->size != (sizes ? weight->shape[1] * g->groups : weight->shape[0])))
        return refuse(x, "the bias %s does not fit the weight %s", IR_TYPE(bias), IR_TYPE(weight));
    for (int d = 0; d < 2 && g->groups > 1; d++) ir_require_fixed(weight, d);
    kn_value all[] = {x, weight, bias};
    kn_dtype type = unify_tensors(3, all, AS_NUMBER);
    for (int i = 0; i < 2 && type == KN_BOOL; i++) all[i] = ir_cast(all[i], KN_F32); /* a count must not wrap to 0 */
    ir_node *y = sizes ? convolve_transposed(all[0], all[1], g, sizes) : convolve(all[0], all[1], g);
    return end_as(bias ? kn_add(y, per_channel(all[2], x)) : y, type);
}

kn_value kn_conv_with(kn_value x, kn_value weight, kn_value bias, const kn_conv_options *options) {
    if (!BEGIN("conv", x, weight, OPTIONAL(bias, x))) return refused(x);
    geometry g;
    if (!read_geometry(x, kernel_of(x, weight), options, &g)) return end_op(x);
    if (weight->shape[1] != x->shape[1] / g.groups || weight->shape[0] % g.groups)
        return refuse(
            x,
            "the weight %s is not [out, in / groups, kernel...] for the input %s, with out divisible by %" PRId64
            " groups",
            IR_TYPE(weight), IR_TYPE(x), g.groups);
    return end_convolution(x, weight, bias, &g, NULL);
}

/* Also gives the spatial sizes of the result. */
static bool read_transposed(ir_node *x, kn_shape kernel, const kn_conv_options *given, geometry *g, int64_t *sizes) {
    kn_conv_options options = conv_options_from(x, given);
    kn_shape extra = options.output_padding;
    int64_t added[MOST_SPATIAL_AXES] = {0};
    options.output_padding.rank = 0;
    options.size = sizeof options;
    if (!read_geometry(x, kernel, &options, g)) return false;
    read_list(x, "output padding", extra, g->axes, 0, added);
    for (int d = 0; d < g->axes && !ir_failed(x->graph); d++) {
        sizes[d] = span_of(g, d, x->shape[2 + d]) - 2 * g->before[d] + added[d];
        if (added[d] >= max64(g->stride[d], g->dilation[d]))
            ir_fail(x->graph, "an output padding of %" PRId64 " is not less than the stride or the dilation", added[d]);
        if (sizes[d] < 1 || x->shape[2 + d] < 1)
            ir_fail(x->graph, "with a padding of %" PRId64 ", nothing is left of axis %d of %s", g->before[d], 2 + d,
                    IR_TYPE(x));
    }
    return !ir_failed(x->graph);
}

kn_value kn_conv_transpose_with(kn_value x, kn_value weight, kn_value bias, const kn_conv_options *options) {
    if (!BEGIN("conv_transpose", x, weight, OPTIONAL(bias, x))) return refused(x);
    geometry g;
    int64_t sizes[MOST_SPATIAL_AXES];
    if (!read_transposed(x, kernel_of(x, weight), options, &g, sizes)) return end_op(x);
    if (weight->shape[0] != x->shape[1] || dims_size(2, (int64_t[]){weight->shape[1], g.groups}) < 0)
        return refuse(x, "the weight %s is not [in, out / groups, kernel...] for the input %s", IR_TYPE(weight),
                      IR_TYPE(x));
    return end_convolution(x, weight, bias, &g, sizes);
}

/* Makes NAME.weight [first, second / groups, kernel...] and NAME.bias [channels]. */
static void make_parameters(ir_node *x, const char *name, const geometry *g, int64_t channels, bool transposes,
                            kn_value *made) {
    int64_t first = transposes ? x->shape[1] : channels, second = transposes ? channels : x->shape[1];
    if (channels % g->groups)
        ir_fail(x->graph, "%" PRId64 " channels are not divisible by %" PRId64 " groups", channels, g->groups);
    kn_shape shape = {2 + g->axes, {first, second / g->groups, g->kernel[0], g->kernel[1], g->kernel[2]}};
    int64_t fan_in = dims_size(1 + g->axes, shape.dims + 1);
    made[0] = uniform_parameter(x, name, "weight", shape, fan_in);
    made[1] = uniform_parameter(x, name, "bias", KN_SHAPE(channels), fan_in);
}

kn_value kn_conv(kn_value x, const char *name, int64_t channels, kn_shape kernel, const kn_conv_options *options) {
    if (!BEGIN("conv", x)) return refused(x);
    geometry g;
    kn_value made[2];
    if (!read_geometry(x, kernel, options, &g)) return end_op(x);
    make_parameters(x, name, &g, channels, false, made);
    return end_op(kn_conv_with(x, made[0], made[1], options));
}

kn_value kn_conv_transpose(kn_value x, const char *name, int64_t channels, kn_shape kernel,
                           const kn_conv_options *options) {
    if (!BEGIN("conv_transpose", x)) return refused(x);
    geometry g;
    kn_value made[2];
    if (!read_transposed(x, kernel, options, &g, (int64_t[MOST_SPATIAL_AXES]){0})) return end_op(x);
    make_parameters(x, name, &g, channels, true, made);
    return end_op(kn_conv_transpose_with(x, made[0], made[1], options));
}
