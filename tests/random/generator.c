#include "tests/random/generator.h"
#include <stdio.h>

static const step_kind *const tables[] = {core_steps,      op_steps,     nn_steps,
                                          transform_steps, update_steps, quantized_steps};

int draw(generator *gen, int below) { return below > 0 ? (int)(next_random(&gen->state) % (uint64_t)below) : 0; }

int64_t draw_size(generator *gen) {
    static const int sizes[] = {1, 1, 2,  2,  3,  3,  4,  4,  4,  5,  6,  6,  7, 8,
                                8, 9, 12, 15, 16, 16, 17, 24, 31, 32, 33, 48, 70};
    int size = draw(gen, 150) ? sizes[draw(gen, COUNT_OF(sizes))] : 0;
    return gen->large && draw(gen, 2) ? 4 * size + draw(gen, 2) : size;
}

kn_value draw_value(generator *gen) { return gen->values[gen->count - 1 - draw(gen, draw(gen, 2) ? gen->count : 1)]; }

kn_value fresh_input(generator *gen, kn_dtype dtype, kn_shape shape) {
    char name[16];
    if (gen->graph->inputs.count >= MOST_TENSORS) return kn_ones(gen->graph, dtype, shape);
    snprintf(name, sizeof name, "x%d", gen->graph->inputs.count);
    return kn_input(gen->graph, name, dtype, shape);
}

kn_value draw_shaped(generator *gen, kn_shape shape) {
    char name[16];
    snprintf(name, sizeof name, "p%d", gen->graph->variables.count);
    for (int tries = 0; tries < 3; tries++) {
        kn_value x = draw_value(gen);
        if (x->size == kn_shape_size(shape)) return kn_reshape(x, shape);
    }
    if (draw(gen, 3) || gen->graph->variables.count > 24) return fresh_input(gen, gen->real, shape);
    kn_value initial = kn_uniform(gen->graph, gen->real, shape, -1, 1);
    return draw(gen, 3) ? kn_parameter(name, initial) : kn_state(name, initial);
}

kn_value draw_partner(generator *gen, kn_shape shape) {
    for (int tries = 0; tries < 4; tries++) {
        kn_value x = draw_value(gen);
        bool fits = x->rank <= shape.rank;
        for (int back = 1; fits && back <= x->rank; back++)
            fits = kn_dim(x, -back) == 1 || kn_dim(x, -back) == shape.dims[shape.rank - back];
        if (fits) return x;
    }
    for (int d = 0; d < shape.rank; d++)
        if (!draw(gen, 3)) shape.dims[d] = 1;
    return draw_shaped(gen, shape);
}

static const step_kind *draw_kind(generator *gen) {
    const step_kind *chosen = NULL;
    for (int t = 0, total = 0; t < COUNT_OF(tables); t++)
        for (const step_kind *kind = tables[t]; kind->name; kind++)
            if (draw(gen, total += kind->weight) < kind->weight) chosen = kind;
    return chosen;
}

static int64_t largest_size(const generator *gen) { return gen->large ? 10 * LARGEST_VALUE : LARGEST_VALUE; }

kn_value random_step(generator *gen, kn_value x) {
    for (int tries = 0; tries < 4; tries++) {
        kn_value y = draw_kind(gen)->apply(gen, x);
        if (y && y->size <= largest_size(gen) && y->rank <= 5) return y;
    }
    return x;
}

kn_graph *generate_graph(uint64_t seed, uint32_t kept, kn_dtype *real) {
    generator gen = {.graph = kn_graph_new(),
                     .state = seed,
                     .large = has_large_values(seed),
                     .rounds_products = has_bf16_products(seed)};
    *real = gen.real = draw(&gen, 2) && !gen.rounds_products ? KN_F32 : KN_F64;
    kn_shape shape = {.rank = 1 + draw(&gen, 4)};
    do
        for (int d = 0; d < shape.rank; d++) shape.dims[d] = draw_size(&gen);
    while (kn_shape_size(shape) > largest_size(&gen) / 3);
    gen.values[gen.count++] = fresh_input(&gen, gen.real, shape);
    uint64_t seeds = next_random(&gen.state);
    for (int step = 0, steps = 1 + draw(&gen, MOST_STEPS); step < steps; step++) {
        gen.state = next_random(&seeds);
        if (!(kept >> step & 1)) continue;
        kn_value y = random_step(&gen, draw_value(&gen));
        gen.values[gen.count++] = y;
        char name[16];
        snprintf(name, sizeof name, "y%d", step);
        if (!draw(&gen, 6)) kn_output(name, y);
    }
    kn_output("last", gen.values[gen.count - 1]);
    return gen.graph;
}
