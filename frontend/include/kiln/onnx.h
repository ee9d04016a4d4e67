/* ONNX models. A file is parsed once, and can then be imported any number of times, for other shapes too. Each import
 * is an ordinary graph whose parameters come with their values, so a runner needs no weight file; the graphs share
 * those values until a program writes them. docs/onnx.md lists the ops and the limits. */
#ifndef KILN_ONNX_H
#define KILN_ONNX_H

#include "kiln/program.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kn_onnx kn_onnx;

/* Reads a model, and its external data files, which have to lie inside the model's folder, or beside its target if it
 * is a link. Any number of threads may then import or save it at once. */
KN_API kn_onnx *kn_onnx_open(const char *path, kn_error *error);
/* The same for a model without external data, in memory that stays unchanged until kn_onnx_free. */
KN_API kn_onnx *kn_onnx_parse(const void *data, size_t bytes, kn_error *error);
/* Graphs imported from the model stay valid. */
KN_API void kn_onnx_free(kn_onnx *model);

typedef struct kn_onnx_note {
    const char *key, *value;
} kn_onnx_note;

/* What a model says about itself. Text that it leaves out is empty. */
typedef struct kn_onnx_about {
    const char *producer_name, *domain, *description, *graph_name, *graph_description;
    int64_t version;
    int note_count;
    const kn_onnx_note *notes; /* its metadata_props, such as the names of its classes */
} kn_onnx_about;

/* It lasts as long as the model. NULL for NULL. */
KN_API const kn_onnx_about *kn_onnx_about_of(const kn_onnx *model);

/* An input as the model declares it. */
typedef struct kn_onnx_input {
    const char *name;
    bool supported; /* false for strings, sequences and so on, which have no type or shape here */
    kn_dtype dtype;
    kn_shape shape;                     /* a dimension is -1 if it is open, and the rank if that is */
    const char *dim_names[KN_MAX_RANK]; /* of the open dimensions; NULL for those without a name */
} kn_onnx_input;

/* The inputs that have no initialiser, in the model's order, which is also that of an imported graph's inputs. */
KN_API int kn_onnx_input_count(const kn_onnx *model);
/* NULL past the end. */
KN_API const kn_onnx_input *kn_onnx_input_at(const kn_onnx *model, int index);

/* What a file's metadata, or a tensor's use, name or values, show it to be. Only weights are trained by default. */
typedef enum kn_onnx_kind {
    KN_ONNX_WEIGHT,
    KN_ONNX_STATISTIC, /* of a BatchNormalization in training mode, which moves it in each run */
    KN_ONNX_SETTING,   /* an op's fixed statistic, quantisation scale, bound or the like */
    KN_ONNX_BUFFER,    /* a mask, a table or another value that the model computed for itself */
    KN_ONNX_LITERAL,   /* a single number of a formula */
    KN_ONNX_UNKNOWN
} kn_onnx_kind;

/* A floating initialiser, or the value of a Constant node, which is named like the node's output. */
typedef struct kn_onnx_tensor {
    const char *name;
    const char *copy_of; /* NULL, or the weight that it equals or is the transpose of */
    kn_onnx_kind kind;
    bool in_doubt; /* the file does not show whether this copy is tied, or a clone that training should part */
} kn_onnx_tensor;

/* The floating tensors that the model uses. NULL past the end. */
KN_API const kn_onnx_tensor *kn_onnx_tensor_at(const kn_onnx *model, int index);

/* A tied copy is no parameter: the graph reads its original, and kn_onnx_save writes both. */
typedef enum kn_onnx_copies {
    KN_COPIES_AS_PROVEN, /* tied, but a copy that is in doubt and its original are apart, and not trained */
    KN_COPIES_TIED,
    KN_COPIES_APART
} kn_onnx_copies;

typedef struct kn_onnx_dim {
    const char *name;
    int64_t size;
} kn_onnx_dim;

/* A dimension whose size each run chooses. The graph gets a kn_length of this name, after its other inputs. */
typedef struct kn_onnx_range {
    const char *name; /* of a dimension; or "INPUT:AXIS", as in "image:2", for one open axis of one input */
    int64_t low, high;
} kn_onnx_range;

/* Among `dims` or `ranges`, this name gives the bound of every size that a model computes from data and that has no
 * natural one, such as a Range up to a sum of durations. Any model takes it. Without it such an op is refused, and a
 * run that goes past it is KN_ERROR_RUN. Those two messages, and no others, contain the name. */
#define KN_ONNX_DATA_SIZE "data.size"

typedef struct kn_onnx_options {
    size_t size;
    /* Sizes of named dimensions. A name that no input has is an error. */
    int dim_count;
    const kn_onnx_dim *dims;
    /* Examples of any of the inputs, by name, whose shapes settle the open dimensions. `data` may be NULL. It is read
     * only where a value decides a shape (Reshape's target, axes, pads): the graph is then specialised to that value,
     * and a run that is given another one fails. An example of an input that has an initialiser overrides it, and adds
     * an input after the others. */
    int input_count;
    const kn_tensor *inputs;
    kn_onnx_copies copies;
    /* NULL, or a pattern (see kn_matches) for further floating tensors to train. A glob that fits a weight adds
     * nothing, so an optimizer can take the same pattern: "encoder.*,pe". One that fits no tensor and no input is an
     * error. */
    const char *also_trained;
    /* NULL, or the set that the graph will run on. Each constant or tied copy for which it holds another value becomes
     * a parameter, so that it takes that value. */
    const kn_weights *weights;
    /* NULL, or a graph that this one will share its weights with, such as the model's training form. Each tensor that
     * is a parameter there is one here. */
    const kn_graph *beside;
    /* A range overrides `dims` and the examples, whose values are not read if they have such an axis. An op that
     * cannot follow a run-time length is refused. */
    int range_count;
    const kn_onnx_range *ranges;
} kn_onnx_options;
#define KN_ONNX_DEFAULTS {sizeof(kn_onnx_options), 0, NULL, 0, NULL, KN_COPIES_AS_PROVEN, NULL, NULL, NULL, 0, NULL}

/* A new graph, for kn_graph_free. Weights are trained parameters with the tensors' names; a parameter pattern also
 * matches the names of the nodes that use one. KN_ERROR_UNSUPPORTED lists every op that is refused, with a node. */
KN_API kn_graph *kn_onnx_import(const kn_onnx *model, const kn_onnx_options *options, kn_error *error);

/* Writes the source model again, with each initialiser that `weights` has by name replaced, in the initialiser's own
 * type. External data goes to PATH.data, or to PATH.1.data and so on if that name is another file's. NULL weights make
 * a copy. A set that lacks some of the model's trained weights is an error, unless it is a runner's whose program does
 * not use them; so is a weight that is not finite in the initialiser's type. On failure, whatever was at `path` is
 * kept. */
KN_API bool kn_onnx_save(const kn_onnx *model, const kn_weights *weights, const char *path, kn_error *error);

/* ---- Quantising; see docs/quantization.md ---- */

typedef enum kn_quantized_form {
    KN_QUANTIZED_INT8,         /* weights, and activations by the ranges that they have on the data */
    KN_QUANTIZED_INT8_DYNAMIC, /* weights, and activations by the ranges that they have in each run */
    KN_QUANTIZED_INT4,         /* weights alone, in blocks */
    KN_QUANTIZED_INT8_WEIGHTS, /* only in a report: a layer that cannot take the form that was asked for */
    KN_QUANTIZED_KEPT          /* likewise: one that is as it was */
} kn_quantized_form;

typedef struct kn_quantize_options {
    size_t size;
    kn_quantized_form to;
    /* Samples for each input, by name and of its type, along the first axis or along a further one before it. They
     * calibrate KN_QUANTIZED_INT8, which needs them, and the errors are measured on them. */
    int data_count;
    const kn_tensor *data;
    const char *keep; /* NULL, or a pattern (see kn_matches) for the layers to leave alone, by their nodes or weights */
    int64_t block;    /* for KN_QUANTIZED_INT4: a power of two from 16 to 256 */
    const kn_compile_options *compile; /* for running on the data; NULL for the defaults */
    const kn_runner_options *run;
} kn_quantize_options;
#define KN_QUANTIZE_DEFAULTS {sizeof(kn_quantize_options), KN_QUANTIZED_INT8, 0, NULL, NULL, 32, NULL, NULL}

/* An error is the norm of the change over that of the original, on all the data. */
typedef struct kn_quantized_output {
    const char *name;
    double error; /* of integers: the share that differ */
} kn_quantized_output;

typedef struct kn_quantized_layer {
    const char *name, *op;
    const char *reason; /* why it was kept, or NULL */
    kn_quantized_form form;
    double error; /* of its result if it alone is quantised; of its weight without data, and inside a branch or loop */
} kn_quantized_layer;

typedef struct kn_quantize_report {
    int64_t bytes_before, bytes_after;
    int64_t runs; /* that the data was cut into; 0 without data, and there are then no outputs */
    int output_count, layer_count;
    const kn_quantized_output *outputs;
    const kn_quantized_layer *layers; /* those that lose the most come first */
} kn_quantize_report;

/* Writes the model with quantised layers to `path`, as standard ONNX with the same inputs and outputs, and returns a
 * report for kn_free. It raises the opset if need be, or names a node that stands in the way. External data goes where
 * kn_onnx_save puts it. On failure, whatever was at `path` is kept. */
KN_API kn_quantize_report *kn_onnx_quantize(const kn_onnx *model, const kn_quantize_options *options, const char *path,
                                            kn_error *error);

/* ---- Test cases ---- */

typedef enum kn_onnx_verdict { KN_ONNX_PASS, KN_ONNX_UNSUPPORTED, KN_ONNX_FAIL } kn_onnx_verdict;

/* Runs a test case in the ONNX project's layout: FOLDER/model.onnx, and FOLDER/test_data_set_N/ with input_K.pb and
 * output_K.pb. Types and shapes have to match, and floats to 1e-3 relative plus 1e-7. Unless it passes, `why` gets the
 * reason. Either set of options may be NULL. */
KN_API kn_onnx_verdict kn_onnx_check(const char *folder, const kn_compile_options *compile,
                                     const kn_runner_options *run, kn_error *why);

#ifdef __cplusplus
}
#endif
#endif
