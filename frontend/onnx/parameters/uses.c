/* Follows each stored tensor to the nodes that use it, through those that only move or convert its elements. Values
 * that are computed from the inputs carry how far into a layer they are, so that a layer spelled out in simpler ops
 * still shows which tensors are its gain and its bias. */
#include "frontend/onnx/ops/op.h"
#include "frontend/onnx/parameters/evidence.h"

enum { MOST_SOURCES = 16 }; /* of one value; a recurrent layer's bias is joined from a few */

typedef enum stage {
    PLAIN,
    STORED,
    PRODUCT,    /* of an input and a weight, without a bias yet */
    LAYER,      /* the same with its bias */
    SCALED,     /* a layer's result times a vector: a layer scale, if that is added to a residual stream */
    MOMENT,     /* a mean or a sum */
    DEVIATION,  /* its root, or the inverse of that */
    NORMALISED, /* divided by a deviation */
    GAINED,
    QUANTISED
} stage;

typedef struct fact {
    stage stage;
    LIST(onnx_tensor *) sources; /* of a STORED value */
    onnx_tensor *factor;         /* what a PRODUCT or a SCALED value was multiplied by */
} fact;

/* The values of one graph by their names. Those that are missing are plain. */
typedef struct visible {
    const struct visible *outer;
    name_table facts;
} visible;

typedef struct survey {
    kn_onnx *model;
    int nodes_left; /* functions can call each other exponentially often */
    int64_t bytes_left;
} survey;

static const fact *find(const visible *v, const char *name) {
    static const fact plain;
    for (; v; v = v->outer) {
        const fact *f = names_get(&v->facts, name);
        if (f) return f;
    }
    return &plain;
}

static const fact *input_of(const visible *v, const onnx_node *n, int index) {
    return find(v, index < n->inputs.count ? n->inputs.items[index] : "");
}

static void record(survey *s, visible *v, const char *name, fact f) {
    arena *a = &s->model->arena;
    if (*name && f.stage != PLAIN) names_put(a, &v->facts, name, arena_copy(a, &f, sizeof f));
}

/* ---- Stored tensors ---- */

/* Of several tensors with one name, in different graphs, the outermost gets it. The others are constants. */
static void introduce(survey *s, visible *v, onnx_tensor *t) {
    arena *a = &s->model->arena;
    fact f = {.stage = STORED};
    LIST_PUSH(a, f.sources, t);
    record(s, v, t->tensor.name, f);
    if (t->unsupported || names_get(&s->model->tensors_by_name, t->tensor.name)) return;

    names_put(a, &s->model->tensors_by_name, t->tensor.name, t);
    LIST_PUSH(a, s->model->named, t);
    t->number = s->model->named.count;
}

static onnx_tensor *tensor_of_floats(kn_onnx *model, const onnx_node *n, const onnx_attribute *a) {
    float *values = ARENA_NEW(&model->arena, float, a->floats.count);
    EACH (value, a->floats) values[value_at] = (float)value;
    kn_shape shape = a->type == ATTRIBUTE_FLOAT ? KN_SCALAR : KN_SHAPE(a->floats.count);
    return onnx_add_tensor_at(model, (kn_tensor){"", KN_F32, shape, values}, n, -1);
}

/* A function's constants have no name outside it, so they are only marked as stored. */
static void note_constant(survey *s, visible *v, onnx_node *n, bool in_function) {
    if (n->attributes.count != 1 || n->outputs.count != 1 || !*n->outputs.items[0]) return;
    record(s, v, n->outputs.items[0], (fact){.stage = STORED});
    const onnx_attribute *a = n->attributes.items[0];
    if (in_function || a->reference) return;

    onnx_tensor *t = same(a->name, "value") && a->type == ATTRIBUTE_TENSOR ? (onnx_tensor *)a->tensor : NULL;
    if ((same(a->name, "value_float") && a->type == ATTRIBUTE_FLOAT) ||
        (same(a->name, "value_floats") && a->type == ATTRIBUTE_FLOATS))
        t = tensor_of_floats(s->model, n, a);
    if (!t || t->unsupported || !dtype_is_float(t->tensor.dtype)) return;

    t->tensor.name = n->outputs.items[0];
    t->in_node = true;
    n->constant = t;
    introduce(s, v, t);
}

static unsigned use_of_setting(const onnx_node *n, int input) {
    if (same(n->op, "Pow")) return USED_AS_OPTION | USED_AS_EXPONENT;
    if (onnx_is_one_of(n, " Attention Clip GRU LSTM RNN ")) return USED_AS_OPTION;
    if (onnx_int_of(n, "block_size", 0) || same(n->op, "com.microsoft.GatherBlockQuantized"))
        return USED_AS_SETTING | USED_FOR_BLOCKS;
    bool moves = same(n->op, "BatchNormalization") && input >= 3 && onnx_int_of(n, "training_mode", 0);
    return moves ? USED_AS_STATISTIC : USED_AS_SETTING;
}

static unsigned use_by(const onnx_node *n, const onnx_rule *rule, int input, const onnx_tensor *t) {
    int role = rule ? onnx_input_role(rule, input) : 0;
    if (role == 's') return use_of_setting(n, input);
    if (role == 'w' && same(n->op, "Gather")) return t->tensor.shape.rank > 1 ? USED_AS_TABLE : 0;
    if (role == 'w') return USED_AS_WEIGHT;
    if (same(n->op, "Trilu") && !t->unsupported && !(t->uses & USED_AS_SETTING) && onnx_is_uniform(&t->tensor))
        return USED_AS_SETTING; /* a mask is cut from it */
    return onnx_is_one_of(n, " Exp Sigmoid Softmax Softplus Tanh ") ? USED_THROUGH_CURVE : 0;
}

/* ---- Layers that are spelled out ---- */

/* The floating tensor, with one number for each channel, that a value is a view of; or NULL. */
static onnx_tensor *vector_in(const fact *f) {
    onnx_tensor *t = f->sources.count == 1 ? f->sources.items[0] : NULL;
    if (!t || t->unsupported || !dtype_is_float(t->tensor.dtype)) return NULL;
    for (int d = 0; d < t->tensor.shape.rank; d++)
        if (t->tensor.shape.dims[d] == kn_shape_size(t->tensor.shape)) return t;
    return NULL;
}

static bool has_axis_of(const onnx_tensor *t, int64_t size) {
    const kn_shape *shape = t->packed.bits ? &t->packed.shape : &t->tensor.shape;
    for (int d = 0; d < shape->rank; d++)
        if (shape->dims[d] == size) return true;
    return false;
}

/* x + y, for a y that may be stored. */
static fact after_sum(const fact *x, const fact *y) {
    onnx_tensor *vector = vector_in(y);
    int64_t size = vector ? kn_shape_size(vector->tensor.shape) : 0;
    if (x->stage == SCALED && y->stage != STORED) x->factor->uses |= USED_IN_LAYER;
    if (vector && ((x->stage == PRODUCT && has_axis_of(x->factor, size)) || (x->stage == GAINED && size > 1))) {
        vector->uses |= USED_IN_LAYER;
        return (fact){.stage = x->stage == PRODUCT ? LAYER : PLAIN};
    }
    return (fact){.stage = (x->stage == MOMENT || x->stage == DEVIATION) && y->stage == STORED ? x->stage : PLAIN};
}

/* x * y, likewise. */
static fact after_scaling(const fact *x, const fact *y) {
    onnx_tensor *vector = vector_in(y);
    if (x->stage == QUANTISED) {
        EACH (t, y->sources) t->uses |= USED_WITH_INTEGERS;
        return (fact){.stage = y->stage == STORED ? QUANTISED : PLAIN};
    }
    if (y->stage == DEVIATION && x->stage != STORED) return (fact){.stage = NORMALISED};
    if (!vector || kn_shape_size(vector->tensor.shape) == 1) return (fact){.stage = PLAIN};
    if (x->stage == PRODUCT || x->stage == LAYER) return (fact){.stage = SCALED, .factor = vector};
    if (x->stage != NORMALISED) return (fact){.stage = PLAIN};
    vector->uses |= USED_IN_LAYER;
    return (fact){.stage = GAINED};
}

static fact either_way(fact (*rule)(const fact *, const fact *), const fact *a, const fact *b) {
    fact first = rule(a, b), second = rule(b, a);
    return first.stage != PLAIN ? first : second;
}

static fact after_product(const visible *v, const onnx_node *n) {
    const fact *weight = input_of(v, n, 0)->stage == STORED ? input_of(v, n, 0) : input_of(v, n, 1);
    bool has_bias = n->inputs.count > 2 && *n->inputs.items[2];
    return weight->sources.count ? (fact){.stage = has_bias ? LAYER : PRODUCT, .factor = weight->sources.items[0]}
                                 : (fact){.stage = PLAIN};
}

static fact after_concat(survey *s, const visible *v, const onnx_node *n) {
    fact joined = {.stage = STORED};
    EACH (name, n->inputs) {
        const fact *part = find(v, name);
        if (part->stage != STORED) return (fact){.stage = PLAIN};
        EACH (t, part->sources)
            if (joined.sources.count < MOST_SOURCES) LIST_PUSH(&s->model->arena, joined.sources, t);
    }
    return joined;
}

static fact result_of(survey *s, const visible *v, const onnx_node *n) {
    const fact *a = input_of(v, n, 0), *b = input_of(v, n, 1);
    if (onnx_is_one_of(n, " Cast CastLike Dropout Expand Flatten Identity Reshape Squeeze Transpose Unsqueeze "))
        return *a;
    if (a->stage == STORED && onnx_is_one_of(n, " DequantizeLinear Pad QuantizeLinear Slice Split Tile ")) return *a;
    if (a->stage == STORED && onnx_is_one_of(n, " com.microsoft.DequantizeLinear com.microsoft.QuantizeLinear "))
        return *a;
    if (same(n->op, "com.microsoft.MatMulNBits") && b->sources.count)
        return (fact){.stage = PRODUCT, .factor = b->sources.items[0]};
    if (same(n->op, "Concat")) return after_concat(s, v, n);
    if (same(n->op, "Add")) return either_way(after_sum, a, b);
    if (same(n->op, "Mul")) return either_way(after_scaling, a, b);
    if (same(n->op, "Div") && b->stage == DEVIATION)
        return (fact){.stage = a->stage == STORED ? DEVIATION : NORMALISED};
    if (onnx_is_one_of(n, " Conv ConvTranspose Einsum Gemm MatMul ")) return after_product(v, n);
    if (onnx_is_one_of(n, " ConvInteger DynamicQuantizeLinear MatMulInteger ")) return (fact){.stage = QUANTISED};
    if (onnx_is_one_of(n, " InstanceNormalization LpNormalization MeanVarianceNormalization "))
        return (fact){.stage = NORMALISED};
    if (onnx_is_one_of(n, " ReduceMean ReduceSum ReduceSumSquare ")) return (fact){.stage = MOMENT};
    if (same(n->op, "ReduceL2")) return (fact){.stage = DEVIATION};

    bool is_statistic = a->stage == MOMENT || a->stage == DEVIATION;
    if (is_statistic && onnx_is_one_of(n, " Pow Reciprocal Sqrt ")) return (fact){.stage = DEVIATION};
    return (fact){.stage =
                      is_statistic && b->stage == STORED && onnx_is_one_of(n, " Clip Div Max ") ? a->stage : PLAIN};
}

/* ---- Graphs ---- */

static void note_graph(survey *s, const onnx_graph *g, visible *v, int depth, bool in_function);

static void note_call(survey *s, const onnx_node *n, const onnx_graph *body, visible *v, int depth) {
    visible inside = {0};
    EACH (input, body->inputs) record(s, &inside, input->declared.name, *input_of(v, n, input_at));
    note_graph(s, body, &inside, depth + 1, true);
    EACH (name, n->outputs)
        if (name_at < body->outputs.count)
            record(s, v, name, *find(&inside, body->outputs.items[name_at]->declared.name));
}

static void note_inputs(survey *s, const onnx_node *n, const onnx_rule *rule, const visible *v) {
    bool reads_shape = onnx_is_one_of(n, " Shape Size ");
    EACH (name, n->inputs)
        EACH (t, find(v, name)->sources) {
            t->used = true;
            t->uses |= use_by(n, rule, name_at, t);
            bool reads_values = !reads_shape && !(same(n->op, "CastLike") && name_at);
            if (*n->name && reads_values) LIST_PUSH(&s->model->arena, t->users, n->name);
        }
}

static void note_node(survey *s, const onnx_node *n, visible *v, int depth, bool in_function) {
    const onnx_function *function = names_get(&s->model->functions, n->op);
    note_inputs(s, n, function ? NULL : onnx_find_rule(n->op), v);
    EACH (attribute, n->attributes)
        if (attribute->graph) note_graph(s, attribute->graph, &(visible){.outer = v}, depth + 1, in_function);

    if (function) {
        note_call(s, n, &function->body, v, depth);
    } else if (same(n->op, "Constant")) {
        note_constant(s, v, (onnx_node *)n, in_function);
    } else {
        fact result = result_of(s, v, n);
        bool is_for_all = result.stage == QUANTISED || same(n->op, "Split");
        EACH (name, n->outputs)
            if (name_at == 0 || is_for_all) record(s, v, name, result);
    }
}

static void note_graph(survey *s, const onnx_graph *g, visible *v, int depth, bool in_function) {
    if ((s->bytes_left -= (int64_t)wire_size(g->source)) < 0) return;
    EACH (t, g->initializers) introduce(s, v, t);
    EACH (n, g->nodes)
        if (depth <= ONNX_MOST_NESTING && s->nodes_left > 0) {
            s->nodes_left--;
            note_node(s, n, v, depth, in_function);
        }
    EACH (output, g->outputs)
        EACH (t, find(v, output->declared.name)->sources) t->used = true;
}

void onnx_survey_uses(kn_onnx *model) {
    survey s = {.model = model, .nodes_left = ONNX_MOST_NODES, .bytes_left = onnx_most_bytes(model)};
    note_graph(&s, model->graph, &(visible){0}, 0, false);
}
