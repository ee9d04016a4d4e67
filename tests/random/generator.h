/* Random graphs. A graph is a list of steps, each with a seed of its own, so that dropping steps shrinks it. */
#pragma once
#include "ir/graph/build.h"
#include "tests/support/harness.h"

enum { MOST_STEPS = 24, MOST_VALUES = 128, LARGEST_VALUE = 6000 /* elements */ };

typedef struct generator {
    kn_graph *graph;
    kn_dtype real; /* f32 or f64, for the whole graph */
    uint64_t state;
    int depth; /* of the bodies being built */
    bool large, rounds_products;
    int count;
    kn_value values[MOST_VALUES]; /* all of type `real`, and of moderate size */
} generator;

/* A step makes a new value of type `real` from x, or returns NULL if x does not suit it. */
typedef struct step_kind {
    const char *name;
    int weight;
    kn_value (*apply)(generator *gen, kn_value x);
} step_kind;

/* Each table ends with a row of zeros. */
extern const step_kind core_steps[], op_steps[], nn_steps[], transform_steps[], update_steps[], quantized_steps[];

int draw(generator *gen, int below);
int64_t draw_size(generator *gen);
kn_value draw_value(generator *gen);
/* An input of any type; integers will be 0 to 2. Inside a body it is captured. */
kn_value fresh_input(generator *gen, kn_dtype dtype, kn_shape shape);
/* An earlier value that broadcasts to the shape, or a new input that does. */
kn_value draw_partner(generator *gen, kn_shape shape);
/* A value of exactly that shape: an input, a parameter, or an earlier value. */
kn_value draw_shaped(generator *gen, kn_shape shape);
/* Applies a random step to x; x itself if none suited. */
kn_value random_step(generator *gen, kn_value x);

/* These graphs are large enough for real tiles and threads. */
static inline bool has_large_values(uint64_t seed) { return seed % 16 == 15; }
/* These are compiled with bf16 products. They are in f64, but for products of values that bf16 holds exactly. */
static inline bool has_bf16_products(uint64_t seed) { return seed % 9 == 4; }
/* The graph of `seed`, with only the steps whose bits are set in `kept`. */
kn_graph *generate_graph(uint64_t seed, uint32_t kept, kn_dtype *real);
