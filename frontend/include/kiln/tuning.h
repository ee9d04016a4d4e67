/* Changing a finished model in order to train it further. See docs/fine-tuning.md. */
#ifndef KILN_TUNING_H
#define KILN_TUNING_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Reaching into a called graph ---- */

/* Gets a value of the called graph, as the caller's graph has it, with the name that it has in the called one. Returns
 * what its readers get instead, of the same type and shape; or NULL to leave it. It may keep x for later use. */
typedef kn_value (*kn_edit_function)(const char *name, kn_value x, void *context);

typedef struct kn_edit {
    const char *pattern; /* as for kn_matches, but of their own names alone */
    kn_edit_function function;
    void *context;
} kn_edit;

/* kn_call, but each parameter and named inner value that fits an edit's pattern goes through its function. The names
 * of inner values are the labels of kn_tap and, in a graph from kn_onnx_import, the outputs of the nodes; those inside
 * loops and branches are out of reach. A glob that fits nothing is an error. */
KN_API kn_value kn_call_edited(kn_graph *graph, const kn_graph *callee, int input_count, const kn_value *inputs,
                               int edit_count, const kn_edit *edits, kn_value *outputs);

/* ---- LoRA ---- */

typedef struct kn_lora_options {
    size_t size;
    int64_t rank;
    double alpha; /* an update counts alpha / rank times; 0 stands for the rank */
    /* The weights to adapt, of two axes or more. NULL for each trained or quantised matrix that only products read. */
    const char *pattern;
    const char *also_trained; /* NULL, or the parameters that are still trained in full, such as a new head */
} kn_lora_options;
#define KN_LORA_DEFAULTS {sizeof(kn_lora_options), 8, 0, NULL, NULL}

/* A new graph, for kn_graph_free, whose own parameters are no longer trained. Instead each adapted weight NAME acts as
 * if NAME.lora_scale * NAME.lora_b [out, rank] * NAME.lora_a [rank, in] were added to it. The second starts at zero, so
 * at first the results are the same. A product takes the two beside it, and has no gradient of the weight's size. */
KN_API kn_graph *kn_graph_with_lora(const kn_graph *graph, const kn_lora_options *options, kn_error *error);
/* A new set, for kn_weights_free, with all the parameters of `graph`, the one without adapters: from `weights` or else
 * its own, each with its update added. Quantised weights are too coarse to take one, so their adapters are in the set
 * too, and kn_onnx_save writes them as further nodes. */
KN_API kn_weights *kn_lora_merge(const kn_graph *graph, const kn_weights *weights, kn_error *error);

#ifdef __cplusplus
}
#endif
#endif
