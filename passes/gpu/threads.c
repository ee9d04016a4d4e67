/* Lays a block's threads along a stage's axes, so that neighbours touch neighbouring memory. */
#include "passes/gpu/gpu.h"
#include <math.h>
#include <stdlib.h>

enum {
    SHORTEST_SHARED_SUM = 16, /* a shorter one takes longer to gather from the threads than to add up */
    FEWEST_OWN_TERMS = 4,
    TRANSPOSED_THREADS = 8, /* a sector of f32s */
    LONGEST_EXPRESSION_IN_LANES = 200,
    STEP_INSTRUCTIONS = 6,
    ACCESS_INSTRUCTIONS = 3,
    EXCHANGE_INSTRUCTIONS = 4
};

int box_threads(const thread_box *box) {
    int threads = 1;
    for (int d = 0; d < box->count; d++) threads *= box->digits[d].threads;
    return threads;
}

static double weight_of(const stage *s, const stage_access *x, const int64_t *extents) {
    if (!x->buffer || x->rare) return 0;
    unsigned varying = 0;
    for (int a = 0; a < s->axis_count; a++) varying |= (unsigned)(x->index.stride[a] != 0) << a;
    return points_in(s, extents, varying) * (x->in_tile ? 0.25 : 1);
}

const stage_access *leading_access(const stage *s, const int64_t *extents) {
    const stage_access *leader = s->accesses.items;
    for (const stage_access *x = leader + 1; x < s->accesses.items + s->accesses.count; x++)
        if (weight_of(s, x, extents) > weight_of(s, leader, extents)) leader = x;
    return leader;
}

static int64_t distance(const stage_access *x, int a) {
    return x->index.stride[a] ? llabs(x->index.stride[a]) : INT64_MAX;
}

static bool takes_threads(const stage *s, int a) {
    return s->axes[a].kind <= AXIS_REDUCED || (s->axes[a].kind == AXIS_SERIAL && s->kind == STAGE_RUNNING);
}

static void list_axes(const stage *s, const stage_access *leader, const int64_t *extents, thread_box *box) {
    for (int a = s->axis_count - 1; a >= 0; a--) {
        if (!takes_threads(s, a)) continue;
        int at = box->count++;
        for (; at > 0; at--) {
            int before = box->digits[at - 1].axis;
            if (extents[a] == 1 || (extents[before] > 1 && distance(leader, before) <= distance(leader, a))) break;
            box->digits[at] = box->digits[at - 1];
        }
        box->digits[at] = (struct thread_digit){(uint16_t)a, 1};
    }
}

/* A map may read along another axis than it writes. That one comes second, so that a warp covers a patch. */
static bool bring_crossing_axis(const stage *s, const stage_access *leader, const int64_t *extents, thread_box *box) {
    for (const stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++) {
        if (s->kind != STAGE_MAP || box->count < 2 || llabs(x->index.stride[box->digits[0].axis]) <= 2 ||
            2 * weight_of(s, x, extents) < weight_of(s, leader, extents))
            continue;
        for (int d = 1; d < box->count; d++) {
            struct thread_digit crossing = box->digits[d];
            if (distance(x, crossing.axis) != 1 || extents[crossing.axis] == 1) continue;
            for (; d > 1; d--) box->digits[d] = box->digits[d - 1];
            box->digits[1] = crossing;
            return true;
        }
    }
    return false;
}

static int lanes_for(const target *t, const stage *s, const stage_access *leader, const int64_t *extents, int a) {
    int64_t whole[MAX_AXES];
    whole_extents(s, whole);
    int lanes = GPU_WIDEST_LOAD_BYTES / (int)max64(4, s->element_bytes);
    const axis *first = &s->axes[a];
    bool is_large = points_in(s, whole, ~0U) >= GPU_POINTS_WORTH_LANES &&
                    points_in(s, extents, ~0U) >= lanes * GPU_BLOCK_THREADS / 2.0;
    bool is_even = first->extent % lanes == 0 && extents[a] % lanes == 0 &&
                   !(is_limited(first) && first->kind != AXIS_OUTPUT && first->limit.times % lanes);
    bool pays = t->chaos ? t->chaos % 7 != 0 : is_large && s->cycles <= LONGEST_EXPRESSION_IN_LANES;
    return s->kind <= STAGE_REDUCE && leader->index.stride[a] == 1 && is_even && pays ? lanes : 1;
}

typedef struct spreading {
    const stage *stage;
    thread_box *box;
    int64_t places[MAX_AXES]; /* for each digit: the steps that one thread alone would take */
    int threads;
} spreading;

static bool is_output(const spreading *x, int d) { return x->stage->axes[x->box->digits[d].axis].kind == AXIS_OUTPUT; }

static void grow(spreading *x, int d, int64_t most) {
    uint16_t *own = &x->box->digits[d].threads;
    while (*own < min64(most, x->places[d]) && box_threads(x->box) < x->threads) *own *= 2;
}

/* The first warp follows memory. Further threads take other results, and only then share the terms of each. */
static void hand_out(spreading *x, bool is_transposed, int fewest_terms) {
    thread_box *box = x->box;
    for (int d = 0; d < box->count && box_threads(box) < GPU_WARP; d++) {
        bool is_long_sum = x->stage->kind == STAGE_REDUCE && x->places[d] * box->lanes >= SHORTEST_SHARED_SUM;
        if (is_output(x, d) || is_long_sum)
            grow(x, d, is_transposed && d == 0 ? TRANSPOSED_THREADS : GPU_WARP / box_threads(box));
    }

    for (int d = 1; d <= box->count; d++)
        if (is_output(x, d % box->count)) grow(x, d % box->count, INT64_MAX);

    double terms = 1;
    for (int d = 0; d < box->count; d++)
        terms *= is_output(x, d) ? 1 : (double)ceil_div(x->places[d], box->digits[d].threads);
    for (int d = 0; d < box->count; d++) {
        if (is_output(x, d)) continue;
        int before = box->digits[d].threads;
        grow(x, d, (int64_t)fmin(before * terms / fewest_terms, x->threads));
        terms = terms * before / box->digits[d].threads;
    }
}

static tile_work work_of(const spreading *x, const int64_t *extents) {
    const stage *s = x->stage;
    const thread_box *box = x->box;
    double steps = 1, rounds = 1, sharers = 1, wait = GPU_SHARED_WAIT_CYCLES;
    for (int d = 0; d < box->count; d++) {
        double own = (double)ceil_div(x->places[d], box->digits[d].threads);
        steps *= own;
        *(is_output(x, d) ? &rounds : &sharers) *= is_output(x, d) ? own : box->digits[d].threads;
    }
    EACH (read, s->accesses)
        if (read.buffer && !read.writes && !read.in_tile) wait = GPU_MEMORY_WAIT_CYCLES;

    double serial = points_in(s, extents, axes_of_kind(s, AXIS_SERIAL));
    if (s->kind == STAGE_SCATTER) steps *= serial;
    if (s->kind == STAGE_RUNNING) steps *= 2;

    double each = steps * (STEP_INSTRUCTIONS + ACCESS_INSTRUCTIONS * s->accesses.count + box->lanes * (s->cycles + 1)) +
                  rounds * EXCHANGE_INSTRUCTIONS * log2(sharers);
    double exchanging = rounds * GPU_SHARED_WAIT_CYCLES * log2(sharers);
    return (tile_work){each * fmax(GPU_WARP, box_threads(box)), wait * (3 + steps) / 4 + 2 * each + exchanging};
}

/* All threads take part in each pass of the network. */
static tile_work sorting_work(const target *t, const stage *s, const int64_t *extents) {
    unsigned serial = axes_of_kind(s, AXIS_SERIAL);
    double length = (double)extents[__builtin_ctz(serial)], room = (double)extents[31 - __builtin_clz(serial)];
    double passes = fmax(1, 2 * length / room - 1) * (1 + log2(room) * (log2(room) + 1) / 2);
    double steps = ceil(points_in(s, extents, axes_of_kind(s, AXIS_OUTPUT)) * room / 2 / block_threads(t));
    return (tile_work){passes * steps * 4 * STEP_INSTRUCTIONS * block_threads(t),
                       passes * steps * GPU_MEMORY_WAIT_CYCLES / 2};
}

tile_work spread_threads(const target *t, const stage *s, const int64_t *extents, thread_box *box) {
    *box = (thread_box){.lanes = 1};
    if (s->kind == STAGE_SORT) return sorting_work(t, s, extents);

    const stage_access *leader = leading_access(s, extents);
    list_axes(s, leader, extents, box);
    bool is_transposed = bring_crossing_axis(s, leader, extents, box);
    if (box->count && !is_transposed) box->lanes = lanes_for(t, s, leader, extents, box->digits[0].axis);

    spreading x = {s, box, .threads = block_threads(t)};
    for (int d = 0; d < box->count; d++) x.places[d] = extents[box->digits[d].axis] / (d ? 1 : box->lanes);
    hand_out(&x, is_transposed, t->chaos ? 1 : FEWEST_OWN_TERMS);
    return work_of(&x, extents);
}

/* A destination gets its terms in order and with no atomics, so each owner looks at every index. That is quick next to
 * adding to memory, which waits for the term before. */
void add_owners(const target *t, stage *s) {
    enum { MOST_OWNERS = 64, TERMS_FOR_EACH = 16, THREADS_THAT_FILL_A_GPU = 1 << 17 };
    int64_t extents[MAX_AXES], destinations = 1;
    whole_extents(s, extents);
    for (int a = 0; a < s->axis_count; a++)
        if (s->axes[a].kind == AXIS_DYNAMIC && stage_store(s)->stride[a]) destinations = extents[a];

    double terms = points_in(s, extents, axes_of_kind(s, AXIS_SERIAL));
    double room = THREADS_THAT_FILL_A_GPU / points_in(s, extents, axes_of_kind(s, AXIS_OUTPUT));
    double wanted = t->chaos ? (double)(t->chaos % 5) : fmin(fmin(MOST_OWNERS, terms / TERMS_FOR_EACH), room);
    int64_t owners = power_above(min64((int64_t)wanted, destinations));
    if (owners > 1 && s->axis_count < MAX_AXES) s->axes[s->axis_count++] = new_axis(owners, AXIS_OUTPUT);
}
