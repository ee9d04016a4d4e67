/* A decoder's rows have a length: hundreds for its prompt, and then one. So few rows only wait for the weights or for
 * their decoding, and want other steps than many do. Such a product gets further forms, of which the run takes one. */
#include "passes/kernel/product/product.h"

/* An image has many rows, and so has a range that starts high. */
static bool may_be_short(const planner *p, const axis *a) {
    if (p->target->chaos) return is_limited(a);
    return is_limited(a) && a->limit.times == 1 && p->short_divisor == SHORT_RUN_DIVISOR &&
           (a->limit.short_divisor == SHORT_RUN_DIVISOR || short_extent(a) <= ROWS_THAT_HIDE_NOTHING);
}

static bool may_have_few_rows(const planner *p, const stage *s, unsigned rows) {
    if (!s->panel_width || !stored_factor(s)->buffer->frozen || s->accumulates || s->narrowing.stage ||
        limited_axes(s) != rows || __builtin_popcount(rows) > 2)
        return false;
    for (int a = 0; a < s->axis_count; a++)
        if (rows >> a & 1 && !may_be_short(p, &s->axes[a])) return false;
    return true;
}

static bool decodes(const planner *p, const stage *s) { return s->decoding_cycles > 1 || p->target->chaos; }

/* Sums are only kept in a result of their own type. */
static bool can_store(const stage *form) {
    return !parks_its_sums(form->kernel, form) || form->accesses.items[0].buffer->dtype == sum_type(form);
}

/* The product as it would be planned for some rows along that axis and one along the others; or NULL. */
static stage *form_along(planner *p, const stage *s, unsigned rows, int along, int most) {
    stage form = *s;
    form.accesses.items = arena_copy(p->temporary, s->accesses.items, (size_t)s->accesses.count * sizeof(stage_access));
    form.fetches = (queue_part){0};
    form.most_rows = most;
    int planned = most > ROWS_THAT_HIDE_NOTHING ? most / 2 : most;
    shape_steps(p, &form, planned);

    stage exact = form;
    int64_t extents[MAX_AXES];
    tile_extents(s->kernel, &form, extents);
    for (int a = 0; a < s->axis_count; a++) {
        if (!(rows >> a & 1)) continue;
        exact.axes[a].limit = (limit){0};
        extents[a] = min64(extents[a], a == along ? planned : 1);
    }

    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    register_tile *r = &form.registers;
    expr_dependence(&form, masks);
    choose_register_tile(p, &exact, extents, masks, r);
    r->short_step = has_very_few_rows(&form) ? 0 : short_step_for(r->rows);
    if (has_very_few_rows(&form)) form.fetched_factors[0] = form.fetched_factors[1] = 0;

    bool gains = r->streams || decodes(p, s);
    if (!gains || r->packs || r->row_axis != along || r->inner_row_axis >= 0 || !can_store(&form)) return NULL;
    keep_exprs(p, &form);
    return arena_copy(p->arena, &form, sizeof form);
}

static void add_forms(planner *p, stage *s) {
    unsigned *masks = ARENA_NEW(p->temporary, unsigned, s->exprs.count);
    expr_dependence(s, masks);
    unsigned rows = axes_of_product(s, masks).rows;
    if (!may_have_few_rows(p, s, rows)) return;

    /* The run tries the last form first. A step decodes its weights once, so then it should take all rows. */
    const int sizes[] = {ROWS_WORTH_DECODING_AHEAD / 2, ROWS_THAT_HIDE_NOTHING};
    for (int i = decodes(p, s) ? 0 : 1; i < 2; i++)
        for (int a = 0; a < s->axis_count; a++) {
            stage *form = rows >> a & 1 ? form_along(p, s, rows, a, sizes[i]) : NULL;
            if (form) s->other_form = form;
        }
}

void add_few_row_forms(planner *p, const block *b) {
    EACH (k, b->kernels)
        EACH (s, k->stages) {
            arena_reset(p->temporary);
            if (s->kind == STAGE_CONTRACT) add_forms(p, s);
            for (int i = 0; i < 2 && s->control && s->control->bodies[i]; i++)
                add_few_row_forms(p, s->control->bodies[i]);
        }
}
