/* The nodes of the new model. Every value that remains keeps its name and its type, so a node that is no layer is only
 * copied. The 8-bit region computes in f32, with casts around it in a model of f16 or bf16. */
#include "frontend/onnx/quantize/quantizer.h"

enum {
    BOUNDS_AS_INPUTS_OPSET = 10,
    DYNAMIC_OPSET = 11,
    PER_AXIS_OPSET = 13,
    AXES_AS_INPUT_OPSET = 18,
    BLOCKED_OPSET = 21
};

/* For one graph. The tables hold what has been made of a value, by its name. */
typedef struct emitter {
    quantizer *q;
    onnx_editor *editor;
    const block *block;
    onnx_graph *into;
    int64_t opset; /* that its nodes are written for */
    bool for_twins;
    name_table in_f32, rounded, by_rows;
} emitter;

static const char *fresh(emitter *e, const char *stem, const char *suffix) {
    return onnx_fresh_name(e->editor, stem, suffix);
}

/* Each of these returns the name of its result. */
#define EMIT(e, op, output, ...)                                                                                       \
    onnx_append((e)->editor, (e)->into, op, output, ONNX_INPUTS(__VA_ARGS__))->outputs.items[0]

static const char *cast(emitter *e, const char *x, kn_dtype type, const char *y) {
    onnx_set_int(e->editor, onnx_append(e->editor, e->into, "Cast", y, ONNX_INPUTS(x)), "to",
                 (int64_t)onnx_type_code(type));
    return y;
}

static const char *constant(emitter *e, const char *name, kn_dtype dtype, kn_shape shape, const void *data) {
    data = arena_copy(&e->q->arena, data, (size_t)kn_shape_size(shape) * kn_dtype_size(dtype));
    LIST_PUSH(&e->q->arena, e->into->initializers, onnx_new_tensor(e->editor, (kn_tensor){name, dtype, shape, data}));
    return name;
}

static const char *remember(emitter *e, name_table *table, const char *name, const char *made) {
    names_put(&e->q->arena, table, name, (void *)made);
    return made;
}

static const char *in_f32(emitter *e, const char *x, kn_dtype type) {
    const char *known = type == KN_F32 || !*x ? x : names_get(&e->in_f32, x);
    return known ? known : remember(e, &e->in_f32, x, cast(e, x, KN_F32, fresh(e, x, "f32")));
}

/* A result that is computed in f32 gets the first name, and then goes through the second function. */
static const char *name_in_f32(emitter *e, const char *y, kn_dtype type) {
    return type == KN_F32 ? y : fresh(e, y, "f32");
}

static const char *from_f32(emitter *e, const char *computed, kn_dtype type, const char *y) {
    return type == KN_F32 ? y : cast(e, computed, type, y);
}

/* ---- Activations ---- */

static const char *round_trip(emitter *e, const value *v, const char *x, const char *y) {
    const char *scale = constant(e, fresh(e, v->name, "step"), KN_F32, KN_SCALAR, &v->range.scale);
    const char *zero = constant(e, fresh(e, v->name, "zero_point"), KN_U8, KN_SCALAR, &v->range.zero);
    const char *levels = EMIT(e, "QuantizeLinear", fresh(e, v->name, "quantized"), x, scale, zero);
    return EMIT(e, "DequantizeLinear", y, levels, scale, zero);
}

static const char *smoothed(emitter *e, const value *v, const char *x) {
    if (!is_smoothed_for(v, e->block)) return x;
    const char *factors =
        constant(e, fresh(e, v->name, "fixed_smoothing"), KN_F32, KN_SHAPE(v->channels), v->smoothing);
    return EMIT(e, "Mul", fresh(e, v->name, "smoothed"), x, factors);
}

static void unsmoothed(emitter *e, const value *v, const char *x, const char *y) {
    kn_shape upright = {1 + v->spatial_axes, {v->channels}};
    for (int d = 1; d < upright.rank; d++) upright.dims[d] = 1;
    float *inverses = ARENA_NEW(&e->q->arena, float, v->channels);
    for (int64_t c = 0; c < v->channels; c++) inverses[c] = 1 / v->smoothing[c];
    onnx_append(e->editor, e->into, "Mul", y,
                ONNX_INPUTS(x, constant(e, fresh(e, v->name, "fixed_unsmoothing"), KN_F32, upright, inverses)));
}

static const char *rounded_input(emitter *e, const value *v) {
    const char *x = in_f32(e, v->name, v->dtype), *known = names_get(&e->rounded, v->name);
    if (v->is_narrow && !e->for_twins) return x;
    if (known) return known;
    return remember(e, &e->rounded, v->name, round_trip(e, v, smoothed(e, v, x), fresh(e, v->name, "rounded")));
}

/* Has a node of the 8-bit region, which is the last so far, give `v` under the name `y`. */
static void give_result(emitter *e, onnx_node *n, int output, const value *v, const char *y) {
    const char *computed = name_in_f32(e, y, v->dtype);
    n->outputs.items[output] = computed;
    if (v->is_narrow) {
        const char *unrounded = n->outputs.items[output] = fresh(e, y, "unrounded");
        if (v->smoothing)
            unsmoothed(e, v, round_trip(e, v, unrounded, fresh(e, y, "smoothed")), computed);
        else
            round_trip(e, v, unrounded, computed);
    }
    remember(e, &e->in_f32, from_f32(e, computed, v->dtype, y), computed);
}

static void emit_in_region(emitter *e, const onnx_node *old) {
    kn_dtype type = output_of(e->block, old, 0)->dtype;
    int floating = onnx_is_one_of(old, " Add Clip Concat ") ? old->inputs.count : 1;
    for (int i = 0; i < floating; i++) in_f32(e, old->inputs.items[i], type);

    onnx_node *n = onnx_append_copy(e->editor, e->into, old);
    for (int i = 0; i < floating; i++) n->inputs.items[i] = in_f32(e, old->inputs.items[i], type);
    EACH (name, old->outputs) give_result(e, n, name_at, value_called(e->block, name), name);
}

/* ---- Layers. Each gives its result the name `y`. ---- */

static onnx_node *dequantize(emitter *e, const char *levels, const char *scales, const char *zeros, int axis) {
    onnx_node *n = onnx_append(e->editor, e->into, "DequantizeLinear", fresh(e, levels, "restored"),
                               ONNX_INPUTS(levels, scales, zeros));
    onnx_set_int(e->editor, n, "axis", axis);
    return n;
}

static const char *restored(emitter *e, const weight_use *w) {
    return dequantize(e, w->rounded->levels, w->rounded->scales, w->rounded->zeros, w->axis)->outputs.items[0];
}

/* The layer's node, which keeps its name, as another op or with other inputs. */
static onnx_node *restated(emitter *e, const layer *l, const char *op, const char *y, const char *const *inputs) {
    onnx_node *n = onnx_append_copy(e->editor, e->into, l->node);
    n->op = op;
    for (n->inputs.count = 0; *inputs; inputs++) LIST_PUSH(&e->q->arena, n->inputs, *inputs);
    n->outputs.items[0] = y;
    if (!onnx_is_one_of(n, " Conv ConvTranspose ")) n->attributes.count = 0;
    return n;
}

static void emit_static(emitter *e, const layer *l, const char *y) {
    const char *x = rounded_input(e, l->input), *weight = restored(e, l->weights);
    const char *bias = l->bias ? dequantize(e, l->bias, l->bias_scales, NULL, 0)->outputs.items[0] : NULL;
    if (bias && is_op(l->node, "MatMul")) {
        const char *product =
            restated(e, l, "MatMul", fresh(e, y, "product"), ONNX_INPUTS(x, weight))->outputs.items[0];
        give_result(e, onnx_append(e->editor, e->into, "Add", y, ONNX_INPUTS(product, bias)), 0, l->result, y);
        return;
    }
    const char *op = is_product(l) && !bias ? "MatMul" : l->node->op;
    give_result(e, restated(e, l, op, y, ONNX_INPUTS(x, weight, bias)), 0, l->result, y);
}

static const char *largest_of_rows(emitter *e, const char *x) {
    const char *magnitudes = EMIT(e, "Abs", fresh(e, x, "magnitudes"), x);
    const char *axes =
        e->opset >= AXES_AS_INPUT_OPSET ? constant(e, fresh(e, x, "axes"), KN_I64, KN_SHAPE(1), &(int64_t){-1}) : NULL;
    onnx_node *n = onnx_append(e->editor, e->into, "ReduceMax", fresh(e, x, "largest"), ONNX_INPUTS(magnitudes, axes));
    if (!axes) onnx_set_ints(e->editor, n, "axes", 1, &(int64_t){-1});
    return n->outputs.items[0];
}

typedef struct row_levels {
    const char *levels, *zero, *steps;
} row_levels;

/* Each row has its own step. DynamicQuantizeLinear has one for all, so that one token's outlier coarsens the others,
 * and a result depends on the rest of its batch. */
static const row_levels *by_rows(emitter *e, const value *v, kn_dtype type) {
    row_levels *r = names_get(&e->by_rows, v->name);
    if (r) return r;
    r = ARENA_NEW(&e->q->arena, row_levels, 1);
    names_put(&e->q->arena, &e->by_rows, v->name, r);

    const char *x = smoothed(e, v, in_f32(e, v->name, type)), *largest = largest_of_rows(e, x);
    const char *tiny = constant(e, fresh(e, v->name, "tiny"), KN_F32, KN_SCALAR, &(float){1e-30F});
    const char *top = constant(e, fresh(e, v->name, "top"), KN_F32, KN_SCALAR, &(float){INT8_MAX});
    const char *one = constant(e, fresh(e, v->name, "one"), KN_F32, KN_SCALAR, &(float){1});
    largest = EMIT(e, "Max", fresh(e, v->name, "range"), largest, tiny);
    r->steps = EMIT(e, "Div", fresh(e, v->name, "step"), largest, top);

    r->zero = constant(e, fresh(e, v->name, "zero_point"), KN_U8, KN_SCALAR, &(uint8_t){128});
    const char *in_steps = EMIT(e, "Div", fresh(e, v->name, "in_steps"), x, r->steps);
    r->levels = EMIT(e, "QuantizeLinear", fresh(e, v->name, "quantized"), in_steps, one, r->zero);
    return r;
}

static void emit_dynamic(emitter *e, const layer *l, const char *y) {
    kn_dtype type = l->weights->stored.dtype;
    const rounded *w = l->weights->rounded;
    const row_levels *x = by_rows(e, l->input, type);
    const char *sums = fresh(e, y, "sums");
    restated(e, l, "MatMulInteger", sums, ONNX_INPUTS(x->levels, w->levels, x->zero, w->zeros));

    const char *steps = cast(e, sums, KN_F32, fresh(e, y, "f32_sums"));
    steps = EMIT(e, "Mul", fresh(e, y, "steps"), steps, w->scales);
    from_f32(e, EMIT(e, "Mul", name_in_f32(e, y, type), steps, x->steps), type, y);
}

static void keep_first_columns(emitter *e, const char *x, int64_t count, const char *y) {
    const char *names[] = {"starts", "ends", "axes"};
    const int64_t bounds[] = {0, count, -1};
    onnx_node *n = onnx_append(e->editor, e->into, "Slice", y, ONNX_INPUTS(x));
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (e->opset < BOUNDS_AS_INPUTS_OPSET)
            onnx_set_ints(e->editor, n, names[i], 1, &bounds[i]);
        else
            onnx_set_input(e->editor, n, 1 + i, constant(e, fresh(e, y, names[i]), KN_I64, KN_SHAPE(1), &bounds[i]));
    }
}

static void emit_blocks(emitter *e, const layer *l, const char *y) {
    const rounded *w = l->weights->rounded;
    onnx_node *weight = dequantize(e, w->levels, w->scales, NULL, 0);
    onnx_set_int(e->editor, weight, "block_size", e->q->options.block);

    int64_t width = channels_of(l->weights);
    const char *product = padded_width(l->weights) == width ? y : fresh(e, y, "padded");
    restated(e, l, "MatMul", product, ONNX_INPUTS(l->input->name, weight->outputs.items[0]));
    if (product != y) keep_first_columns(e, product, width, y);
}

/* Only the rows that are looked up are scaled. */
static void emit_table(emitter *e, const layer *l, const char *y) {
    kn_dtype type = l->weights->stored.dtype;
    const rounded *w = l->weights->rounded;
    const char *indices = onnx_input_name(l->node, 1), *levels = fresh(e, y, "quantized");
    restated(e, l, "Gather", levels, ONNX_INPUTS(w->levels, indices));

    const char *steps = cast(e, levels, KN_F32, fresh(e, y, "steps"));
    const char *scales = EMIT(e, "Gather", fresh(e, y, "step"), w->scales, indices);
    from_f32(e, EMIT(e, "Mul", name_in_f32(e, y, type), steps, scales), type, y);
}

static void emit_with_restored_weights(emitter *e, const layer *l, const char *y) {
    const char *weights[COUNT_OF(l->weights)];
    for (int i = 0; i < l->weight_count; i++) {
        kn_dtype type = l->weights[i].stored.dtype;
        weights[i] = restored(e, &l->weights[i]);
        if (type != KN_F32) weights[i] = cast(e, weights[i], type, fresh(e, weights[i], kn_dtype_name(type)));
    }

    onnx_node *n = onnx_append_copy(e->editor, e->into, l->node);
    for (int i = 0; i < l->weight_count; i++) n->inputs.items[l->weights[i].input] = weights[i];
    EACH (name, l->node->outputs)
        n->outputs.items[name_at] = strcmp(name, l->result->name) == 0 ? y : e->for_twins ? "" : name;
}

static void emit_layer(emitter *e, const layer *l, const char *y) {
    if (is_static(l)) {
        emit_static(e, l, y);
    } else if (l->form == KN_QUANTIZED_INT8_WEIGHTS) {
        (is_op(l->node, "Gather") ? emit_table : emit_with_restored_weights)(e, l, y);
    } else {
        const char *product = l->bias ? fresh(e, y, "product") : y;
        (l->form == KN_QUANTIZED_INT4 ? emit_blocks : emit_dynamic)(e, l, product);
        if (l->bias) onnx_append(e->editor, e->into, "Add", y, ONNX_INPUTS(product, l->bias));
    }
}

/* ---- Graphs ---- */

typedef struct bodies {
    quantizer *q;
    block *const *next;
} bodies;

static onnx_graph *emit_block(quantizer *q, const block *b);

static const onnx_graph *emit_next_body(const onnx_graph *graph, void *context) {
    (void)graph;
    bodies *left = context;
    return emit_block(left->q, *left->next++);
}

static onnx_graph *emit_block(quantizer *q, const block *b) {
    emitter e = {q, &q->editor, b, onnx_empty_copy(&q->editor, b->graph), .opset = q->model->opset};
    EACH (n, b->graph->nodes) {
        const step *s = &b->steps[n_at];
        if (s->layer && s->layer->form != KN_QUANTIZED_KEPT)
            emit_layer(&e, s->layer, s->layer->result->name);
        else if (s->in_region)
            emit_in_region(&e, n);
        else if (!s->is_folded)
            onnx_map_bodies(e.editor, onnx_append_copy(e.editor, e.into, n), emit_next_body,
                            &(bodies){q, s->bodies.items});
    }
    EACH (t, q->tensors)
        if (t.home == b) LIST_PUSH(&q->arena, e.into->initializers, t.tensor);
    return e.into;
}

const onnx_graph *quantized_graph(quantizer *q) { return emit_block(q, q->main); }

int64_t opset_needed(const quantizer *q) {
    int64_t opset = max64(q->model->opset, DYNAMIC_OPSET);
    EACH (l, q->layers) {
        bool has_axis = is_static(l) || (l->form == KN_QUANTIZED_INT8_WEIGHTS && !is_op(l->node, "Gather"));
        opset = max64(opset, l->form == KN_QUANTIZED_INT4 ? BLOCKED_OPSET : has_axis ? PER_AXIS_OPSET : 0);
    }
    return opset;
}

const onnx_graph *twin_graph(quantizer *q) {
    onnx_editor editor = onnx_start_editing(&q->arena, q->model); /* or the twins would take the best names */
    EACH (t, q->tensors) names_put(&q->arena, &editor.taken, t.tensor->tensor.name, t.tensor);

    emitter e = {q, &editor, q->main, ARENA_NEW(&q->arena, onnx_graph, 1), opset_needed(q), .for_twins = true};
    EACH (l, q->layers) {
        if (!has_twin(l)) continue;
        onnx_value *output = ARENA_NEW(&q->arena, onnx_value, 1);
        output->declared.name = fresh(&e, l->result->name, "twin");
        emit_layer(&e, l, output->declared.name);
        LIST_PUSH(&q->arena, e.into->outputs, output);
    }
    return e.into;
}
