/* Convolution and pooling on [batch, channels, spatial...], for the public ops and for importers. */
#pragma once
#include "frontend/nn/layer.h"

enum { MOST_SPATIAL_AXES = 3 };

typedef struct geometry {
    int axes;
    int64_t kernel[MOST_SPATIAL_AXES], stride[MOST_SPATIAL_AXES], dilation[MOST_SPATIAL_AXES];
    int64_t before[MOST_SPATIAL_AXES], after[MOST_SPATIAL_AXES]; /* padding */
    int64_t groups;
} geometry;

/* False, with the graph failed, if the options do not fit x. */
bool read_geometry(ir_node *x, kn_shape kernel, const kn_conv_options *options, geometry *result);
/* Pads the last axes and slides over them; the offsets within a window are added as further axes. */
ir_node *windows_of(ir_node *x, const geometry *g, double padding);
/* With weight [out, in / groups, kernel...], both of one type, which is not f16, bf16 or bool. */
ir_node *convolve(ir_node *x, ir_node *weight, const geometry *g);
/* The transpose of that in x, which had the spatial sizes `sizes`; they decide the padding after. Where y has a
 * length, that is the size at its bound. */
ir_node *convolve_transposed(ir_node *y, ir_node *weight, const geometry *g, const int64_t *sizes);
/* Reduces the offsets that windows_of added. */
ir_node *reduce_windows(ir_op op, ir_node *windows, const geometry *g);
/* The sum (IR_ADD) or the maximum (IR_MAX) of each window, without its padding. */
ir_node *pool(ir_op op, ir_node *x, const geometry *g);
