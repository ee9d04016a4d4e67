/* Chooses a convolution's forms. With lengths it estimates each at several scales, and takes the one or two that lose
 * least against the best for each scale. */
#include "passes/graph/winograd/winograd.h"
#include <math.h>

enum { DIRECT, KINDS = 5 };     /* the others have 4 or 6 points along each axis, and more weights in this order */
enum { SCALES = 11 };           /* from the bounds down to a short run */
#define SECOND_FORM_REGRET 0.05 /* what its memory and its code are worth, as a share of the time */

/* Of the products, with the weights read from memory meanwhile. */
static double product_cycles(double rows, double weight_vectors, const target *t) {
    double arithmetic = fmax(rows, 4) * weight_vectors * PRODUCT_CYCLES;
    double traffic = weight_vectors * (double)max64(t->vector_bytes, 4) * WEIGHT_CYCLES_PER_BYTE;
    return fmax(arithmetic, traffic) + 0.25 * fmin(arithmetic, traffic);
}

static double convolution_cycles(const convolution *c, const form *f, const target *t, bool weights_change) {
    int lanes = target_lanes(t, kn_dtype_size(c->product->dtype));
    double in = (double)ceil_div(c->size[IN], lanes), out = (double)ceil_div(c->size[OUT], lanes);
    double pairs = (double)c->size[IN] * out, batch = (double)c->size[BATCH];
    double taps = (double)(c->size[TAP_ROW] * c->size[TAP_COLUMN]);
    if (is_direct(f)) return product_cycles(batch * (double)c->size[HEIGHT] * (double)c->size[WIDTH], taps * pairs, t);

    double tiles = batch * (double)ceil_div(c->size[HEIGHT], f->tile[0]) * (double)ceil_div(c->size[WIDTH], f->tile[1]);
    double points = (double)(points_along(c, f, 0) * points_along(c, f, 1)),
           results = (double)(f->tile[0] * f->tile[1]);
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
static bool form_of_kind(const convolution *c, int kind, form *f) {
    for (int d = 0; d < 2; d++)
        f->tile[d] = kind == DIRECT ? 0 : tile_with((kind - 1) >> d & 1 ? 6 : 4, c->size[TAP_ROW + d]);
    return kind == DIRECT || (f->tile[0] && f->tile[1]);
}

/* For each kind and scale, the square of what it loses against the best kind, so that the worst counts most. */
typedef struct losses {
    double at[KINDS][SCALES];
} losses;

static losses estimate_losses(const convolution *c, const target *t, bool weights_change) {
    losses l;
    for (int scale = 0; scale < SCALES; scale++) {
        convolution scaled = at_scale(c, scale);
        double cycles[KINDS], least = INFINITY;
        for (int kind = 0; kind < KINDS; kind++) {
            form f;
            cycles[kind] = form_of_kind(c, kind, &f) ? convolution_cycles(&scaled, &f, t, weights_change) : INFINITY;
            if (kind == DIRECT) cycles[kind] *= WINOGRAD_GAIN;
            least = fmin(least, cycles[kind]);
        }
        for (int kind = 0; kind < KINDS; kind++) l.at[kind][scale] = pow(log(cycles[kind] / least), 2);
    }
    return l;
}

/* If the light kind takes over at that scale. */
static double regret(const losses *l, int usual, int light, int light_from) {
    double sum = 0;
    for (int scale = 0; scale < SCALES; scale++) sum += l->at[scale < light_from ? usual : light][scale];
    return sqrt(sum / SCALES) + (light_from < SCALES ? SECOND_FORM_REGRET : 0);
}

static int64_t product_of_lengths(const convolution *c, int scale) {
    convolution scaled = at_scale(c, scale);
    int64_t product = 1;
    for (int role = BATCH; role <= WIDTH; role++) product *= c->length[role] ? scaled.size[role] : 1;
    return product;
}

static void choose_by_estimate(convolution *c, const target *t, bool weights_change) {
    losses l = estimate_losses(c, t, weights_change);
    bool grows_much = c->size[TAP_ROW] > 1 && c->size[TAP_COLUMN] > 1; /* along one axis, weights at most double */
    bool may_have_two =
        has_position_lengths(c) && !weights_change && grows_much && (int64_t)ir_bytes(c->other) >= t->l2_bytes / 8;

    double best = INFINITY;
    for (int usual = 0; usual < KINDS; usual++)
        for (int light = 0; light < (may_have_two ? max64(usual, 1) : 1); light++)
            for (int light_from = SCALES; light_from >= (may_have_two && usual ? 1 : SCALES); light_from--) {
                double own = regret(&l, usual, light, light_from);
                if (!(own < best)) continue;
                best = own;
                form_of_kind(c, usual, &c->usual);
                form_of_kind(c, light_from < SCALES ? light : DIRECT, &c->light);
                c->light_up_to = light_from < SCALES ? product_of_lengths(c, light_from) : 0;
            }
}

/* Mostly the Winograd form that draws the lowest lot. */
static form drawn_form(const convolution *c, uint64_t draw) {
    uint64_t lowest = UINT64_MAX;
    form chosen = {0}, f;
    for (int kind = 1; kind < KINDS && draw % 4; kind++) {
        uint64_t lot = draw >> (4 * kind - 2) & 15;
        if (!form_of_kind(c, kind, &f) || lot >= lowest) continue;
        lowest = lot;
        chosen = f;
    }
    return chosen;
}

static void choose_at_random(convolution *c, const target *t) {
    uint64_t draw = hash_bytes(t->chaos, &c->product->id, sizeof c->product->id) >> 8;
    c->usual = drawn_form(c, draw);
    if (!has_position_lengths(c) || !(draw >> 18 & 1)) return;

    c->light_up_to = INT64_C(1) << (draw >> 19) % 6;
    if (draw >> 30 & 1) c->light = drawn_form(c, draw >> 31);
}

bool choose_forms(convolution *c, const target *t, bool weights_change) {
    if (c->size[TAP_ROW] * c->size[TAP_COLUMN] == 1 || !(t->chaos || t->vector_bytes)) return false;
    if (t->chaos)
        choose_at_random(c, t);
    else
        choose_by_estimate(c, t, weights_change);
    return !is_direct(&c->usual);
}
