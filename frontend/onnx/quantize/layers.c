/* Which nodes are layers, and the form that each gets. A layer of the 8-bit region takes in the batch norm or the
 * scaling that follows it, since those would otherwise stand between it and its quantiser. */
#include "frontend/onnx/parameters/evidence.h"
#include "frontend/onnx/quantize/quantizer.h"
#include "runtime/host/locale.h"
#include "runtime/weights.h"
#include <math.h>

enum { NARROWEST_TABLE = 16 };    /* a narrower one holds coordinates or the like, and its scales would undo the gain */
enum { SMALL_TABLE_SHARE = 100 }; /* one of less than this part of the file saves nothing, and no time either */

static const stored *stored_floats(const block *b, const onnx_node *n, int input) {
    const value *v = input_of(b, n, input);
    const stored *s = v ? v->stored : NULL;
    return s && dtype_is_float(s->dtype) && kn_shape_size(s->shape) > 0 ? s : NULL;
}

static double float_of(const onnx_node *n, const char *name, double fallback) {
    const onnx_attribute *a = onnx_attribute_of(n, name);
    return a && a->floats.count ? a->floats.items[0] : fallback;
}

/* ---- Finding the weights. A negative axis counts from the end. ---- */

static bool add_weight(layer *l, const block *b, int input, int least_rank, int axis) {
    const stored *s = stored_floats(b, l->node, input);
    if (!s || s->shape.rank < least_rank) return false;
    l->weights[l->weight_count++] = (weight_use){input, axis < 0 ? axis + s->shape.rank : axis, *s, NULL};
    return true;
}

static bool is_table(const quantizer *q, const stored *s, const onnx_node *n) {
    return s && s->shape.rank == 2 && s->shape.dims[1] >= NARROWEST_TABLE && onnx_int_of(n, "axis", 0) == 0 &&
           !onnx_is_sinusoid(onnx_values_of(q->model, s->tensor));
}

static void find_weights(const quantizer *q, layer *l, const block *b) {
    const onnx_node *n = l->node;
    if (names_get(&q->model->functions, n->op)) {
        for (int i = 0; i < n->inputs.count && !l->weight_count; i++) add_weight(l, b, i, 2, 0);
        l->reason = "it is inside a function";
    } else if (is_op(n, "MatMul")) {
        if (!add_weight(l, b, 1, 2, -1)) add_weight(l, b, 0, 2, -2);
    } else if (is_op(n, "com.microsoft.Attention")) {
        add_weight(l, b, 1, 2, 1);
    } else if (onnx_is_one_of(n, " Gemm com.microsoft.FusedGemm ")) {
        if (!add_weight(l, b, 1, 2, !onnx_int_of(n, "transB", 0)))
            add_weight(l, b, 0, 2, !!onnx_int_of(n, "transA", 0));
    } else if (onnx_is_one_of(n, " Conv ConvTranspose com.microsoft.FusedConv ")) {
        add_weight(l, b, 1, 3, is_op(n, "ConvTranspose"));
    } else if (onnx_is_one_of(n, " GRU LSTM RNN ")) {
        for (int i = 1; i <= 2; i++) add_weight(l, b, i, 3, 1);
    } else if (is_op(n, "Gather") && is_table(q, stored_floats(b, n, 0), n)) {
        add_weight(l, b, 0, 2, 0);
    }
}

/* ---- Gains and biases ---- */

static double *filled(quantizer *q, int64_t count, double number) {
    double *numbers = ARENA_NEW(&q->arena, double, count);
    for (int64_t i = 0; i < count; i++) numbers[i] = number;
    return numbers;
}

/* An input's number for each channel, if it has one or one for all; else NULL. It broadcasts against a result of that
 * rank, or is a plain list if the rank is 0. */
static const double *by_channel(quantizer *q, const layer *l, const block *b, const onnx_node *n, int input, int rank) {
    const stored *s = stored_floats(b, n, input);
    int64_t channels = channels_of(l->weights), size = s ? kn_shape_size(s->shape) : 0;
    if (!s || s->shape.rank > max64(rank, 1)) return NULL;
    int axis = rank ? s->shape.rank - rank + 1 : 0;
    if (size != 1 && (axis < 0 || size != channels || s->shape.dims[axis] != channels)) return NULL;

    const float *given = floats_of(q, &q->arena, s);
    double *numbers = filled(q, channels, given[0]);
    for (int64_t c = 0; c < size; c++) numbers[c] = given[c];
    return numbers;
}

void fold_into(quantizer *q, layer *l, const double *gains, const double *biases) {
    int64_t channels = channels_of(l->weights);
    if (gains && !l->gains) l->gains = filled(q, channels, 1);
    if (biases && !l->biases) l->biases = filled(q, channels, 0);
    for (int64_t c = 0; c < channels; c++) {
        if (gains) l->gains[c] *= gains[c];
        if (l->biases) l->biases[c] = l->biases[c] * (gains ? gains[c] : 1) + (biases ? biases[c] : 0);
    }
}

static bool fold_batch_norm(quantizer *q, layer *l, const block *b, const onnx_node *n) {
    enum { GAIN = 1, BIAS, MEAN, VARIANCE };
    const double *given[VARIANCE + 1];
    if (onnx_int_of(n, "training_mode", 0) || !onnx_int_of(n, "spatial", 1)) return false;
    for (int i = GAIN; i <= VARIANCE; i++)
        if (!(given[i] = by_channel(q, l, b, n, i, 0))) return false;

    int64_t channels = channels_of(l->weights);
    double *gains = filled(q, channels, 0), *biases = filled(q, channels, 0);
    for (int64_t c = 0; c < channels; c++) {
        gains[c] = given[GAIN][c] / sqrt(given[VARIANCE][c] + float_of(n, "epsilon", 1e-5));
        biases[c] = given[BIAS][c] - given[MEAN][c] * gains[c];
    }
    fold_into(q, l, gains, biases);
    return true;
}

/* ONNX Runtime joins the two into a Gemm, which it runs on integers only if the bias is quantised too. */
static bool fold_bias_of_matmul(quantizer *q, layer *l, const block *b, const onnx_node *n) {
    const double *biases = is_op(n, "Add") ? by_channel(q, l, b, n, input_of(b, n, 0) == l->result, 0) : NULL;
    if (biases) fold_into(q, l, NULL, biases);
    return biases != NULL;
}

static bool fold_node(quantizer *q, layer *l, const block *b, const onnx_node *n) {
    if (n->outputs.count != 1 || !output_of(b, n, 0)) return false;
    if (is_op(l->node, "MatMul")) return fold_bias_of_matmul(q, l, b, n);
    if (is_op(n, "BatchNormalization")) return fold_batch_norm(q, l, b, n);
    if (!onnx_is_one_of(n, " Add Mul ")) return false;

    const double *numbers = by_channel(q, l, b, n, input_of(b, n, 0) == l->result, l->weights->stored.shape.rank);
    if (numbers) fold_into(q, l, is_op(n, "Mul") ? numbers : NULL, is_op(n, "Add") ? numbers : NULL);
    return numbers != NULL;
}

static void fold_followers(quantizer *q, layer *l, const block *b) {
    for (step *next; (next = only_reader(l->result)) && fold_node(q, l, b, next->node);) {
        next->is_folded = true;
        l->result = output_of(b, next->node, 0);
    }
}

/* ---- Forms ---- */

/* Whether it is a weight applied to an activation, with at most a stored bias for each channel. */
static bool is_plain(quantizer *q, const layer *l, const block *b) {
    const onnx_node *n = l->node;
    if (l->weights->input != 1 || !l->input || l->input->stored || n->outputs.count != 1) return false;
    if (is_product(l) && (l->weights->stored.shape.rank != 2 || onnx_int_of(n, "transA", 0))) return false;
    if (is_op(n, "ConvTranspose") && onnx_int_of(n, "group", 1) != 1) return false;
    return !*onnx_input_name(n, 2) || by_channel(q, l, b, n, 2, is_product(l) ? 2 : 0);
}

static kn_quantized_form form_of(quantizer *q, const layer *l, const block *b) {
    kn_quantized_form form = q->options.to;
    if (form == KN_QUANTIZED_INT8 && l->block->outer)
        form = KN_QUANTIZED_INT8_DYNAMIC; /* a body's values are not seen */
    bool has_form = is_product(l) || (form == KN_QUANTIZED_INT8 && onnx_is_one_of(l->node, " Conv ConvTranspose "));
    return has_form && is_plain(q, l, b) ? form : KN_QUANTIZED_INT8_WEIGHTS;
}

/* Takes the node's own bias and factors, and lays a product's weight out as [depth, channels]. */
static void take_apart(quantizer *q, layer *l, const block *b) {
    const onnx_node *n = l->node;
    weight_use *w = l->weights;
    if (is_product(l) && w->axis == 0) {
        w->stored.shape = KN_SHAPE(w->stored.shape.dims[1], w->stored.shape.dims[0]);
        w->stored.transposed = !w->stored.transposed;
        w->axis = 1;
    }

    fold_into(q, l, NULL, by_channel(q, l, b, n, 2, is_product(l) ? 2 : 0));
    for (int64_t c = 0; l->biases && c < channels_of(w); c++) l->biases[c] *= float_of(n, "beta", 1);
    if (float_of(n, "alpha", 1) != 1) l->gains = filled(q, channels_of(w), float_of(n, "alpha", 1));
}

static bool fits(const layer *l, const char *glob) {
    const char *names[] = {l->node->name, l->weights->stored.tensor->tensor.name,
                           l->weights[l->weight_count - 1].stored.tensor->tensor.name};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(names[i], glob) == 0 || plain_glob_fits(glob, names[i])) return true;
    return false;
}

static bool is_to_be_kept(quantizer *q, const layer *l) {
    if (!q->options.keep) return false;
    bool kept = *q->options.keep == '!';
    for (char *rest = arena_string(&q->arena, q->options.keep), *glob; (glob = strsep(&rest, ","));)
        if (fits(l, glob + (*glob == '!'))) kept = *glob != '!';
    return kept;
}

static void consider(quantizer *q, const block *b, step *s) {
    layer found = {s->node, KN_QUANTIZED_KEPT, .block = b, .input = input_of(b, s->node, 0)};
    for (int i = 0; i < s->node->outputs.count && !found.result; i++) found.result = output_of(b, s->node, i);
    find_weights(q, &found, b);
    if (!found.weight_count || !found.result) return;

    layer *l = s->layer = arena_copy(&q->arena, &found, sizeof found);
    LIST_PUSH(&q->arena, q->layers, l);
    q->facts.has_other_floats |= l->weights->stored.dtype != KN_F32;
    if (l->weights->stored.dtype == KN_F64) l->reason = "it computes in f64";
    if (is_op(l->node, "Gather") &&
        SMALL_TABLE_SHARE * (int64_t)tensor_bytes(&l->weights->stored.tensor->tensor) < size_of_files(q->model))
        l->reason = "the table is too small to matter";
    if (is_to_be_kept(q, l)) l->reason = "the pattern names it";
    if (l->reason) return;

    l->form = form_of(q, l, b);
    if (l->form != KN_QUANTIZED_INT8_WEIGHTS) take_apart(q, l, b);
    if (is_static(l)) fold_followers(q, l, b);
}

/* Returns whether any node is quantised already. */
static bool consider_all(quantizer *q, const block *b) {
    bool is_quantized = false;
    EACH (n, b->graph->nodes) {
        consider(q, b, &b->steps[n_at]);
        is_quantized |= strstr(n->op, "uantize") || strstr(n->op, "NBits") || strstr(n->op, "QLinear");
        EACH (body, b->steps[n_at].bodies) is_quantized |= consider_all(q, body);
    }
    return is_quantized;
}

static void require_each_glob_to_fit(quantizer *q) {
    for (char *rest = arena_string(&q->arena, q->options.keep), *glob; (glob = strsep(&rest, ","));) {
        bool fits_any = false;
        EACH (l, q->layers) fits_any |= fits(l, glob + (*glob == '!'));
        if (!fits_any)
            give_up(q, KN_ERROR_INVALID, "the pattern \"%s\" matches no layer's node or weight; one layer is \"%s\"",
                    glob, q->layers.items[0]->node->name);
    }
}

void choose_layers(quantizer *q) {
    bool is_quantized = consider_all(q, q->main);
    if (!q->layers.count)
        give_up(q, KN_ERROR_INVALID, "there is nothing to quantise: %s",
                is_quantized ? "the model is quantised already"
                             : "no product, convolution, recurrent layer or table has a stored floating weight");
    if (q->options.keep) require_each_glob_to_fit(q);

    EACH (l, q->layers)
        if (l->form != KN_QUANTIZED_KEPT) return;
    give_up(q, KN_ERROR_INVALID, "there is nothing to quantise: every layer is kept, \"%s\" because %s",
            q->layers.items[0]->node->name, q->layers.items[0]->reason);
}
