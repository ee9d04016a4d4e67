/* RoiAlign: each box is cut into bins, and each bin pools a grid of bilinear samples. Values are
 * [boxes, rows of bins, columns of bins, rows of samples, columns of samples, channels], or broadcast to that. */
#include "frontend/onnx/lengths/lengths.h"
#include <math.h>

enum { BOX, BIN_ROW, BIN_COLUMN, SAMPLE_ROW, SAMPLE_COLUMN, CHANNEL, RANK };
enum { DOWN, ACROSS };

typedef struct direction {
    ir_node *size;                 /* of the image, an i64 */
    ir_node *bin_start, *bin_size; /* in pixels */
    ir_node *samples;              /* in a bin, as a float */
} direction;

typedef struct pooling {
    ir_node *pixels;      /* [images * height * width, channels] */
    ir_node *first_pixel; /* of each box's image */
    direction along[2];
    ir_op combine;
} pooling;

static ir_node *box_edge(onnx_op *o, int column) {
    ir_node *edge = along(ir_slice(o->in[1], 1, column, 1, 1), BOX, RANK);
    return ir_with(IR_MUL, ir_cast(edge, o->in[0]->dtype), float_attribute(o, "spatial_scale", 1));
}

static ir_node *counting(const ir_node *like, int64_t count, int axis) {
    return ir_cast(along(ir_iota(like->graph, KN_I32, IR_DIMS(count), 0), axis, RANK), like->dtype);
}

static int64_t bins_along(onnx_op *o, int d) {
    int64_t bins = modest(o, int_attribute(o, d == DOWN ? "output_height" : "output_width", 1));
    if (bins < 1) invalid(o, "the output's size must be positive");
    return bins;
}

static direction cut_into_bins(onnx_op *o, int d) {
    const char *mode = string_attribute(o, "coordinate_transformation_mode", o->opset < 16 ? "" : "half_pixel");
    bool centred = same(mode, "half_pixel");
    int64_t bins = bins_along(o, d), ratio = modest(o, int_attribute(o, "sampling_ratio", 0));
    if (ratio < 0) invalid(o, "sampling_ratio must not be negative");

    ir_node *start = ir_with(IR_SUB, box_edge(o, 1 - d), centred ? 0.5 : 0);
    ir_node *extent = kn_sub(ir_with(IR_SUB, box_edge(o, 3 - d), centred ? 0.5 : 0), start);
    ir_node *bin_size = ir_with(IR_DIV, centred ? extent : ir_with(IR_MAX, extent, 1), (double)bins);
    return (direction){real_size(o, o->in[0], 2 + d),
                       kn_add(start, kn_mul(counting(start, bins, BIN_ROW + d), bin_size)), bin_size,
                       ratio ? ir_like(start, (double)ratio) : ir_with(IR_MAX, kn_ceil(bin_size), 0)};
}

/* The two pixels that a sample lies between. */
typedef struct neighbours {
    ir_node *index[2], *weight[2], *inside;
} neighbours;

static neighbours locate(const direction *d, ir_node *sample) {
    ir_node *size = ir_cast(d->size, d->bin_start->dtype), *zero = ir_like(size, 0), *last = ir_with(IR_SUB, size, 1);
    ir_node *at = kn_add(d->bin_start, kn_div(kn_mul(ir_with(IR_ADD, sample, 0.5), d->bin_size), d->samples));
    ir_node *held = clamped_between(at, zero, last), *low = kn_floor(held), *fraction = kn_sub(held, low);
    return (neighbours){{ir_cast(low, KN_I64), ir_cast(clamped_between(ir_with(IR_ADD, low, 1), zero, last), KN_I64)},
                        {kn_affine(fraction, -1, 1), fraction},
                        kn_eq(at, clamped_between(at, ir_like(size, -1), size))};
}

/* The maximum is that of the four weighted pixels, and not of their sum, as the format's own cases have it. */
static ir_node *sample_at(const pooling *p, ir_node *row, ir_node *column) {
    neighbours down = locate(&p->along[DOWN], row), across = locate(&p->along[ACROSS], column);
    ir_node *value = NULL;
    for (int corner = 0; corner < 4; corner++) {
        ir_node *line = kn_add(p->first_pixel, kn_mul(down.index[corner / 2], p->along[ACROSS].size));
        ir_node *pixel = kn_gather(p->pixels, ir_squeeze(kn_add(line, across.index[corner % 2]), CHANNEL), 0);
        ir_node *term = kn_mul(kn_mul(down.weight[corner / 2], across.weight[corner % 2]), pixel);
        value = value ? ir_binary(p->combine, value, term) : term;
    }
    return choose(kn_and(down.inside, across.inside), value, ir_like(value, 0));
}

/* ---- As many samples as a box's size asks for: a loop, up to the number that the largest box has ---- */

enum { STEP, POOLED };

static ir_node *most_samples(const pooling *p, int d) {
    return ir_cast(ir_with(IR_MAX, kn_max(p->along[d].samples), 0), KN_I32);
}

static void has_samples_left(const kn_value *carries, kn_value *goes_on, void *context) {
    const pooling *p = context;
    *goes_on = kn_lt(carries[STEP], kn_mul(ir_cast(most_samples(p, DOWN), KN_I64), most_samples(p, ACROSS)));
}

static void add_sample(const kn_value *carries, kn_value *next, void *context) {
    const pooling *p = context;
    ir_node *columns = ir_cast(most_samples(p, ACROSS), KN_I64), *pooled = carries[POOLED];
    ir_node *row = ir_cast(ir_binary(IR_DIV, carries[STEP], columns), pooled->dtype);
    ir_node *column = ir_cast(ir_binary(IR_REM, carries[STEP], columns), pooled->dtype);

    ir_node *is_own = kn_and(kn_lt(row, p->along[DOWN].samples), kn_lt(column, p->along[ACROSS].samples));
    next[STEP] = ir_with(IR_ADD, carries[STEP], 1);
    next[POOLED] = choose(is_own, ir_binary(p->combine, pooled, sample_at(p, row, column)), pooled);
}

static ir_node *pool_adaptively(pooling *p) {
    enum { MOST_SAMPLES = 1 << 12 }; /* along one side of a bin, so that a wild box cannot stall a run */
    ir_graph *g = p->pixels->graph;
    for (int d = DOWN; d <= ACROSS; d++) {
        ir_node *samples = p->along[d].samples;
        p->along[d].samples = ir_check(samples, kn_all(ir_with(IR_LE, samples, MOST_SAMPLES)),
                                       "a box is not finite, or has bins of more than 4096 pixels a side");
    }

    ir_node *zero = ir_full(g, p->pixels->dtype, IR_NO_DIMS, 0), *results[2];
    ir_node *sample = sample_at(p, zero, zero);
    ir_node *start = ir_with_lengths_of(ir_like(sample, p->combine == IR_MAX ? -INFINITY : 0), sample);
    kn_while_options options = KN_WHILE_DEFAULTS;
    options.carry_count = 2;
    options.carries = (kn_value[]){ir_full(g, KN_I64, IR_NO_DIMS, 0), start};
    kn_while(g, has_samples_left, add_sample, p, &options, results);
    return results[POOLED];
}

/* Without pixels, only an empty result has a meaning. */
static ir_node *from_no_pixels(onnx_op *o) {
    ir_node *x = o->in[0], *boxes = o->in[1];
    ir_dims shape = IR_DIMS(boxes->shape[0], x->shape[1], bins_along(o, DOWN), bins_along(o, ACROSS));
    ir_lengths lengths = {.at = {ir_length_of(boxes, 0), ir_length_of(x, 1)}};
    ir_node *y = ir_with_lengths(ir_full(o->g, x->dtype, shape, 0), lengths);
    if (y->size == 0) return y;

    if (!ir_length_of(boxes, 0)) invalid(o, "it has boxes, but the images %s have no pixels", IR_TYPE(x));
    return ir_check(y, ir_with(IR_EQ, ir_length_of(boxes, 0), 0), "it has boxes, but the images have no pixels");
}

static ir_node *roi_align(onnx_op *o) {
    meet_along(o, &o->in[1], 0, &o->in[2], 0);
    expect_fixed(o, o->in[1], ~1U);

    ir_node *x = o->in[0], *boxes = o->in[1];
    expect_rank(o, x, 4, 4);
    if (boxes->rank != 2 || boxes->shape[1] != 4 || o->in[2]->size != boxes->shape[0])
        invalid(o, "the boxes %s and their images %s are not [n, 4] and [n]", IR_TYPE(boxes), IR_TYPE(o->in[2]));
    if (x->size == 0) return from_no_pixels(o);

    ir_node *images = along(ir_cast(checked_along(o->in[2], x, 0), KN_I64), BOX, RANK);
    pooling p = {merge_axes(ir_move_axis(x, 1, 3), 0, 3),
                 kn_mul(images, kn_mul(real_size(o, x, 2), real_size(o, x, 3))),
                 {cut_into_bins(o, DOWN), cut_into_bins(o, ACROSS)},
                 same(string_attribute(o, "mode", "avg"), "max") ? IR_MAX : IR_ADD};

    int64_t ratio = boxes->size ? int_attribute(o, "sampling_ratio", 0) : 1;
    ir_node *y =
        ratio ? ir_reduce(p.combine, sample_at(&p, counting(x, ratio, SAMPLE_ROW), counting(x, ratio, SAMPLE_COLUMN)),
                          1U << SAMPLE_ROW | 1U << SAMPLE_COLUMN)
              : pool_adaptively(&p);

    ir_node *count = kn_mul(p.along[DOWN].samples, p.along[ACROSS].samples);
    y = choose(ir_with(IR_EQ, count, 0), ir_like(y, 0), p.combine == IR_ADD ? kn_div(y, ir_with(IR_MAX, count, 1)) : y);
    return ir_move_axis(ir_squeeze(ir_squeeze(y, SAMPLE_COLUMN), SAMPLE_ROW), 3, 1);
}

const onnx_rule onnx_region_rules[] = {{"RoiAlign", 10, "XXS", ON_FLOATS, roi_align, 0,
                                        "mode=avg|max output_height output_width sampling_ratio spatial_scale "
                                        ">=16 coordinate_transformation_mode=half_pixel|output_half_pixel"},
                                       {0}};
