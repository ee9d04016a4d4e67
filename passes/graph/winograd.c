/* Convolutions with small kernels and a stride of 1, and their weight gradients, by Winograd's minimal filtering. A
 * tile of m results takes m + r - 1 products along each axis instead of m * r:
 *
 *     y = At (G w * Bt x)          dw = Gt (A dy * Bt x)
 *
 * where * is elementwise within a tile, and a matrix product over the channels. The transforms mix a tile's elements,
 * so an infinity would spread through it: a result that is not finite is computed again directly.
 *
 * With lengths, a short run may only wait for the weights, of which the direct form has fewer. Then the graph gets both
 * forms, and a length of 0 for the one that a run does not take. */
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"
#include <math.h>

enum { MOST_POINTS = 6 };
enum { DIRECT, FORMS = 5 };     /* the others have 4 or 6 points along each axis */
enum { SCALES = 11 };           /* from the bounds down to a short run */
#define SECOND_FORM_REGRET 0.05 /* what its memory and its code are worth, as a share of the time */

/* ---- The matrices ---- */

typedef enum matrix_kind {
    OF_INPUT,
    OF_WEIGHT,
    OF_OUTPUT
} matrix_kind; /* Bt, G and A: each has a row for each point */

/* With infinity as the last. Those for six have a fifth of the error of 0, 1, -1, 2, -2. */
static const double *finite_points(int64_t count) {
    static const double four[] = {0, 1, -1}, six[] = {0, 0.625, -0.625, 1.5, -1.5};
    return count == 4 ? four : six;
}

/* The coefficients of the product of (x - point) over all finite points but one. */
static void vanishing_polynomial(int64_t count, int64_t skipped, double *coefficients) {
    coefficients[0] = 1;
    for (int64_t j = 0; j < count - 1; j++)
        for (int64_t k = count - 1; k >= 0 && j != skipped; k--)
            coefficients[k] = (k ? coefficients[k - 1] : 0) - finite_points(count)[j] * coefficients[k];
}

static void fill_row(matrix_kind kind, int64_t count, int64_t j, int64_t width, double *row) {
    if (kind == OF_INPUT) {
        vanishing_polynomial(count, j, row);
    } else if (j == count - 1) {
        row[width - 1] = 1;
    } else {
        const double *points = finite_points(count);
        row[0] = 1;
        for (int64_t l = 0; l < count - 1 && kind == OF_WEIGHT; l++) row[0] /= l == j ? 1 : points[j] - points[l];
        for (int64_t k = 1; k < width; k++) row[k] = row[k - 1] * points[j];
    }
}

/* ---- A convolution, with its axes in one order ---- */

enum { BATCH, HEIGHT, WIDTH, IN, TAP_ROW, TAP_COLUMN, OUT, ROLES, NO_LABEL = -1 };

typedef struct convolution {
    const ir_node *product;
    bool gives_weights; /* it sums over the positions, and not over the taps */
    int64_t label[ROLES], size[ROLES];
    ir_node *length[ROLES]; /* the result's hints, or where its sums end */
    ir_node *input, *other; /* without the padding; the weights, or else the result's cotangent */
    ir_dims input_labels, other_labels;
    int64_t before[2], after[2], tile[2];
    int64_t image_divisor; /* the graph's */
    int64_t direct_up_to;  /* if not 0, runs whose lengths have no larger a product take the direct form */
} convolution;

static int64_t points_along(const convolution *c, int d) { return c->tile[d] + c->size[TAP_ROW + d] - 1; }
static int64_t tiles_along(const convolution *c, int d) { return ceil_div(c->size[HEIGHT + d], c->tile[d]); }

static bool has_label(ir_dims labels, int64_t label) {
    for (int d = 0; d < labels.rank; d++)
        if (labels.at[d] == label) return true;
    return false;
}

static bool assign_role(convolution *c, int role, int64_t label, int64_t size) {
    if (size == 1) return true;
    if (role < 0 || c->label[role] != NO_LABEL) return false;
    c->label[role] = label;
    c->size[role] = size;
    if (label < c->product->rank) c->length[role] = ir_length_of(c->product, (int)label);
    return true;
}

/* The windowed operand ends in positions and taps. Each other axis has to be the batch or the input's channels. */
static bool assign_roles(convolution *c, const ir_node *windows, int axes) {
    int rank = c->product->rank, first = windows->rank - 2 * axes;
    c->gives_weights = c->input_labels.at[first] >= rank;
    for (int d = 0; d < windows->rank; d++) {
        int64_t label = c->input_labels.at[d];
        bool summed = label >= rank, shared = !summed && has_label(c->other_labels, label);
        bool as_taps = summed != c->gives_weights;
        int role = d < first          ? (as_taps ? IN : BATCH)
                   : d < first + axes ? WIDTH - (first + axes - 1 - d)
                                      : TAP_COLUMN - (windows->rank - 1 - d);
        bool fits = !shared && (d < first || as_taps == (d >= first + axes));
        if (!assign_role(c, fits ? role : -1, label, windows->shape[d])) return false;
    }
    for (int d = 0; d < c->other->rank; d++)
        if (!has_label(c->input_labels, c->other_labels.at[d]) &&
            !assign_role(c, OUT, c->other_labels.at[d], c->other->shape[d]))
            return false;
    return true;
}

/* Takes zeros off both ends of the last two axes, as long as there are any. */
static ir_node *unpadded(convolution *c, ir_node *x, int axes) {
    while (x->op == IR_CONCAT && x->attrs[0] >= x->rank - axes) {
        int axis = (int)x->attrs[0], d = axis - (x->rank - 2), first = ir_is_value(x->operands[0], 0);
        int last = x->operand_count - 1;
        if (last - ir_is_value(x->operands[last], 0) != first) break;
        c->before[d] += first ? x->operands[0]->shape[axis] : 0;
        c->after[d] += last > first ? x->operands[last]->shape[axis] : 0;
        x = x->operands[first];
    }
    return x;
}

/* A factor without the masks that end the product's sums. `ends` gets their lengths, by label. */
static ir_node *unmasked_factor(const ir_node *n, int side, ir_node **ends) {
    ir_dims labels = ir_contract_labels(n, side);
    ir_node *x = n->operands[side];
    for (; x->op == IR_MASKED && ir_is_value(x->operands[2], 0); x = x->operands[0]) {
        int64_t label = labels.at[x->attrs[0]];
        if (label < n->rank || ends[label]) break;
        ends[label] = x->operands[1];
    }
    return x;
}

/* Only a sum over the positions may end early, and for both factors alike. */
static bool take_ends(convolution *c, ir_node *ends[2][2 * IR_MAX_RANK]) {
    for (int label = 0; label < 2 * IR_MAX_RANK; label++) {
        int role = BATCH;
        while (role <= WIDTH && c->label[role] != label) role++;
        if (ends[0][label] != ends[1][label] || (ends[0][label] && role > WIDTH)) return false;
        if (ends[0][label]) c->length[role] = ends[0][label];
    }
    return true;
}

static bool read_convolution(convolution *c, const ir_node *n, int side) {
    ir_node *ends[2][2 * IR_MAX_RANK] = {0}, *windows = unmasked_factor(n, side, ends[0]);
    *c = (convolution){n, .other = unmasked_factor(n, !side, ends[1]), .input_labels = ir_contract_labels(n, side),
                       .other_labels = ir_contract_labels(n, !side)};
    for (int role = 0; role < ROLES; role++) {
        c->label[role] = NO_LABEL;
        c->size[role] = 1;
    }

    ir_node *last = windows->op == IR_RESHAPE ? windows->operands[0] : windows, *x = last;
    int axes = 0;
    for (; x->op == IR_WINDOW; x = x->operands[0], axes++)
        if (axes == 2 || x->attrs[2] != 1 || x->attrs[3] != 1) return false;
    int lead = windows->rank - 2 * axes;
    if (!axes || lead < 0 || last->attrs[0] != x->rank - 1 ||
        (axes == 2 && last->operands[0]->attrs[0] != x->rank - 2) ||
        !dims_equal(2 * axes, windows->shape + lead, 2 * axes, last->shape + last->rank - 2 * axes) ||
        !assign_roles(c, windows, axes) || !take_ends(c, ends))
        return false;

    x = unpadded(c, x, axes);
    for (int d = 1; d <= axes; d++) /* a tile mixes its elements, so zeros have to follow for as far as one reaches */
        x = with_zeros_behind(x, x->rank - d, MOST_POINTS - 2);
    ir_dims shape = ir_dims_of(windows);
    shape.rank = c->input_labels.rank = lead + axes;
    for (int d = 1; d <= axes; d++) shape.at[shape.rank - d] = x->shape[x->rank - d];
    for (int d = 0; d < axes; d++) /* a single position has no label yet, but its input has more */
        c->label[WIDTH - d] = c->input_labels.at[shape.rank - 1 - d];
    c->input = ir_reshape(x, shape);
    return true;
}

/* x with the axes of these roles, in this order. Its other axes have size 1. */
static ir_node *arranged(const convolution *c, ir_node *x, ir_dims labels, ir_dims roles) {
    ir_dims kept = {0}, order = roles;
    for (int d = 0; d <= labels.rank; d++)
        for (int i = 0; i < roles.rank; i++) {
            int64_t label = c->label[roles.at[i]];
            if (d < labels.rank ? labels.at[d] != label : has_label(labels, label)) continue;
            order.at[i] = kept.rank;
            kept.at[kept.rank++] = d < labels.rank ? x->shape[d] : 1;
        }
    return ir_permute(ir_reshape(x, kept), order);
}

/* The reverse: from the axes of these roles to those of the product's result. */
static ir_node *as_result(const convolution *c, ir_node *y, ir_dims roles) {
    ir_dims order = {0};
    for (int d = 0; d <= c->product->rank; d++)
        for (int i = 0; i < roles.rank; i++) {
            int64_t label = c->label[roles.at[i]];
            if (d < c->product->rank ? label == d : label == NO_LABEL) order.at[order.rank++] = i;
        }
    return ir_reshape(ir_permute(y, order), ir_dims_of(c->product));
}

/* ---- The transformed convolution ---- */

static ir_node *matrix_for(const convolution *c, matrix_kind kind, int d, bool transposed) {
    int64_t count = points_along(c, d), width = kind == OF_INPUT    ? count
                                                : kind == OF_WEIGHT ? c->size[TAP_ROW + d]
                                                                    : c->tile[d];
    double numbers[MOST_POINTS * MOST_POINTS];
    for (int64_t j = 0; j < count; j++) {
        double row[MOST_POINTS] = {0};
        fill_row(kind, count, j, width, row);
        for (int64_t k = 0; k < width; k++) numbers[transposed ? k * count + j : j * width + k] = row[k];
    }
    return ir_constant(c->input->graph, KN_F64, transposed ? IR_DIMS(width, count) : IR_DIMS(count, width), numbers);
}

static ir_node *mixed(const convolution *c, ir_node *x, matrix_kind kind, bool transposed, int rows, int columns) {
    ir_node *operands[] = {x, matrix_for(c, kind, 0, transposed), NULL};
    operands[2] = matrix_for(c, kind, 1, transposed);
    return ir_add(x->graph, &(ir_node){.op = IR_MIX,
                                       .operand_count = 3,
                                       .operands = operands,
                                       .attr_count = 2,
                                       .attrs = (int64_t[]){rows, columns}});
}

static bool has_position_lengths(const convolution *c) {
    return !c->gives_weights && (c->length[BATCH] || c->length[HEIGHT] || c->length[WIDTH]);
}

static ir_node *takes_direct_form(const convolution *c) {
    ir_node *positions = NULL;
    for (int role = BATCH; role <= WIDTH; role++)
        if (c->length[role]) positions = positions ? ir_binary(IR_MUL, positions, c->length[role]) : c->length[role];
    return ir_binary(IR_LE, positions, ir_length(positions->graph, c->direct_up_to));
}

static int first_role_with_length(const convolution *c) {
    return c->length[BATCH] ? BATCH : c->length[HEIGHT] ? HEIGHT : WIDTH;
}

/* x starts with the batch, the height and the width. None of it is needed in runs that take the other form. */
static ir_node *only_in_form(const convolution *c, ir_node *x, bool direct) {
    if (!c->direct_up_to) return x;
    int axis = first_role_with_length(c);
    ir_node *lengths[] = {ir_length(x->graph, 0), ir_length_of(x, axis)};
    return lengths[1] ? hinted(x, axis, ir_select(takes_direct_form(c), lengths[direct], lengths[!direct])) : x;
}

/* From [batch, height, width, channels] to [batch, tile row, tile column, point, point, channels]. */
static ir_node *mixed_tiles(const convolution *c, ir_node *x, matrix_kind kind) {
    for (int d = 0; d < 2; d++)
        x = ir_window(x, 1 + d, kind == OF_INPUT ? points_along(c, d) : c->tile[d], c->tile[d], 1);
    for (int d = 0; d < 2; d++)
        if (c->length[HEIGHT + d]) x = hinted(x, 1 + d, ir_steps_below(c->length[HEIGHT + d], c->tile[d]));
    return mixed(c, ir_permute(only_in_form(c, x, false), IR_DIMS(0, 1, 2, 4, 5, 3)), kind, false, 3, 4);
}

static int64_t overhang(const convolution *c, int d) { return tiles_along(c, d) * c->tile[d] - c->size[HEIGHT + d]; }

/* What a repair would compute, in the runs that are short enough; in the others, its guess. */
static ir_node *in_either_form(const convolution *c, const ir_node *repair) {
    ir_node product = *repair;
    product.op = IR_CONTRACT;
    product.operand_count = 2;
    product.operands = (ir_node *[]){only_in_form(c, repair->operands[0], true), repair->operands[1]};

    ir_node *forms[] = {ir_add(repair->operands[0]->graph, &product), repair->operands[2]};
    for (int i = 0; i < 2; i++)
        for (int role = BATCH; role <= WIDTH; role++) forms[i] = hinted(forms[i], role, c->length[role]);
    return ir_select(ir_broadcast(takes_direct_form(c), ir_dims_of(forms[0])), forms[0], forms[1]);
}

/* The labels of the direct product are the roles, with those of the result first. */
static ir_node *repaired(const convolution *c, ir_node *guess, ir_dims of_guess, ir_node *padded, ir_node *other,
                         ir_dims of_other) {
    for (int d = 0; d < 2; d++) padded = ir_slice(padded, 1 + d, 0, padded->shape[1 + d] - overhang(c, d), 1);
    for (int d = 0; d < 2; d++) padded = ir_window(padded, 1 + d, c->size[TAP_ROW + d], 1, 1);
    for (int role = BATCH; role <= WIDTH; role++) /* else the zeros for whole tiles would count as results */
        if (c->length[role] || c->gives_weights) padded = hinted(padded, role, c->length[role]);

    int64_t label[ROLES], attrs[1 + OUT + 4] = {of_guess.rank}, next = of_guess.rank;
    for (int role = 0; role < ROLES; role++)
        if (!has_label(of_guess, role)) label[role] = next++;
    for (int i = 0; i < of_guess.rank; i++) label[of_guess.at[i]] = i;
    for (int role = 0; role < OUT; role++) attrs[1 + role] = label[role];
    for (int i = 0; i < of_other.rank; i++) attrs[1 + OUT + i] = label[of_other.at[i]];

    ir_node *operands[] = {padded, other, guess};
    ir_node repair = {
        .op = IR_REPAIR, .operand_count = 3, .operands = operands, .attr_count = COUNT_OF(attrs), .attrs = attrs};
    if (c->direct_up_to) operands[2] = in_either_form(c, &repair);
    return as_result(c, ir_add(guess->graph, &repair), of_guess);
}

static ir_node *convolve_tiles(const convolution *c, ir_node *padded) {
    ir_node *weights = arranged(c, c->other, c->other_labels, IR_DIMS(IN, TAP_ROW, TAP_COLUMN, OUT));
    ir_node *inputs = mixed_tiles(c, padded, OF_INPUT);
    ir_node *products = ir_contract(inputs, IR_DIMS(0, 1, 2, 3, 4, 6), mixed(c, weights, OF_WEIGHT, false, 1, 2),
                                    IR_DIMS(6, 3, 4, 5), 6);

    ir_node *y = mixed(c, ir_permute(products, IR_DIMS(0, 1, 3, 2, 4, 5)), OF_OUTPUT, true, 2, 4);
    y = ir_reshape(y, IR_DIMS(y->shape[0], y->shape[1] * y->shape[2], y->shape[3] * y->shape[4], y->shape[5]));
    for (int d = 0; d < 2; d++) y = ir_slice(y, 1 + d, 0, c->size[HEIGHT + d], 1);

    ir_dims as_given = IR_DIMS(OUT, IN, TAP_ROW, TAP_COLUMN);
    return repaired(c, y, IR_DIMS(BATCH, HEIGHT, WIDTH, OUT), padded, arranged(c, c->other, c->other_labels, as_given),
                    as_given);
}

/* The sum over the samples and the tiles ends with those that exist. */
static ir_node *masked_tiles(const convolution *c, ir_node *tiles) {
    for (int role = BATCH; role <= WIDTH; role++) {
        ir_node *end = tiles->shape[role] > 1 ? c->length[role] : NULL;
        if (end && role != BATCH) end = ir_steps_below(end, c->tile[role - HEIGHT]);
        tiles = masked(tiles, role, end, ir_full(tiles->graph, tiles->dtype, IR_NO_DIMS, 0));
    }
    return tiles;
}

static ir_node *weight_gradient(const convolution *c, ir_node *padded) {
    ir_dims of_cotangent = IR_DIMS(BATCH, HEIGHT, WIDTH, OUT);
    ir_node *whole = arranged(c, c->other, c->other_labels, of_cotangent);
    for (int role = BATCH; role <= WIDTH; role++)
        if (c->length[role]) whole = hinted(whole, role, c->length[role]);
    for (int d = 1; d >= 0; d--)
        if (c->length[HEIGHT + d]) whole = with_zeros_behind(whole, 1 + d, c->tile[d]);
    for (int d = 1; d >= 0; d--) whole = ir_pad_zeros(whole, 1 + d, 0, overhang(c, d));

    /* The forward pass has the same tiles, but they are larger than the input, and better made again than kept. */
    ir_node *outputs = mixed_tiles(c, whole, OF_OUTPUT),
            *inputs = mixed_tiles(c, ir_binary(IR_BARRIER, padded, outputs), OF_INPUT);
    ir_node *products = ir_contract(masked_tiles(c, inputs), IR_DIMS(4, 5, 6, 1, 2, 0), masked_tiles(c, outputs),
                                    IR_DIMS(4, 5, 6, 1, 2, 3), 4);
    ir_node *gradient = mixed(c, products, OF_WEIGHT, true, 1, 2);

    /* The repair reads what has to be kept anyway, and no copy that only puts the channels last. */
    if (!overhang(c, 0) && !overhang(c, 1) && !c->length[HEIGHT] && !c->length[WIDTH]) {
        of_cotangent = IR_DIMS(BATCH, OUT, HEIGHT, WIDTH);
        whole = arranged(c, c->other, c->other_labels, of_cotangent);
    } else {
        for (int d = 0; d < 2; d++) whole = ir_slice(whole, 1 + d, 0, c->size[HEIGHT + d], 1);
    }
    return repaired(c, gradient, IR_DIMS(IN, TAP_ROW, TAP_COLUMN, OUT), padded, whole, of_cotangent);
}

static ir_node *transformed(const convolution *c) {
    ir_node *padded = arranged(c, c->input, c->input_labels, IR_DIMS(BATCH, HEIGHT, WIDTH, IN));
    for (int d = 1; d >= 0; d--) padded = ir_pad_zeros(padded, 1 + d, c->before[d], c->after[d] + overhang(c, d));
    return c->gives_weights ? weight_gradient(c, padded) : convolve_tiles(c, padded);
}

/* ---- Choosing the tile ---- */

typedef struct search {
    const target *target;
    int64_t image_divisor;
    ir_map changing; /* the nodes that differ from run to run */
} search;

/* Of the products, with the weights read from memory meanwhile. */
static double product_cycles(double rows, double weight_vectors, const target *t) {
    double arithmetic = fmax(rows, 4) * weight_vectors * PRODUCT_CYCLES;
    double traffic = weight_vectors * (double)max64(t->vector_bytes, 4) * WEIGHT_CYCLES_PER_BYTE;
    return fmax(arithmetic, traffic) + 0.25 * fmin(arithmetic, traffic);
}

static double convolution_cycles(const convolution *c, const target *t, bool direct, bool weights_change) {
    int lanes = target_lanes(t, kn_dtype_size(c->product->dtype));
    double in = (double)ceil_div(c->size[IN], lanes), out = (double)ceil_div(c->size[OUT], lanes);
    double pairs = (double)c->size[IN] * out, batch = (double)c->size[BATCH];
    double taps = (double)(c->size[TAP_ROW] * c->size[TAP_COLUMN]);
    if (direct) return product_cycles(batch * (double)c->size[HEIGHT] * (double)c->size[WIDTH], taps * pairs, t);

    double tiles = batch * (double)tiles_along(c, 0) * (double)tiles_along(c, 1);
    double points = (double)(points_along(c, 0) * points_along(c, 1)), results = (double)(c->tile[0] * c->tile[1]);
    double mixing = tiles * (2 * points * in + (2 * points + 2 * results) * out) * MIX_CYCLES;
    double of_weights =
        weights_change ? points * pairs * (2 * MIX_CYCLES + t->vector_bytes * WEIGHT_CYCLES_PER_BYTE) : 0;
    return product_cycles(tiles, points * pairs, t) + mixing + of_weights;
}

/* At the bounds, or so many steps nearer to a short run. */
static convolution at_scale(const convolution *c, int scale) {
    convolution scaled = *c;
    for (int role = 0; role < ROLES; role++) {
        if (!c->length[role]) continue;
        bool is_side = role != BATCH && c->length[HEIGHT] && c->length[WIDTH] && c->image_divisor;
        double divisor = (double)divisor_within_range(is_side ? c->image_divisor : SHORT_RUN_DIVISOR, c->length[role]);
        scaled.size[role] = (int64_t)ceil((double)c->size[role] / pow(divisor, scale / (SCALES - 1.0)) - 1e-6);
    }
    return scaled;
}

/* The results in a tile with so many points, or 0 if there is none such. One tap needs no transform. */
static int64_t tile_with(int64_t points, int64_t taps) {
    return taps == 1 ? points == 4 : points > taps ? points - taps + 1 : 0;
}

/* False if the kernel has no such form. */
static bool take_form(convolution *c, int form) {
    for (int d = 0; d < 2; d++)
        c->tile[d] = form == DIRECT ? 0 : tile_with((form - 1) >> d & 1 ? 6 : 4, c->size[TAP_ROW + d]);
    return form == DIRECT || (c->tile[0] && c->tile[1]);
}

typedef struct estimates {
    double cycles[FORMS][SCALES], least[SCALES];
} estimates;

static estimates estimate_forms(const convolution *c, const target *t, bool weights_change) {
    estimates e;
    for (int scale = 0; scale < SCALES; scale++) {
        convolution scaled = at_scale(c, scale);
        e.least[scale] = INFINITY;
        for (int form = 0; form < FORMS; form++) {
            bool exists = take_form(&scaled, form);
            double cycles = exists ? convolution_cycles(&scaled, t, form == DIRECT, weights_change) : INFINITY;
            e.cycles[form][scale] = form == DIRECT ? WINOGRAD_GAIN * cycles : cycles;
            e.least[scale] = fmin(e.least[scale], e.cycles[form][scale]);
        }
    }
    return e;
}

/* What a form loses against the best for each scale, if the direct one takes over at some scale. Squares make the
 * worst count most. */
static double regret(const estimates *e, int form, int direct_from) {
    double sum = 0;
    for (int scale = 0; scale < SCALES; scale++)
        sum += pow(log(e->cycles[scale < direct_from ? form : DIRECT][scale] / e->least[scale]), 2);
    return sqrt(sum / SCALES) + (direct_from < SCALES ? SECOND_FORM_REGRET : 0);
}

static int64_t product_of_lengths(const convolution *c, int scale) {
    convolution scaled = at_scale(c, scale);
    int64_t product = 1;
    for (int role = BATCH; role <= WIDTH; role++) product *= c->length[role] ? scaled.size[role] : 1;
    return product;
}

static void choose_by_estimate(convolution *c, const target *t, bool weights_change) {
    estimates e = estimate_forms(c, t, weights_change);
    bool grows_much = c->size[TAP_ROW] > 1 && c->size[TAP_COLUMN] > 1; /* along one axis, weights at most double */
    bool may_have_both =
        has_position_lengths(c) && !weights_change && grows_much && (int64_t)ir_bytes(c->other) >= 2 * t->l2_bytes;

    double best = INFINITY;
    for (int form = 0; form < FORMS; form++)
        for (int direct_from = SCALES; direct_from >= (may_have_both ? 1 : SCALES); direct_from--) {
            double own = regret(&e, form, direct_from);
            if (!(own < best)) continue;
            best = own;
            take_form(c, form);
            c->direct_up_to = direct_from < SCALES ? product_of_lengths(c, direct_from) : 0;
        }
}

static void choose_at_random(convolution *c, const target *t) {
    uint64_t draw = hash_bytes(t->chaos, &c->product->id, sizeof c->product->id) >> 8;
    uint64_t lowest = UINT64_MAX;
    int chosen = DIRECT;
    for (int form = 1; form < FORMS && draw % 4; form++) {
        uint64_t lot = draw >> (4 * form - 2) & 15;
        if (!take_form(c, form) || lot >= lowest) continue;
        lowest = lot;
        chosen = form;
    }
    take_form(c, chosen);
    if (has_position_lengths(c)) c->direct_up_to = (int64_t)(draw >> 18 & 1) << (draw >> 19) % 6;
}

static bool choose_tile(convolution *c, const target *t, bool weights_change) {
    if (c->size[TAP_ROW] * c->size[TAP_COLUMN] == 1) return false;
    if (t->chaos)
        choose_at_random(c, t);
    else if (t->vector_bytes)
        choose_by_estimate(c, t, weights_change);
    return c->tile[0] != 0;
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    search *s = r->context;
    bool changes = old->op == IR_INPUT || old->op == IR_STATE || old->op == IR_ARGUMENT ||
                   (old->op == IR_PARAMETER && ir_find_variable(r->into, old->name)->update);
    for (int i = 0; i < old->operand_count; i++) changes |= ir_map_get(&s->changing, old->operands[i]) != NULL;
    if (changes) ir_map_put(&s->changing, old, s);
    if (old->op != IR_CONTRACT || !dtype_is_float(old->dtype)) return NULL;

    const ir_node *n = ir_add(r->into, described);
    for (int side = 0; side < 2; side++) {
        convolution c;
        if (!read_convolution(&c, n, side)) continue;
        c.image_divisor = s->image_divisor;
        if (choose_tile(&c, s->target, c.gives_weights || ir_map_get(&s->changing, old->operands[!side])))
            return transformed(&c);
    }
    return NULL;
}

void use_winograd(ir_graph *g, void *machine) {
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    ir_rewrite_graph(g, rule, &(search){machine, image_divisor(nodes), {.arena = &g->scratch}});
}
