/* A decoder of the Llama family, as Kiln graphs. */
#pragma once
#include <kiln/kiln.h>

/* The prompt is read in blocks of this many tokens, each of which passes over the weights once. */
enum { PREFILL_BLOCK = 32, MAX_END_TOKENS = 8 };

typedef struct llama {
    int layers, width, hidden, heads, groups, head_size, vocabulary;
    int context; /* the most tokens that it is to see */
    double eps, rope_base;
    bool tied; /* the embedding is also the output layer */
    int end_count;
    int32_t end_tokens[MAX_END_TOKENS];
    kn_weights *weights; /* the caller's to free */
} llama;

/* Reads config.json and maps model.safetensors. The context is cut to what the model was trained for. */
llama llama_load(const char *folder, int context);
/* Takes `tokens` i32 [block], the `position` of the first in the text, and which of them is the `last` that counts,
 * both i32 scalars. Writes their keys and values into the cache, and gives f32 `logits` for the token after the last.
 * Graphs for any block share their parameters and the cache by name. */
kn_graph *llama_graph(const llama *model, int block);
