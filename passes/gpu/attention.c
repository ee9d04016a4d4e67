/* Finds attention, forwards and backwards: a product of two values that is no smaller than either, whose exponentials
 * go into further products, or of which only the peaks are kept. No merge of two of its stages gains anything, but all
 * together store no scores. */
#include "passes/gpu/gpu.h"
#include <stdlib.h>

enum { MOST_STAGES_WITH_SCORES = 16, GROWTH_BEYOND_A_LAYER = 8 };

static bool reads_weights(const stage *s) {
    EACH (x, s->accesses)
        if (x.buffer && !x.writes && !x.rare && is_weight(x.buffer) && x.buffer->size > 1) return true;
    return false;
}

/* Learned queries or keys differ from a layer's weights in having heads, and in giving far more than they take. */
static bool makes_scores(const planner *p, const stage *s) {
    if (s->kind != STAGE_CONTRACT) return false;
    bool is_learned = reads_weights(s);
    if (is_learned && !axes_as_matrices(p->temporary, s).batch.count) return false;

    int64_t extents[MAX_AXES];
    whole_extents(s, extents);
    double largest = (double)s->accesses.items[0].buffer->size / (is_learned ? GROWTH_BEYOND_A_LAYER : 1);
    EACH (x, s->accesses)
        if (x.buffer && !x.writes && footprint(s, &x, extents) > largest) return false;
    return true;
}

static void add_once(planner *p, stage_list *found, stage *s) {
    EACH (known, *found)
        if (known == s) return;
    if (s->block == found->items[0]->block) LIST_PUSH(p->arena, *found, s);
}

static bool takes_exponentials(const stage *s) {
    EACH (e, s->exprs)
        if (e.kind == EXPR_OP && e.op == IR_EXP) return true;
    return false;
}

static int by_id(const void *a, const void *b) { return (*(stage *const *)a)->id - (*(stage *const *)b)->id; }

stage_list stages_with_scores(planner *p, stage *first) {
    stage_list found = {0};
    if (!makes_scores(p, first)) return found;
    int64_t size = first->accesses.items[0].buffer->size;
    bool has_exponentials = false, has_later_product = false;
    LIST_PUSH(p->arena, found, first);

    EACH (s, found) {
        if (found.count > MOST_STAGES_WITH_SCORES || s->kind > STAGE_CONTRACT) return (stage_list){0};
        has_exponentials |= takes_exponentials(s);
        has_later_product |= s->kind == STAGE_CONTRACT && s != first && has_exponentials;

        const buffer *result = s->accesses.items[0].buffer;
        bool is_source = s == first || (s->kind == STAGE_MAP && result->size >= size);
        EACH (reader, result->readers)
            if (is_source) add_once(p, &found, reader);
        EACH (earlier, s->before) /* the gradient of the scores comes from a product of its own */
            if (s->kind == STAGE_MAP && makes_scores(p, earlier) && earlier->accesses.items[0].buffer->size == size)
                add_once(p, &found, earlier);
    }

    const stage *last = found.items[found.count - 1];
    bool only_finds_peaks = found.count <= 3 && last->kind == STAGE_REDUCE && last->combine == IR_MAX;
    if (!has_later_product && !only_finds_peaks) return (stage_list){0};
    qsort((void *)found.items, (size_t)found.count, sizeof(stage *), by_id);
    return found;
}
