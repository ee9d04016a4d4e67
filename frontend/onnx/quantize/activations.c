/* Which activations have 8 bits, and their ranges.
 *
 * A layer rounds its input. A convolution's result is rounded as well, after any Relu or Clip, and stays narrow through
 * the pools, sums, joins and views that lead to another layer: runtimes look for just this. A matrix product's result
 * stays floating, which costs no speed, and which a transformer's accuracy depends on. */
#include "frontend/onnx/quantize/quantizer.h"
#include <math.h>

#define SMALLEST_SCALE 1e-12F
#define SMOOTHED_HEADROOM 1.15 /* many channels then come near the extremes, so new data is likelier to pass them */

static bool keeps_range(const onnx_node *n) {
    if (is_op(n, "Pad")) return !*onnx_input_name(n, 2) && !onnx_attribute_of(n, "value");
    if (is_op(n, "Split")) return true;
    return n->outputs.count == 1 && onnx_is_one_of(n, " DepthToSpace Flatten GlobalMaxPool Identity MaxPool Reshape "
                                                      "Resize Slice Squeeze Transpose Unsqueeze Upsample ");
}

static bool is_activation(const onnx_node *n) { return n->outputs.count == 1 && onnx_is_one_of(n, " Clip Relu "); }

/* How many of its first inputs are levels, if it can work on those; else 0. */
static int narrow_inputs(const step *s) {
    const onnx_node *n = s->node;
    if (s->is_folded || s->layer) return 0;
    if (keeps_range(n) || is_activation(n)) return 1;
    if (n->outputs.count != 1) return 0;
    if (onnx_is_one_of(n, " Add Concat ")) return n->inputs.count;
    return onnx_is_one_of(n, " AveragePool GlobalAveragePool ReduceMean ");
}

static void look_ahead(const block *b) {
    for (int at = b->graph->nodes.count - 1; at >= 0; at--) {
        const step *s = &b->steps[at];
        bool before_layer = false, into_layer = false;
        EACH (name, s->node->outputs) {
            const value *y = value_called(b, name);
            before_layer |= y && y->before_layer;
            into_layer |= y && y->into_layer;
        }
        if (s->layer) before_layer = is_static(s->layer);

        EACH (name, s->node->inputs) {
            value *x = value_called(b, name);
            if (!x) continue;
            x->before_layer |= before_layer;
            x->into_layer |= (is_static(s->layer) && name_at == 0) || (into_layer && name_at < narrow_inputs(s));
        }
    }
}

/* `y` is a step's own result. The activation that may follow it comes before the rounding. */
static void narrow_result(const block *b, value *y) {
    step *next = only_reader(y);
    value *activated =
        next && is_activation(next->node) && input_of(b, next->node, 0) == y ? output_of(b, next->node, 0) : NULL;
    if (activated) {
        next->in_region = true;
        activated->dtype = y->dtype;
        y = activated;
    }
    y->is_narrow = !y->escapes;
    y->channels = y->is_narrow;
}

static void narrow_convolution(const block *b, layer *l) {
    value *y = l->result;
    narrow_result(b, y);
    if (!y->is_narrow || y->into_layer) return;
    y->maker = l;
    y->channels = channels_of(l->weights);
    y->spatial_axes = l->weights->stored.shape.rank - 2;
}

static bool can_stay_narrow(const block *b, const step *s) {
    bool is_wanted = false;
    EACH (name, s->node->outputs) {
        const value *y = value_called(b, name);
        if (!y || y->escapes) return false;
        is_wanted |= y->into_layer;
    }
    for (int i = 0; i < narrow_inputs(s); i++)
        if (!input_of(b, s->node, i) || !input_of(b, s->node, i)->is_narrow) return false;
    return is_wanted && narrow_inputs(s) && !s->in_region;
}

static void extend_region(const block *b, step *s) {
    s->in_region = true;
    EACH (name, s->node->outputs) {
        value *y = value_called(b, name);
        y->dtype = input_of(b, s->node, 0)->dtype;
        if (keeps_range(s->node))
            y->is_narrow = true;
        else
            narrow_result(b, y);
    }
}

int64_t depth_of_products(const value *x) {
    int64_t depth = 0;
    EACH (reader, x->readers) {
        if (!rounds_input(reader->layer)) continue;
        int64_t own = is_product(reader->layer) ? reader->layer->weights->stored.shape.dims[0] : 1;
        depth = !depth || depth == own ? own : 1;
    }
    return depth;
}

void place_levels(quantizer *q) {
    const block *b = q->main;
    look_ahead(b);
    for (step *s = b->steps; s < b->steps + b->graph->nodes.count; s++) {
        if (can_stay_narrow(b, s)) extend_region(b, s);
        if (!is_static(s->layer)) continue;

        layer *l = s->layer;
        l->input->dtype = l->result->dtype = l->weights->stored.dtype;
        if (!l->input->is_narrow) l->input->channels = depth_of_products(l->input);
        if (!is_product(l) && l->result->before_layer) narrow_convolution(b, l);
    }
}

/* ---- Ranges ---- */

/* It holds 0 exactly. The scale is rounded down, so that the levels stay within the bounds of a Clip. */
range range_of(const value *v, const float *smoothing) {
    double low = 0, high = 0;
    for (int64_t c = 0; c < v->channels; c++) {
        double factor = smoothing ? SMOOTHED_HEADROOM * smoothing[c] : 1;
        low = fmin(low, v->lows[c] * factor);
        high = fmax(high, v->highs[c] * factor);
    }

    double exact = (high - low) / UINT8_MAX;
    float scale = (float)exact > exact ? nextafterf((float)exact, 0) : (float)exact;
    if (scale < SMALLEST_SCALE) return (range){1.F / UINT8_MAX, 0};
    return (range){scale, (uint8_t)fmin(UINT8_MAX, round(-low / scale))};
}

/* A part that is made in its whole's levels is rounded only once, and joining it is a copy. But a runtime drops an
 * activation only if the range implies it. */
static void share_range(const block *b, const step *join) {
    range whole = output_of(b, join->node, 0)->range;
    EACH (name, join->node->inputs) {
        value *part = value_called(b, name);
        const onnx_node *maker = part->producer->node;
        bool implies_activation = !is_activation(maker) || (is_op(maker, "Relu") && whole.zero == 0);
        if (only_reader(part) && implies_activation) part->range = whole;
    }
}

void settle_ranges(quantizer *q) {
    const block *b = q->main;
    EACH (v, b->value_list) {
        if (v->channels > 1) (v->maker ? even_out : choose_smoothing)(q, v);
        if (v->channels) v->range = range_of(v, v->smoothing);
    }

    for (int at = b->graph->nodes.count - 1; at >= 0; at--) {
        const step *s = &b->steps[at];
        if (s->in_region && is_op(s->node, "Concat") && output_of(b, s->node, 0)->is_narrow) share_range(b, s);
    }
    EACH (n, b->graph->nodes)
        for (int i = 0; b->steps[n_at].in_region && keeps_range(n) && i < n->outputs.count; i++)
            output_of(b, n, i)->range = input_of(b, n, 0)->range;
}
