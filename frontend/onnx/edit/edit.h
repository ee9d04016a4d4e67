/* Making a new model from a parsed one. Graphs and nodes are never changed, but copied; a copy keeps its `source`, so
 * that whatever Kiln does not read is written again. Failures leave through the arena's trap. */
#pragma once
#include "frontend/onnx/model.h"

typedef struct onnx_editor {
    arena *arena;
    const kn_onnx *model;
    name_table taken; /* the names of all values and nodes */
    name_table read;  /* the names that any of the model's nodes reads, or that a graph gives out */
} onnx_editor;

/* The parts that may differ from the source model's. */
typedef struct onnx_draft {
    const onnx_graph *graph;
    LIST(const onnx_graph *) function_bodies; /* in the model's order */
    int64_t opset;
    name_table live; /* the names that the graph needs; see onnx_prune */
} onnx_draft;

/* ---- nodes.c ---- */

onnx_editor onnx_start_editing(arena *a, const kn_onnx *model);
/* STEM_SUFFIX, with a number after it if that is taken. */
const char *onnx_fresh_name(onnx_editor *e, const char *stem, const char *suffix);
/* The data is not copied. */
onnx_tensor *onnx_new_tensor(onnx_editor *e, kn_tensor values);

/* The same graph, but with no nodes yet. */
onnx_graph *onnx_empty_copy(onnx_editor *e, const onnx_graph *graph);
/* These add a node at the end of a graph, and return it to be changed. `inputs` ends with NULL. */
onnx_node *onnx_append(onnx_editor *e, onnx_graph *into, const char *op, const char *output, const char *const *inputs);
#define ONNX_INPUTS(...) ((const char *const[]){__VA_ARGS__, NULL})
onnx_node *onnx_append_copy(onnx_editor *e, onnx_graph *into, const onnx_node *n);

/* "" for one that is left out. */
const char *onnx_input_name(const onnx_node *n, int index);
void onnx_set_input(onnx_editor *e, onnx_node *n, int index, const char *name);
void onnx_set_int(onnx_editor *e, onnx_node *n, const char *name, int64_t value);
void onnx_set_ints(onnx_editor *e, onnx_node *n, const char *name, int count, const int64_t *values);
void onnx_set_string(onnx_editor *e, onnx_node *n, const char *name, const char *value);
void onnx_set_tensor(onnx_editor *e, onnx_node *n, const char *name, const onnx_tensor *value);
void onnx_drop_attribute(onnx_node *n, const char *name);
/* Replaces each graph among a node's attributes, in their order. */
typedef const onnx_graph *(*onnx_graph_map)(const onnx_graph *graph, void *context);
void onnx_map_bodies(onnx_editor *e, onnx_node *n, onnx_graph_map map, void *context);

/* Drops the nodes and initialisers that no output depends on, and sets `live`. */
void onnx_prune(onnx_editor *e, onnx_draft *draft);

/* ---- opsets.c ---- */

/* What some ops' newer forms need to know, and a file does not say. */
typedef struct onnx_facts {
    bool has_other_floats; /* than f32 */
    name_table ranks;      /* an int for some of the main graph's values */
} onnx_facts;

/* Gives each node the form that has the same meaning in the newer opset, or refuses it by name. */
void onnx_raise_opset(onnx_editor *e, onnx_draft *draft, int64_t opset, const onnx_facts *facts);

/* ---- write.c ---- */

/* The bytes of a ModelProto with all its tensors inside, for kn_free. The model's weights have to be in memory. */
wire onnx_serialize(onnx_editor *e, const onnx_draft *draft);
/* New nodes, which have no bodies, and initialisers, as fields to insert into a GraphProto. They are in the arena. */
wire onnx_serialize_fields(onnx_editor *e, const onnx_graph *additions);
