/* Losses, accuracy and optimizers, added to a loaded graph. */
#include "frontend/cli/objective.h"
#include <math.h>

static const char *value_text(kn_value x) { return type_text(kn_dtype_of(x), kn_shape_of(x)); }

kn_value find_output(kn_graph *g, const char *name) {
    kn_value output = kn_graph_find(g, KN_OUTPUTS, name);
    if (!output) fail("the model has no output \"%s\"; it has %s", name, list_text(graph_names(g, KN_OUTPUTS)));
    return output;
}

static kn_shape without_last(kn_shape shape) {
    if (shape.rank) shape.rank--;
    return shape;
}

static kn_shape without_ones(kn_shape shape) {
    kn_shape squeezed = {0};
    for (int d = 0; d < shape.rank; d++)
        if (shape.dims[d] != 1) squeezed.dims[squeezed.rank++] = shape.dims[d];
    return squeezed;
}

/* Labels [N] fit a prediction [N,1]. They are never broadcast, which would compare each row with every other. */
static bool fits(kn_shape a, kn_shape b) { return same_shape(without_ones(a), without_ones(b)); }

static bool names_classes(int loss, kn_value prediction, kn_shape labels) {
    return loss == LOSS_CROSS_ENTROPY && fits(labels, without_last(kn_shape_of(prediction)));
}

kn_value label_input(const arguments *a, kn_value prediction, const kn_tensor *example) {
    kn_graph *g = kn_graph_of(prediction);
    kn_value own = kn_graph_find(g, KN_INPUTS, a->label);
    if (own) return own;
    kn_shape shape = kn_shape_of(prediction);
    if (a->loss == LOSS_CROSS_ENTROPY) shape = without_last(shape);
    if (example) shape = example->shape;
    return kn_input(g, a->label, names_classes(a->loss, prediction, shape) ? KN_I64 : kn_dtype_of(prediction), shape);
}

kn_value add_loss(const arguments *a, kn_value prediction, kn_value label) {
    kn_shape shape = kn_shape_of(prediction);
    if (a->loss == LOSS_CROSS_ENTROPY && (shape.rank < 2 || kn_dim(prediction, -1) < 2))
        fail("cross_entropy needs a logit for each class, but \"%s\" is %s; for a single logit use --loss bce", a->of,
             value_text(prediction));
    if (names_classes(a->loss, prediction, kn_shape_of(label)))
        return kn_mean(kn_softmax_cross_entropy(prediction, kn_reshape(kn_cast(label, KN_I64), without_last(shape))));
    if (!fits(kn_shape_of(label), shape))
        fail("the labels \"%s\", %s for a batch, do not fit the prediction \"%s\", %s", a->label, value_text(label),
             a->of, value_text(prediction));
    label = kn_reshape(kn_cast(label, kn_dtype_of(prediction)), shape);
    if (a->loss == LOSS_CROSS_ENTROPY) return kn_mean(kn_softmax_cross_entropy(prediction, label));
    if (a->loss == LOSS_BCE) return kn_mean(kn_sigmoid_cross_entropy(prediction, label));
    return kn_mean(kn_square(kn_sub(prediction, label)));
}

kn_value add_accuracy(int loss, kn_value prediction, kn_value label) {
    kn_graph *g = kn_graph_of(prediction);
    kn_shape shape = kn_shape_of(prediction);
    kn_value right;
    if (loss == LOSS_BCE) {
        right = kn_eq(kn_lt(kn_scalar(g, 0), prediction), kn_lt(kn_scalar(g, 0.5), kn_reshape(label, shape)));
    } else if (names_classes(loss, prediction, kn_shape_of(label))) {
        right = kn_eq(kn_argmax_over(prediction, KN_AXES(-1), false), kn_reshape(label, without_last(shape)));
    } else if (loss == LOSS_CROSS_ENTROPY && fits(kn_shape_of(label), shape)) {
        right = kn_eq(kn_argmax_over(prediction, KN_AXES(-1), false),
                      kn_argmax_over(kn_reshape(label, shape), KN_AXES(-1), false));
    } else {
        return NULL;
    }
    return kn_mean(kn_cast(right, KN_F32));
}

const char *wrt_pattern(const arguments *a) {
    const char *pattern = NULL;
    for (int i = 0; i < a->wrt.count; i++) pattern = i ? format("%s,%s", pattern, a->wrt.at[i]) : a->wrt.at[i];
    return pattern;
}

void add_optimizer(const arguments *a, kn_value loss) {
    kn_graph *g = kn_graph_of(loss);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;

    options.pattern = wrt_pattern(a);
    if (!isnan(a->momentum)) options.momentum = a->momentum;
    if (!isnan(a->decay)) options.decay = a->decay;
    if (!isnan(a->clip)) options.clip_norm = a->clip;
    kn_value rate = kn_scalar(g, !isnan(a->rate) ? a->rate : a->optimizer == OPTIMIZER_SGD ? 1e-2 : 1e-3);
    (a->optimizer == OPTIMIZER_SGD     ? kn_sgd
     : a->optimizer == OPTIMIZER_ADAMW ? kn_adamw
                                       : kn_adam)(loss, rate, &options);
    if (kn_graph_ok(g, &last_error)) return;
    fail("%s%s", last_error.message,
         strstr(last_error.message, "assigned twice") ? "\nThe model has an optimizer already; give one without." : "");
}
