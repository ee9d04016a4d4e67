/* The model's inputs: their sizes, from the options and the examples, and their run-time lengths. */
#include "frontend/onnx/lengths/lengths.h"
#include "runtime/host/locale.h"
#include <stdio.h>

static const kn_tensor *example_of(const onnx_importer *im, const char *name) {
    for (int i = 0; i < im->options.input_count; i++)
        if (strcmp(im->options.inputs[i].name, name) == 0) return &im->options.inputs[i];
    return NULL;
}

static bool has_dim(const kn_onnx *model, const char *name) {
    EACH (input, model->graph->inputs)
        for (int d = 0; d < input->declared.shape.rank; d++)
            if (input->declared.dim_names[d] && strcmp(input->declared.dim_names[d], name) == 0) return true;
    return false;
}

static void check_options(const onnx_importer *im) {
    const kn_onnx_options *o = &im->options;
    if (o->dim_count < 0 || o->input_count < 0 || o->range_count < 0 || (o->dim_count && !o->dims) ||
        (o->input_count && !o->inputs) || (o->range_count && !o->ranges))
        onnx_give_up(im->g, KN_ERROR_INVALID, "the options have a negative count, or a count without a list");
    for (int i = 0; i < o->dim_count; i++) {
        if (!o->dims[i].name || o->dims[i].size < 0)
            onnx_give_up(im->g, KN_ERROR_INVALID, "a dimension needs a name, and a size that is not negative");
        if (!has_dim(im->model, o->dims[i].name) && !same(o->dims[i].name, KN_ONNX_DATA_SIZE))
            onnx_give_up(im->g, KN_ERROR_INVALID, "no input has a dimension called \"%s\"", o->dims[i].name);
    }
    for (const kn_onnx_range *r = o->ranges; o->range_count && r < o->ranges + o->range_count; r++)
        if (!r->name || r->low < 0 || r->high < r->low || r->high > INT32_MAX)
            onnx_give_up(im->g, KN_ERROR_INVALID, "a range needs a name, and ends that rise from 0 to at most %d",
                         INT32_MAX);
    for (int i = 0; i < o->input_count; i++)
        if (!o->inputs[i].name || !dtype_is_valid(o->inputs[i].dtype) || kn_shape_size(o->inputs[i].shape) < 0)
            onnx_give_up(im->g, KN_ERROR_INVALID, "example input %d has no name, or an invalid type or shape", i);
}

/* ---- Ranges ---- */

/* Of several with one name, the last. */
static const kn_onnx_range *range_called(const onnx_importer *im, const char *name) {
    for (int i = im->options.range_count - 1; name && i >= 0; i--)
        if (same(im->options.ranges[i].name, name)) return &im->options.ranges[i];
    return NULL;
}

static const kn_onnx_range *range_of(const onnx_importer *im, const kn_onnx_input *input, int axis) {
    if (!im->options.range_count || (input->shape.rank >= 0 && input->shape.dims[axis] >= 0)) return NULL;
    size_t room = strlen(input->name) + sizeof ":0" + 10;
    char *own_name = arena_alloc(im->arena, room);
    snprintf(own_name, room, "%s:%d", input->name, axis);

    const kn_onnx_range *own = range_called(im, own_name);
    return own ? own : range_called(im, input->dim_names[axis]);
}

/* An axis of size 1 can have no length. */
static int64_t bound_of(const kn_onnx_range *r) { return r->low == r->high ? r->high : max64(2, r->high); }

static ir_node *add_length(onnx_importer *im, const kn_onnx_range *r) {
    EACH (input, im->model->graph->inputs)
        if (same(input->declared.name, r->name))
            onnx_give_up(im->g, KN_ERROR_UNSUPPORTED, "\"%s\" is both an input and a dimension with a range", r->name);
    return note_length(im, kn_length(im->g, r->name, r->low, r->high), r->low, r->high);
}

/* The lengths come in the options' order. Each range has to be some axis's. */
static ir_node **add_lengths(onnx_importer *im, const bool *is_used) {
    ir_node **lengths = ir_nodes(im->g, im->options.range_count);
    for (int i = 0; i < im->options.range_count; i++) {
        const kn_onnx_range *r = &im->options.ranges[i];
        bool is_known =
            has_dim(im->model, r->name) || same(r->name, KN_ONNX_DATA_SIZE) || range_called(im, r->name) != r;
        if (!is_used[i] && !is_known && !im->open_input.status)
            onnx_give_up(im->g, KN_ERROR_INVALID, "no input has a dimension called \"%s\"", r->name);
        if (is_used[i] && r->low < r->high) lengths[i] = add_length(im, r);
    }
    return lengths;
}

static int64_t data_size(const onnx_importer *im, const name_table *sizes) {
    const kn_onnx_range *range = range_called(im, KN_ONNX_DATA_SIZE);
    const int64_t *size = names_get(sizes, KN_ONNX_DATA_SIZE);
    return range ? range->high : size ? min64(*size, INT32_MAX) : -1;
}

/* ---- Sizes ---- */

static void settle_dim(onnx_importer *im, name_table *sizes, const char *name, const int64_t *size, const char *input) {
    const int64_t *known = names_get(sizes, name);
    if (known && *known != *size)
        onnx_give_up(im->g, KN_ERROR_INVALID, "dimension \"%s\" is %" PRId64 ", but %" PRId64 " in \"%s\"", name,
                     *known, *size, input);
    names_put(im->arena, sizes, name, (void *)size);
}

/* Exporters write these for any dimension that they know nothing about, so they do not make two sizes equal. */
static bool is_placeholder(const char *name) {
    static const char *const words[] = {"-1", "none", "null", "unk", "unknown", "dyn", "dynamic", "any"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (same_but_for_case(name, words[i])) return true;
    return !name[strspn(name, "?*_-. ")];
}

static void read_example_shape(onnx_importer *im, name_table *sizes, const kn_onnx_input *input,
                               const kn_shape *given) {
    bool fits = input->shape.rank < 0 || input->shape.rank == given->rank;
    for (int d = 0; fits && d < input->shape.rank; d++) {
        fits = input->shape.dims[d] < 0 || input->shape.dims[d] == given->dims[d];
        const char *name = input->dim_names[d];
        if (name && !is_placeholder(name) && !range_of(im, input, d))
            settle_dim(im, sizes, name, &given->dims[d], input->name);
    }
    if (!fits)
        onnx_give_up(im->g, KN_ERROR_INVALID, "input \"%s\" is given as %s, but the model needs %s", input->name,
                     dtype_describe(input->dtype, given->rank, given->dims).text,
                     dtype_describe(input->dtype, input->shape.rank, input->shape.dims).text);
}

static name_table named_sizes(onnx_importer *im) {
    name_table sizes = {0};
    for (int i = 0; i < im->options.dim_count; i++)
        settle_dim(im, &sizes, im->options.dims[i].name, &im->options.dims[i].size, "the options");
    EACH (input, im->model->graph->inputs) {
        const kn_tensor *example = example_of(im, input->declared.name);
        if (example && !input->unsupported) read_example_shape(im, &sizes, &input->declared, &example->shape);
    }
    return sizes;
}

static bool close_shape(onnx_importer *im, const name_table *sizes, const kn_onnx_input *input, kn_shape *shape) {
    kn_error *error = im->open_input.status ? NULL : &im->open_input;
    *shape = input->shape;
    if (shape->rank < 0)
        return error_set(error, KN_ERROR_INVALID, "input \"%s\" has no declared shape: supply the input", input->name);
    for (int d = 0; d < shape->rank; d++) {
        const char *name = input->dim_names[d];
        const int64_t *size = name ? names_get(sizes, name) : NULL;
        if (size) shape->dims[d] = *size;
        if (shape->dims[d] >= 0 || range_of(im, input, d)) continue;
        if (name)
            return error_set(error, KN_ERROR_INVALID,
                             "dimension \"%s\" of input \"%s\" is open: give its size, or supply the input", name,
                             input->name);
        return error_set(error, KN_ERROR_INVALID,
                         "dimension %d of input \"%s\" is open and has no name: supply the input", d, input->name);
    }
    return true;
}

void onnx_refuse_unsupported_input(onnx_importer *im, const onnx_value *input) {
    if (input->unsupported)
        onnx_note_refusal(im, "input", NULL, "\"%s\" has type %s", input->declared.name, input->unsupported);
}

/* ---- Declaring ---- */

typedef struct declared_input {
    const onnx_value *value;
    ir_node *dense;
} declared_input;

/* Sets a flag in `is_used` for each range that it has. */
static ir_node *add_input(onnx_importer *im, const name_table *sizes, const onnx_value *value, bool *is_used) {
    const kn_onnx_input *input = &value->declared;
    const kn_tensor *example = example_of(im, input->name);
    kn_shape shape = example ? example->shape : KN_SCALAR;
    onnx_refuse_unsupported_input(im, value);
    if (value->unsupported || (!example && !close_shape(im, sizes, input, &shape))) return &im->g->poison;

    for (int d = 0; d < shape.rank; d++) {
        const kn_onnx_range *r = range_of(im, input, d);
        if (!r) continue;
        if (r->low < r->high || shape.dims[d] != r->high) example = NULL;
        shape.dims[d] = bound_of(r);
        is_used[r - im->options.ranges] = true;
    }

    ir_node *x = ir_declare(im->g, IR_INPUT, input->name, input->dtype, shape.rank, shape.dims);
    if (example && example->data) ir_map_put(&im->examples, x, (void *)example);
    return x;
}

static void bind_input(onnx_scope *scope, declared_input input, ir_node *const *lengths_by_range) {
    onnx_importer *im = scope->importer;
    const kn_onnx_input *declared = &input.value->declared;
    ir_node *x = input.dense;
    ir_lengths lengths = {0};
    bool has_any = false;
    for (int d = 0; d < x->rank; d++) {
        const kn_onnx_range *r = range_of(im, declared, d);
        lengths.at[d] = r ? lengths_by_range[r - im->options.ranges] : NULL;
        has_any |= lengths.at[d] != NULL;
    }
    if (has_any) x = ir_repack(x, ir_dims_of(x), lengths);

    if (input.value->narrow_bits && x != &x->graph->poison)
        onnx_bind_narrow_input(scope, declared->name, x, input.value->narrow_bits);
    else
        onnx_bind(scope, declared->name, x);
}

void onnx_add_inputs(onnx_scope *scope) {
    onnx_importer *im = scope->importer;
    check_options(im);
    name_table sizes = named_sizes(im), seen = {0};
    im->data_size = data_size(im, &sizes);

    bool *is_used = ARENA_NEW(im->arena, bool, im->options.range_count);
    LIST(declared_input) inputs = {0};
    EACH (input, im->model->inputs) {
        LIST_PUSH(im->arena, inputs, ((declared_input){input, add_input(im, &sizes, input, is_used)}));
        names_put(im->arena, &seen, input->declared.name, (void *)input);
    }
    EACH (input, im->model->graph->inputs)
        if (!names_get(&seen, input->declared.name) && example_of(im, input->declared.name))
            LIST_PUSH(im->arena, inputs, ((declared_input){input, add_input(im, &sizes, input, is_used)}));

    ir_node **lengths = add_lengths(im, is_used);
    EACH (input, inputs) bind_input(scope, input, lengths);
}
