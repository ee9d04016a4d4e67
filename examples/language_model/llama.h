/* A decoder of the Llama family, as Kiln graphs. */
#pragma once
#include <kiln/kiln.h>

enum { LARGEST_SIZE = 1 << 24, MAX_END_TOKENS = 16 };

/* What a file calls the tensors, before ".weight". A layer's are LAYER.NUMBER.PART. */
typedef struct llama_names {
    const char *embedding, *norm, *output, *layer;
    const char *attention_norm, *queries, *keys, *values, *mixed;
    const char *feed_forward_norm, *gate, *up, *down;
} llama_names;

typedef struct llama {
    int layers, width, hidden, heads, groups, head_size, vocabulary;
    int context; /* the most tokens that it was trained for */
    double eps;
    bool tied; /* the embedding is also the output layer */

    double rope_base, rope_stretch; /* the second divides every frequency */
    const float *rope_factors;      /* NULL, or a further divisor for each */
    bool rope_pairs_neighbours;     /* and not the two halves of a head */

    int end_count;
    int32_t end_tokens[MAX_END_TOKENS];
    const llama_names *names;
    kn_weights *weights; /* the caller's to free */
} llama;

void llama_add_end(llama *model, int32_t token);
bool llama_is_end(const llama *model, int32_t token);

/* What graphs have to agree on, to share their parameters and the cache by name. */
typedef struct llama_plan {
    int slots;         /* of the cache */
    kn_dtype cache;    /* its type */
    bool rounds_input; /* of each product with quantised weights, to 8 bits */
} llama_plan;

/* Both take `tokens` i32 [block] and the `position` of the first in the text, an i32 scalar, and write the tokens' keys
 * and values into the cache. This one then takes which of them is the `last` that counts, an i32 scalar, and gives the
 * f32 `logits` for the token after that. */
kn_graph *llama_predict(const llama *model, const llama_plan *plan, int block);
/* This one takes the `next` token after each, i32 [block], and gives the logarithms of their probabilities in f32. */
kn_graph *llama_score(const llama *model, const llama_plan *plan, int block);
