/* Packs a product's vector factor ahead of the product: in `prepare` if it is frozen, and else once in each run. Where
 * the factor is decoded from something smaller, as halves and quantised weights are, that is what gets packed. */
#include "passes/kernel/product/product.h"
#include <math.h>

#define WORTH_DECODING 0.75 /* of a value's bytes, for those that it is made from */

/* Whether the expression is made of constants, indices and plain loads, and if `frozen`, of frozen buffers. */
static bool reads_plainly(const planner *p, const stage *s, int root, bool frozen) {
    const bool *under = exprs_under(p->temporary, s, root);
    unsigned dynamic = axes_of_kind(s, AXIS_DYNAMIC);
    bool counts = false, loads = false;
    for (int i = 0; i <= root; i++) {
        const expr *e = &s->exprs.items[i];
        if (!under[i] || e->kind == EXPR_CONSTANT || e->kind == EXPR_OP) continue;
        const stage_access *x = &s->accesses.items[e->operands[0]];
        for (int a = 0; a < s->axis_count; a++)
            if (dynamic >> a & 1 && x->index.stride[a]) return false;
        if (x->rare || (frozen && x->buffer && !x->buffer->frozen)) return false;
        *(x->buffer ? &loads : &counts) = true;
    }
    return loads || !counts || is_dot_product(s); /* a pattern of indices alone is not worth its memory */
}

bool expr_is_frozen(const planner *p, const stage *s, int root) { return reads_plainly(p, s, root, true); }

/* With lengths, halfway between those of the bounds and of a short run, which would not earn back the packing. */
static double typical_rows(const stage *s, unsigned row_axes) {
    double square = 1;
    for (int a = 0; a < s->axis_count; a++)
        if (row_axes >> a & 1) square *= (double)s->axes[a].extent * (double)short_extent(&s->axes[a]);
    return sqrt(square);
}

bool wants_panels(const planner *p, const stage *s, product_axes axes) {
    int factor = stage_factor(s, 1), depth[MAX_AXES],
        depth_count = order_depth(s, axes_of_kind(s, AXIS_REDUCED), depth);
    if (is_dot_product(s)) return true;
    if (s->prefers_blas || s->axis_count == MAX_AXES || !reads_plainly(p, s, factor, false)) return false;

    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    double rows = typical_rows(s, axes.rows);
    bool is_prepared = block_for_copy(p, s, expr_is_frozen(p, s, factor)) != s->block;
    const stage_access *x = plain_load(s, factor);
    bool is_gathered = x && x->index.stride[axes.column] != 1 &&
                       !can_transpose_strips(s, x, extents, product_lanes(p->target, s, axes.column));
    if (!is_prepared && rows < (p->target->chaos ? 4 : is_gathered ? ROWS_WORTH_PANELS / 16 : ROWS_WORTH_PANELS))
        return false;

    if (!x || x->index.stride[axes.column] != 1) return true;
    int64_t widest = 4 * (int64_t)product_lanes(p->target, s, axes.column);
    return is_spread_thinly(p->target, s, extents, depth[depth_count - 1], widest);
}

/* ---- What to pack ---- */

/* For each expression under a root: the least that has to be packed to get it, and the work that then remains. */
typedef struct choice {
    unsigned axes;
    double bytes;
    int cycles;
    bool is_packed;
} choice;

/* The product evaluates the root for whole words of a vector of columns, so `lanes` are the column and any group. */
static choice *choose_packing(const planner *p, const stage *s, int root, unsigned lanes) {
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    int64_t extents[MAX_AXES];
    whole_extents(s, extents);

    choice *all = ARENA_NEW(p->temporary, choice, root + 1);
    for (int i = 0; i <= root; i++) {
        const expr *e = &s->exprs.items[i];
        choice decoded = {masks[i], 0, e->kind == EXPR_OP && masks[i] & lanes ? ir_ops[e->op].cost : 0, false};
        for (int k = 0; k < expr_operand_count(e); k++) {
            decoded.bytes += all[e->operands[k]].bytes;
            decoded.cycles += all[e->operands[k]].cycles;
        }

        unsigned axes = masks[i] | lanes;
        choice packed = {axes, points_in(s, extents, axes) * (double)kn_dtype_size(e->dtype), 0, true};
        bool is_worth_it = e->kind == EXPR_OP && decoded.bytes <= WORTH_DECODING * packed.bytes &&
                           decoded.cycles <= MOST_DECODING_CYCLES;
        all[i] = !(masks[i] & lanes) || is_worth_it ? decoded : packed;
    }
    return all;
}

int decoding_cycles(const planner *p, const stage *s, product_axes axes) {
    int factor = stage_factor(s, 1);
    return choose_packing(p, s, factor, 1U << axes.column | axes.group)[factor].cycles;
}

/* ---- Packing it ---- */

stage map_of_expr(planner *p, const stage *product, int root) {
    stage s = {.kind = STAGE_MAP,
               .node = product->node,
               .axis_count = product->axis_count,
               .accesses = product->accesses,
               .exprs = product->exprs,
               .value = root};
    for (int a = 0; a < s.axis_count; a++)
        s.axes[a] = (axis){product->axes[a].extent, AXIS_OUTPUT, -1, .limit = product->axes[a].limit};
    prune_stage(p, &s);
    return s;
}

void add_map_for(planner *p, const stage *product, stage *map, unsigned kept) {
    for (int a = map->axis_count - 1; a >= 0; a--)
        if (map->axes[a].extent == 1 || (a < product->axis_count && !(kept >> a & 1))) remove_axis(map, a);
    add_stage(p, block_for_copy(p, product, map->accesses.items[0].buffer->frozen), map);
}

buffer *buffer_for_expr(planner *p, const stage *product, int root, int64_t size) {
    buffer *b = new_buffer(p, STORAGE_WORKSPACE, product->exprs.items[root].dtype, size);
    b->frozen = block_for_copy(p, product, expr_is_frozen(p, product, root)) == &p->plan->prepare;
    return b;
}

void read_instead(planner *p, stage *s, int root, stage_access x) {
    LIST_PUSH(p->temporary, s->accesses, x);
    s->exprs.items[root] = (expr){.kind = EXPR_LOAD, .dtype = x.buffer->dtype, .operands = {s->accesses.count - 1}};
}

/* One expression on its way into panels. */
typedef struct packing {
    int root;
    unsigned axes;
    int64_t word; /* the elements of one column in one step */
    stage_access panels;
} packing;

static packing lay_out_panels(planner *p, const stage *s, product_axes axes, int root, unsigned own) {
    packing k = {root, own, own & axes.group ? group_size(s) : 1, {.in_panels = true}};
    int64_t *stride = k.panels.index.stride, size = k.word * s->panel_width;
    if (own & axes.group) stride[__builtin_ctz(axes.group)] = 1;

    int depth[MAX_AXES];
    for (int i = order_depth(s, own & axes.depth & ~axes.group, depth) - 1; i >= 0; i--) {
        stride[depth[i]] = size;
        size *= s->axes[depth[i]].extent;
    }
    stride[axes.column] = size / s->panel_width;
    size *= ceil_div(s->axes[axes.column].extent, s->panel_width);
    for (int a = s->axis_count - 1; a >= 0; a--) {
        if (!(own >> a & 1) || stride[a]) continue;
        stride[a] = size;
        size *= s->axes[a].extent;
    }

    k.panels.buffer = buffer_for_expr(p, s, root, size);
    return k;
}

/* Adds the stage that writes `panels` panels of `width` columns, from column `first` on. */
static void add_packing(planner *p, const stage *product, const packing *k, int column, int64_t first, int64_t panels,
                        int64_t width) {
    if (!panels || !width) return;
    stage s = map_of_expr(p, product, k->root);
    s.accesses.items[0] = (stage_access){k->panels.buffer, true, .index = k->panels.index};
    for (int i = 0; i < s.accesses.count; i++)
        s.accesses.items[i].index.offset += first * s.accesses.items[i].index.stride[column];

    s.axes[column].extent = panels * width;
    if (first) s.axes[column].limit = (limit){0};
    split_axis(&s, column, width);
    s.accesses.items[0].index.stride[s.axis_count - 1] = k->word;
    add_map_for(p, product, &s, k->axes);
}

/* Gives the root expressions of its own, since those that it shares with the scalar factor have to stay as they are. */
static int own_copy(planner *p, stage *s, int root) {
    const bool *under = exprs_under(p->temporary, s, root);
    int *copies = ARENA_NEW(p->temporary, int, root + 1);
    for (int i = 0; i <= root; i++) {
        if (!under[i]) continue;
        expr e = s->exprs.items[i];
        for (int k = 0; k < expr_operand_count(&e); k++) e.operands[k] = copies[e.operands[k]];
        copies[i] = s->exprs.count;
        LIST_PUSH(p->temporary, s->exprs, e);
    }
    return copies[root];
}

/* Returns the expression that replaces the root. It goes from the top down, so nothing is packed from panels. */
static int pack_under(planner *p, stage *s, product_axes axes, int root, unsigned lanes) {
    root = own_copy(p, s, root);
    const choice *chosen = choose_packing(p, s, root, lanes);
    bool *is_read = ARENA_NEW(p->temporary, bool, root + 1);
    is_read[root] = true;

    int64_t columns = s->axes[axes.column].extent, width = s->panel_width;
    for (int i = root; i >= 0; i--) {
        if (is_read[i] && chosen[i].is_packed) {
            packing k = lay_out_panels(p, s, axes, i, chosen[i].axes);
            add_packing(p, s, &k, axes.column, 0, columns / width, width);
            add_packing(p, s, &k, axes.column, columns / width * width, 1, columns % width);
            read_instead(p, s, i, k.panels);
        }
        const expr *e = &s->exprs.items[i];
        for (int k = 0; is_read[i] && k < expr_operand_count(e); k++) is_read[e->operands[k]] = true;
    }
    return root;
}

/* Short axes that count the fields of a byte are written out, so that it is loaded once and shifted by constants. */
static void unroll_fields(const planner *p, stage *s) {
    const bool *under = exprs_under(p->temporary, s, stage_factor(s, 1));
    int64_t room = LONGEST_UNROLLED_STEP;
    for (int i = 0; i <= stage_factor(s, 1); i++) {
        const expr *e = &s->exprs.items[i];
        for (int a = 0; under[i] && e->kind == EXPR_INDEX && a < s->axis_count; a++) {
            bool is_only_loop = axes_of_kind(s, AXIS_REDUCED) == 1U << a;
            if (s->axes[a].kind != AXIS_REDUCED || !s->accesses.items[e->operands[0]].index.stride[a] ||
                s->axes[a].extent > room || is_only_loop || is_limited(&s->axes[a]))
                continue;
            s->axes[a].kind = AXIS_UNROLLED;
            room /= s->axes[a].extent;
        }
    }
}

/* A step takes several terms, if they divide the depth. Where it is a scaled block, it has its length already. */
static void lengthen_step(stage *s, int terms) {
    int depth[MAX_AXES], count = order_depth(s, axes_of_kind(s, AXIS_REDUCED), depth), innermost = depth[count - 1];
    if (axes_of_kind(s, AXIS_UNROLLED) || is_scaled_in_blocks(s) || !can_split_axis(&s->axes[innermost], terms) ||
        s->axis_count == MAX_AXES)
        return;
    split_axis(s, innermost, terms);
    s->axes[s->axis_count - 1].kind = AXIS_UNROLLED;
}

void pack_ahead(planner *p, stage *s) {
    if (!has_scalar_words(s)) gather_scalar_words(p, s);
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    product_axes axes = axes_of_product(s, masks);
    if (!wants_panels(p, s, axes)) return;

    s->panel_width = product_lanes(p->target, s, axes.column);
    s->decoding_cycles = decoding_cycles(p, s, axes);
    expr product = s->exprs.items[s->value];
    product.operands[1] = pack_under(p, s, axes, product.operands[1], 1U << axes.column | axes.group);
    s->value = s->exprs.count;
    LIST_PUSH(p->temporary, s->exprs, product);
    if (is_scaled_in_blocks(s)) s->scaling.scales[1] = pack_under(p, s, axes, s->scaling.scales[1], 1U << axes.column);
    prune_stage(p, s);

    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    shape_steps(p, s, points_in(s, extents, axes.rows));
}

void shape_steps(const planner *p, stage *s, double rows) {
    if (!is_dot_product(s) && rows < (p->target->chaos ? 4 : ROWS_WORTH_DECODING_AHEAD)) unroll_fields(p, s);

    /* With few rows a sum would wait for itself, so a step adds its terms up apart. */
    if (rows <= ROWS_THAT_HIDE_NOTHING && stored_factor(s)->buffer->frozen && p->target->prefetches &&
        (buffer_bytes(stored_factor(s)->buffer) >= p->target->l1_bytes || p->target->chaos))
        lengthen_step(s, STEPS_WRITTEN_OUT);
    /* A microcontroller pays for each of a loop's own instructions. */
    if (is_dot_product(s) && ((p->target->is_microcontroller && p->target->dots) || p->target->chaos % 4 == 1))
        for (int terms = STEPS_WRITTEN_OUT; terms > 1; terms--) lengthen_step(s, terms);
}
