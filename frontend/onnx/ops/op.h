/* What each op's import is written with. An op is a row in its family's table and a function that returns its first
 * output. Nothing needs checking for failure, which leaves the function at once. */
#pragma once
#include "frontend/onnx/importer.h"
#include <inttypes.h>

enum { ONNX_MOST_FIXED_OPERANDS = 18, ONNX_MOST_FIXED_RESULTS = 4 };

/* A value that was needed at import, and those of its elements that the op is now fixed to. */
typedef struct onnx_setting {
    ir_node *value;
    onnx_elements elements;
} onnx_setting;

typedef struct onnx_op {
    ir_graph *g;
    onnx_scope *scope;
    const onnx_node *node;
    const struct onnx_rule *rule;
    int64_t opset;
    onnx_attributes attributes;
    kn_dtype type; /* of the first input, before widening */
    int count;
    ir_node **in, **out; /* with room for any op's fixed operands; an input that is left out is NULL */
    onnx_narrow narrow;  /* of its outputs */
    LIST(onnx_setting) settings;
} onnx_op;

typedef enum onnx_typing {
    AS_GIVEN,
    ON_NUMBERS, /* f16 and bf16 inputs arrive as f32, and the first output is rounded back */
    ON_FLOATS   /* the same, and the first input has to be floating */
} onnx_typing;

typedef struct onnx_rule {
    const char *name;
    int since; /* the opset that introduced it, or the version of it that opset 7 has */
    /* A letter for each input, in capitals if every version needs it: x is data, w is a weight, and s is a setting,
     * which is never trained. Each star at the end repeats one more of the last letters. */
    const char *inputs;
    onnx_typing types;
    ir_node *(*add)(onnx_op *o);
    int detail; /* tells apart ops that share a function */
    /* The names that it knows, between spaces. "name=a|b" lists the values that it may have, "name?" is 0 or 1, and
     * "name:" is an element type, with "::" also a narrow one. The names after "<11" or ">=11" belong to those opsets
     * only. */
    const char *attributes;
} onnx_rule;

#define SLIDING "auto_pad=|NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides"

/* Each ends with a row that has no name. */
extern const onnx_rule onnx_arithmetic_rules[], onnx_activation_rules[], onnx_source_rules[], onnx_shape_rules[],
    onnx_indexed_rules[], onnx_reduction_rules[], onnx_product_rules[], onnx_window_rules[], onnx_norm_rules[],
    onnx_attention_rules[], onnx_recurrent_rules[], onnx_resize_rules[], onnx_quantized_rules[], onnx_sampling_rules[],
    onnx_control_rules[], onnx_requantizing_rules[], onnx_block_rules[], onnx_fused_rules[],
    onnx_fused_attention_rules[], onnx_random_rules[], onnx_region_rules[], onnx_signal_rules[], onnx_selection_rules[];

const onnx_rule *onnx_find_rule(const char *op);
/* 'x', 'w' or 's'; 0 past the last input. */
int onnx_input_role(const onnx_rule *rule, int index);
/* Refuses what can be judged without the operands: the op, its opset and its attributes. */
void onnx_check_form(onnx_op *o);
void onnx_check_inputs(onnx_op *o);

/* The model is valid, but Kiln cannot do it; the model is wrong. */
#define unsupported(o, ...) onnx_give_up((o)->g, KN_ERROR_UNSUPPORTED, __VA_ARGS__)
#define invalid(o, ...) onnx_give_up((o)->g, KN_ERROR_FORMAT, __VA_ARGS__)
#define SCRATCH(o, type, count) ARENA_NEW(&(o)->g->scratch, type, count)

ir_node *required(onnx_op *o, int index);
bool wants_output(const onnx_op *o, int index);
onnx_scope onnx_inner_scope(const onnx_op *o);
/* False, with all that it noted forgotten, if this way of building does not work. */
bool succeeds(onnx_op *o, void (*way)(void *context), void *context);

/* ---- Attributes ---- */

typedef struct integers {
    int count; /* -1 if the list is absent */
    const int64_t *at;
} integers;

/* NULL if the node lacks it. */
const onnx_attribute *attribute(onnx_op *o, const char *name, onnx_attribute_type type);
const onnx_attribute *required_attribute(onnx_op *o, const char *name, onnx_attribute_type type);
int64_t int_attribute(onnx_op *o, const char *name, int64_t fallback);
int64_t required_int(onnx_op *o, const char *name);
/* For an attribute that its rule marks with "?". */
bool flag_attribute(onnx_op *o, const char *name, bool fallback);
double float_attribute(onnx_op *o, const char *name, double fallback);
const char *string_attribute(onnx_op *o, const char *name, const char *fallback);
integers ints_attribute(onnx_op *o, const char *name);
kn_dtype type_attribute(onnx_op *o, const char *name, kn_dtype fallback);
static inline bool same(const char *a, const char *b) { return strcmp(a, b) == 0; }

/* ---- Values that are needed now ---- */

/* The elements of a small value that depends on constants alone; otherwise NULL. */
const void *constant_data(onnx_op *o, ir_node *x);
/* Whether required_data would give them. */
bool can_be_known(onnx_op *o, ir_node *x);
/* Whether more than lengths stands in the way of that. */
bool depends_on_data(onnx_op *o, ir_node *x);
/* Says why x cannot be known. The advice ends the message. */
_Noreturn void refuse_setting(onnx_op *o, ir_node *x, const char *advice);
/* The elements of x, if need be from example inputs, to which the graph is then specialised; or a refusal. */
const void *required_data(onnx_op *o, ir_node *x);
/* Counts numbers that are about to be worked out at import, and refuses too many. */
void will_compute(onnx_op *o, double count);
integers integers_of(onnx_op *o, ir_node *x); /* absent for NULL */
const double *reals_of(onnx_op *o, ir_node *x);
int64_t integer_of(onnx_op *o, ir_node *x);
double real_of(onnx_op *o, ir_node *x);
/* A list that was an attribute until opset `moved`, and is an input from then on. */
integers moved_list(onnx_op *o, const char *name, int moved, int index);
ir_dims dims_of_list(onnx_op *o, integers list);
/* Axes of a value of that rank, counted from the end if negative. */
int axis_in(onnx_op *o, int64_t axis, int rank);
unsigned axes_in(onnx_op *o, integers axes, int rank);

/* ---- Building ---- */

/* A size that may be added to or multiplied with another such without overflow. */
int64_t modest(onnx_op *o, int64_t size);
ir_node *index_list(onnx_op *o, int64_t count, const int64_t *numbers);
/* A value of one element, without axes. */
ir_node *lone(onnx_op *o, ir_node *x);
/* A vector as a value of `rank` axes, along one of them. */
ir_node *along(ir_node *vector, int axis, int rank);
ir_node *choose(ir_node *condition, ir_node *yes, ir_node *no); /* with broadcasting */
/* `part` broadcast to the shape of `whole`. */
ir_node *spread(ir_node *part, const ir_node *whole);
static inline unsigned axes_from(const ir_node *x, int first) { return all_axes(x) & ~((1U << first) - 1); }
void expect_rank(onnx_op *o, const ir_node *x, int least, int most);
/* Axes `first` up to `end` as one. */
ir_node *merge_axes(ir_node *x, int first, int end);
/* Undoes that, also where the axes have lengths. */
ir_node *unflattened(ir_node *x, ir_dims shape, ir_lengths lengths);
/* Keys' kernel at the distances t, which lie from 0 to 1 if `near`, and else from 1 to 2. */
ir_node *cubic_weights(ir_node *t, bool near, double a);
/* Each slice along an axis `times` in a row. */
ir_node *repeat_each(ir_node *x, int axis, int64_t times);
/* Each element `step` places later, and the filler before the first. */
ir_node *shifted_along(ir_node *x, int axis, int64_t step, double filler);
/* One axis as `outer` parts. */
ir_node *split_axis_in(onnx_op *o, ir_node *x, int axis, int64_t outer);

/* ---- Shared between families ---- */

/* An activation by its name, with NaN for a default alpha or beta; NULL if there is none such. */
ir_node *onnx_activate(const char *name, ir_node *x, double alpha, double beta);
/* a @ b, whose run-time lengths may have different bounds. */
ir_node *onnx_multiply(onnx_op *o, ir_node *a, ir_node *b);
/* The op's convolution of x with a weight, without bias. */
ir_node *onnx_convolve(onnx_op *o, ir_node *x, ir_node *weight);
/* What the op of that name gives for these inputs, with this node's attributes. */
ir_node *onnx_as_op(const onnx_op *o, const char *name, int count, ir_node *const *inputs);
/* weights @ v as kn_attention, if the weights are a softmax of causally masked scores; else NULL. */
ir_node *onnx_causal_attention(ir_node *weights, ir_node *v);
