/* What is learnt from the data: the extremes of activations, and the errors. Both are further outputs of the original.
 */
#include "frontend/onnx/parameters/evidence.h"
#include "frontend/onnx/quantize/quantizer.h"
#include <math.h>
#include <stdio.h>

enum { LARGEST_CONSTANT = 1024 }; /* in elements; a larger new tensor is a parameter of the twins */

/* The added outputs follow the model's own. */
static void add_output(ir_node *y) {
    char name[32];
    snprintf(name, sizeof name, "kiln.probe.%d", y->graph->outputs.count);
    ir_add_output(y->graph, name, y);
}

static int own_outputs(const trial *t) {
    int count = 0;
    EACH (output, t->graph->outputs) count += strncmp(output.name, "kiln.probe.", strlen("kiln.probe.")) != 0;
    return count;
}

/* ---- Extremes ---- */

static void add_extremes(onnx_scope *scope, void *context) {
    const quantizer *q = context;
    EACH (v, q->main->value_list) {
        if (!v->channels) continue;
        ir_node *x = ir_cast(names_get(&scope->values, v->name), KN_F32);
        unsigned axes = v->channels > 1 ? all_axes(x) & ~(1U << (x->rank - 1 - v->spatial_axes)) : all_axes(x);
        add_output(ir_reshape(ir_with(IR_MIN, ir_reduce(IR_MIN, x, axes), 0), IR_DIMS(v->channels)));
        add_output(ir_reshape(ir_with(IR_MAX, ir_reduce(IR_MAX, x, axes), 0), IR_DIMS(v->channels)));
        if (v->channels > 1) add_output(ir_reshape(mean_of(ir_binary(IR_MUL, x, x), axes), IR_DIMS(v->channels)));
    }
}

/* Returns the outputs after the value's own. */
static const kn_tensor *note_extremes(quantizer *q, value *v, const kn_tensor *outputs) {
    const float *lows = outputs[0].data, *highs = outputs[1].data, *squares = v->channels > 1 ? outputs[2].data : NULL;
    for (int64_t c = 0; c < v->channels; c++) {
        if (!isfinite(lows[c]) || !isfinite(highs[c]))
            give_up(q, KN_ERROR_INVALID,
                    "on this data, the value \"%s\" is not finite, so it has no range; correct the "
                    "data, or keep the layers around that value",
                    v->name);
        v->lows[c] = fminf(v->lows[c], lows[c]);
        v->highs[c] = fmaxf(v->highs[c], highs[c]);
        if (squares) v->squares[c] += squares[c] / (double)q->samples.runs;
    }
    return outputs + (squares ? 3 : 2);
}

static void require_variety(quantizer *q) {
    for (int i = 0; i < q->model->inputs.count; i++) {
        kn_tensor all = q->samples.first[i];
        all.shape = KN_SHAPE(kn_shape_size(all.shape) * (q->samples.strides[i] ? q->samples.runs : 1));
        if (all.shape.dims[0] && !onnx_is_uniform(&all)) return;
    }
    give_up(q, KN_ERROR_INVALID,
            "each input's data is one number throughout, which shows no ranges: give real samples");
}

void calibrate(quantizer *q) {
    trial *t = &q->before;
    require_variety(q);
    EACH (v, q->main->value_list) {
        v->lows = ARENA_NEW(&q->arena, float, v->channels);
        v->highs = ARENA_NEW(&q->arena, float, v->channels);
        v->squares = ARENA_NEW(&q->arena, double, v->channels);
    }

    import_trial(q, t, q->model, &(onnx_extension){add_extremes, q});
    start_trial(q, t);
    const kn_tensor *added = t->outputs + own_outputs(t);
    for (int64_t run = 0; run < q->samples.runs; run++) {
        run_trial(q, t, run);
        const kn_tensor *next = added;
        EACH (v, q->main->value_list)
            if (v->channels) next = note_extremes(q, v, next);
    }
    end_trial(t);
}

/* ---- Errors ---- */

typedef struct comparison {
    quantizer *q;
    onnx_graph twins;
    int *ranks; /* of the main graph's values */
} comparison;

static bool is_large(const onnx_tensor *t) { return kn_shape_size(t->tensor.shape) > LARGEST_CONSTANT; }

static ir_node *sum_of_squares(ir_node *x) { return ir_reduce(IR_ADD, ir_binary(IR_MUL, x, x), all_axes(x)); }

static void add_twins(onnx_scope *scope, void *context) {
    const comparison *c = context;
    ir_graph *g = scope->importer->g;
    onnx_scope inner = {scope->importer, scope, .opset = opset_needed(c->q), .depth = 1, .fixed = scope->fixed};
    EACH (added, c->q->tensors) {
        const onnx_tensor *t = added.tensor;
        const kn_tensor *own = &t->tensor;
        onnx_bind_stored(&inner, t,
                         is_large(t)
                             ? ir_declare(g, IR_PARAMETER, own->name, own->dtype, own->shape.rank, own->shape.dims)
                             : onnx_add_tensor(scope->importer, t));
    }
    ir_node **twins = onnx_add_graph(&inner, &c->twins);
    onnx_report_refusals(scope->importer);

    EACH (l, c->q->layers) {
        if (!has_twin(l)) continue;
        ir_node *exact = ir_cast(names_get(&scope->values, l->result->name), KN_F32);
        add_output(sum_of_squares(ir_binary(IR_SUB, ir_cast(*twins++, KN_F32), exact)));
        add_output(sum_of_squares(exact));
    }
    EACH (v, c->q->main->value_list) {
        const ir_node *x = names_get(&scope->values, v->name);
        c->ranks[v_at] = x ? x->rank : -1;
    }
}

void prepare_comparison(quantizer *q) {
    comparison c = {q, *twin_graph(q), ARENA_NEW(&q->arena, int, q->main->value_list.count)};
    import_trial(q, &q->before, q->model, &(onnx_extension){add_twins, &c});
    EACH (v, q->main->value_list) names_put(&q->arena, &q->facts.ranks, v->name, &c.ranks[v_at]);

    q->before.weights = kn_weights_new(0);
    if (!q->before.weights) give_up(q, KN_ERROR_MEMORY, "out of memory");
    EACH (t, q->tensors)
        if (is_large(t.tensor))
            require_ok(q, kn_weights_set(q->before.weights, &t.tensor->tensor, q->arena.trap->error));
}

typedef struct sums {
    double lost, whole;
} sums;

static double relative(sums s) { return s.lost == 0 ? 0 : isnan(s.lost / s.whole) ? INFINITY : s.lost / s.whole; }

/* What is not finite in both, and the same, does not count. */
static void add_differences(sums *s, const kn_tensor *exact, const kn_tensor *got) {
    for (int64_t i = 0, size = kn_shape_size(exact->shape); i < size; i++) {
        scalar a = scalar_load(exact->dtype, exact->data, i), b = scalar_load(got->dtype, got->data, i);
        if (!dtype_is_float(exact->dtype)) {
            s->lost += a.u != b.u;
            s->whole++;
        } else if (isfinite(a.f) || !(a.f == b.f || (isnan(a.f) && isnan(b.f)))) {
            s->lost += (a.f - b.f) * (a.f - b.f);
            s->whole += a.f * a.f;
        }
    }
}

static void note_errors(quantizer *q, const sums *totals, int own) {
    for (int i = 0; i < own; i++) {
        const kn_tensor *y = &q->before.outputs[i];
        double error = dtype_is_float(y->dtype) ? sqrt(relative(totals[i])) : relative(totals[i]);
        LIST_PUSH(&q->arena, q->outputs, ((kn_quantized_output){arena_string(&q->arena, y->name), error}));
    }
    totals += own;
    EACH (l, q->layers)
        if (has_twin(l)) l->error = sqrt(relative(*totals++));
}

void compare(quantizer *q) {
    trial *before = &q->before, *after = &q->after;
    import_trial(q, after, q->result, NULL);
    start_trial(q, before);
    start_trial(q, after);

    int own = own_outputs(before), twins = (before->graph->outputs.count - own) / 2;
    for (int i = 0; i < own; i++)
        if (kn_shape_size(before->outputs[i].shape) != kn_shape_size(after->outputs[i].shape))
            give_up(q, KN_ERROR_UNSUPPORTED, "quantising would change the shape of output \"%s\"",
                    after->outputs[i].name);

    sums *totals = ARENA_NEW(&q->arena, sums, own + twins);
    for (int64_t run = 0; run < q->samples.runs; run++) {
        run_trial(q, before, run);
        run_trial(q, after, run);
        for (int i = 0; i < own; i++) add_differences(&totals[i], &before->outputs[i], &after->outputs[i]);
        for (int i = 0; i < twins; i++) {
            totals[own + i].lost += *(const float *)before->outputs[own + 2 * i].data;
            totals[own + i].whole += *(const float *)before->outputs[own + 2 * i + 1].data;
        }
    }
    note_errors(q, totals, own);
    end_trial(before);
    end_trial(after);
}
