/* A run's outputs, in one allocation: their descriptions, their names, and then their data, unless the caller has
 * memory for that.
 *
 * malloc maps a large block afresh each time, and touching its pages can take longer than the run. So a large result
 * goes back to its session's spares when it is freed. */
#include "frontend/session/session.h"
#include <string.h>

enum { MOST_SPARES = 8, SMALLEST_SPARE_BYTES = 1 << 20 };

struct kn_result {
    spare_results *home; /* held while the result is in use; NULL for a small one */
    size_t bytes;
    int count;
    kn_tensor outputs[];
};

struct spare_results {
    atomic_int holders;
    _Atomic(kn_result *) at[MOST_SPARES];
};

/* ---- Spares ---- */

spare_results *spares_new(void) {
    spare_results *spares = memory_zeroed(sizeof *spares);
    if (spares) atomic_store(&spares->holders, 1);
    return spares;
}

void spares_release(spare_results *spares) {
    if (!spares || atomic_fetch_sub(&spares->holders, 1) > 1) return;
    for (int i = 0; i < MOST_SPARES; i++) kn_free(atomic_load(&spares->at[i]));
    kn_free(spares);
}

/* One that does not fit is freed, so there are never more blocks than have been in use at once. */
static kn_result *take_spare(spare_results *spares, size_t bytes) {
    kn_result *spare = NULL;
    for (int i = 0; i < MOST_SPARES && !spare; i++) spare = atomic_exchange(&spares->at[i], NULL);
    if (spare && spare->bytes >= bytes && spare->bytes / 8 <= bytes) return spare;
    kn_free(spare);
    return NULL;
}

static bool keep_spare(spare_results *spares, kn_result *result) {
    for (int i = 0; i < MOST_SPARES; i++)
        if (atomic_compare_exchange_strong(&spares->at[i], &(kn_result *){NULL}, result)) return true;
    return false;
}

/* A large block has room to grow, as a decoder's present does with each token. `spares` may be NULL. */
static kn_result *allocate_result(spare_results *spares, size_t bytes, kn_error *error) {
    bool is_large = spares && bytes >= SMALLEST_SPARE_BYTES;
    kn_result *result = is_large ? take_spare(spares, bytes) : NULL;
    if (!result) {
        if (is_large) bytes += bytes / 8;
        if (bytes > WORTH_ASKING_BYTES && !memory_has_room((int64_t)bytes, "the outputs", error)) return NULL;
        result = memory_alloc(bytes);
        if (!result) {
            error_no_memory(error);
            return NULL;
        }
        result->bytes = bytes;
    }

    result->home = is_large ? spares : NULL;
    if (is_large) atomic_fetch_add(&spares->holders, 1);
    return result;
}

/* ---- Results ---- */

static size_t aligned(size_t bytes) { return (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT); }

/* For the outputs that the request names. `shapes` has one for each of the program's. */
static size_t bytes_for(const variant *v, const kn_shape *shapes, size_t *head_bytes) {
    const tensor_list outputs = v->program->signature.entries.items[0].outputs;
    size_t head = sizeof(kn_result), data = 0;
    for (int i = 0; i < v->made_for.output_count; i++) {
        int place = v->output_places[i];
        head += sizeof(kn_tensor) + strlen(outputs.items[place].name) + 1;
        data += aligned((size_t)kn_shape_size(shapes[place]) * kn_dtype_size(outputs.items[place].dtype));
    }
    *head_bytes = aligned(head);
    return *head_bytes + data;
}

static kn_result *lay_out(spare_results *spares, const variant *v, const kn_shape *shapes, bool has_data,
                          kn_error *error) {
    size_t head_bytes, bytes = bytes_for(v, shapes, &head_bytes);
    kn_result *result = allocate_result(spares, has_data ? bytes : head_bytes, error);
    if (!result) return NULL;

    result->count = v->made_for.output_count;
    char *name = (char *)&result->outputs[result->count], *data = (char *)result + head_bytes;
    for (int i = 0; i < result->count; i++) {
        const kn_tensor *output = &v->program->signature.entries.items[0].outputs.items[v->output_places[i]];
        result->outputs[i] = (kn_tensor){name, output->dtype, shapes[v->output_places[i]], data};
        name = stpcpy(name, output->name) + 1;
        if (has_data) data += aligned(tensor_bytes(&result->outputs[i]));
    }
    return result;
}

/* An empty output keeps an address if it gets none, since a run refuses NULL where there are lengths. */
static bool ask_for_memory(kn_result *result, const kn_request_options *options, kn_error *error) {
    for (kn_tensor *t = result->outputs; t < result->outputs + result->count; t++) {
        void *given = options->allocate(&(kn_tensor){t->name, t->dtype, t->shape, NULL}, options->allocate_context);
        if (given) t->data = given;
        if (!given && tensor_bytes(t))
            return error_set(error, KN_ERROR_MEMORY, "no memory was given for output \"%s\", which is %s", t->name,
                             TENSOR_TYPE(t));
    }
    return true;
}

kn_result *result_new(spare_results *spares, const variant *v, seat *taken, kn_error *error) {
    const kn_request_options *options = &taken->request.options;
    kn_result *result = lay_out(spares, v, taken->shapes, !options->allocate, error);
    if (!result) return NULL;
    if (options->allocate && !ask_for_memory(result, options, error)) {
        kn_result_free(result);
        return NULL;
    }

    for (int i = 0, count = kn_program_count(v->program, 0, KN_OUTPUTS); i < count; i++)
        taken->outputs[i] = taken->reported[i].dims;
    for (int i = 0; i < result->count; i++) taken->outputs[v->output_places[i]] = (void *)result->outputs[i].data;
    return result;
}

kn_result *result_finish(kn_result *result, const variant *v, const seat *taken) {
    bool has_shrunk = false;
    for (int i = 0; i < result->count; i++) {
        int place = v->output_places[i];
        const argument_lengths *own =
            lengths_of_argument(&v->program->signature.entries.items[0].lengths, KN_OUTPUTS, place);
        if (!own) continue;
        taken->shapes[place] = shape_after_run(taken->shapes[place], taken->outputs[own->shape_output]);
        has_shrunk |= kn_shape_size(taken->shapes[place]) < kn_shape_size(result->outputs[i].shape);
        result->outputs[i].shape = taken->shapes[place];
    }

    size_t head_bytes;
    bool is_wasteful =
        has_shrunk && !taken->request.options.allocate && 2 * bytes_for(v, taken->shapes, &head_bytes) < result->bytes;
    kn_result *copy = is_wasteful ? lay_out(NULL, v, taken->shapes, true, NULL) : NULL;
    if (!copy) return result;
    for (int i = 0; i < copy->count; i++)
        memcpy((void *)copy->outputs[i].data, result->outputs[i].data, tensor_bytes(&copy->outputs[i]));
    kn_result_free(result);
    return copy;
}

int kn_result_count(const kn_result *result) { return result ? result->count : 0; }

const kn_tensor *kn_result_at(const kn_result *result, int index) {
    return index >= 0 && index < kn_result_count(result) ? &result->outputs[index] : NULL;
}

const kn_tensor *kn_result_find(const kn_result *result, const char *name) {
    for (int i = 0; name && i < kn_result_count(result); i++)
        if (strcmp(result->outputs[i].name, name) == 0) return &result->outputs[i];
    return NULL;
}

void kn_result_free(kn_result *result) {
    spare_results *home = result ? result->home : NULL;
    if (!home || !keep_spare(home, result)) kn_free(result);
    spares_release(home);
}
