/* The least integers of each row, in order. A bitonic network sorts them in place, a vector at a time, in a time that
 * does not depend on the data. A row that is longer than the result is filtered by the best that it has had so far. */
#include "passes/lower/nest.h"

enum { MOST_BLOCK_VECTORS = 8 };

/* ---- The network. A step with mask m orders each element i with element i ^ m. ---- */

/* Consecutive elements, in registers. */
typedef struct held {
    lir_function *f;
    int lanes, count;
    lir_value vectors[MOST_BLOCK_VECTORS];
} held;

static held load_block(held shape, lir_value from) {
    for (int v = 0; v < shape.count; v++)
        shape.vectors[v] =
            lir_load(shape.f, lir_at(shape.f, from, v * (int64_t)shape.lanes, KN_I64), KN_I64, shape.lanes, 0);
    return shape;
}

static void store_block(const held *b, lir_value to) {
    for (int v = 0; v < b->count; v++)
        lir_store(b->f, lir_at(b->f, to, v * (int64_t)b->lanes, KN_I64), b->vectors[v], 0);
}

static lir_value partners(lir_function *f, lir_value x, int mask) {
    int lanes = lir_lanes(f, x), picks[SORTED_BLOCK];
    for (int lane = 0; lane < lanes; lane++) picks[lane] = lane ^ (mask % lanes);
    return mask % lanes ? lir_shuffle(f, x, x, lanes, picks) : x;
}

static void order_vectors(lir_function *f, lir_value *low, lir_value *high, int mask) {
    lir_value a = *low, b = partners(f, *high, mask), in_order = lir_binary(f, LIR_LT, a, b);
    *low = lir_select(f, in_order, a, b);
    *high = partners(f, lir_select(f, in_order, b, a), mask);
}

static lir_value order_lanes(lir_function *f, lir_value x, int mask) {
    int lanes = lir_lanes(f, x), picks[SORTED_BLOCK];
    for (int lane = 0; lane < lanes; lane++) picks[lane] = lane < (lane ^ mask) ? lane : lanes + lane;
    lir_value other = partners(f, x, mask), smaller = lir_min(f, x, other);
    return lir_shuffle(f, smaller, lir_max(f, x, other), lanes, picks);
}

static void step_within(held *b, int mask) {
    for (int v = 0; v < b->count; v++) {
        int other = v ^ (mask / b->lanes);
        if (other == v) b->vectors[v] = order_lanes(b->f, b->vectors[v], mask);
        if (other > v) order_vectors(b->f, &b->vectors[v], &b->vectors[other], mask);
    }
}

/* The halves of each run of `size` are bitonic, and none of the lower is above any of the upper. */
static void finish_merge(held *b, int size) {
    for (int distance = size / 4; distance > 0; distance /= 2) step_within(b, distance);
}

static lir_value block_at(const held *shape, lir_value words, lir_value start) {
    return lir_offset(shape->f, words, start, KN_I64);
}

/* A step between blocks. The row is as if filled up with the largest integer, which would never move. */
static void step_across(held shape, lir_value words, lir_value count, lir_value distance, bool mirrors) {
    lir_function *f = shape.f;
    int size = shape.lanes * shape.count;
    lir_value start = lir_for(f, LIR_SERIAL, distance, count, size);
    lir_if(f, lir_with(f, LIR_NE, lir_binary(f, LIR_AND, start, distance), 0));

    lir_value mask = mirrors ? lir_with(f, LIR_SUB, plus(f, distance, distance), size) : distance;
    lir_value lower = block_at(&shape, words, lir_binary(f, LIR_XOR, start, mask)),
              upper = block_at(&shape, words, start);
    held low = load_block(shape, lower), high = load_block(shape, upper);
    for (int v = 0; v < shape.count; v++)
        order_vectors(f, &low.vectors[v], &high.vectors[mirrors ? shape.count - 1 - v : v], mirrors ? size - 1 : 0);
    store_block(&low, lower);
    store_block(&high, upper);

    lir_end(f);
    lir_end(f);
}

/* Sorts each block; or, if they are `bitonic` already, only merges within each. */
static void sort_blocks(held shape, lir_value words, lir_value count, bool bitonic) {
    lir_function *f = shape.f;
    int size = shape.lanes * shape.count;
    lir_value at = block_at(&shape, words, lir_for(f, LIR_SERIAL, lir_index(f, 0), count, size));
    held b = load_block(shape, at);
    if (bitonic) finish_merge(&b, 2 * size);
    for (int run = 2; run <= size && !bitonic; run *= 2) {
        step_within(&b, run - 1);
        finish_merge(&b, run);
    }
    store_block(&b, at);
    lir_end(f);
}

static void merge_blocks(held shape, lir_value words, lir_value count) {
    lir_function *f = shape.f;
    lir_value size = lir_index(f, shape.lanes * (int64_t)shape.count), sorted = lir_variable(f, size);
    lir_loop(f);
    lir_value run = lir_get(f, sorted), distance = lir_variable(f, lir_with(f, LIR_SHR, run, 1));
    lir_while(f, lir_binary(f, LIR_LT, run, count));
    step_across(shape, words, count, run, true);

    lir_loop(f);
    lir_while(f, lir_binary(f, LIR_LE, size, lir_get(f, distance)));
    step_across(shape, words, count, lir_get(f, distance), false);
    lir_set(f, distance, lir_with(f, LIR_SHR, lir_get(f, distance), 1));
    lir_end(f);

    sort_blocks(shape, words, count, true);
    lir_set(f, sorted, plus(f, run, run));
    lir_end(f);
}

/* void (words, filled): sorts `room` words, of which those from `filled` on become the largest integer first. If it
 * `stops`, it leaves out the blocks that have no others. */
static int sorting_function(lir_module *m, int64_t room, bool stops) {
    enum { WORDS = 1, FILLED };
    lir_function *f =
        lir_begin(m, m->temporary, NULL, LIR_VOID, 2, (kn_dtype[]){LIR_POINTER, target_index_type(m->target)});
    int64_t divisor = room & -room;
    held shape = {.f = f, .lanes = (int)min64(divisor, m->target->chaos % 2 ? 2 : target_lanes(m->target, 8))};
    shape.count = (int)min64(divisor / shape.lanes, MOST_BLOCK_VECTORS);

    int block = shape.lanes * shape.count;
    lir_value count =
        stops ? lir_with(f, LIR_AND, lir_with(f, LIR_ADD, FILLED, block - 1), -block) : lir_index(f, room);
    lir_value first = lir_with(f, LIR_AND, FILLED, -shape.lanes);
    lir_value start = lir_for(f, LIR_VECTOR, first, count, shape.lanes), at = block_at(&shape, WORDS, start);
    lir_value is_filled = lir_binary(f, LIR_LT, plus(f, start, lir_ramp(f, lir_index_type(f), shape.lanes)), FILLED);
    lir_value largest = lir_constant(f, KN_I64, scalar_highest(KN_I64));
    lir_store(f, at, lir_select(f, is_filled, lir_load(f, at, KN_I64, shape.lanes, 0), largest), 0);
    lir_end(f);

    sort_blocks(shape, WORDS, count, false);
    if (room > block) merge_blocks(shape, WORDS, count);
    return lir_finish(f);
}

/* ---- Rows ---- */

typedef struct row {
    int axis;
    int64_t kept, room;
    lir_value words, sort;
    lir_value filled, limit, staging; /* of a selection: two variables, and room for one vector */
} row;

static void sort_row(lir_function *f, const row *r, lir_value filled) {
    lir_call(f, r->sort, LIR_VOID, 2, (lir_value[]){r->words, filled});
}

static lir_value words_here(nest *n) { return lir_splat(n->f, evaluate(n, n->stage->value), n->lanes); }

static void copy_words(nest *n, void *context) {
    const row *r = context;
    lir_store(n->f, lir_offset(n->f, r->words, n->index[r->axis], KN_I64), words_here(n), n->active);
}

/* Every lane is stored, and only those below the limit are counted, so there is no branch to mispredict. */
static void append_candidates(lir_function *f, const row *r, lir_value words) {
    lir_value filled = lir_get(f, r->filled), limit = lir_get(f, r->limit);
    lir_store(f, r->staging, words, 0);
    for (int lane = 0; lane < lir_lanes(f, words); lane++) {
        lir_value word = lir_load(f, lir_at(f, r->staging, lane, KN_I64), KN_I64, 1, 0);
        lir_store(f, lir_offset(f, r->words, filled, KN_I64), word, 0);
        filled = plus(f, filled, lir_convert(f, lir_binary(f, LIR_LT, word, limit), lir_index_type(f)));
    }
    lir_set(f, r->filled, filled);
}

static void filter_words(nest *n, void *context) {
    lir_function *f = n->f;
    const row *r = context;
    lir_value words = words_here(n), limit = lir_get(f, r->limit);
    if (n->active) {
        lir_value counts = lir_binary(f, LIR_LT, lir_ramp(f, lir_index_type(f), n->lanes), n->active);
        words = lir_select(f, counts, words, limit);
    }
    lir_if(f, lir_any(f, lir_binary(f, LIR_LT, words, limit)));
    append_candidates(f, r, words);

    lir_rarely_if(f, lir_binary(f, LIR_LT, lir_index(f, r->room - n->lanes), lir_get(f, r->filled)));
    sort_row(f, r, lir_get(f, r->filled));
    lir_set(f, r->filled, lir_index(f, r->kept));
    lir_set(f, r->limit, lir_load(f, lir_at(f, r->words, r->kept - 1, KN_I64), KN_I64, 1, 0));
    lir_end(f);
    lir_end(f);
}

static void select_in_row(nest *n, row *r) {
    lir_function *f = n->f;
    int lanes = target_lanes(f->module->target, 4);
    while (lanes > r->room - r->kept) lanes /= 2;
    r->filled = lir_variable(f, lir_index(f, 0));
    r->limit = lir_variable(f, lir_constant(f, KN_I64, scalar_highest(KN_I64)));
    r->staging = lir_pointer(f, LIR_STACK, lanes * (int64_t)sizeof(int64_t));
    for_each_vector(n, r->axis, lanes, filter_words, r);
    sort_row(f, r, lir_get(f, r->filled));
}

void lower_sort(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    row r = {.axis = __builtin_ctz(axes_of_kind(s, AXIS_SERIAL)), .kept = s->node->attrs[0], .room = s->node->attrs[1]};
    r.sort = lir_pointer(f, LIR_ADDRESS, sorting_function(f->module, r.room, is_limited(&s->axes[r.axis])));

    axis_order order = open_axes(n, axes_of_kind(s, AXIS_OUTPUT));
    r.words = address_of(n, 0);
    if (s->axes[r.axis].extent > r.room) {
        select_in_row(n, &r);
    } else {
        for_each_vector(n, r.axis, lanes_along(n, r.axis, 1), copy_words, &r);
        sort_row(f, &r, n->ranges[r.axis].count);
    }
    close_axes(n, order);
}
