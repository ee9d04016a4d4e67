/* A parsed model: the parts of onnx.proto that an import needs. It does not change after it is read. */
#pragma once
#include "frontend/onnx/wire.h"
#include "kiln/onnx.h"
#include "runtime/dtype.h"
#include "runtime/file.h"
#include "runtime/names.h"

enum {
    ONNX_NEWEST_OPSET = 29,
    ONNX_MOST_NESTING = 24 /* of graphs in attributes, and of those and function calls together */
};

/* The fields of TensorProto and of its external_data entries, which are both read and written. */
enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_INT64S = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_UINT64S = 11,
    TENSOR_EXTERNAL = 13,
    TENSOR_LOCATION = 14,
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2
};

enum { ONNX_UINT4 = 21, ONNX_INT4 = 22, ONNX_UINT2 = 25, ONNX_INT2 = 26 };

typedef LIST(const char *) onnx_names;

/* What the exporter says about a tensor. */
typedef enum onnx_statement {
    NOT_STATED,
    STATED_FIXED,
    STATED_FROM_WEIGHT, /* it was computed from a parameter, as by transposing */
    STATED_PARAMETER,
    STATED_TRAINED
} onnx_statement;

/* Integers of 4 or 2 bits, which a file packs into bytes. A graph holds them as i8 or u8. */
typedef struct onnx_packing {
    int bits;
    kn_dtype dtype;
    kn_shape shape;
} onnx_packing;

typedef struct onnx_tensor {
    kn_tensor tensor;
    const char *unsupported; /* what Kiln lacks, such as "string"; there is then no data */
    wire source;
    void *owned; /* the data, unless the model's stored set has taken it */
    bool external;
    onnx_packing packed; /* if its `bits` are set, `tensor` has the bytes, as rows if those end between two */

    /* The rest is for an initialiser, or the value of a Constant node; see parameters/. */
    int number; /* in model->named, from 1; or 0 */
    bool in_node, used;
    unsigned uses;
    onnx_names users;
    onnx_statement statement;
    const char *member;             /* the PyTorch parameter or buffer that it is, or was computed from; or NULL */
    struct onnx_tensor *split_from; /* the tensor that the exporter had merged it with */
    const struct onnx_tensor *copy_of;
    bool transposed, has_copies;
    bool is_parameter, is_weight; /* unless an import's options say otherwise */
    kn_onnx_tensor listed;
} onnx_tensor;

typedef enum onnx_attribute_type {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_INTS,
    ATTRIBUTE_STRINGS
} onnx_attribute_type;

/* A single number or string is a list of one. */
typedef struct onnx_attribute {
    const char *name;
    const char *reference; /* inside a function: the caller's attribute that it stands for */
    uint64_t type;
    LIST(int64_t) ints;
    LIST(double) floats;
    onnx_names strings;
    const onnx_tensor *tensor;
    const struct onnx_graph *graph;
    wire source;
} onnx_attribute;
typedef LIST(const onnx_attribute *) onnx_attributes;

typedef struct onnx_node {
    const char *op; /* "DOMAIN.Type" outside the default domain, and ":OVERLOAD" after that */
    const char *name;
    onnx_names inputs, outputs; /* "" for one that is left out */
    onnx_attributes attributes;
    const char *traced_call;     /* the call in PyTorch's graph that it came from, if the exporter says; or NULL */
    const onnx_tensor *constant; /* the value of a Constant node, if it could become a parameter */
    wire source;
} onnx_node;

/* A tensor that the file does not hold as such. Saving makes it an initialiser, which either takes the place of a node
 * or is given to one of its inputs. */
typedef struct onnx_addition {
    const onnx_tensor *tensor;
    const onnx_node *node;
    int input;     /* -1 in place of the node */
    bool is_first; /* of this tensor's */
} onnx_addition;

typedef struct onnx_value {
    kn_onnx_input declared;
    const char *unsupported;
    int narrow_bits;
    wire source;
} onnx_value;

/* A graph, or the body of a function. */
typedef struct onnx_graph {
    LIST(const onnx_node *) nodes;
    LIST(onnx_tensor *) initializers;
    name_table initializers_by_name;
    LIST(const onnx_value *) inputs, outputs;
    const char *name, *description; /* NULL for a function */
    onnx_names outer_names;         /* the values that it takes from the graphs around it */
    bool has_sparse;
    wire source;
} onnx_graph;

typedef struct onnx_function {
    onnx_graph body;
    onnx_attributes defaults;
    int64_t opset;
} onnx_function;

struct kn_onnx {
    arena arena;
    file_contents file;
    wire source;
    struct onnx_reading *reading; /* source.c: of a large file, whose tensors' bytes are left out of `source` */
    /* Where the model was named, and where it lies if that name is a link. Canonical, ending in a slash; or NULL. */
    const char *folder, *target_folder;
    int64_t opset; /* of the default domain; 0 if it is not imported */
    const onnx_graph *graph;
    kn_onnx_about about;
    LIST(kn_onnx_note) notes;
    name_table metadata;    /* the strings of the model and its graph, by their keys */
    name_table folded_from; /* for values that PyTorch's exporter has computed: its list of their sources */
    name_table functions;   /* by the `op` of the nodes that call them */
    LIST(const onnx_function *) function_list;
    LIST(onnx_tensor *) tensors; /* all of them, in the file's order */
    LIST(const onnx_value *) inputs;
    LIST(onnx_tensor *) named, floating; /* those that an import can name, and the floating ones that it uses */
    name_table tensors_by_name;
    LIST(onnx_addition) additions;
    kn_weights *stored;
    name_table external_files; /* by path, and by device and inode: each counted once in external_bytes */
    int64_t external_bytes, copied_bytes;
};

/* Kiln's type for a TensorProto.DataType. If it has none, `unsupported` gets the type's name; otherwise NULL. */
kn_dtype onnx_dtype(int64_t code, const char **unsupported);
uint64_t onnx_type_code(kn_dtype dtype);
/* 4 or 2 for the narrow integers, which only some places take, and for which onnx_dtype gives i8 or u8; else 0. */
int onnx_narrow_bits(int64_t code);

/* `ops` has a space on both sides of each. */
bool onnx_is_one_of(const onnx_node *n, const char *ops);
/* NULL if the node has none of that name. */
const onnx_attribute *onnx_attribute_of(const onnx_node *n, const char *name);
int64_t onnx_int_of(const onnx_node *n, const char *name, int64_t fallback);

/* For a tensor that is described as i8 or u8, but has so many bits: sets `packed`, and the shape of its bytes. */
void onnx_describe_as_bytes(onnx_tensor *t, int bits);
/* The tensor with its data. That of a parameter may have left memory once the model has been opened. */
const kn_tensor *onnx_values_of(const kn_onnx *model, const onnx_tensor *t);

/* The steps of reading, which leave through the trap of the model's arena. */
void onnx_read_model(kn_onnx *model);
const char *onnx_read_string(kn_onnx *model, const wire_field *field);
onnx_tensor *onnx_read_tensor(kn_onnx *model, wire message);
void onnx_unpack_tensor(kn_onnx *model, onnx_tensor *t);
void onnx_sort_nodes(kn_onnx *model, onnx_graph *graph);
void onnx_choose_parameters(kn_onnx *model);

/* kn_onnx_import, which also sets a flag in `examples_read` for each example whose values the graph depends on. */
kn_graph *onnx_import(const kn_onnx *model, const kn_onnx_options *options, bool *examples_read, kn_error *error);
/* Finds what an import would refuse whatever its inputs: types, ops and attributes. */
bool onnx_is_importable(const kn_onnx *model, kn_error *error);

/* A file with one TensorProto, as a model that has nothing but that tensor. Narrow integers get a byte each. */
kn_onnx *onnx_open_tensor(const char *path, kn_error *error);
