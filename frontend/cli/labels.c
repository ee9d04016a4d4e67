/* Reading labels: their shape against the prediction's, and their values against what the loss takes. */
#include "frontend/cli/labels.h"
#include <inttypes.h>
#include <math.h>

enum { PYTORCH_IGNORE_INDEX = -100, POSITIONS_TESTED = 4096 };
#define SUM_TOLERANCE 0.02 /* of probabilities that may have been stored as bf16 */

kn_shape without_axis(kn_shape shape, int axis) {
    kn_shape rest = {0};
    for (int d = 0; d < shape.rank; d++)
        if (d != axis) rest.dims[rest.rank++] = shape.dims[d];
    return rest;
}

static kn_shape without_ones(kn_shape shape) {
    kn_shape squeezed = {0};
    for (int d = 0; d < shape.rank; d++)
        if (shape.dims[d] != 1) squeezed.dims[squeezed.rank++] = shape.dims[d];
    return squeezed;
}

bool shapes_fit(kn_shape a, kn_shape b) { return same_shape(without_ones(a), without_ones(b)); }

/* ---- The axis of the classes ---- */

/* Whether labels shaped like the scores are distributions along that axis. */
static bool sums_to_one(const kn_tensor *all, kn_shape scores, int axis) {
    int64_t classes = scores.dims[axis], stride = 1, positions = kn_shape_size(all->shape) / classes;
    for (int d = axis + 1; d < scores.rank; d++) stride *= scores.dims[d];

    for (int64_t at = 0; at < positions && at < POSITIONS_TESTED; at++) {
        long double sum = 0;
        for (int64_t c = 0; c < classes; c++)
            sum += get_number(all, (at / stride * classes + c) * stride + at % stride);
        if (fabsl(sum - 1) > SUM_TOLERANCE) return false;
    }
    return true;
}

static int stated_class_axis(const arguments *a, kn_shape scores, int softmax_axis) {
    int64_t axis = a->class_axis.value;
    if (axis < -scores.rank || axis >= scores.rank)
        fail("--class-axis %" PRId64 " is no axis of \"%s\", which has %d", axis, a->of, scores.rank);
    if (axis < 0) axis += scores.rank;
    if (softmax_axis >= 0 && axis != softmax_axis)
        fail("\"%s\" is a softmax along axis %d, so its classes are not on axis %" PRId64, a->of, softmax_axis, axis);
    return (int)axis;
}

int find_class_axis(const arguments *a, kn_shape scores, int softmax_axis, const kn_shape *batch, const labels *given) {
    if (a->class_axis.is_set) return stated_class_axis(a, scores, softmax_axis);
    if (softmax_axis >= 0) return softmax_axis;

    /* Without labels, the new input's shape will demand the last axis of whoever supplies them. */
    kn_shape shape = batch ? *batch : without_axis(scores, scores.rank - 1);
    bool are_probabilities = batch && shapes_fit(shape, scores);
    unsigned fitting = 0, proven = 0;
    for (int d = 1; d < scores.rank; d++) {
        if (scores.dims[d] < 2 || !(are_probabilities || shapes_fit(shape, without_axis(scores, d)))) continue;
        fitting |= 1U << d;
        if (are_probabilities && given && given->find_file && sums_to_one(&given->all, scores, d)) proven |= 1U << d;
    }

    unsigned axes = proven ? proven : fitting;
    if (axes & (axes - 1))
        fail("the classes of \"%s\", %s, could be on axis %d or %d; say which with --class-axis N", a->of,
             type_text(KN_F32, scores) + strlen("f32"), __builtin_ctz(axes), __builtin_ctz(axes & (axes - 1)));
    return axes ? __builtin_ctz(axes) : scores.rank - 1;
}

/* ---- Values ---- */

int64_t ignored_label(const arguments *a) {
    return a->ignore_label.is_set ? a->ignore_label.value : PYTORCH_IGNORE_INDEX;
}

int64_t count_labelled(const arguments *a, const kn_tensor *classes, int64_t first, int64_t count) {
    int64_t labelled = 0;
    for (int64_t i = first; i < first + count; i++) labelled += get_number(classes, i) != ignored_label(a);
    return labelled;
}

static const char *place_of(const labels *given, int64_t index) {
    const kn_tensor *t = &given->all;
    return format("%s: row %" PRId64 " of \"%s\" has the label %.10Lg", given->find_file(given->context, t->name),
                  index / (number_count(t) / t->shape.dims[0]), t->name, get_number(t, index));
}

void require_classes(const arguments *a, const labels *given, int64_t classes) {
    int64_t count = number_count(&given->all);
    for (int64_t i = 0; i < count; i++) {
        long double label = get_number(&given->all, i);
        if (label == ignored_label(a) || (label >= 0 && label < classes && label == truncl(label))) continue;
        fail("%s, but the classes are 0 to %" PRId64 "%s", place_of(given, i), classes - 1,
             label == truncl(label) ? format("; to leave such labels out, add --ignore-label %.0Lf", label) : "");
    }
    if (count && !count_labelled(a, &given->all, 0, count))
        fail("%s: all of \"%s\" is %" PRId64 ", the label that is ignored",
             given->find_file(given->context, given->all.name), given->all.name, ignored_label(a));
}

void require_probabilities(const labels *given) {
    for (int64_t i = 0, count = number_count(&given->all); i < count; i++)
        if (!(get_number(&given->all, i) >= 0 && get_number(&given->all, i) <= 1))
            fail("%s, but this loss takes probabilities, from 0 to 1", place_of(given, i));
}
