/* Which sizes a program takes as run-time lengths, and up to which bounds. A run costs only its real size, so bounds
 * are generous. But exact sizes are somewhat faster, and an axis of 1 much faster, so sizes that keep coming are fixed.
 */
#include "frontend/session/session.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    LEAST_BOUND = 16,
    LEAST_SEQUENCE_BOUND = 512,
    LARGEST_GENEROUS_INPUT = 1 << 22, /* in elements; images grow along three axes at once */
    LEAST_DATA_BOUND = 1024,
    RUNS_TO_FIX_ONES = 3,
    RUNS_TO_FIX_ALL = 16
};

/* ---- Dimensions ---- */

static dimension *dimension_called(kn_session *s, name_table *known, const char *name) {
    dimension *d = names_get(known, name);
    if (d) return d;
    d = ARENA_NEW(&s->arena, dimension, 1);
    if (!d) return NULL;
    *d = (dimension){.name = name, .place = s->dimensions.count};
    return LIST_PUSH(&s->arena, s->dimensions, d) && names_put(&s->arena, known, name, d) ? d : NULL;
}

static bool is_sequence_axis(const kn_shape *shape, int axis) {
    for (int other = 1; other < shape->rank; other++)
        if (other != axis && shape->dims[other] < 0) return false;
    return axis > 0 || shape->rank == 1;
}

/* As kn_onnx_range knows it. NULL if memory ran out. */
static const char *name_of_axis(kn_session *s, const kn_session_tensor *input, int axis) {
    if (input->dim_names[axis]) return input->dim_names[axis];
    size_t bytes = strlen(input->name) + 16;
    char *name = arena_alloc(&s->arena, bytes);
    if (name) snprintf(name, bytes, "%s:%d", input->name, axis);
    return name;
}

bool list_dimensions(kn_session *s) {
    name_table known = {0};
    atomic_store(&s->data_bound, LEAST_DATA_BOUND);
    s->axes = ARENA_NEW(&s->arena, input_axes, s->inputs.list.count);
    if (!s->axes) return false;

    EACH (input, s->inputs.list)
        for (int axis = 0; axis < input.shape.rank; axis++) {
            if (input.shape.dims[axis] >= 0) continue;
            const char *name = name_of_axis(s, &input, axis);
            dimension *d = name ? dimension_called(s, &known, name) : NULL;
            if (!d) return false;
            d->is_sequence |= is_sequence_axis(&input.shape, axis);
            if (s->graph) d->range = kn_range_of(kn_graph_find(s->graph, KN_INPUTS, input.name), axis);
            s->axes[input_at].at[axis] = d;
        }
    return true;
}

/* ---- A request's sizes ---- */

static bool fits_graph(const dimension *d, int64_t earlier, int64_t size, const char *input, kn_error *error) {
    if (size < d->range.low || size > d->range.high)
        return error_set(error, KN_ERROR_INVALID,
                         "the length \"%s\" is %" PRId64 " in \"%s\", outside its range, %" PRId64 "..%" PRId64,
                         d->name, size, input, d->range.low, d->range.high);
    return earlier < 0 || earlier == size ||
           error_set(error, KN_ERROR_INVALID, "the length \"%s\" is %" PRId64 ", but %" PRId64 " in \"%s\"", d->name,
                     earlier, size, input);
}

bool request_measure(const kn_session *s, request *r, kn_error *error) {
    enum { UNSEEN = -2, UNEVEN = -1 };
    r->data_bound = 0;
    r->fit = s->exact_sizes ? EXACT_SIZES : ANY_BOUNDS;
    for (int i = 0; i < s->dimensions.count; i++) r->sizes[i] = UNSEEN;

    for (int i = 0; i < s->inputs.list.count; i++) {
        const kn_tensor *given = &r->inputs[i];
        if (!given->name || given->shape.rank != s->inputs.list.items[i].shape.rank) continue;
        for (int axis = 0; axis < given->shape.rank; axis++) {
            const dimension *d = s->axes[i].at[axis];
            if (!d) continue;
            int64_t *known = &r->sizes[d->place], size = given->shape.dims[axis];
            if (s->graph && !fits_graph(d, *known, size, given->name, error)) return false;
            *known = *known == UNSEEN || *known == size ? size : UNEVEN;
        }
    }
    return true;
}

/* ---- Bounds ---- */

static int64_t generous_bound(const dimension *d, int64_t size) {
    int64_t bound = d->is_sequence ? LEAST_SEQUENCE_BOUND : LEAST_BOUND;
    while (bound <= 2 * size) bound *= 2;
    return bound;
}

static bool has_large_input(const kn_session *s, const request *r, const int64_t *bounds) {
    for (int i = 0; i < s->inputs.list.count; i++) {
        double elements = r->inputs[i].name ? 1 : 0;
        for (int axis = 0; r->inputs[i].name && axis < r->inputs[i].shape.rank; axis++) {
            const dimension *d = s->axes[i].at[axis];
            elements *= (double)max64(d ? bounds[d->place] : 0, r->inputs[i].shape.dims[axis]);
        }
        if (elements > LARGEST_GENEROUS_INPUT) return true;
    }
    return false;
}

static bool halve_bounds(const kn_session *s, const request *r, int64_t *bounds) {
    bool any = false;
    for (int i = 0; i < s->dimensions.count; i++) {
        if (!bounds[i] || bounds[i] / 2 < r->sizes[i]) continue;
        bounds[i] /= 2;
        any = true;
    }
    return any;
}

void choose_bounds(const kn_session *s, const request *r, int64_t *bounds) {
    EACH (d, s->dimensions) {
        int64_t size = r->sizes[d_at];
        bounds[d_at] = s->graph                            ? max64(d->range.high, 1)
                       : size > 1 && r->fit != EXACT_SIZES ? generous_bound(d, size)
                                                           : 0;
    }
    while (s->onnx && has_large_input(s, r, bounds))
        if (!halve_bounds(s, r, bounds)) break;
}

bool lower_bounds(const kn_session *s, const request *r, kn_status refusal, int64_t *bounds) {
    if (s->graph) return false;
    if (refusal != KN_ERROR_UNSUPPORTED && halve_bounds(s, r, bounds)) return true;

    int last = s->dimensions.count - 1; /* rows come first, and are the least likely to be refused */
    while (last >= 0 && !bounds[last]) last--;
    if (last >= 0) bounds[last] = 0;
    return last >= 0;
}

bool bound_serves(const kn_session *s, const request *r, const dimension *d, int64_t bound) {
    int64_t size = r->sizes[d->place];
    if (s->graph) return size >= 0;
    return r->fit != EXACT_SIZES && size >= (r->fit == ONES_FIXED ? 2 : 1) && size <= bound;
}

closeness closer_fit(const kn_session *s, const variant *v, idle_runner *runner, const request *r) {
    if (s->graph || !v->length_count) return ANY_BOUNDS;
    bool has_one = false;
    for (int i = 0; i < s->dimensions.count; i++) has_one |= v->bounds[i] && r->sizes[i] == 1;
    uint64_t sizes = hash_bytes(HASH_START, r->sizes, (size_t)s->dimensions.count * sizeof *r->sizes);

    runner->runs_with_ones = has_one ? runner->runs_with_ones + 1 : 0;
    runner->runs_alike = sizes == runner->last_sizes ? runner->runs_alike + 1 : 1;
    runner->last_sizes = sizes;

    if (runner->runs_alike < RUNS_TO_FIX_ALL && runner->runs_with_ones < RUNS_TO_FIX_ONES) return ANY_BOUNDS;
    closeness fit = runner->runs_alike == RUNS_TO_FIX_ALL ? EXACT_SIZES : ONES_FIXED;
    runner->runs_alike = runner->runs_with_ones = 0;
    return fit;
}
