/* On a microcontroller, runs the recipes that read only constants now. Their results become constants too, which lie in
 * flash where a prepared block would take RAM. */
#include "ir/reference/reference.h"
#include "passes/kernel/planner.h"

static bool can_compute(const stage *s) {
    unsigned plain = axes_of_kind(s, AXIS_OUTPUT) | axes_of_kind(s, AXIS_REDUCED);
    if ((s->kind != STAGE_MAP && s->kind != STAGE_REDUCE) || plain + 1 != 1U << s->axis_count) return false;
    EACH (x, s->accesses)
        if (x.buffer && (x.rare || x.buffer->alias)) return false;
    return true;
}

static bool can_compute_all(const recipe *r) {
    EACH (s, r->block.stages)
        if (!can_compute(s)) return false;
    return !r->sources.count;
}

static int64_t element_at(const stage *s, const stage_access *x, const int64_t *point) {
    int64_t element = x->index.offset;
    for (int a = 0; a < s->axis_count; a++) element += point[a] * x->index.stride[a];
    return element;
}

/* As memory would hold it: wrapped or rounded. */
static scalar reread(scalar value, kn_dtype stored_as, kn_dtype loaded_as) {
    uint64_t bits = 0;
    scalar_store(stored_as, &bits, 0, value);
    return scalar_load(loaded_as, &bits, 0);
}

static scalar value_of_op(const stage *s, const expr *e, const scalar *values) {
    scalar operands[3] = {0};
    for (int k = 0; k < expr_operand_count(e); k++) operands[k] = values[e->operands[k]];
    kn_dtype from = s->exprs.items[e->operands[0]].dtype;
    if (e->op == IR_BITCAST) return reread(operands[0], from, e->dtype);

    scalar result = e->op == IR_CAST ? scalar_cast(operands[0], from, e->dtype)
                                     : reference_scalar(e->op, from, operands[0], operands[1], operands[2]);
    return reread(result, e->dtype, e->dtype);
}

static scalar value_at(const stage *s, const int64_t *point, scalar *values) {
    EACH (e, s->exprs) {
        if (e.kind == EXPR_CONSTANT) {
            values[e_at] = e.value;
        } else if (e.kind == EXPR_OP) {
            values[e_at] = value_of_op(s, &e, values);
        } else {
            const stage_access *x = &s->accesses.items[e.operands[0]];
            int64_t element = element_at(s, x, point);
            values[e_at] = x->buffer ? scalar_load(e.dtype, x->buffer->data, element) : (scalar){.i = element};
        }
    }
    return values[s->value];
}

/* Moves on along these axes. False, with them back at 0, after the last point. */
static bool advance(const stage *s, unsigned axes, int64_t *point) {
    for (int a = s->axis_count - 1; a >= 0; a--) {
        if (!(axes >> a & 1)) continue;
        if (++point[a] < s->axes[a].extent) return true;
        point[a] = 0;
    }
    return false;
}

static void *contents_of(planner *p, buffer *b) {
    if (b->data) return (void *)b->data;
    void *data = arena_alloc(p->arena, (size_t)buffer_bytes(b));
    for (int64_t i = 0; b->border && i < b->size; i++) scalar_store(b->dtype, data, i, b->border->value);
    b->data = data;
    return data;
}

static void compute(planner *p, const stage *s) {
    const stage_access *store = &s->accesses.items[0];
    kn_dtype dtype = store->buffer->dtype;
    void *data = contents_of(p, store->buffer);
    scalar *values = ARENA_NEW(p->temporary, scalar, s->exprs.count);
    unsigned results = axes_of_kind(s, AXIS_OUTPUT), terms = axes_of_kind(s, AXIS_REDUCED);

    int64_t point[MAX_AXES] = {0};
    do {
        scalar result = value_at(s, point, values);
        while (advance(s, terms, point))
            result = reference_scalar(s->combine, dtype, result, value_at(s, point, values), result);
        scalar_store(dtype, data, element_at(s, store, point), result);
    } while (advance(s, results, point));
}

void precompute_recipes(planner *p) {
    int kept = 0;
    EACH (r, p->plan->recipes) {
        if (!can_compute_all(r)) {
            p->plan->recipes.items[kept++] = r;
            continue;
        }
        EACH (s, r->block.stages)
            if (!p->only_estimates) compute(p, s);
        EACH (b, r->results) b->at = (location){STORAGE_CONSTANT, 0, 0};
    }
    p->plan->recipes.count = kept;
}
