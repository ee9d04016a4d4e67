/* Chooses between the direct form of a convolution and Winograd's, by an estimate. */
#include "passes/graph/winograd/winograd.h"
#include <math.h>

enum { DIRECT, FORMS = 5 };     /* the others have 4 or 6 points along each axis */
enum { SCALES = 11 };           /* from the bounds down to a short run */
#define SECOND_FORM_REGRET 0.05 /* what its memory and its code are worth, as a share of the time */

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

bool choose_tile(convolution *c, const target *t, bool weights_change) {
    if (c->size[TAP_ROW] * c->size[TAP_COLUMN] == 1) return false;
    if (t->chaos)
        choose_at_random(c, t);
    else if (t->vector_bytes)
        choose_by_estimate(c, t, weights_change);
    return c->tile[0] != 0;
}
