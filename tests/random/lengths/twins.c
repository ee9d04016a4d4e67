#include "tests/random/lengths/twins.h"
#include "ir/graph/lengths/lengths.h"
#include <stdio.h>
#include <stdlib.h>

enum { MOST_INPUTS = 60, MOST_VARIABLES = 12, MOST_TWIN_STEPS = 14, HIGHEST_RANK = 4 };

int64_t recall(builder *b, int64_t answer) {
    if (ir_failed(b->gen.graph)) return answer;
    if (b->place == TAPE_ROOM) abort();
    if (!b->exact) b->tape->at[b->tape->count++] = answer;
    return b->tape->at[b->place++];
}

const char *length_name(int index) { return (const char *[LENGTH_COUNT]){"n", "m", "k"}[index]; }

/* ---- Forms ---- */

form form_of(kn_value x) {
    form f = {kn_shape_of(x), {0}};
    for (int d = 0; d < f.shape.rank; d++) f.lengths[d] = ir_length_of(x, d);
    return f;
}

static form with_axis(form f, int axis, int64_t size, kn_value length) {
    axis = (int)max64(0, axis < 0 ? axis + f.shape.rank : axis);
    f.shape.rank = (int)max64(f.shape.rank, axis + 1);
    f.shape.dims[axis] = size;
    f.lengths[axis] = length;
    return f;
}

form with_fixed_axis(form f, int axis, int64_t size) { return with_axis(f, axis, size, NULL); }

form with_axis_of(form f, int axis, kn_value x, int of) {
    return with_axis(f, axis, kn_dim(x, of), ir_length_of(x, of < 0 ? of + x->rank : of));
}

form with_own_length(builder *b, form f, int axis, int index) {
    return with_axis(f, axis, b->exact ? b->exact[index] : b->tape->bounds[index], b->lengths[index]);
}

form with_any_axis(builder *b, form f, int axis) {
    if (pick(b, 2)) return with_own_length(b, f, axis, pick(b, LENGTH_COUNT));
    return with_fixed_axis(f, axis, max64(1, draw_size(&b->gen) / (1 + pick(b, 3))));
}

/* ---- Sources ---- */

static bool is_declared(const builder *b, kn_value length) {
    for (int i = 0; i < LENGTH_COUNT; i++)
        if (length == b->lengths[i]) return true;
    return !length;
}

kn_value input_of(builder *b, kn_dtype dtype, form f) {
    kn_graph *g = b->gen.graph;
    char name[16];
    snprintf(name, sizeof name, "x%d", b->inputs);
    bool is_dense = pick(b, 3) && !b->gen.depth && !b->is_unchecked, has_room = b->inputs++ < MOST_INPUTS;
    for (int d = 0; d < f.shape.rank; d++) is_dense &= is_declared(b, f.lengths[d]);
    if (is_dense && has_room && !b->exact) return kn_input_with_lengths(g, name, dtype, f.shape, f.lengths);

    kn_value x = has_room ? kn_input(g, name, dtype, f.shape) : kn_ones(g, dtype, f.shape);
    for (int d = 0; d < f.shape.rank; d++)
        if (f.lengths[d]) x = (b->is_unchecked ? ir_with_length : kn_with_length)(x, d, f.lengths[d]);
    return x;
}

static bool same_form(kn_value x, kn_value y) {
    bool same = ir_same_shape(x, y);
    for (int d = 0; same && d < x->rank; d++) same = ir_same_length(ir_length_of(x, d), ir_length_of(y, d));
    return same;
}

kn_value value_like(builder *b, kn_value x) {
    for (int tries = 0; tries < 3; tries++) {
        kn_value y = draw_value(&b->gen);
        if (recall(b, y != x && same_form(x, y))) return y;
    }
    return input_of(b, b->gen.real, form_of(x));
}

kn_value weight_of(builder *b, form f) {
    bool is_fixed = true;
    for (int d = 0; d < f.shape.rank; d++) is_fixed &= !f.lengths[d];
    if (!recall(b, is_fixed) || !pick(b, 4) || b->variables >= MOST_VARIABLES) return input_of(b, b->gen.real, f);

    char name[16];
    snprintf(name, sizeof name, "p%d", b->variables++);
    return kn_parameter(name, kn_uniform(b->gen.graph, b->gen.real, f.shape, -1, 1));
}

/* ---- Steps ---- */

static const twin_step *draw_step(builder *b) {
    static const twin_step *const tables[] = {moving_steps, layer_steps, later_steps, function_steps, fitting_steps};
    const twin_step *chosen = NULL;
    for (int t = 0, total = 0; t < COUNT_OF(tables) - !b->is_crowded; t++)
        for (const twin_step *step = tables[t]; step->apply && (tables[t] != later_steps || b->is_later); step++)
            if (pick(b, total += step->weight) < step->weight) chosen = step;
    return chosen;
}

static void compare_sizes(builder *b, kn_value y) {
    b->has_empty_value |= !y->size;
    for (int d = 0; d < y->rank; d++) {
        int64_t bound = bound_of(b, y, d);
        if (has_length(b, y, d) ? y->shape[d] <= bound : y->shape[d] == bound) continue;
        if (bound == 1 && y->shape[d] == 0) b->lacks_an_element = true;
        b->lost_a_length |= !b->lacks_an_element;
        ir_fail(y->graph, "axis %d of %s stands for one of size %d", d, IR_TYPE(y), (int)bound);
    }
}

static int64_t largest_size(const builder *b) { return b->gen.large ? 10 * LARGEST_VALUE : LARGEST_VALUE; }

kn_value step_from(builder *b, kn_value x) {
    for (int tries = 0; tries < 4 && !ir_failed(b->gen.graph); tries++) {
        kn_value y = draw_step(b)->apply(b, x);
        if (y) compare_sizes(b, y);
        if (y && y->rank <= HIGHEST_RANK && recall(b, y->size && y->size <= largest_size(b))) return y;
    }
    return x;
}

static form first_form(builder *b) {
    form f;
    do {
        f = (form){.shape.rank = 1 + pick(b, HIGHEST_RANK)};
        for (int d = 0; d < f.shape.rank; d++) f = with_any_axis(b, f, d);
        f = with_own_length(b, f, pick(b, f.shape.rank), 0);
    } while (recall(b, kn_shape_size(f.shape) > largest_size(b) / 2));
    return f;
}

void build_twin(builder *b, uint64_t seed, uint32_t kept) {
    generator *gen = &b->gen;
    *gen = (generator){.graph = kn_graph_new(),
                       .state = seed,
                       .large = has_large_values(seed),
                       .rounds_products = has_bf16_products(seed)};
    gen->real = pick(b, 2) && !gen->rounds_products ? KN_F32 : KN_F64;
    b->is_later = seed >= FIRST_LATER_SEED;
    b->is_crowded = seed >= FIRST_CROWDED_SEED;
    kn_set_training(gen->graph, true);
    for (int i = 0; i < LENGTH_COUNT; i++) {
        b->tape->bounds[i] = 2 + draw_size(gen) / (i + 1);
        if (b->is_unchecked)
            b->lengths[i] = kn_input(gen->graph, length_name(i), KN_I64, KN_SCALAR);
        else if (!b->exact)
            b->lengths[i] = kn_length(gen->graph, length_name(i), least_length(seed), b->tape->bounds[i]);
    }

    gen->values[gen->count++] = input_of(b, gen->real, first_form(b));
    uint64_t seeds = next_random(&gen->state);
    for (int step = 0, steps = 1 + pick(b, MOST_TWIN_STEPS); step < steps; step++) {
        gen->state = next_random(&seeds);
        if (!(kept >> step & 1)) continue;
        kn_value y = step_from(b, draw_value(gen));
        gen->values[gen->count++] = y;

        char name[16];
        snprintf(name, sizeof name, "y%d", step);
        if (!pick(b, 3)) kn_output(name, y);
    }
    kn_output("last", gen->values[gen->count - 1]);
}
