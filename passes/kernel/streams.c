/* A kernel of several passes over a tile would wait for memory in some and leave it idle in the others. So each of its
 * slowest passes fetches, as it goes, the next tile of one large buffer. A product with one row fetches its weights. */
#include "passes/kernel/planner.h"

static int64_t elements_in_tile(const kernel *k, const stage *s) {
    int64_t extents[MAX_AXES], count = 1;
    tile_extents(k, s, extents);
    for (int a = 0; a < s->axis_count; a++) count *= axis_has_loop(&s->axes[a]) ? extents[a] : 1;
    return count;
}

static bool is_stream(const target *t, const kernel *k, const stage *s, const stage_access *x) {
    int64_t extents[MAX_AXES], elements = elements_in_tile(k, s);
    tile_extents(k, s, extents);
    return x->buffer && !x->rare && buffer_bytes(x->buffer) >= t->l2_bytes &&
           x->buffer->at.storage != STORAGE_SCRATCH && s->kind <= STAGE_REDUCE &&
           contiguous_run(s, &x->index, extents) == elements &&
           elements * (int64_t)kn_dtype_size(x->buffer->dtype) <= t->l2_bytes / 8;
}

static bool is_fetched(const kernel *k, const buffer *b) {
    EACH (s, k->stages)
        if (s->fetches.stage && memory_of(s->fetches.stage->accesses.items[s->fetches.access].buffer) == b) return true;
    return false;
}

/* It goes through its tile a vector at a time. */
static bool is_simple(const stage *s) {
    for (int a = 0; a < s->axis_count; a++)
        if (s->vectors.unroll[a] > 1) return false;
    return s->vectors.transposed_axis < 0;
}

static stage *slowest_free_pass(const kernel *k, int64_t elements, int *passes) {
    stage *slowest = NULL;
    EACH (s, k->stages) {
        if (s->kind > STAGE_REDUCE || s->vectors.axis < 0 || s->narrowing.stage || s->reads_ahead || !is_simple(s) ||
            elements_in_tile(k, s) != elements)
            continue;
        ++*passes;
        if (!s->fetches.stage && (!slowest || s->cycles > slowest->cycles)) slowest = s;
    }
    return slowest;
}

/* It uses each weight once, straight from memory, and the CPU's own prefetcher stops at each page. */
static void read_weights_ahead(const target *t, stage *s) {
    if (s->kind != STAGE_REDUCE || s->vectors.axis < 0 || s->axes[s->vectors.axis].kind != AXIS_REDUCED ||
        !is_simple(s))
        return;
    EACH (x, s->accesses)
        if (x.buffer && !x.writes && x.buffer->frozen && x.index.stride[s->vectors.axis] == 1 &&
            buffer_bytes(x.buffer) >= t->l2_bytes / 8)
            s->reads_ahead = x_at;
}

void assign_streams(const target *t, kernel *k) {
    EACH (s, k->stages)
        if (t->vector_bytes) read_weights_ahead(t, s);
    for (int writes = 0; writes < 2 && k->grid_rank && t->vector_bytes; writes++)
        EACH (s, k->stages)
            EACH (x, s->accesses) {
                if (x.writes != writes || !is_stream(t, k, s, &x) || is_fetched(k, memory_of(x.buffer))) continue;
                int passes = 0;
                stage *carrier = slowest_free_pass(k, elements_in_tile(k, s), &passes);
                if (carrier && passes > 1) carrier->fetches = (struct stream){s, x_at};
            }
}
