/* One kn_onnx_quantize in progress; quantize.c lists its steps. Any failure leaves through the arena's trap. */
#pragma once
#include "frontend/onnx/edit/edit.h"
#include "frontend/onnx/importer.h"

enum { SMALLEST_BLOCK = 16, LARGEST_BLOCK = 256 };

typedef struct step step;

/* A tensor of the file, seen through the nodes that only move or convert it. */
typedef struct stored {
    const onnx_tensor *tensor;
    kn_dtype dtype;
    kn_shape shape;
    bool transposed; /* only a matrix can be */
} stored;

/* What u8 levels stand for. */
typedef struct range {
    float scale;
    uint8_t zero;
} range;

typedef struct value {
    const char *name;
    step *producer;
    LIST(step *) readers; /* in its own graph */
    bool escapes;         /* as an output, or into a body */
    const stored *stored; /* or NULL */

    /* The rest is for KN_QUANTIZED_INT8; see activations.c. */
    kn_dtype dtype;    /* of one that a step of the 8-bit region makes or reads */
    bool is_narrow;    /* all its readers get its levels */
    bool before_layer; /* a quantised layer comes after it */
    bool into_layer;   /* and only ops that can work on levels lie between */
    int64_t channels;  /* whose extremes are noted apart; 0 if it is not calibrated */
    int spatial_axes;  /* after the channels */
    float *lows, *highs;
    struct layer *maker; /* of a convolution's result that only floating ops read */
    double *squares;     /* for several channels: the mean of each one's */
    float *smoothing;    /* NULL, or a factor for each channel before it is rounded, which the weights undo */
    range range;
} value;

typedef struct weight_use {
    int input, axis; /* of the node, and of the channels that get a scale each */
    stored stored;   /* as the new model lays it out */
    const struct rounded *rounded;
} weight_use;

/* A weight's new tensors, by name. */
typedef struct rounded {
    const char *levels, *scales, *zeros;
    const float *scale_values; /* not for blocks */
    double error;
} rounded;

typedef struct new_tensor {
    onnx_tensor *tensor;
    const struct block *home;
} new_tensor;

/* A node with stored weights. */
typedef struct layer {
    const onnx_node *node;
    kn_quantized_form form;
    const char *reason; /* if it is kept */
    const struct block *block;
    value *input, *result; /* the result is that of the last node that is folded into it */
    weight_use weights[2];
    int weight_count;
    double *gains, *biases;         /* for each channel, or NULL; the gains are still to be applied to the weight */
    const char *bias, *bias_scales; /* new tensors */
    double error;
} layer;

struct step {
    const onnx_node *node;
    layer *layer;
    bool is_folded; /* into the layer before it */
    bool in_region; /* it works in f32 between DequantizeLinear and QuantizeLinear, and is no layer */
    LIST(struct block *) bodies;
};

/* A graph. */
typedef struct block {
    const onnx_graph *graph;
    const struct block *outer;
    step *steps; /* one for each node */
    name_table values;
    LIST(value *) value_list;
} block;

/* The data, cut into runs. */
typedef struct samples {
    int64_t runs;
    kn_tensor *first; /* each input of the first run */
    size_t *strides;  /* in bytes, to the next run's */
} samples;

/* A model that is ready to run on the samples. */
typedef struct trial {
    kn_graph *graph;
    kn_weights *weights;
    kn_program *program;
    kn_runner *runner;
    kn_tensor *outputs;
    const void **input_data;
    void **output_data;
} trial;

typedef struct quantizer {
    arena arena;
    arena scratch; /* for one weight */
    const kn_onnx *model;
    kn_quantize_options options;
    onnx_editor editor;
    block *main;
    LIST(layer *) layers;
    LIST(new_tensor) tensors; /* the new weights */
    name_table shared;        /* the `rounded` of weights that several layers may use */
    onnx_facts facts;
    samples samples;
    trial before, after;
    wire bytes;
    kn_onnx *result;
    LIST(kn_quantized_output) outputs;
} quantizer;

#define give_up(q, ...) trap_raise((q)->arena.trap, __VA_ARGS__)
/* For a library call that has put its failure into the trap's error. */
static inline void require_ok(quantizer *q, bool ok) {
    if (!ok) longjmp(q->arena.trap->jump, 1);
}
static inline int64_t size_of_files(const kn_onnx *m) { return (int64_t)wire_size(m->source) + m->external_bytes; }
static inline bool is_op(const onnx_node *n, const char *op) { return strcmp(n->op, op) == 0; }
static inline bool is_static(const layer *l) { return l && l->form == KN_QUANTIZED_INT8; }
static inline bool rounds_input(const layer *l) { return l && l->form <= KN_QUANTIZED_INT8_DYNAMIC; }
/* Its factors suit only the weights of its own graph. */
static inline bool is_smoothed_for(const value *x, const block *b) {
    return x->smoothing && names_get(&b->values, x->name);
}
static inline bool is_product(const layer *l) { return onnx_is_one_of(l->node, " Gemm MatMul "); }
static inline int64_t channels_of(const weight_use *w) { return w->stored.shape.dims[w->axis]; }
/* Of a weight in 4 bits. A column of zeros keeps two rows from sharing a byte, which is costly to take apart. */
static inline int64_t padded_width(const weight_use *w) { return round_up(channels_of(w), 2); }

/* ---- survey.c ---- */

block *survey_model(quantizer *q);
/* NULL for "", and for a name that nothing gives. */
value *value_called(const block *b, const char *name);
value *input_of(const block *b, const onnx_node *n, int index);
value *output_of(const block *b, const onnx_node *n, int index);
/* NULL unless one node reads it, once, and nothing else. */
step *only_reader(const value *v);
/* In its own layout, in the arena. */
float *floats_of(const quantizer *q, arena *a, const stored *s);

/* ---- layers.c ---- */

/* The result becomes result * gains + biases. Either may be NULL. */
void fold_into(quantizer *q, layer *l, const double *gains, const double *biases);
/* Finds the layers, and gives each its form. */
void choose_layers(quantizer *q);

/* ---- activations.c ---- */

/* Decides which values are held in 8 bits, and which have to be calibrated. */
void place_levels(quantizer *q);
/* The depth that all the layers which round it agree on, if they are products; else 1. */
int64_t depth_of_products(const value *x);
/* From their extremes to their ranges. */
void settle_ranges(quantizer *q);
/* Once each channel is multiplied by its factor, if there are any. */
range range_of(const value *v, const float *smoothing);

/* ---- smoothing.c ---- */

/* For the input of some matrix products. */
void choose_smoothing(quantizer *q, value *x);
/* For the result of a convolution, which takes the factors in. */
void even_out(quantizer *q, value *y);
/* For the layers of dynamic int8. */
void smooth_after_norms(quantizer *q);

/* ---- weights.c ---- */

void round_weights(quantizer *q);

/* ---- rewrite.c ---- */

const onnx_graph *quantized_graph(quantizer *q);
/* The model's own, or a later one. */
int64_t opset_needed(const quantizer *q);
/* Whether its error can be measured on data. */
static inline bool has_twin(const layer *l) { return l->form != KN_QUANTIZED_KEPT && !l->block->outer; }
/* Each such layer again, on the original's input, as an output of a graph that lies inside the model's. */
const onnx_graph *twin_graph(quantizer *q);

/* ---- samples.c ---- */

void cut_data(quantizer *q);
void import_trial(quantizer *q, trial *t, const kn_onnx *model, const onnx_extension *extension);
void start_trial(quantizer *q, trial *t);
void run_trial(quantizer *q, trial *t, int64_t run);
void end_trial(trial *t);

/* ---- measure.c ---- */

/* Notes the extremes of the values that place_levels has asked for. */
void calibrate(quantizer *q);
/* Imports the original beside the twins of its layers, which also gives the ranks of its values. */
void prepare_comparison(quantizer *q);
/* Runs that and the result, for the errors of the layers and the outputs. */
void compare(quantizer *q);
