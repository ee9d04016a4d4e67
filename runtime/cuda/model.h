/* An exported model at run time: the last part of its header's text. The caller keeps the weights and the state in
 * blocks of host memory, as for a CPU, and this moves them to the GPU and back. */
#pragma once
#include "runtime/cuda/run.h"

enum {
    KN_CUDA_BAD_BLOCK = -2,
    KN_CUDA_NULL_BUFFER = -3,
    KN_CUDA_NOT_PREPARED = -4,
    KN_CUDA_NO_STATE = -5,
    KN_CUDA_NOT_FETCHED = -10
};

/* ---- What the object holds. As in an image, a field that ends in _at counts bytes from the start. ---- */

enum { KN_CUDA_WEIGHT_BLOCK, KN_CUDA_STATE_BLOCK, KN_CUDA_BLOCKS };

typedef struct kn_cuda_variable {
    int64_t offset, bytes;
    int64_t value_at;    /* of an embedded weight or a stored first state; else 0 */
    int64_t initializer; /* the entry that computes its first value, or 0 */
    uint64_t name_hash;
} kn_cuda_variable;

typedef struct kn_cuda_block {
    int64_t variables_at, variable_count, bytes;
    int64_t stamp_offset; /* -1 if the caller has no such block */
} kn_cuda_block;

typedef struct kn_cuda_export {
    int64_t image_at, prepare_entry;
    uint64_t mark;
    kn_cuda_block blocks[KN_CUDA_BLOCKS];
} kn_cuda_export;

/* ---- An instance, and a call ---- */

typedef struct kn_cuda_model {
    kn_cuda_device device; /* without a context while it is closed */
    kn_cuda_module module;
    kn_cuda_instance instance;
    kn_cuda_pointer blocks[KN_CUDA_BLOCKS];
    bool has_taken[KN_CUDA_BLOCKS]; /* a run has made its copy the latest */
    bool is_prepared;
    uint64_t filling; /* of the weights that were prepared */
    kn_cuda_failure failure;
} kn_cuda_model;

typedef struct kn_cuda_request {
    const kn_cuda_export *data;
    const kn_cuda_callback *callbacks;
    kn_cuda_model **model; /* NULL if the instance is */
    char *blocks[KN_CUDA_BLOCKS];
    void *stream;
    /* For an initialiser, and for an entry: */
    int block, entry;
    uint64_t seed;
    bool writes_weights;
    const void *const *inputs;
    void *const *outputs;
} kn_cuda_request;

static inline const kn_cuda_image *kn_cuda_image_of(const kn_cuda_request *r) {
    return KN_CUDA_PART(r->data, kn_cuda_image, image_at);
}

static inline const kn_cuda_variable *kn_cuda_variables(const kn_cuda_request *r, int block) {
    return KN_CUDA_PART(r->data, kn_cuda_variable, blocks[block].variables_at);
}

static inline bool kn_cuda_uses_block(const kn_cuda_request *r, int block) {
    return r->data->blocks[block].stamp_offset >= 0;
}

static inline bool kn_cuda_lacks_block(const kn_cuda_request *r, int block) {
    return !r->model || (kn_cuda_uses_block(r, block) && !r->blocks[block]);
}

/* ---- Stamps. The mark is inverted while the GPU has later values, which Kiln's runtime library knows too. ---- */

enum { KN_CUDA_STAMP_MARK, KN_CUDA_STAMP_FILLING };

static inline uint64_t kn_cuda_stamp(const kn_cuda_request *r, int block, int word) {
    uint64_t value = 0;
    if (kn_cuda_uses_block(r, block) && r->blocks[block])
        memcpy(&value, r->blocks[block] + r->data->blocks[block].stamp_offset + 8 * word, sizeof value);
    return value;
}

static inline void kn_cuda_set_mark(const kn_cuda_request *r, int block, uint64_t mark) {
    if (kn_cuda_uses_block(r, block))
        memcpy(r->blocks[block] + r->data->blocks[block].stamp_offset, &mark, sizeof mark);
}

static inline bool kn_cuda_is_stale(const kn_cuda_request *r, int block) {
    return kn_cuda_stamp(r, block, KN_CUDA_STAMP_MARK) == ~r->data->mark;
}

static inline bool kn_cuda_has_latest(const kn_cuda_request *r, int block) {
    return *r->model && (*r->model)->has_taken[block] && kn_cuda_is_stale(r, block);
}

/* ---- Opening and closing ---- */

static inline void kn_cuda_close_model(kn_cuda_model *m) {
    kn_cuda_failure ignored;
    ignored.status = 0;
    if (!m->device.context) return;

    bool has_entered = kn_cuda_enter(&m->device, &ignored);
    if (m->instance.queue.module) kn_cuda_end(&m->instance);
    for (int block = 0; block < KN_CUDA_BLOCKS; block++) kn_cuda_release(&m->device, &m->blocks[block]);
    if (m->module.device) kn_cuda_unload(&m->module);
    if (has_entered) kn_cuda_leave(&m->device);
    kn_cuda_close_device(&m->device);
}

static inline bool kn_cuda_fill_model(const kn_cuda_request *r, kn_cuda_model *m) {
    if (!kn_cuda_load(&m->module, &m->device, kn_cuda_image_of(r), &m->failure) ||
        !kn_cuda_start(&m->instance, &m->module, &m->failure))
        return false;

    for (int block = 0; block < KN_CUDA_BLOCKS; block++) {
        const char *what = block == KN_CUDA_STATE_BLOCK ? "the state" : "the weights";
        m->instance.queue.tables[KN_CUDA_WEIGHTS + block] = &m->blocks[block];
        if (!kn_cuda_allocate(&m->device, &m->blocks[block], r->data->blocks[block].bytes, what, &m->failure))
            return false;
    }
    return true;
}

/* Does the work in the GPU's context, and returns the status. The first call opens the model. */
static inline int kn_cuda_serve(const kn_cuda_request *r, bool (*work)(const kn_cuda_request *, kn_cuda_model *)) {
    if (!*r->model) *r->model = (kn_cuda_model *)KN_CUDA_ZEROED(sizeof(kn_cuda_model));
    kn_cuda_model *m = *r->model;
    if (!m) return KN_CUDA_NO_MEMORY;

    m->failure.status = 0;
    bool is_open = m->device.context != NULL;
    if ((is_open || kn_cuda_open_device(&m->device, &m->failure)) && kn_cuda_enter(&m->device, &m->failure)) {
        is_open = is_open || kn_cuda_fill_model(r, m);
        m->instance.queue.callbacks = r->callbacks;
        if (is_open) work(r, m);
        kn_cuda_leave(&m->device);
    }
    if (!is_open) kn_cuda_close_model(m);
    return m->failure.status;
}

static inline void kn_cuda_model_release(kn_cuda_model **model) {
    if (*model) kn_cuda_close_model(*model);
    KN_CUDA_FREE(*model);
    *model = NULL;
}

static inline const char *kn_cuda_model_message(const kn_cuda_model *m, int status, const char *otherwise) {
    return m && status < 0 && m->failure.status == status ? m->failure.message : otherwise;
}

/* ---- Weights and state ---- */

/* Once the instance's runs have ended. */
static inline bool kn_cuda_transfer(kn_cuda_model *m, kn_cuda_pointer to, kn_cuda_pointer from, int64_t bytes) {
    return kn_cuda_finish(&m->instance, &m->failure) &&
           kn_cuda_copy_now(&m->device, to, from, bytes, m->instance.own_stream, &m->failure);
}

static inline bool kn_cuda_send_block(const kn_cuda_request *r, kn_cuda_model *m, int block) {
    return kn_cuda_transfer(m, m->blocks[block], kn_cuda_address(r->blocks[block]), r->data->blocks[block].bytes);
}

static inline bool kn_cuda_fetch_block(const kn_cuda_request *r, kn_cuda_model *m, int block) {
    if (!kn_cuda_has_latest(r, block)) return true;
    if (!kn_cuda_transfer(m, kn_cuda_address(r->blocks[block]), m->blocks[block], r->data->blocks[block].bytes))
        return false;
    kn_cuda_set_mark(r, block, r->data->mark);
    return true;
}

static inline bool kn_cuda_fetch_blocks(const kn_cuda_request *r, kn_cuda_model *m) {
    return kn_cuda_fetch_block(r, m, KN_CUDA_WEIGHT_BLOCK) && kn_cuda_fetch_block(r, m, KN_CUDA_STATE_BLOCK);
}

static inline int kn_cuda_model_fetch(kn_cuda_request r) {
    if (kn_cuda_lacks_block(&r, KN_CUDA_STATE_BLOCK)) return KN_CUDA_BAD_BLOCK;
    for (int block = 0; block < KN_CUDA_BLOCKS; block++)
        if (kn_cuda_is_stale(&r, block) && !kn_cuda_has_latest(&r, block))
            return block == KN_CUDA_STATE_BLOCK ? KN_CUDA_NO_STATE : KN_CUDA_NOT_PREPARED;
    return *r.model ? kn_cuda_serve(&r, kn_cuda_fetch_blocks) : 0;
}

static inline bool kn_cuda_initialize_variable(const kn_cuda_request *r, kn_cuda_model *m, const kn_cuda_variable *v) {
    void *place = r->blocks[r->block] + v->offset;
    if (v->value_at) memcpy(place, kn_cuda_at(r->data, v->value_at), (size_t)v->bytes);
    if (v->value_at || !v->initializer) return true;

    const void *inputs[] = {&r->seed, &v->name_hash};
    bool ok = kn_cuda_run(&m->instance, v->initializer, inputs, &place, NULL, &m->failure);
    kn_cuda_close_port(&m->instance, v->initializer);
    return ok;
}

/* What has no first value keeps its latest. A block that is left half done has no mark. */
static inline bool kn_cuda_initialize_block(const kn_cuda_request *r, kn_cuda_model *m) {
    const kn_cuda_variable *variables = kn_cuda_variables(r, r->block);
    int64_t count = r->data->blocks[r->block].variable_count;
    for (int64_t i = 0; i < count; i++)
        if (!variables[i].initializer && !variables[i].value_at && !kn_cuda_fetch_block(r, m, r->block)) return false;

    kn_cuda_set_mark(r, r->block, 0);
    if (r->block == KN_CUDA_WEIGHT_BLOCK) m->is_prepared = false;
    for (int64_t i = 0; i < count; i++)
        if (variables[i].bytes && !kn_cuda_initialize_variable(r, m, variables + i)) return false;
    kn_cuda_set_mark(r, r->block, r->data->mark);
    return true;
}

static inline int kn_cuda_model_initialize(kn_cuda_request r, int block, uint64_t seed) {
    r.block = block;
    r.seed = seed;
    return kn_cuda_lacks_block(&r, block) ? KN_CUDA_BAD_BLOCK : kn_cuda_serve(&r, kn_cuda_initialize_block);
}

static inline bool kn_cuda_send_weights(const kn_cuda_request *r, kn_cuda_model *m) {
    if (kn_cuda_uses_block(r, KN_CUDA_WEIGHT_BLOCK)) return kn_cuda_send_block(r, m, KN_CUDA_WEIGHT_BLOCK);
    for (int64_t i = 0; i < r->data->blocks[KN_CUDA_WEIGHT_BLOCK].variable_count; i++) {
        const kn_cuda_variable *v = kn_cuda_variables(r, KN_CUDA_WEIGHT_BLOCK) + i;
        kn_cuda_pointer from = kn_cuda_address(kn_cuda_at(r->data, v->value_at));
        if (!kn_cuda_transfer(m, m->blocks[KN_CUDA_WEIGHT_BLOCK] + (kn_cuda_pointer)v->offset, from, v->bytes))
            return false;
    }
    return true;
}

static inline bool kn_cuda_prepare_weights(const kn_cuda_request *r, kn_cuda_model *m) {
    m->is_prepared = m->has_taken[KN_CUDA_WEIGHT_BLOCK] = false;
    if (!kn_cuda_send_weights(r, m)) return false;
    if (m->module.image->prepared_bytes &&
        !kn_cuda_run(&m->instance, r->data->prepare_entry, NULL, NULL, NULL, &m->failure))
        return false;

    if (kn_cuda_is_stale(r, KN_CUDA_WEIGHT_BLOCK)) kn_cuda_set_mark(r, KN_CUDA_WEIGHT_BLOCK, r->data->mark);
    m->filling = kn_cuda_stamp(r, KN_CUDA_WEIGHT_BLOCK, KN_CUDA_STAMP_FILLING);
    m->is_prepared = true;
    return true;
}

static inline int kn_cuda_model_prepare(kn_cuda_request r) {
    if (kn_cuda_lacks_block(&r, KN_CUDA_WEIGHT_BLOCK)) return KN_CUDA_BAD_BLOCK;
    if (kn_cuda_has_latest(&r, KN_CUDA_WEIGHT_BLOCK)) return KN_CUDA_NOT_FETCHED;
    return kn_cuda_serve(&r, kn_cuda_prepare_weights);
}

/* ---- Running ---- */

static inline bool kn_cuda_lacks_buffer(const kn_cuda_request *r) {
    const kn_cuda_image *image = kn_cuda_image_of(r);
    const kn_cuda_entry *entry = KN_CUDA_PART(image, kn_cuda_entry, entries_at) + r->entry;
    const kn_cuda_argument *arguments = KN_CUDA_PART(image, kn_cuda_argument, arguments_at) + entry->first_argument;
    if ((entry->inputs && !r->inputs) || (entry->outputs && !r->outputs)) return true;
    for (int64_t i = 0; i < entry->inputs + entry->outputs; i++)
        if (arguments[i].bytes && !(i < entry->inputs ? r->inputs[i] : r->outputs[i - entry->inputs])) return true;
    return false;
}

static inline bool kn_cuda_is_prepared(const kn_cuda_request *r) {
    const kn_cuda_model *m = *r->model;
    if (!r->data->blocks[KN_CUDA_WEIGHT_BLOCK].bytes && !kn_cuda_image_of(r)->prepared_bytes) return true;
    if (!m || !m->is_prepared) return false;
    return !r->blocks[KN_CUDA_WEIGHT_BLOCK] ||
           m->filling == kn_cuda_stamp(r, KN_CUDA_WEIGHT_BLOCK, KN_CUDA_STAMP_FILLING);
}

static inline bool kn_cuda_has_new_state(const kn_cuda_request *r) {
    return kn_cuda_stamp(r, KN_CUDA_STATE_BLOCK, KN_CUDA_STAMP_MARK) == r->data->mark;
}

static inline void kn_cuda_take_block(const kn_cuda_request *r, kn_cuda_model *m, int block) {
    kn_cuda_set_mark(r, block, ~r->data->mark);
    m->has_taken[block] = true;
}

static inline bool kn_cuda_run_entry(const kn_cuda_request *r, kn_cuda_model *m) {
    if (kn_cuda_has_new_state(r) && !kn_cuda_send_block(r, m, KN_CUDA_STATE_BLOCK)) return false;
    kn_cuda_take_block(r, m, KN_CUDA_STATE_BLOCK);
    if (r->writes_weights) kn_cuda_take_block(r, m, KN_CUDA_WEIGHT_BLOCK);
    return kn_cuda_run(&m->instance, r->entry, r->inputs, r->outputs, r->stream, &m->failure);
}

static inline int kn_cuda_model_run(kn_cuda_request r, int entry, bool writes_weights, const void *const *inputs,
                                    void *const *outputs) {
    r.entry = entry;
    r.writes_weights = writes_weights;
    r.inputs = inputs;
    r.outputs = outputs;
    if (kn_cuda_lacks_block(&r, KN_CUDA_STATE_BLOCK) ||
        (writes_weights && kn_cuda_lacks_block(&r, KN_CUDA_WEIGHT_BLOCK)))
        return KN_CUDA_BAD_BLOCK;
    if (kn_cuda_lacks_buffer(&r)) return KN_CUDA_NULL_BUFFER;
    if (!kn_cuda_is_prepared(&r)) return KN_CUDA_NOT_PREPARED;

    bool has_state = kn_cuda_has_new_state(&r) || kn_cuda_has_latest(&r, KN_CUDA_STATE_BLOCK);
    if (kn_cuda_uses_block(&r, KN_CUDA_STATE_BLOCK) && !has_state) return KN_CUDA_NO_STATE;
    return kn_cuda_serve(&r, kn_cuda_run_entry);
}
