/* One step of a product's register loop: it gets a few vectors of one factor, decoding them if need be, and broadcasts
 * a scalar or a word of the other for each row. */
#include "passes/lower/product.h"
#include <stdlib.h>

nest nest_for_step(const product *p) {
    nest n = *p->nest;
    n.values = ARENA_NEW(n.f->arena, lir_value, n.stage->exprs.count);
    n.step = ARENA_NEW(n.f->arena, struct step_memory, 1);
    n.step->addresses = ARENA_NEW(n.f->arena, lir_value, n.stage->accesses.count);
    if (p->tables) n.row_offsets = ARENA_NEW(n.f->arena, lir_value, n.stage->accesses.count);
    n.vector_axis = p->tile->column_axis;
    n.lanes = p->tile->lanes;
    return n;
}

static void shift_along(nest *n, int axis, int64_t shift) {
    if (axis < 0 || n->shift[axis] == shift) return;
    n->shift[axis] = shift;
    forget_along(n, axis);
}

static void enter_row(const product *p, nest *n, int row) {
    shift_along(n, p->tile->row_axis, row / inner_rows(p));
    shift_along(n, p->tile->inner_row_axis, row % inner_rows(p));
}

void enter_listed_row(const product *p, nest *n, int row) {
    for (int i = 0; i < n->stage->accesses.count; i++) n->row_offsets[i] = listed_offset(p, i, row);
    for (unsigned axes = p->tile->listed_axes; axes; axes &= axes - 1) forget_along(n, __builtin_ctz(axes));
}

void enter_cell(const product *p, nest *n, int row, int vector) {
    enter_row(p, n, row);
    shift_along(n, p->tile->column_axis, (int64_t)vector * p->tile->lanes);
    n->active = active_lanes(p, vector);
}

static lir_value vector_of(const product *p, nest *n, lir_value packed, int vector) {
    int lanes = p->tile->lanes;
    if (p->tile->packs)
        return lir_load(n->f, lir_at(n->f, packed, (int64_t)vector * lanes, p->dtype), p->dtype, lanes, 0);

    enter_cell(p, n, 0, vector);
    n->lanes = lanes * group_size(n->stage);
    n->active = lir_with_bits(n->f, LIR_MUL, n->active, group_size(n->stage));
    lir_value value = lir_splat(n->f, evaluate(n, stage_factor(n->stage, 1)), n->lanes);
    n->lanes = lanes;
    return value;
}

static lir_value broadcast_of(const product *p, nest *n, int row) {
    const stage *s = n->stage;
    enter_cell(p, n, row, 0);
    const expr *load = &s->exprs.items[stage_factor(s, 0)];
    if (p->tables) {
        n->row_offsets[load->operands[0]] = p->scalar_offsets[row];
        n->values[stage_factor(s, 0)] = 0;
    }
    if (!is_dot_product(s)) return lir_splat(n->f, evaluate(n, stage_factor(s, 0)), n->lanes);

    if (n->lanes == 1) return lir_load(n->f, address_of(n, load->operands[0]), load->dtype, group_size(s), 0);
    lir_value word = lir_load_word(n->f, address_of(n, load->operands[0]), load->dtype);
    return lir_regroup(n->f, lir_splat(n->f, word, n->lanes), carrier_of(load->dtype));
}

static void add_terms(const product *p, nest *n, lir_value packed, register_sums *sums) {
    lir_value vectors[MOST_SUMS];
    for (int v = 0; v < sums->vectors; v++) vectors[v] = vector_of(p, n, packed, v);

    for (int row = 0; row < sums->rows; row++) {
        lir_value spread = broadcast_of(p, n, row), *sum = &sums->at[(ptrdiff_t)row * sums->vectors];
        for (int v = 0; v < sums->vectors; v++)
            sum[v] = (is_dot_product(n->stage) ? expand_dot : lir_multiply_add)(n->f, spread, vectors[v], sum[v]);
    }
}

/* The fields of one load follow each other, so that it needs a register only briefly. */
static void add_unrolled_terms(const product *p, nest *n, lir_value packed, register_sums *sums, unsigned axes) {
    if (!axes) {
        add_terms(p, n, packed, sums);
        return;
    }
    const int64_t *strides = stored_factor(n->stage)->index.stride;
    int outer = __builtin_ctz(axes);
    for (int a = outer; a < n->stage->axis_count; a++)
        if (axes >> a & 1 && llabs(strides[a]) > llabs(strides[outer])) outer = a;

    for (int64_t i = 0; i < n->stage->axes[outer].extent; i++) {
        shift_along(n, outer, i);
        add_unrolled_terms(p, n, packed, sums, except(axes, outer));
    }
}

static lir_value in_cell(const product *p, nest *n, const register_sums *sums, int cell, int expr) {
    enter_cell(p, n, cell / sums->vectors, cell % sums->vectors);
    return lir_splat(n->f, evaluate(n, expr), n->lanes);
}

static lir_value add_scaled(const product *p, nest *n, const register_sums *sums, int cell, lir_value exact) {
    const int *scales = n->stage->scaling.scales;
    lir_value scaled = times(n->f, lir_convert(n->f, exact, KN_F32), in_cell(p, n, sums, cell, scales[1]));
    return lir_multiply_add(n->f, scaled, in_cell(p, n, sums, cell, scales[0]), sums->at[cell]);
}

void multiply_step(const product *p, nest *n, lir_value packed, register_sums *sums) {
    const stage *s = n->stage;
    bool is_scaled = is_scaled_in_blocks(s);
    if (!is_scaled && !p->tile->streams) {
        add_unrolled_terms(p, n, packed, sums, axes_of_kind(s, AXIS_UNROLLED));
        return;
    }

    register_sums own = *sums;
    int cells = sums->rows * sums->vectors;
    for (int i = 0; i < cells; i++)
        own.at[i] = is_scaled ? in_cell(p, n, sums, i, s->scaling.start)
                              : lir_splat(n->f, lir_number(n->f, p->dtype, 0), n->lanes);
    add_unrolled_terms(p, n, packed, &own, axes_of_kind(s, AXIS_UNROLLED));
    for (int i = 0; i < cells; i++)
        sums->at[i] = is_scaled ? add_scaled(p, n, sums, i, own.at[i]) : plus(n->f, sums->at[i], own.at[i]);
}
