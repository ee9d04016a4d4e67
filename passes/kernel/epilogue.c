/* Folds a cheap map into the product or reduction whose result it alone reads, so that it works on the sums while they
 * are in registers. Its stores then overlap the arithmetic that follows, instead of waiting for memory in a row. */
#include "passes/kernel/product/product.h"

#define TOLERATED_LOSS 1.08 /* of the register tile, whose axes may have to be split to match the map's */

static bool reads(const stage *s, const buffer *memory) {
    EACH (x, s->accesses)
        if (!x.writes && x.buffer && memory_of(x.buffer) == memory) return true;
    return false;
}

static const stage_access *only_read_of(const stage *map, const buffer *b) {
    const stage_access *found = NULL;
    for (const stage_access *x = map->accesses.items; x < map->accesses.items + map->accesses.count; x++) {
        if (x->buffer == b && found) return NULL;
        if (x->buffer == b) found = x;
    }
    return found;
}

/* A GPU has a copy of the map's code for each of a thread's columns, and no vectors to keep full. */
static bool is_light_enough(const target *t, const stage *sum, const stage *map) {
    const buffer *between = sum->accesses.items[0].buffer, *result = map->accesses.items[0].buffer;
    bool narrows = kn_dtype_size(result->dtype) < kn_dtype_size(between->dtype);
    if (t->gpu) return map->cycles <= GPU_LONGEST_EPILOGUE;
    return map->cycles <= (narrows ? 2 : 1) * CHEAP_STAGE_CYCLES && map->element_bytes == sum->element_bytes &&
           result->dtype != KN_BOOL && !map->narrowing.stage;
}

static bool can_fold(const target *t, const stage *sum, const stage *map) {
    const buffer *between = sum->accesses.items[0].buffer;
    buffer *result = memory_of(map->accesses.items[0].buffer);
    if (sum->accumulates || sum->prefers_blas || sum->narrowing.stage != map->narrowing.stage ||
        map->kind != STAGE_MAP || !is_light_enough(t, sum, map))
        return false;
    const stage_access *read = only_read_of(map, between);
    return read && read->index.offset == 0 && axes_of_kind(map, AXIS_OUTPUT) + 1 == 1U << map->axis_count &&
           !reads(map, result) && !reads(sum, result);
}

/* Whether the sum can be put off until the map's turn. */
static bool can_wait(const kernel *k, int from, int to) {
    for (int i = from + 1; i < to; i++)
        if (reads(k->stages.items[from], memory_of(k->stages.items[i]->accesses.items[0].buffer))) return false;
    return true;
}

static stage copy_of(arena *a, const stage *s) {
    stage copy = *s;
    copy.accesses.items = arena_copy(a, s->accesses.items, (size_t)s->accesses.count * sizeof(stage_access));
    copy.accesses.capacity = copy.accesses.count;
    return copy;
}

static int axis_like(const stage *s, const affine *index, const axis *other, int64_t stride) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_OUTPUT && s->axes[a].grid == other->grid &&
            (other->grid >= 0 || index->stride[a] == stride))
            return a;
    return -1;
}

/* Splits axes until each of the map's is one of the sum's, and lists which. False if there is no such match. */
static bool match_axes(stage *sum, stage *map, const affine *read, int *axis_in_sum) {
    for (int found = 0, matched = 0; matched < map->axis_count; found = 0) {
        matched = 0;
        for (int m = 0; m < map->axis_count; m++) {
            int a = axis_in_sum[m] = axis_like(sum, stage_store(sum), &map->axes[m], read->stride[m]);
            if (a < 0) continue;
            int64_t own = sum->axes[a].extent, other = map->axes[m].extent, inner = min64(own, other);
            stage *longer = own > other ? sum : map;
            int longer_axis = own > other ? a : m;
            if (own == other) {
                matched += read->stride[m] == stage_store(sum)->stride[a] &&
                           same_limits(sum->axes[a].limit, map->axes[m].limit);
                continue;
            }
            if (max64(own, other) % inner || inner == 1 || inner % axis_granule(longer, longer_axis) ||
                longer->axis_count == MAX_AXES)
                return false;
            split_axis(longer, longer_axis, inner);
            found = 1;
            break;
        }
        if (!found && matched < map->axis_count) return false;
    }

    unsigned taken = 0; /* overlapping windows take one axis twice */
    for (int m = 0; m < map->axis_count; m++) taken |= 1U << axis_in_sum[m];
    return taken == axes_of_kind(sum, AXIS_OUTPUT) && map->axis_count == __builtin_popcount(taken);
}

static bool moves_whole_vectors(const stage *map, int along) {
    EACH (x, map->accesses)
        if (x.index.stride[along] != 1 && (x.writes || x.index.stride[along])) return false;
    return true;
}

static stage_access translated(stage_access x, const stage *map, const int *axis_in_sum) {
    affine index = {.offset = x.index.offset};
    for (int m = 0; m < map->axis_count; m++) index.stride[axis_in_sum[m]] = x.index.stride[m];
    x.index = index;
    return x;
}

static void append_map(arena *a, stage *sum, const stage *map, const int *axis_in_sum) {
    const buffer *between = sum->accesses.items[0].buffer;
    int first_expr = sum->exprs.count;
    sum->accesses.items[0] = translated(map->accesses.items[0], map, axis_in_sum);
    EACH (e, map->exprs) {
        for (int k = 0; k < expr_operand_count(&e); k++) e.operands[k] += first_expr;
        const stage_access *x =
            e.kind == EXPR_LOAD || e.kind == EXPR_INDEX ? &map->accesses.items[e.operands[0]] : NULL;
        if (x && x->buffer == between) {
            e = (expr){.kind = EXPR_SUM, .dtype = e.dtype};
        } else if (x) {
            e.operands[0] = sum->accesses.count;
            LIST_PUSH(a, sum->accesses, translated(*x, map, axis_in_sum));
        }
        LIST_PUSH(a, sum->exprs, e);
    }
    sum->epilogue = first_expr + map->value;
}

/* `own` and `other` are the sum and the map, with their axes matched. */
static bool suits_registers(planner *p, const kernel *k, stage *sum, stage *own, const stage *other,
                            const int *axis_in_sum) {
    if (settle_loops(p, k, own) > TOLERATED_LOSS * settle_loops(p, k, sum) && !p->target->chaos) return false;
    if (parks_its_sums(k, own) && other->accesses.items[0].buffer->dtype != sum_type(sum)) return false;

    int along = -1;
    for (int m = 0; m < other->axis_count; m++)
        if (axis_in_sum[m] == (own->kind == STAGE_CONTRACT ? own->registers.column_axis : own->vectors.axis)) along = m;
    bool is_scalar_loop = own->kind == STAGE_REDUCE && !p->target->vector_bytes;
    return is_scalar_loop || (along >= 0 && moves_whole_vectors(other, along));
}

static bool fold(planner *p, const kernel *k, stage *sum, const stage *map) {
    stage own = copy_of(p->arena, sum), other = copy_of(p->temporary, map);
    int axis_in_sum[MAX_AXES];
    const stage_access *read = only_read_of(&other, sum->accesses.items[0].buffer);
    if (!match_axes(&own, &other, &read->index, axis_in_sum)) return false;
    bool has_split = own.axis_count > sum->axis_count || other.axis_count > map->axis_count;
    if (map->narrowing.stage && (has_split || axis_in_sum[map->narrowing.axis] != sum->narrowing.axis)) return false;
    if (!p->target->gpu && !suits_registers(p, k, sum, &own, &other, axis_in_sum)) return false;

    append_map(p->arena, &own, &other, axis_in_sum);
    own.folded = map;
    *sum = own;
    return true;
}

void fold_epilogues(planner *p, kernel *k) {
    stage **stages = k->stages.items;
    for (int from = k->stages.count - 1; from >= 0; from--) {
        stage *sum = stages[from];
        const buffer *between = sum->accesses.items[0].buffer;
        if ((sum->kind != STAGE_CONTRACT && sum->kind != STAGE_REDUCE) || between->at.storage != STORAGE_SCRATCH ||
            between->readers.count != 1)
            continue;
        int to = from;
        while (to < k->stages.count && stages[to] != between->readers.items[0]) to++;
        if (to == k->stages.count || !can_fold(p->target, sum, stages[to]) || !can_wait(k, from, to) ||
            !fold(p, k, sum, stages[to]))
            continue;

        stages[to] = sum;
        for (int i = from; i + 1 < k->stages.count; i++) stages[i] = stages[i + 1];
        k->stages.count--;
    }
}
