/* A product in tiles of registers. The block evaluates a few terms of both factors into shared memory, from where each
 * thread multiplies its rows by its columns. The next terms are on their way meanwhile.
 *
 * A thread's results are interleaved with its neighbours', so that stores coalesce. In shared memory its factors lie
 * together instead, so that it loads them as vectors. */
#include "passes/gpu/lower/threads.h"

enum { MOST_OWN = 8, MOST_LOADS = 8, TERMS_WRITTEN_OUT = 4 };

typedef struct side {
    const struct axis_list *axes;
    int size, own, threads, lanes, pitch; /* size = own * threads */
    bool loads_along_depth;
    lir_value count, start, place; /* the last is the thread's, below `threads` */
    lir_value staged;
} side;

typedef struct product {
    nest *nest;
    lir_function *f;
    const struct axis_list *depth;
    int terms, threads;
    kn_dtype dtype;
    side sides[2];
    int columns; /* a side */
    lir_value term_count;
    lir_value sums[MOST_OWN][MOST_OWN]; /* by row, then column */
} product;

/* What a thread has loaded of one factor. */
typedef struct fetched {
    int count;
    struct element {
        lir_value value, slot;
        lir_value is_term, is_own; /* or 0: it lies within the depth; no other thread has it too */
    } at[MOST_LOADS];
} fetched;

static bool is_whole(const lir_function *f, lir_value count, int step) {
    int64_t known;
    return lir_is_integer(f, count, &known) && known % step == 0;
}

/* An index that may be evaluated: beyond the count, the last. */
static lir_value within(lir_function *f, lir_value index, lir_value count, int step) {
    return is_whole(f, count, step) ? index : lir_min(f, index, lir_with(f, LIR_SUB, count, 1));
}

static lir_value scaled_sum(lir_function *f, lir_value x, int factor, lir_value more) {
    return plus(f, lir_with(f, LIR_MUL, x, factor), more);
}

/* Both are of the form (group * a + b) * c + d, with b and d exchanged. */
static lir_value swapped_digits(lir_function *f, lir_value number, int low, int middle) {
    lir_value lowest = take_digit(f, &number, lir_index(f, low)), next = take_digit(f, &number, lir_index(f, middle));
    return scaled_sum(f, scaled_sum(f, number, low, lowest), middle, next);
}

static lir_value slot_of_index(lir_function *f, const side *x, lir_value index) {
    return swapped_digits(f, index, x->threads, x->lanes);
}

static lir_value index_of_slot(lir_function *f, const side *x, lir_value slot) {
    return swapped_digits(f, slot, x->lanes, x->threads);
}

/* ---- Loading ---- */

static fetched fetch(product *p, int which, lir_value first_term) {
    lir_function *f = p->f;
    nest *n = p->nest;
    const side *x = &p->sides[which];
    int across = x->loads_along_depth ? p->terms : x->size, down = x->size * p->terms / across;
    lir_value thread = thread_number(f, n->stage->kernel), low = take_digit(f, &thread, lir_index(f, across));

    fetched all = {(int)max64(1, x->size * p->terms / p->threads), {{0}}};
    for (int i = 0; i < all.count; i++) {
        lir_value high = lir_with_bits(f, LIR_ADD, thread, (int64_t)i * (p->threads / across));
        if (across * down < p->threads) {
            all.at[i].is_own = lir_with(f, LIR_LT, high, down);
            high = lir_remainder(f, high, down);
        }
        lir_value term = x->loads_along_depth ? low : high,
                  index = x->loads_along_depth ? index_of_slot(f, x, high) : low;
        all.at[i].slot = scaled_sum(f, term, x->pitch, x->loads_along_depth ? high : slot_of_index(f, x, low));

        term = plus(f, first_term, term);
        if (!is_whole(f, p->term_count, p->terms)) all.at[i].is_term = lir_binary(f, LIR_LT, term, p->term_count);
        if (!i || x->loads_along_depth) bind_flat(n, x->axes, within(f, plus(f, x->start, index), x->count, x->size));
        if (!i || !x->loads_along_depth) bind_flat(n, p->depth, within(f, term, p->term_count, p->terms));
        all.at[i].value = evaluate(n, stage_factor(n->stage, which));
    }

    bind_flat(n, x->axes, 0);
    bind_flat(n, p->depth, 0);
    forget_values(n);
    return all;
}

/* Terms beyond the last are 0 in both factors. */
static void stage_in_shared(const product *p, const fetched *both_factors) {
    lir_function *f = p->f;
    for (int which = 0; which < 2; which++)
        for (int i = 0; i < both_factors[which].count; i++) {
            struct element own = both_factors[which].at[i];
            if (own.is_term) own.value = lir_select(f, own.is_term, own.value, lir_number(f, p->dtype, 0));
            only_if(f, own.is_own);
            lir_store(f, lir_offset(f, p->sides[which].staged, own.slot, p->dtype), own.value, 0);
            end_only_if(f, own.is_own);
        }
    barrier(f);
}

/* ---- Multiplying ---- */

static void load_own(const product *p, const side *x, lir_value term, lir_value *values) {
    lir_function *f = p->f;
    lir_value first = scaled_sum(f, term, x->pitch, lir_with(f, LIR_MUL, x->place, x->lanes));
    for (int i = 0; i < x->own; i += x->lanes) {
        lir_value at = lir_at(f, lir_offset(f, x->staged, first, p->dtype), (int64_t)i * x->threads, p->dtype);
        lir_value vector = lir_load(f, at, p->dtype, x->lanes, 0);
        lir_align_last(f, min64(x->lanes * (int64_t)kn_dtype_size(p->dtype), GPU_WIDEST_LOAD_BYTES));
        for (int lane = 0; lane < x->lanes; lane++) values[i + lane] = lir_pick(f, vector, lane, 1, 1);
    }
}

static void multiply_staged(const product *p) {
    lir_function *f = p->f;
    const side *rows = &p->sides[!p->columns], *columns = &p->sides[p->columns];
    int written_out = (int)min64(p->terms, TERMS_WRITTEN_OUT);
    lir_value first = lir_for_some(f, LIR_REDUCTION, lir_index(f, 0), lir_index(f, p->terms), written_out);
    for (int i = 0; i < written_out; i++) {
        lir_value term = lir_with(f, LIR_ADD, first, i), of_rows[MOST_OWN], of_columns[MOST_OWN];
        load_own(p, rows, term, of_rows);
        load_own(p, columns, term, of_columns);
        for (int r = 0; r < rows->own; r++)
            for (int c = 0; c < columns->own; c++)
                lir_set(f, p->sums[r][c], lir_multiply_add(f, of_rows[r], of_columns[c], lir_get(f, p->sums[r][c])));
    }
    lir_end(f);
    barrier(f);
}

/* A round loads its terms, and multiplies those of the round before while it waits. One more round ends the last. */
static void sum_over_depth(product *p, bool looks_ahead) {
    lir_function *f = p->f;
    lir_value zero = lir_index(f, 0), end = lir_with(f, LIR_ADD, p->term_count, looks_ahead ? p->terms : 0);
    lir_value first = lir_for_some(f, LIR_REDUCTION, zero, end, p->terms);
    lir_value loaded = looks_ahead ? lir_select(f, lir_binary(f, LIR_LT, first, p->term_count), first, zero) : first;
    fetched factors[2] = {fetch(p, 0, loaded)};
    factors[1] = fetch(p, 1, loaded);

    if (looks_ahead) {
        lir_if(f, lir_binary(f, LIR_LT, zero, first));
        multiply_staged(p);
        lir_end(f);
    }
    stage_in_shared(p, factors);
    if (!looks_ahead) multiply_staged(p);
    lir_end(f);
}

/* ---- Storing ---- */

/* Binds the side's axes to one of the thread's results, and returns whether that exists. */
static lir_value bind_own(const product *p, const side *x, lir_value number) {
    lir_function *f = p->f;
    lir_value index = plus(f, x->start, scaled_sum(f, number, x->threads, x->place));
    bind_flat(p->nest, x->axes, index);
    return is_whole(f, x->count, x->size) ? 0 : lir_binary(f, LIR_LT, index, x->count);
}

/* Each row moves up into the first row's registers, so that the epilogue has code for one. */
static void store_sums(const product *p) {
    lir_function *f = p->f;
    const side *rows = &p->sides[!p->columns], *columns = &p->sides[p->columns];
    lir_value has_row = bind_own(p, rows, lir_for_some(f, LIR_PARALLEL, lir_index(f, 0), lir_index(f, rows->own), 1));
    for (int c = 0; c < columns->own; c++) {
        lir_value exists = both(f, has_row, bind_own(p, columns, lir_index(f, c)));
        only_if(f, exists);
        store_result(p->nest, with_epilogue(p->nest, lir_get(f, p->sums[0][c])));
        end_only_if(f, exists);
        for (int r = 1; r < rows->own; r++) lir_set(f, p->sums[r - 1][c], lir_get(f, p->sums[r][c]));
    }
    lir_end(f);
    for (int which = 0; which < 2; which++) bind_flat(p->nest, p->sides[which].axes, 0);
}

static side describe_side(const nest *n, const matrix_axes *m, int which) {
    const block_tile *tile = &n->stage->tile;
    int size = tile->sides[which], own = tile->own[which];
    lir_value staged =
        lir_at(n->f, exchange_area(n), which ? tile->depth * staged_pitch(tile, 0) : 0, sum_type(n->stage));
    return (side){&m->sides[which],
                  size,
                  own,
                  size / own,
                  (int)min64(own, 4),
                  staged_pitch(tile, which),
                  m->loads_along_depth[which],
                  flat_count(n, &m->sides[which]),
                  .staged = staged};
}

void spread_product(nest *n) {
    lir_function *f = n->f;
    const stage *s = n->stage;
    matrix_axes m = axes_as_matrices(f->arena, s);
    product p = {n, f, &m.depth, s->tile.depth, s->kernel->threads, sum_type(s), .columns = m.column_side};
    for (int which = 0; which < 2; which++) p.sides[which] = describe_side(n, &m, which);
    side *rows = &p.sides[!p.columns], *columns = &p.sides[p.columns];
    rows->place = thread_number(f, s->kernel);
    columns->place = take_digit(f, &rows->place, lir_index(f, columns->threads));
    p.term_count = flat_count(n, p.depth);

    int64_t most_terms = 1;
    for (int i = 0; i < m.depth.count; i++) most_terms *= n->ranges[m.depth.at[i]].most;

    lir_value zero = lir_index(f, 0);
    bind_flat(n, &m.batch, lir_for_some(f, LIR_PARALLEL, zero, flat_count(n, &m.batch), 1));
    rows->start = lir_for_some(f, LIR_PARALLEL, zero, rows->count, rows->size);
    columns->start = lir_for_some(f, LIR_PARALLEL, zero, columns->count, columns->size);
    for (int i = 0; i < rows->own * columns->own; i++)
        p.sums[i / columns->own][i % columns->own] =
            lir_variable(f, lir_constant(f, p.dtype, ir_identity(IR_ADD, p.dtype)));

    sum_over_depth(&p, most_terms > 2 * (int64_t)p.terms);
    store_sums(&p);
    for (int loop = 0; loop < 3; loop++) lir_end(f);
}
