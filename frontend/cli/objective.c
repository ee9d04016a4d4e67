/* Losses, accuracy and optimizers, added to a loaded graph. */
#include "frontend/cli/objective.h"
#include <float.h>
#include <math.h>

#define LEAST_PROBABILITY 1e-12 /* PyTorch's BCELoss bounds its gradient by the same */

static const char *value_text(kn_value x) { return type_text(kn_dtype_of(x), kn_shape_of(x)); }

kn_value find_output(kn_graph *g, const char *name) {
    kn_value output = kn_graph_find(g, KN_OUTPUTS, name);
    if (!output) fail("the model has no output \"%s\"; it has %s", name, list_text(graph_names(g, KN_OUTPUTS)));
    return output;
}

/* ---- From a prediction and its labels to an objective ---- */

/* A loss in f16 would overflow, and lose its small terms. */
static kn_value widened(kn_value x) {
    return kn_dtype_of(x) == KN_F16 || kn_dtype_of(x) == KN_BF16 ? kn_cast(x, KN_F32) : x;
}

static kn_value axis_last(kn_value x, int axis) {
    for (int d = axis; d + 1 < kn_shape_of(x).rank; d++) x = kn_transpose(x, d, d + 1);
    return x;
}

static bool has_data(const labels *given) { return given && given->find_file; }

static kn_value label_input(const arguments *a, kn_value prediction, kn_dtype dtype, kn_shape shape) {
    kn_graph *g = kn_graph_of(prediction);
    kn_value own = kn_graph_find(g, KN_INPUTS, a->label);
    if (own) return own;
    if (!only_rows_have_length(prediction) || (kn_has_length(prediction, 0) && shape.dims[0] != kn_dim(prediction, 0)))
        fail("\"%s\" is %s, but for --loss only its rows may have a length", a->of, value_type_text(prediction));

    kn_axis_range rows = kn_range_of(prediction, 0);
    kn_value lengths[KN_MAX_RANK] = {rows.length ? kn_length(g, rows.length, rows.low, rows.high) : NULL};
    return kn_input_with_lengths(g, a->label, dtype, shape, lengths);
}

/* `batch` is NULL if the labels can have whatever shape fits. */
static kn_value targets_like(const arguments *a, kn_value prediction, kn_value scores, const kn_shape *batch) {
    kn_shape shape = kn_shape_of(prediction);
    kn_value label = label_input(a, prediction, kn_dtype_of(prediction), batch ? *batch : shape);
    if (!shapes_fit(kn_shape_of(label), shape))
        fail("the labels \"%s\", %s for a batch, do not fit the prediction \"%s\", %s", a->label, value_text(label),
             a->of, value_text(prediction));
    return kn_reshape(kn_cast(label, kn_dtype_of(scores)), shape);
}

objective classes_objective(const arguments *a, kn_value scores, kn_value classes, const kn_tensor *all) {
    kn_shape shape = kn_shape_of(scores);
    objective o = {LOSS_CROSS_ENTROPY, scores,
                   .targets = kn_reshape(kn_cast(classes, KN_I64), without_axis(shape, shape.rank - 1)),
                   .ignored = ignored_label(a)};
    if (!all || count_labelled(a, all, 0, number_count(all)) < number_count(all))
        o.labelled = kn_ne(o.targets, kn_integer(kn_graph_of(scores), o.ignored));
    return o;
}

static objective cross_entropy(const arguments *a, kn_value prediction, const labels *given, const kn_shape *batch) {
    kn_ending ending;
    int softmax_axis;
    kn_value logits = widened(kn_logits_of(prediction, &ending, &softmax_axis));
    if (ending == KN_ENDS_IN_PROBABILITIES) logits = kn_log(kn_clamp(logits, FLT_MIN, INFINITY));

    kn_shape shape = kn_shape_of(prediction);
    int axis = shape.rank < 2 ? -1 : find_class_axis(a, shape, softmax_axis, batch, given);
    if (axis < 0 || shape.dims[axis] < 2)
        fail("cross_entropy needs a logit for each class, but \"%s\" is %s; for a single logit use --loss bce", a->of,
             value_text(prediction));

    kn_shape rest = without_axis(shape, axis);
    if (!batch || shapes_fit(*batch, rest)) {
        if (has_data(given)) require_classes(a, given, shape.dims[axis]);
        kn_value classes = label_input(a, prediction, KN_I64, batch ? *batch : rest);
        return classes_objective(a, axis_last(logits, axis), classes, has_data(given) ? &given->all : NULL);
    }

    kn_value targets = targets_like(a, prediction, logits, batch);
    if (has_data(given)) require_probabilities(given);
    return (objective){LOSS_CROSS_ENTROPY, axis_last(logits, axis), .targets = axis_last(targets, axis)};
}

/* The logits of a softmax are not those of its elements one by one, so that stays a probability. */
static objective binary(const arguments *a, kn_value prediction, const labels *given, const kn_shape *batch) {
    kn_ending ending;
    kn_value logits = kn_logits_of(prediction, &ending, NULL);
    objective o = {LOSS_BCE, .are_probabilities = ending != KN_ENDS_IN_LOGITS && ending != KN_ENDS_IN_SIGMOID};
    o.scores = widened(o.are_probabilities ? prediction : logits);
    if (ending == KN_ENDS_IN_LOG_SOFTMAX) o.scores = kn_exp(o.scores);

    o.targets = targets_like(a, prediction, o.scores, batch);
    if (has_data(given)) require_probabilities(given);
    return o;
}

objective make_objective(const arguments *a, kn_value prediction, const labels *given, int64_t rows) {
    kn_value own = kn_graph_find(kn_graph_of(prediction), KN_INPUTS, a->label);
    kn_shape shape = own ? kn_shape_of(own) : given ? given->all.shape : KN_SCALAR;
    if (!own && shape.rank) shape.dims[0] = rows;
    const kn_shape *batch = own || given ? &shape : NULL;

    if (a->loss == LOSS_CROSS_ENTROPY) return cross_entropy(a, prediction, given, batch);
    if (a->loss == LOSS_BCE) return binary(a, prediction, given, batch);
    kn_value scores = widened(prediction);
    return (objective){LOSS_MSE, scores, .targets = targets_like(a, prediction, scores, batch)};
}

/* ---- Measures ---- */

/* Not finite if no element has a label, as in PyTorch. */
static kn_value mean_of_labelled(const objective *o, kn_value x) {
    if (!o->labelled) return kn_mean(x);
    kn_value total = kn_sum(kn_where(o->labelled, x, kn_scalar(kn_graph_of(x), 0)));
    return kn_div(total, kn_sum(kn_cast(o->labelled, kn_dtype_of(x))));
}

kn_value add_loss(const objective *o) {
    if (o->loss == LOSS_MSE) return kn_mean(kn_square(kn_sub(o->scores, o->targets)));
    if (o->loss == LOSS_BCE) { /* these sum over the last axis */
        kn_value scores = kn_unsqueeze(o->scores, -1), targets = kn_unsqueeze(o->targets, -1);
        return kn_mean(o->are_probabilities ? kn_binary_cross_entropy(scores, targets, LEAST_PROBABILITY)
                                            : kn_sigmoid_cross_entropy(scores, targets));
    }

    if (o->labelled) return kn_mean_cross_entropy(o->scores, o->targets, o->ignored);
    return kn_mean(kn_softmax_cross_entropy(o->scores, o->targets));
}

kn_value add_accuracy(const objective *o) {
    kn_graph *g = kn_graph_of(o->scores);
    if (o->loss == LOSS_MSE) return NULL;

    kn_value chosen, right = o->targets;
    if (o->loss == LOSS_BCE) {
        chosen = kn_lt(kn_scalar(g, o->are_probabilities ? 0.5 : 0), o->scores);
        right = kn_lt(kn_scalar(g, 0.5), right);
    } else {
        chosen = kn_argmax_over(o->scores, KN_AXES(-1), false);
        if (!is_integer(kn_dtype_of(right))) right = kn_argmax_over(right, KN_AXES(-1), false);
    }
    return mean_of_labelled(o, kn_cast(kn_eq(chosen, right), KN_F32));
}

/* ---- Optimizers ---- */

static kn_value learning_rate(const arguments *a, kn_graph *g, int64_t steps) {
    double peak = !isnan(a->rate) ? a->rate : a->optimizer == OPTIMIZER_SGD ? 1e-2 : 1e-3;
    if (a->schedule != SCHEDULE_COSINE && !a->warmup) return kn_scalar(g, peak);

    kn_value step = kn_run_count(g, "schedule.step");
    return a->schedule == SCHEDULE_COSINE ? kn_cosine_schedule(step, peak, steps, a->warmup, 0)
                                          : kn_warmup_schedule(step, peak, a->warmup);
}

void add_optimizer(const arguments *a, kn_value loss, int64_t steps) {
    kn_graph *g = kn_graph_of(loss);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;

    options.pattern = a->lora ? NULL : wrt_pattern(a); /* with adapters, all else is frozen already */
    if (!isnan(a->momentum)) options.momentum = a->momentum;
    if (!isnan(a->decay)) options.decay = a->decay;
    if (!isnan(a->clip)) options.clip_norm = a->clip;
    kn_value rate = learning_rate(a, g, steps);
    (a->optimizer == OPTIMIZER_SGD     ? kn_sgd
     : a->optimizer == OPTIMIZER_ADAMW ? kn_adamw
                                       : kn_adam)(loss, rate, &options);
    if (kn_graph_ok(g, &last_error)) return;
    fail("%s%s", last_error.message,
         strstr(last_error.message, "assigned twice") ? "\nThe model has an optimizer already; give one without." : "");
}
