/* The header of an export for CUDA. Its object is only data, so its functions are defined here, on the text of
 * runtime/cuda/, which the JIT runs too. */
#include "codegen/header/writer.h"
#include "runtime/cuda/model.h"
#include <assert.h>

static_assert((long)KN_CUDA_BAD_BLOCK == STATUS_BAD_BLOCK && (long)KN_CUDA_NULL_BUFFER == STATUS_NULL_BUFFER &&
                  (long)KN_CUDA_NOT_PREPARED == STATUS_NOT_PREPARED && (long)KN_CUDA_NO_STATE == STATUS_NO_STATE,
              "a status means the same on any device");
static_assert((long)KN_CUDA_STAMP_MARK == STAMP_MARK && (long)KN_CUDA_STAMP_FILLING == STAMP_FILLING,
              "so does a stamp");

static const char *const runtime_lines[] = {
#include "cuda_text.inc"
};

static const struct {
    const char *name;
    int value;
    const char *meaning;
} statuses[] = {
    {"$_NO_GPU", KN_CUDA_UNAVAILABLE, "NVIDIA's driver, a GPU or cuBLAS is missing or too old"},
    {"$_NO_MEMORY", KN_CUDA_NO_MEMORY, "the GPU or the host has too little memory"},
    {"$_GPU_FAILED", KN_CUDA_FAILED, "the GPU failed"},
    {"$_WRONG_GPU", KN_CUDA_WRONG_DEVICE, "an input or an output is on another GPU"},
    {"$_NOT_FETCHED", KN_CUDA_NOT_FETCHED, "the GPU has later weights: call @_fetch before changing them"},
};

/* ---- Declarations ---- */

void write_cuda_memory(const writer *w) {
    put(w,
        "/* What an instance allocates on the GPU, besides its code, what cuBLAS takes, and copies of buffers. */\n");
    put_size(w, "#define $_DEVICE_BYTES ", w->model->cuda.device_bytes);
    put(w, "/* As for a CPU, but `workers` changes nothing. */\n"
           "#define $_TOTAL_BYTES(workers) ($_WEIGHTS_BYTES + $_STATE_BYTES + $_ALIGNMENT)\n\n"
           "/* Use it from one thread at a time. Runs change the GPU's copies of the blocks; see @_fetch. */\n"
           "typedef struct @_instance {\n"
           "    void *weights; /* once they are prepared, only entries that update them need it */\n"
           "    void *state;   /* this instance's own: hidden state, optimizer moments, the random counter */\n"
           "    /* A CUstream or cudaStream_t, on which a run is queued without waiting if all its buffers are on the "
           "GPU and it\n"
           "     * has no checks and no lengths. With NULL every run waits. It may change between calls. */\n"
           "    void *stream;\n"
           "    struct kn_cuda_model *gpu; /* private: NULL at first, and again after @_release */\n"
           "} @_instance;\n\n"
           "/* An instance with both blocks in one piece of the host's memory, of $_TOTAL_BYTES(1). */\n"
           "static inline @_instance @_instance_in(void *memory, void *stream) {\n"
           "    @_instance instance = {memory, memory ? (char *)memory + $_WEIGHTS_BYTES : NULL, stream, NULL};\n"
           "    return instance;\n}\n\n");
}

void write_cuda_statuses(const writer *w) {
    for (int i = 0; i < COUNT_OF(statuses); i++) {
        put(w, "#define ");
        put(w, statuses[i].name);
        text_printf(w->out, " (%d)\n", statuses[i].value);
    }
}

void write_cuda_status_texts(const writer *w) {
    for (int i = 0; i < COUNT_OF(statuses); i++) {
        put(w, "    case ");
        put(w, statuses[i].name);
        put(w, ": return \"");
        put(w, statuses[i].meaning);
        put(w, "\";\n");
    }
}

void write_cuda_set_up(const writer *w) {
    put(w,
        "/* Waits for the instance's runs, and brings the weights and the state that they have changed back into the "
        "blocks.\n"
        " * Call it before you read, save or change a part of those. */\n"
        "static inline int @_fetch(@_instance *instance);\n"
        "/* Frees all that the instance holds on the GPU and the heap, without fetching. Call it after a failure too. "
        "*/\n"
        "static inline void @_release(@_instance *instance);\n"
        "/* @_status_text, but with what the driver said of a failure. It lasts until the instance's next call. */\n"
        "static inline const char *@_error_text(const @_instance *instance, int status);\n");
}

/* ---- Definitions. Their own names end with an underscore, which none of a model's does. ---- */

static void write_runtime(const writer *w) {
    uint64_t version = HASH_START;
    for (int i = 0; i < COUNT_OF(runtime_lines); i++)
        version = hash_bytes(version, runtime_lines[i], strlen(runtime_lines[i]));

    text_printf(w->out, "#ifndef KN_CUDA_TEXT\n#define KN_CUDA_TEXT 0x%llxULL\n", (unsigned long long)version);
    for (int i = 0; i < COUNT_OF(runtime_lines); i++) text_printf(w->out, "%s", runtime_lines[i]);
    text_printf(w->out, "\n#elif KN_CUDA_TEXT != 0x%llxULL\n", (unsigned long long)version);
    put(w, "#error \"@ and an earlier header come from different versions of Kiln: export both again, or include them "
           "in separate files\"\n#endif\n\n");
}

static void write_request(const writer *w) {
    const interface *model = w->model;
    text_printf(w->out, "#ifdef __cplusplus\nextern \"C\"\n#endif\nconst void *%s(void);\n\n",
                model->cuda.data_function);
    put(w, "static inline kn_cuda_request @_request_(@_instance *instance) {\n");
    if (model->externs.count) put(w, "    static const kn_cuda_callback callbacks_[] = {");
    EACH (name, model->externs) text_printf(w->out, "%s{%s, NULL}", name_at ? ", " : "", name);
    if (model->externs.count) put(w, "};\n");

    text_printf(w->out,
                "    kn_cuda_request request_;\n    memset(&request_, 0, sizeof request_);\n"
                "    request_.data = (const kn_cuda_export *)%s();\n",
                model->cuda.data_function);
    if (model->externs.count) put(w, "    request_.callbacks = callbacks_;\n");
    put(w, "    if (!instance) return request_;\n\n"
           "    request_.model = &instance->gpu;\n"
           "    request_.blocks[KN_CUDA_WEIGHT_BLOCK] = (char *)instance->weights;\n"
           "    request_.blocks[KN_CUDA_STATE_BLOCK] = (char *)instance->state;\n"
           "    request_.stream = instance->stream;\n"
           "    return request_;\n}\n\n");
}

static void define_set_up(const writer *w) {
    bool embeds = w->model->embeds_weights;
    if (!embeds)
        put(w, "static inline int @_init_weights(@_instance *instance, uint64_t seed) {\n"
               "    return kn_cuda_model_initialize(@_request_(instance), KN_CUDA_WEIGHT_BLOCK, seed);\n}\n\n");
    put(w, "static inline int @_init_state(@_instance *instance, uint64_t seed) {\n"
           "    return kn_cuda_model_initialize(@_request_(instance), KN_CUDA_STATE_BLOCK, seed);\n}\n\n"
           "static inline int @_prepare(@_instance *instance) { return kn_cuda_model_prepare(@_request_(instance)); }\n"
           "static inline int @_fetch(@_instance *instance) { return kn_cuda_model_fetch(@_request_(instance)); }\n\n"
           "static inline void @_release(@_instance *instance) {\n"
           "    if (instance) kn_cuda_model_release(&instance->gpu);\n}\n\n"
           "static inline const char *@_error_text(const @_instance *instance, int status) {\n"
           "    return kn_cuda_model_message(instance ? instance->gpu : NULL, status, @_status_text(status));\n}\n\n");
    if (w->model->needs_loading) return;

    put(w, "static inline int @_init(@_instance *instance, uint64_t seed) {\n");
    put(w, embeds ? "    int status = @_init_state(instance, seed);\n"
                  : "    int status = @_init_weights(instance, seed);\n"
                    "    if (!status) status = @_init_state(instance, seed);\n");
    put(w, "    return status ? status : @_prepare(instance);\n}\n\n");
}

static void write_buffers(const writer *w, const exported_entry *entry, bool outputs) {
    put(w, outputs ? "    void *const outputs_[] = {" : "    const void *const inputs_[] = {");
    EACH (a, entry->arguments)
        if (a.is_output == outputs) text_printf(w->out, "%s, ", a.name);
    put(w, "NULL};\n");
}

static void define_entry(const writer *w, const exported_entry *entry, int number) {
    const char *name = w->model->name, *writes = entry->writes_weights ? "true" : "false";
    text_printf(w->out,
                "static inline int %s(%s_instance *instance, const void *const *inputs, void *const *outputs) {\n"
                "    return kn_cuda_model_run(%s_request_(instance), %d, %s, inputs, outputs);\n}\n\n",
                entry->indexed, name, name, number, writes);
    if (!entry->typed) return;

    text_printf(w->out, "static inline int %s(%s_instance *instance", entry->typed, name);
    EACH (a, entry->arguments)
        text_printf(w->out, ",\n    %s%s *%s", a.is_output ? "" : "const ", c_type_of(&a), a.name);
    put(w, ") {\n");
    write_buffers(w, entry, false);
    write_buffers(w, entry, true);
    text_printf(w->out, "    return %s(instance, inputs_, outputs_);\n}\n\n", entry->indexed);
}

void write_cuda_definitions(const writer *w) {
    put(w, "\n/* ==== The rest is private: how Kiln runs a model through NVIDIA's driver ==== */\n\n");
    write_runtime(w);
    write_request(w);
    define_set_up(w);
    EACH (entry, w->model->entries) define_entry(w, &entry, entry_at);
}
