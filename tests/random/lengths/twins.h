/* Random graphs with lengths, each with twins that the same calls build at exact sizes.
 *
 * The graph with lengths is built first, and notes on a tape whatever a step asks about its values. A twin gets those
 * answers instead of its own, and so makes the same choices. */
#pragma once
#include "tests/random/generator.h"

enum { LENGTH_COUNT = 3, TAPE_ROOM = 1 << 14 };

/* Lower seeds draw none of `later_steps`, so those that are kept as tests still give the same graphs. */
enum { FIRST_LATER_SEED = 21000 };

/* From this seed on, half of the steps cut, fill or pad, and most ranges start at 1, which allows for fewer masks. */
enum { FIRST_CROWDED_SEED = 100000 };
static inline int least_length(uint64_t seed) { return seed >= FIRST_CROWDED_SEED && seed % 7 > 1; }

typedef struct tape {
    int count;
    int64_t at[TAPE_ROOM];
    int64_t bounds[LENGTH_COUNT];
} tape;

typedef struct builder {
    generator gen;
    tape *tape;
    int place, inputs, variables;
    const int64_t *exact; /* a twin's sizes; NULL for the graph with lengths */
    kn_value lengths[LENGTH_COUNT];
    bool is_crowded, is_later;
    bool is_unchecked; /* the lengths have no range, as a forged file's may not */
    bool has_random_stream, has_empty_value;
    bool lacks_an_element; /* a twin's axis is empty, whose bound of 1 promises an element */
    bool lost_a_length;    /* a twin's axis has another size than the fixed one that it stands for */
} builder;

/* A shape with its lengths. A twin's has the exact sizes, and no lengths. */
typedef struct form {
    kn_shape shape;
    kn_value lengths[KN_MAX_RANK];
} form;

/* What `answer` was in the graph with lengths. */
int64_t recall(builder *b, int64_t answer);
static inline int64_t bound_of(builder *b, kn_value x, int axis) { return recall(b, kn_dim(x, axis)); }
static inline bool has_length(builder *b, kn_value x, int axis) { return recall(b, kn_has_length(x, axis)); }
static inline int pick(builder *b, int64_t below) { return draw(&b->gen, (int)below); }

form form_of(kn_value x);
form with_fixed_axis(form f, int axis, int64_t size);
form with_axis_of(form f, int axis, kn_value x, int of);
form with_own_length(builder *b, form f, int axis, int index);
/* One of the graph's lengths, or a fixed size. */
form with_any_axis(builder *b, form f, int axis);

/* Integers will be 0 to 2. */
kn_value input_of(builder *b, kn_dtype dtype, form f);
/* An earlier value of x's form, or a new input. */
kn_value value_like(builder *b, kn_value x);
/* A parameter if the form is fixed, or else an input. */
kn_value weight_of(builder *b, form f);
/* Applies a random step to x; x itself if none suited. */
kn_value step_from(builder *b, kn_value x);

typedef struct twin_step {
    int weight;
    kn_value (*apply)(builder *b, kn_value x);
} twin_step;

/* Each table ends with a row of zeros. */
extern const twin_step moving_steps[], fitting_steps[], layer_steps[], later_steps[], function_steps[];

/* Builds the graph of `seed` into b->gen.graph. `b` starts with only a tape and, for a twin, its sizes. */
void build_twin(builder *b, uint64_t seed, uint32_t kept);
const char *length_name(int index);
