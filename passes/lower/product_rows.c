/* Lists a product's rows along several axes, in tables of offsets. A small image's lines, or a few short sequences,
 * then fill the registers together, whatever their lengths. */
#include "passes/lower/product.h"

static bool move_alike(const stage *s, const stage_access *x, const stage_access *y) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->registers.listed_axes >> a & 1 && x->index.stride[a] != y->index.stride[a]) return false;
    return x->dense_axes == y->dense_axes;
}

/* Each line's last vector goes on into the next line's place, before that is written. */
static void write_table(const product *p, const stage_access *x, lir_value table) {
    nest *n = p->nest;
    lir_function *f = n->f;
    kn_dtype word = lir_index_type(f);
    axis_order order = order_axes(n->stage, p->tile->listed_axes);
    lir_value zero = lir_index(f, 0), offset = zero, last = zero, number = zero, index = zero, stride = zero;
    for (int k = 0; k < order.count; k++)
        last =
            plus(f, last,
                 times(f, lir_with(f, LIR_SUB, n->ranges[order.axes[k]].count, 1), stride_along(n, x, order.axes[k])));

    for (int k = 0; k < order.count; k++) {
        const range *r = &n->ranges[order.axes[k]];
        int step = k == order.count - 1 ? LISTED_AT_ONCE : 1;
        stride = stride_along(n, x, order.axes[k]);
        index = lir_for_some(f, LIR_SERIAL, zero, r->most <= step ? lir_index(f, 1) : r->count, step);
        offset = plus(f, offset, times(f, index, stride));
        number = plus(f, times(f, number, r->count), index);
    }
    lir_value line = times(f, lir_ramp(f, word, LISTED_AT_ONCE), stride);
    lir_store(f, lir_offset(f, table, number, word), plus(f, line, offset), 0);
    for (int k = 0; k < order.count; k++) lir_end(f);

    lir_store(f, lir_offset(f, table, p->listed_count, word), lir_splat(f, last, LISTED_AT_ONCE), 0);
}

void list_rows(product *p) {
    const nest *n = p->nest;
    const stage *s = n->stage;
    int64_t most = 1, used = 0;
    p->listed_count = lir_index(n->f, 1);
    for (int a = 0; a < s->axis_count; a++) {
        if (!(p->tile->listed_axes >> a & 1)) continue;
        p->listed_count = times(n->f, n->ranges[a].count, p->listed_count);
        most *= n->ranges[a].most;
    }

    p->tables = ARENA_NEW(n->f->arena, lir_value, s->accesses.count);
    EACH (x, s->accesses) {
        if (!varies_with_listed_rows(s, &x)) continue;
        for (int earlier = 0; earlier < x_at; earlier++)
            if (move_alike(s, &x, &s->accesses.items[earlier])) p->tables[x_at] = p->tables[earlier];
        if (p->tables[x_at]) continue;
        write_table(p, &x, p->tables[x_at] = lir_at(n->f, n->panel, used, lir_index_type(n->f)));
        used += most + LISTED_AT_ONCE;
    }
}

lir_value listed_offset(const product *p, int access, int row) {
    lir_function *f = p->nest->f;
    if (!p->tables || !p->tables[access]) return 0;
    kn_dtype word = lir_index_type(f);
    return lir_load(f, lir_at(f, lir_offset(f, p->tables[access], p->first_row, word), row, word), word, 1, 0);
}
