/* From one opset to a later one, up to 21. Most ops only gain types and options; those that changed otherwise are here.
 */
#include "frontend/onnx/edit/edit.h"
#include <inttypes.h>
#include <string.h>

enum { OLDEST_OPSET = 7 };

typedef struct raising {
    onnx_editor *editor;
    const onnx_facts *facts;
    int64_t from, to;
    const onnx_graph *old;
    onnx_graph *into;
} raising;

static bool crosses(const raising *r, int64_t opset) { return r->from < opset && opset <= r->to; }
static bool changes_at(const raising *r, const onnx_node *n, int opset, const char *ops) {
    return crosses(r, opset) && onnx_is_one_of(n, ops);
}

static _Noreturn void refuse_node(const raising *r, const onnx_node *n, const char *why) {
    trap_raise(r->editor->arena->trap, KN_ERROR_UNSUPPORTED,
               "the new model needs opset %" PRId64 ", but %s (node \"%s\") cannot be raised from %" PRId64
               ": %s. Export the model for that opset",
               r->to, n->op, n->name, r->from, why);
}

static const onnx_attribute *stated(const raising *r, const onnx_node *n, const char *name) {
    const onnx_attribute *a = onnx_attribute_of(n, name);
    if (a && a->reference) refuse_node(r, n, "an attribute comes from its function's caller");
    return a;
}

static bool says(const raising *r, const onnx_node *n, const char *name, const char *value) {
    const onnx_attribute *a = stated(r, n, name);
    return a && a->strings.count && strcmp(a->strings.items[0], value) == 0;
}

/* A Constant node, since a function has no initialisers. */
static const char *constant(raising *r, const onnx_node *user, kn_tensor values) {
    values.name = onnx_fresh_name(r->editor, user->name, values.name);
    onnx_node *n = onnx_append(r->editor, r->into, "Constant", values.name, (const char *[]){NULL});
    onnx_set_tensor(r->editor, n, "value", onnx_new_tensor(r->editor, values));
    return values.name;
}

/* ---- Attributes that became inputs ---- */

typedef struct move {
    int opset, input;
    const char *ops, *attribute;
    enum { INT_LIST, INT_SCALAR, FLOAT_LIST, FLOAT_SCALAR, LIKE_INPUT } form;
} move;

static const move moves[] = {
    {9, 1, " Upsample ", "scales", FLOAT_LIST},
    {10, 1, " Slice ", "starts", INT_LIST},
    {10, 2, " Slice ", "ends", INT_LIST},
    {10, 3, " Slice ", "axes", INT_LIST},
    {10, 1, " TopK ", "k", INT_LIST},
    {11, 1, " Clip ", "min", LIKE_INPUT},
    {11, 2, " Clip ", "max", LIKE_INPUT},
    {11, 1, " Pad ", "pads", INT_LIST},
    {11, 2, " Pad ", "value", LIKE_INPUT},
    {12, 1, " Dropout ", "ratio", FLOAT_SCALAR},
    {13, 1, " ReduceSum Squeeze Unsqueeze ", "axes", INT_LIST},
    {13, 1, " Split ", "split", INT_LIST},
    {18, 1,
     " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare ",
     "axes", INT_LIST},
    {20, 2, " DFT ", "axis", INT_SCALAR}};

static void move_to_input(raising *r, onnx_node *n, const move *m) {
    const onnx_attribute *a = stated(r, n, m->attribute);
    onnx_drop_attribute(n, m->attribute);
    int count = !a ? 0 : m->form <= INT_SCALAR ? a->ints.count : a->floats.count;
    if (!count || (m->form == LIKE_INPUT && strcmp(m->attribute, "value") == 0 && a->floats.items[0] == 0)) return;
    if (m->form == LIKE_INPUT && r->facts->has_other_floats) refuse_node(r, n, "the type of its input is not known");

    kn_shape shape = m->form == INT_LIST || m->form == FLOAT_LIST ? KN_SHAPE(count) : KN_SCALAR;
    kn_tensor values = {m->attribute, KN_I64, shape, a->ints.items};
    if (m->form > INT_SCALAR) {
        float *floats = ARENA_NEW(r->editor->arena, float, count);
        dtype_convert(floats, KN_F32, a->floats.items, KN_F64, count);
        values = (kn_tensor){m->attribute, KN_F32, shape, floats};
    }
    onnx_set_input(r->editor, n, m->input, constant(r, n, values));
}

/* ---- Other changes ---- */

static bool is_known_to_enlarge(const raising *r, const char *scales) {
    const onnx_tensor *t = NULL;
    EACH (stored, r->old->initializers)
        if (strcmp(stored->tensor.name, scales) == 0) t = stored;
    EACH (n, r->old->nodes)
        if (strcmp(n->op, "Constant") == 0 && n->outputs.count && strcmp(n->outputs.items[0], scales) == 0)
            t = onnx_attribute_of(n, "value") ? onnx_attribute_of(n, "value")->tensor : NULL;
    if (!t || t->tensor.dtype != KN_F32) return false;

    const kn_tensor *values = onnx_values_of(r->editor->model, t);
    for (int64_t i = 0; i < kn_shape_size(values->shape); i++)
        if (((const float *)values->data)[i] < 1) return false;
    return true;
}

/* The old ops' coordinates are options from opset 11 on, but for the rounding with which Resize shrinks. */
static void to_modern_resize(raising *r, onnx_node *n) {
    const char *scales = onnx_input_name(n, 1);
    bool is_linear = says(r, n, "mode", "linear") || says(r, n, "mode", "bilinear");
    if (strcmp(n->op, "Resize") == 0 && !is_linear && !is_known_to_enlarge(r, scales))
        refuse_node(r, n, "it may shrink its input, which later opsets round otherwise");

    n->op = "Resize";
    onnx_set_input(r->editor, n, 1, constant(r, n, (kn_tensor){"roi", KN_F32, KN_SHAPE(0), ""}));
    onnx_set_input(r->editor, n, 2, scales);
    onnx_set_string(r->editor, n, "mode", is_linear ? "linear" : "nearest");
    onnx_set_string(r->editor, n, "coordinate_transformation_mode", "asymmetric");
    onnx_set_string(r->editor, n, "nearest_mode", "floor");
}

static bool is_read(const raising *r, const onnx_node *n, int output) {
    return output < n->outputs.count && *n->outputs.items[output] &&
           names_get(&r->editor->read, n->outputs.items[output]);
}

static void refuse_if_lost(const raising *r, const onnx_node *n) {
    if (changes_at(r, n, 9, " Scan ") || changes_at(r, n, 11, " OneHot ") ||
        changes_at(r, n, 21, " GroupNormalization "))
        refuse_node(r, n, "its meaning has changed");
    if (changes_at(r, n, 9, " BatchNormalization ") && stated(r, n, "spatial") && !onnx_int_of(n, "spatial", 1))
        refuse_node(r, n, "it is not spatial");
    if (changes_at(r, n, 14, " BatchNormalization ") && n->outputs.count > 1) refuse_node(r, n, "it is for training");
    if (changes_at(r, n, 10, " Dropout ") && is_read(r, n, 1)) refuse_node(r, n, "its mask has changed its type");
    if (changes_at(r, n, 13, " Resize ") && says(r, n, "coordinate_transformation_mode", "tf_half_pixel_for_nn"))
        refuse_node(r, n, "its coordinates are gone");
}

static void keep_meaning(raising *r, onnx_node *n) {
    onnx_editor *e = r->editor;
    if (changes_at(r, n, 20, " DFT ") && !stated(r, n, "axis")) onnx_set_int(e, n, "axis", 1);
    for (const move *m = moves; m < moves + COUNT_OF(moves); m++)
        if (changes_at(r, n, m->opset, m->ops)) move_to_input(r, n, m);

    if (changes_at(r, n, 9, " BatchNormalization ")) onnx_drop_attribute(n, "spatial");
    if (changes_at(r, n, 10, " Dropout ") && n->outputs.count > 1) n->outputs.count = 1;
    if (changes_at(r, n, 11, " Resize Upsample ")) to_modern_resize(r, n);
    if (changes_at(r, n, 11, " Scatter ")) n->op = "ScatterElements";
    if (changes_at(r, n, 16, " RoiAlign "))
        onnx_set_string(e, n, "coordinate_transformation_mode", "output_half_pixel");
    if (changes_at(r, n, 18, " Split ") && !*onnx_input_name(n, 1)) onnx_set_int(e, n, "num_outputs", n->outputs.count);
    if (changes_at(r, n, 20, " GridSample ") && says(r, n, "mode", "bilinear")) onnx_set_string(e, n, "mode", "linear");
    if (changes_at(r, n, 20, " GridSample ") && says(r, n, "mode", "bicubic")) onnx_set_string(e, n, "mode", "cubic");
}

/* Before opset 13, these ops work on all axes from the given one on. */
static void append_softmax(raising *r, const onnx_node *old) {
    onnx_editor *e = r->editor;
    const char *x = onnx_input_name(old, 0);
    const int *rank = names_get(&r->facts->ranks, x);
    int64_t axis = stated(r, old, "axis") ? onnx_int_of(old, "axis", 1) : 1;
    if (axis == -1 || (rank && axis == *rank - 1) || old->outputs.count != 1) {
        onnx_set_int(e, onnx_append_copy(e, r->into, old), "axis", -1);
        return;
    }

    const char *shape = onnx_fresh_name(e, x, "shape"), *rows = onnx_fresh_name(e, x, "rows");
    onnx_append(e, r->into, "Shape", shape, ONNX_INPUTS(x));
    onnx_set_int(e, onnx_append(e, r->into, "Flatten", rows, ONNX_INPUTS(x)), "axis", axis);

    onnx_node *n = onnx_append_copy(e, r->into, old);
    onnx_set_input(e, n, 0, rows);
    onnx_set_int(e, n, "axis", -1);
    n->outputs.items[0] = onnx_fresh_name(e, old->outputs.items[0], "rows");
    onnx_append(e, r->into, "Reshape", old->outputs.items[0], ONNX_INPUTS(n->outputs.items[0], shape));
}

static const onnx_graph *raised(const onnx_graph *graph, void *context) {
    static const name_table no_ranks;
    raising r = *(raising *)context;
    r.old = graph;
    r.into = onnx_empty_copy(r.editor, graph);

    raising inside = r; /* a body's names may mean other values */
    inside.facts = &(onnx_facts){r.facts->has_other_floats, no_ranks};
    EACH (old, graph->nodes) {
        refuse_if_lost(&r, old);
        if (changes_at(&r, old, 13, " Hardmax LogSoftmax Softmax ")) {
            append_softmax(&r, old);
            continue;
        }
        onnx_node *n = onnx_append_copy(r.editor, &(onnx_graph){0}, old);
        keep_meaning(&r, n);
        onnx_map_bodies(r.editor, n, raised, &inside);
        LIST_PUSH(r.editor->arena, r.into->nodes, n);
    }
    return r.into;
}

void onnx_raise_opset(onnx_editor *e, onnx_draft *draft, int64_t opset, const onnx_facts *facts) {
    int64_t from = e->model->opset;
    if (from < OLDEST_OPSET)
        trap_raise(e->arena->trap, KN_ERROR_UNSUPPORTED, "the model has opset %" PRId64 ", but needs %d or a later one",
                   from, OLDEST_OPSET);

    draft->opset = max64(from, opset);
    draft->graph = raised(draft->graph, &(raising){e, facts, from, draft->opset, NULL, NULL});

    onnx_facts in_functions = {.has_other_floats = facts->has_other_floats};
    EACH (function, e->model->function_list) {
        raising r = {e, &in_functions, function->opset ? function->opset : from, draft->opset, NULL, NULL};
        const onnx_graph *body = raised(&function->body, &r);
        LIST_PUSH(e->arena, draft->function_bodies, body);
    }
}
