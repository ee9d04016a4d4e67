/* Convolutions with small kernels and a stride of 1, and their weight gradients, by Winograd's minimal filtering. A
 * tile of m results takes m + r - 1 products along each axis instead of m * r:
 *
 *     y = At (G w * Bt x)          dw = Gt (A dy * Bt x)
 *
 * where * is elementwise within a tile, and a matrix product over the channels. The transforms mix a tile's elements,
 * so an infinity would spread through it: a result that is not finite is computed again directly.
 *
 * With lengths, a short run may only wait for the weights, of which smaller tiles and the direct form have fewer. Then
 * the graph gets two forms, and a length of 0 for the one that a run does not take. */
#pragma once
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"

enum { MOST_POINTS = 6 };

typedef struct form {
    int64_t tile[2]; /* its results along the height and the width; 0 for the direct form */
} form;

/* A convolution's axes, in one order. */
enum { BATCH, HEIGHT, WIDTH, IN, TAP_ROW, TAP_COLUMN, OUT, ROLES, NO_LABEL = -1 };

typedef struct convolution {
    const ir_node *product;
    bool gives_weights; /* it sums over the positions, and not over the taps */
    int64_t label[ROLES], size[ROLES];
    ir_node *length[ROLES]; /* the result's hints, or where its sums end */
    ir_node *input, *other; /* without the padding; the weights, or else the result's cotangent */
    ir_dims input_labels, other_labels;
    int64_t before[2], after[2];
    int64_t image_divisor; /* the graph's */
    form usual, light;
    int64_t light_up_to; /* if not 0, runs whose lengths have no larger a product take the light form */
} convolution;

static inline bool is_direct(const form *f) { return !f->tile[0]; }
static inline int64_t points_along(const convolution *c, const form *f, int d) {
    return f->tile[d] + c->size[TAP_ROW + d] - 1;
}

static inline bool has_position_lengths(const convolution *c) {
    return !c->gives_weights && (c->length[BATCH] || c->length[HEIGHT] || c->length[WIDTH]);
}

static inline bool has_label(ir_dims labels, int64_t label) {
    for (int d = 0; d < labels.rank; d++)
        if (labels.at[d] == label) return true;
    return false;
}

/* False unless the product is a convolution or its weights' gradient, with the windows in that operand. */
bool read_convolution(convolution *c, const ir_node *product, int side);
/* x with the axes of these roles, in this order. Its other axes have size 1. */
ir_node *arranged(const convolution *c, ir_node *x, ir_dims labels, ir_dims roles);
/* The reverse: from the axes of these roles to those of the product's result. */
ir_node *as_result(const convolution *c, ir_node *y, ir_dims roles);

/* Bt, G and A: each has a row for each point. */
typedef enum matrix_kind { OF_INPUT, OF_WEIGHT, OF_OUTPUT } matrix_kind;
ir_node *matrix_for(const convolution *c, const form *f, matrix_kind kind, int d, bool transposed);

/* False if the direct form alone is best. */
bool choose_forms(convolution *c, const target *t, bool weights_change);
