/* The passes over a whole tensor graph, in the order in which they run. Each is a pass for ir_guarded. */
#pragma once
#include "ir/graph/build.h"
#include "ir/graph/walk.h"
#include "ir/target.h"

/* The state variable {seed, runs so far} that random ops draw from. */
#define RANDOM_STATE_NAME "random.state"
/* The two inputs of an initialiser's graph. */
#define SEED_INPUT_NAME "seed"
#define NAME_INPUT_NAME "name" /* a hash of the variable's, so that variables can share an initialiser */

/* In the user's graph a tap is a CHECK called TAP_REFUSAL, of the bool that an EXTERN gives for the value. The EXTERN's
 * name has to be a C identifier: TAP_PREFIX, then the label, with _XX in hex for each byte that is no letter or digit.
 * Extraction drops both nodes, or calls TAP_SYMBOL with the value and a tap_record, which the label follows. */
#define TAP_PREFIX "kn_tap_"
#define TAP_REFUSAL "the tap's callback ended the run"
#define TAP_SYMBOL "kiln.tap"
typedef struct tap_record {
    int64_t dtype, rank, dims[KN_MAX_RANK], has_lengths;
} tap_record;
/* The label, if n is the CHECK of a tap; else NULL. */
const char *tap_label(arena *a, const ir_node *n);

/* What to copy from a user's graph, which stays untouched, into an empty one. */
typedef struct extraction {
    const ir_graph *source;
    /* Either the named outputs (NULL: all of them, with the updates) ... */
    const char *const *outputs;
    int output_count;
    /* ... or, if this is set, one variable's initial value as a function of the seed and its name. */
    const ir_variable *initial_of;
    any_function tap;     /* what TAP_SYMBOL stands for; NULL to drop the taps */
    bool avoids_branches; /* of its own making, since each would have the host wait for a GPU */
} extraction;

/* Copies what is live, and gives random streams their keys. */
void extract_graph(ir_graph *into, void *extraction);
/* A part of that: what replaces a scatter of many terms, or NULL for any other. */
ir_node *with_bounded_error(const ir_node *scatter, bool may_branch);
/* For debugging: makes the run fail at the first op to produce NaN or an infinity. */
void check_finite(ir_graph *g, void *unused);
/* Inlines calls, and turns complex values into reals with a last axis of 2. */
void legalize_graph(ir_graph *g, void *unused);
/* Moves channels last for the reshapes of lengths, where they lie innermost anyway. */
void order_repacks(ir_graph *g, void *unused);

/* Gives a graph with run-time lengths fixed shapes. It leaves MASKED nodes, until spell_masks. */
void remove_lengths(ir_graph *g, void *unused);
/* Turns those into selections; or with `*(bool *)sums_stop`, under a sum, into hints at which its loop has to stop. */
void spell_masks(ir_graph *g, void *sums_stop);
/* For the passes between those two. With a NULL length, the axis has no hint any more, or no mask. */
ir_node *hinted(ir_node *x, int axis, ir_node *length);
ir_node *masked(ir_node *x, int axis, ir_node *length, ir_node *fill);
/* Just before spell_masks, for the same reason as the next. */
void drop_idle_masks(ir_graph *g, void *unused);
/* After spell_masks, and last: other passes take a hint for the exact length. */
void hint_needs(ir_graph *g, void *unused);
/* By how much a short run's sides are shorter, if windows slide along several lengths at once; else 0. */
int64_t image_divisor(ir_list nodes);
/* The same divisor or a smaller one, so that a short run is one that the length's range allows. */
int64_t divisor_within_range(int64_t divisor, const ir_node *length);
/* As the length of a convolution's light form is. */
bool is_zero_in_long_runs(const ir_node *length);
/* If the axis has a hint, so many zeros follow it, and the new hint counts them. */
ir_node *with_zeros_behind(ir_node *x, int axis, int64_t count);
/* Folds constants and applies the algebra that keeps NaN, infinities and -0. */
void simplify_graph(ir_graph *g, void *unused);
/* Rewrites a softmax's mask that is provably causal into the form of hide_future. */
void spell_triangles(ir_graph *g, void *unused);
/* Parts of that. The scores, if x is scores with all keys beyond query + *offset hidden, and else NULL; and the
 * reverse, for an integer scalar or NULL. */
ir_node *under_causal_mask(const ir_node *x, int64_t *offset);
ir_node *hide_future(ir_node *scores, ir_node *offset);
/* For a GPU: computes the scores of a long attention twice, so that no row of them has to be whole. */
void recompute_scores(ir_graph *g, const target *t);
/* Runs products of quantised values on their levels, and keeps those 8 bits wide between layers. */
void use_integer_arithmetic(ir_graph *g, const target *t);
/* Rounds the factors of f32 products to bf16, if the target can multiply those. */
void use_bf16_products(ir_graph *g, const target *t);
/* Merges repeated scans, drops what loops and branches compute in vain, and lifts invariants out of loops. */
void tidy_control(ir_graph *g, void *unused);
/* Turns argsorts into sorts of integers, or into selections where only one end of the order is used. */
void expand_sorts(ir_graph *g, const target *t);
/* Turns stacks along a short last axis into selections by the index. */
void choose_in_stacks(ir_graph *g, const target *t);
/* Makes a concatenation that starts with the parts of an earlier one start with that one. */
void nest_prefixes(ir_graph *g, void *unused);
/* Forms fused multiply-adds; with `*(bool *)within_ops`, only inside one public op. */
void fuse_multiply_adds(ir_graph *g, void *within_ops);
/* A value to be computed in `count` strips, each with a share of the `rows` along an axis. */
typedef struct strips {
    ir_node *end;
    int axis;
    int64_t rows;
    int count;
} strips;

enum { MOST_CHAINS = 64 };
typedef struct chain_search {
    arena *arena;
    LIST(strips) found;
} chain_search;

/* Lists the first values that windows lead to, each as one strip, in order. It changes nothing. */
void find_chains(ir_graph *g, void *chain_search);
/* Trades time for memory, where a budget asks for it. */
void compute_in_strips(ir_graph *g, void *strips);
/* Replaces convolutions by Winograd's form where that is faster on the target. Nothing simplifies after this. */
void use_winograd(ir_graph *g, void *target);
