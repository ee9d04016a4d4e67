/* Turns each argsort into sorts of plain integers. A word holds an element's key above its position, so words are all
 * different, and their order is the stable one. Where only one end of the order is used, only that end is found. */
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"
#include <math.h>

enum { POSITION_BITS = 32 };

/* ---- Sorting integers, along the last axis ---- */

static int64_t length_of(const ir_node *x) { return x->shape[x->rank - 1]; }
static ir_node *part_of(ir_node *x, int64_t start, int64_t count) { return ir_slice(x, x->rank - 1, start, count, 1); }
static ir_node *taken(ir_node *x, ir_node *positions) { return ir_gather(x, positions, x->rank - 1); }
static ir_node *positions_in(ir_node *x) { return ir_iota(x->graph, KN_I64, ir_dims_of(x), x->rank - 1); }

/* Whole blocks, or a power of two below one. */
static int64_t room_for(const target *t, int64_t count) {
    int64_t block = t->chaos ? 4 << t->chaos % 3 : SORTED_BLOCK;
    while (block > 1 && block / 2 >= count) block /= 2;
    return round_up(count, block);
}

static ir_node *sort_node(ir_node *words, int64_t count, int64_t room) {
    ir_node sort = {.op = IR_LEAST, .operand_count = 1, .operands = &words, .attr_count = 2};
    sort.attrs = (int64_t[]){count, room};
    return part_of(ir_add(words->graph, &sort), 0, count);
}

static ir_node *in_rows_of(ir_node *x, int64_t length) { return ir_reshape(x, IR_DIMS(x->size / length, length)); }

/* Each row's first half gets the lesser of each pair, and its second half the greater. */
static ir_node *halves_in_order(ir_node *x, bool mirrored) {
    int64_t half = length_of(x) / 2;
    ir_node *first = part_of(x, 0, half), *second = part_of(x, half, half);
    if (mirrored) second = ir_flip(second, 1);
    ir_node *lesser = ir_binary(IR_MIN, first, second);
    return ir_concat(2, (ir_node *[]){lesser, ir_binary(IR_MAX, first, second)}, 1);
}

/* One block of a GPU sorts a piece. The comparisons of a bitonic network that reach across pieces are maps, on all. */
static ir_node *sorted_across_blocks(ir_node *words, int64_t piece) {
    int64_t length = length_of(words), whole = piece;
    while (whole < length) whole *= 2;
    ir_node *largest = ir_scalar(words->graph, words->dtype, scalar_highest(words->dtype));
    ir_node *x = sort_node(in_rows_of(ir_pad(words, words->rank - 1, 0, whole - length, largest), piece), piece, piece);

    for (int64_t run = 2 * piece; run <= whole; run *= 2) {
        for (int64_t span = run; span > piece; span /= 2) x = halves_in_order(in_rows_of(x, span), span == run);
        x = sort_node(in_rows_of(x, piece), piece, piece);
    }
    return part_of(ir_reshape(x, ir_dims_with(ir_dims_of(words), words->rank - 1, whole)), 0, length);
}

typedef struct sorter {
    const target *target;
    bool descends;
    int position_bits;
    ir_node *existing; /* if not NULL, only so many elements need sorting, since the others follow them as they are */
} sorter;

static ir_node *only_existing(const sorter *s, ir_node *x) {
    return s->existing ? hinted(x, x->rank - 1, ir_with(IR_MIN, s->existing, (double)length_of(x))) : x;
}

/* The `count` least of each row, in order. A selection keeps as many again as candidates. */
static ir_node *least(const sorter *s, ir_node *words, int64_t count) {
    const target *t = s->target;
    int axis = words->rank - 1;
    ir_node *highest = ir_scalar(words->graph, KN_I64, scalar_highest(KN_I64));
    words = s->existing ? only_existing(s, masked(words, axis, s->existing, highest)) : hinted(words, axis, NULL);
    if (count == 1) return ir_reduce(IR_MIN, words, 1U << axis);

    int64_t block = t->chaos ? 0
                    : t->gpu ? GPU_SORTED_BLOCK
                             : SORTED_BLOCK,
            room = room_for(t, max64(2 * count, block));
    if (2 * room >= length_of(words)) room = room_for(t, length_of(words));
    if (t->gpu && room > max64(8, 4 * block) && words->size && !words->lengths)
        return part_of(sorted_across_blocks(words, max64(4, block)), 0, count);
    return only_existing(s, sort_node(words, count, room));
}

/* ---- Keys ---- */

/* Signed integers of 32 or 64 bits in the order of x's elements. Both zeros get one key, and every NaN the largest. */
static ir_node *ascending_keys(ir_node *x) {
    kn_dtype type = dtype_bits(x->dtype) > 32 ? KN_I64 : KN_I32;
    uint64_t highest = scalar_highest(type).u;
    if (!dtype_is_float(x->dtype)) {
        ir_node *keys = ir_cast(x, type);
        return x->dtype == KN_U32 || x->dtype == KN_U64 ? ir_binary(IR_XOR, keys, ir_like_bits(keys, ~highest)) : keys;
    }

    ir_node *bits = ir_bitcast(ir_with(IR_ADD, x, 0), type), *largest = ir_like_bits(bits, highest);
    ir_node *mirror = ir_binary(IR_AND, ir_with(IR_SHR, bits, dtype_bits(type) - 1), largest);
    return ir_select(ir_binary(IR_NE, x, x), largest, ir_binary(IR_XOR, bits, mirror));
}

static ir_node *keys_of(const sorter *s, ir_node *x) {
    return s->descends ? ir_unary(IR_NOT, ascending_keys(x)) : ascending_keys(x);
}

static bool fits_a_word(const sorter *s, const ir_node *x) {
    return max64(32, dtype_bits(x->dtype)) + s->position_bits <= 64;
}

static ir_node *words_of(const sorter *s, ir_node *keys, ir_node *positions) {
    return ir_binary(IR_OR, ir_with(IR_SHL, ir_cast(keys, KN_I64), s->position_bits), positions);
}

static ir_node *positions_of(const sorter *s, ir_node *words) {
    return ir_binary(IR_AND, words, ir_like_bits(words, (UINT64_C(1) << s->position_bits) - 1));
}

/* ---- Keys that fit a word ---- */

/* Tasks share out rows, so a few long ones are cut into pieces, whose winners then meet. */
static int64_t pieces_in_row(const sorter *s, const ir_node *x, int64_t count) {
    int64_t length = length_of(x), shortest = s->target->chaos ? 4 * count : max64(SHORTEST_PIECE, 256 * count);
    int64_t wanted = s->target->chaos ? 3 : MOST_PARTIALS / (x->size / length);
    if (s->target->gpu && !s->target->chaos) {
        shortest = max64(GPU_SORTED_BLOCK, 16 * count);
        wanted = (int64_t)GPU_PROCESSORS / (x->size / length);
    }
    return count == 1 || x->rank == IR_MAX_RANK || s->existing ? 1 : min64(wanted, length / shortest);
}

static ir_node *in_pieces(ir_node *x, int64_t pieces) {
    int64_t each = length_of(x) / pieces;
    ir_dims shape = ir_dims_insert(ir_dims_with(ir_dims_of(x), x->rank - 1, pieces), x->rank, each);
    return ir_reshape(part_of(x, 0, pieces * each), shape);
}

static ir_node *first_by_words(const sorter *s, ir_node *x, int64_t count) {
    int64_t pieces = pieces_in_row(s, x, count);
    ir_node *positions = positions_in(x);
    if (pieces < 2) return positions_of(s, least(s, words_of(s, keys_of(s, x), positions), count));

    int64_t left = length_of(x) % pieces, start = length_of(x) - left;
    ir_node *words = words_of(s, keys_of(s, in_pieces(x, pieces)), in_pieces(positions, pieces));
    ir_node *finalists[2] = {
        ir_reshape(least(s, words, count), ir_dims_with(ir_dims_of(x), x->rank - 1, pieces * count))};
    if (left) finalists[1] = words_of(s, keys_of(s, part_of(x, start, left)), part_of(positions, start, left));
    return positions_of(s, least(s, ir_concat(left ? 2 : 1, finalists, x->rank - 1), count));
}

/* ---- Wider keys ---- */

/* A stable sort by each digit in turn, from the lowest. Only the highest has a sign. */
static ir_node *order_by_digits(const sorter *s, ir_node *keys) {
    ir_node *order = NULL;
    for (int shift = 0, width = 64 - s->position_bits; shift < 64; shift += width) {
        ir_node *digit = ir_with(IR_SHR, order ? taken(keys, order) : keys, shift);
        ir_node *words = words_of(s, digit, positions_in(keys));
        if (shift + width < 64) words = ir_binary(IR_XOR, words, ir_like_bits(words, UINT64_C(1) << 63));

        ir_node *step = positions_of(s, least(s, words, length_of(keys)));
        order = order ? taken(order, step) : step;
    }
    return order;
}

/* The last key that is wanted tells the winners: all below it, and the first of its equals. */
static ir_node *first_by_digits(const sorter *s, ir_node *x, int64_t count) {
    ir_node *keys = ir_cast(keys_of(s, x), KN_I64);
    if (count == length_of(x)) return order_by_digits(s, keys);

    ir_node *last = part_of(least(s, keys, count), count - 1, 1);
    if (s->existing) /* all win if they are too few */
        last = ir_select(ir_broadcast(ir_with(IR_LT, s->existing, (double)count), ir_dims_of(last)),
                         ir_like_bits(last, scalar_highest(KN_I64).u), last);
    last = ir_broadcast(last, ir_dims_of(keys));
    ir_node *standing =
        ir_binary(IR_ADD, ir_cast(ir_binary(IR_LE, last, keys), KN_I64), ir_cast(ir_binary(IR_LT, last, keys), KN_I64));
    ir_node *winners = positions_of(s, least(s, words_of(s, standing, positions_in(keys)), count));
    return count == 1 ? winners : taken(winners, order_by_digits(s, taken(keys, winners)));
}

/* ---- The pass ---- */

typedef struct span {
    int64_t first, last;
} span;

typedef struct search {
    const target *target;
    ir_map seen, used; /* for each argsort, the span of its last axis that is read */
} search;

static void note_use(search *s, const ir_node *sort, const ir_node *reader) {
    if (sort->op != IR_ARGSORT) return;
    int axis = sort->rank - 1;
    span own = {0, length_of(sort) - 1};
    if (reader && reader->op == IR_SLICE) {
        int64_t start = reader->attrs[axis], end = start + reader->attrs[sort->rank + axis] * (length_of(reader) - 1);
        own = (span){min64(start, end), max64(start, end)};
    }

    const span *known = ir_map_get(&s->used, sort);
    if (known) own = (span){min64(own.first, known->first), max64(own.last, known->last)};
    ir_map_put(&s->used, sort, arena_copy(s->used.arena, &own, sizeof own));
}

static void find_uses(search *s, int count, ir_node *const *roots) {
    ir_list nodes = ir_walk(s->seen.arena, count, roots, &s->seen);
    for (int i = 0; i < count; i++) note_use(s, roots[i], NULL);
    EACH (n, nodes) ir_map_put(&s->seen, n, n);
    EACH (n, nodes) {
        for (int i = 0; i < n->operand_count; i++) note_use(s, n->operands[i], n);
        for (int b = 0; b < 2 && n->bodies[b]; b++) find_uses(s, n->bodies[b]->result_count, n->bodies[b]->results);
    }
}

/* Two flips cancel, so that a descending sort reads its operand forwards. */
static ir_node *reversed(ir_node *x) {
    int axis = x->rank - 1;
    return x->op == IR_SLICE && ir_flip(x->operands[0], axis) == x ? x->operands[0] : ir_flip(x, axis);
}

static bool goes_last(const sorter *s, const ir_node *fill) {
    scalar value;
    if (!ir_is_splat(fill, &value)) return false;
    if (dtype_is_float(fill->dtype)) return s->descends ? value.f == -INFINITY : isnan(value.f);
    return value.u == (s->descends ? scalar_lowest : scalar_highest)(fill->dtype).u;
}

static const ir_node *unspread(const ir_node *x) {
    while (x->op == IR_BROADCAST || x->op == IR_HINT) x = x->operands[0];
    return x;
}

/* The i64 length from which on x has a value that goes last: by a mask, or as ir_filled_up spells one. Else NULL. */
static ir_node *existing_in(const sorter *s, const ir_node *x) {
    int axis = x->rank - 1;
    while (x->op == IR_HINT) x = x->operands[0];
    if (s->target->gpu || !x->graph->has_lengths || (x->op != IR_MASKED && x->op != IR_SELECT) ||
        !goes_last(s, x->operands[2]))
        return NULL;
    if (x->op == IR_MASKED) return x->attrs[0] == axis ? x->operands[1] : NULL;

    const ir_node *test = unspread(x->operands[0]);
    if (test->op != IR_LT || test->shape[axis] != x->shape[axis]) return NULL;
    const ir_node *places = unspread(test->operands[0]), *end = unspread(test->operands[1]);
    bool counts = (places->op == IR_RESHAPE ? places->operands[0] : places)->op == IR_IOTA &&
                  places->size == x->shape[axis] && places->shape[places->rank - 1] == places->size;
    if (!counts || end->size != 1 || (end->dtype != KN_I32 && end->dtype != KN_I64)) return NULL;
    return ir_cast(ir_reshape((ir_node *)end, IR_NO_DIMS), KN_I64);
}

static ir_node *first_in_order(sorter *s, ir_node *x, int64_t count) {
    s->existing = existing_in(s, x);
    ir_node *order = (fits_a_word(s, x) ? first_by_words : first_by_digits)(s, only_existing(s, x), count);
    if (!s->existing) return order;

    ir_node *places = positions_in(order),
            *was_sorted = ir_binary(IR_LT, places, ir_broadcast(s->existing, ir_dims_of(order)));
    return ir_select(was_sorted, hinted(order, order->rank - 1, NULL), places);
}

/* The end of an ascending order is the start of the descending order of the reversed elements. Zeros stand for what
 * is not read, and the simplifier drops them. */
static ir_node *rule(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    const search *found = r->context;
    const span *used = ir_map_get(&found->used, old);
    if (!used) return NULL;
    ir_node *x = described->operands[0];
    int axis = x->rank - 1;
    int64_t length = length_of(x), head = used->last + 1, tail = length - used->first;

    sorter s = {found->target, head == tail ? x->op == IR_SLICE && x->attrs[x->rank + axis] < 0 : tail < head,
                .position_bits = POSITION_BITS};
    while (length >> s.position_bits) s.position_bits++;
    int64_t count = min64(head, tail);
    ir_node *order = first_in_order(&s, s.descends ? reversed(x) : x, count);

    if (!s.descends) return ir_pad_zeros(order, axis, 0, length - count);
    order = ir_binary(IR_SUB, ir_like(order, (double)(length - 1)), order);
    return ir_pad_zeros(ir_flip(order, axis), axis, length - count, 0);
}

void expand_sorts(ir_graph *g, const target *t) {
    search s = {t, {.arena = &g->scratch}, {.arena = &g->scratch}};
    ir_list roots = ir_roots(&g->scratch, g);
    find_uses(&s, roots.count, roots.items);
    if (!s.used.count) return;
    ir_rewrite_graph(g, rule, &s);
    simplify_graph(g, NULL);
}
