/* From a caller's tensors and names to a request. Sizes are judged later, by the model, if they are new. */
#include "frontend/program/gpu/buffers.h"
#include "frontend/session/session.h"
#include <stdio.h>
#include <string.h>

/* -1 if there is none. Callers mostly keep to the model's order, so `likely` is tried first. */
static int place_of(const tensor_table *table, const char *name, int likely) {
    if (likely < table->list.count && strcmp(table->list.items[likely].name, name) == 0) return likely;
    const kn_session_tensor *found = names_get(&table->by_name, name);
    return found ? (int)(found - table->list.items) : -1;
}

static bool refuse_name(const tensor_table *table, const char *role, const char *name, kn_error *error) {
    enum { MOST_SHOWN = 8 };
    char known[1024] = "";
    for (int i = 0; i < table->list.count && i < MOST_SHOWN; i++) {
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s\"%.100s\"", i ? ", " : "", table->list.items[i].name);
    }
    return error_set(error, KN_ERROR_INVALID, "the model has no %s \"%.200s\"; it has %s%s", role, name,
                     *known ? known : "none", table->list.count > MOST_SHOWN ? " and more" : "");
}

static bool read_input(const kn_session *s, request *r, const kn_tensor *given, int position, kn_error *error) {
    if (!tensor_check(given, error)) return false;
    int place = place_of(&s->inputs, given->name, position);
    if (place < 0) return refuse_name(&s->inputs, "input", given->name, error);

    const kn_session_tensor *declared = &s->inputs.list.items[place];
    if (r->inputs[place].name) return error_set(error, KN_ERROR_INVALID, "input \"%s\" is given twice", given->name);
    if (given->dtype != declared->dtype)
        return error_set(error, KN_ERROR_INVALID, "input \"%s\" is given as %s, but the model needs %s", given->name,
                         TENSOR_TYPE(given), kn_dtype_name(declared->dtype));
    if ((uintptr_t)given->data % kn_dtype_size(dtype_part(given->dtype)))
        return error_set(error, KN_ERROR_INVALID, "input \"%s\" is not aligned to its elements", given->name);

    static const max_align_t nothing; /* an empty tensor may have no data, but its values are known all the same */
    r->inputs[place] = (kn_tensor){declared->name, given->dtype, given->shape, given->data ? given->data : &nothing};
    return true;
}

static bool read_inputs(const kn_session *s, request *r, int count, const kn_tensor *inputs, kn_error *error) {
    if (count < 0 || (count && !inputs))
        return error_set(error, KN_ERROR_INVALID, "the count of inputs is negative, or their list is NULL");
    for (int i = 0; i < s->inputs.list.count; i++) r->inputs[i].name = NULL;

    for (int i = 0; i < count; i++)
        if (!read_input(s, r, &inputs[i], i, error)) return false;
    for (int i = 0; i < s->required_inputs; i++)
        if (!r->inputs[i].name)
            return error_set(error, KN_ERROR_INVALID, "input \"%s\" is missing", s->inputs.list.items[i].name);
    return true;
}

static bool read_output(const kn_session *s, request *r, const char *name, kn_error *error) {
    if (!name) return error_set(error, KN_ERROR_INVALID, "the name of an output is NULL");
    int place = place_of(&s->outputs, name, r->output_count);
    if (place < 0) return refuse_name(&s->outputs, "output", name, error);

    for (int i = 0; i < r->output_count; i++)
        if (r->outputs[i] == place) return error_set(error, KN_ERROR_INVALID, "output \"%s\" is named twice", name);
    r->outputs[r->output_count++] = place;
    return true;
}

static bool read_outputs(const kn_session *s, request *r, kn_error *error) {
    int count = r->options.output_count;
    if (count < 0 || (count && !r->options.outputs))
        return error_set(error, KN_ERROR_INVALID, "the count of outputs is negative, or their list is NULL");
    r->output_count = count ? 0 : s->outputs.list.count;
    for (int i = 0; i < r->output_count; i++) r->outputs[i] = i;

    for (int i = 0; i < count; i++)
        if (!read_output(s, r, r->options.outputs[i], error)) return false;
    return true;
}

bool request_read(const kn_session *s, request *r, int input_count, const kn_tensor *inputs, kn_error *error) {
    if (r->options.stream && s->compile.device == KN_DEVICE_CPU)
        return error_set(error, KN_ERROR_INVALID, "a stream needs a session that compiles for a GPU");
    return read_outputs(s, r, error) && read_inputs(s, r, input_count, inputs, error) && request_measure(s, r, error) &&
           request_fetch(s, r, false, error);
}

bool request_fetch(const kn_session *s, const request *r, bool all, kn_error *error) {
    for (int i = 0; r->fetched && i < s->inputs.list.count; i++) {
        kn_tensor *input = &r->inputs[i];
        if (!input->name || r->fetched[i] || !(all || atomic_load(&s->values_matter[i]))) continue;

        void *copy = memory_alloc(tensor_bytes(input));
        if (!copy) return error_no_memory(error);
        if (!fetch_buffer(copy, input->data, tensor_bytes(input), r->options.stream, error)) {
            kn_free(copy);
            return false;
        }
        input->data = r->fetched[i] = copy;
    }
    return true;
}

void request_end(const kn_session *s, const request *r) {
    for (int i = 0; r->fetched && i < s->inputs.list.count; i++) {
        kn_free(r->fetched[i]);
        r->fetched[i] = NULL;
    }
}
