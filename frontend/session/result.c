/* A run's outputs, in one allocation: their descriptions, their names, and then their data. */
#include "frontend/session/session.h"
#include <string.h>

struct kn_result {
    int count;
    kn_tensor outputs[];
};

static size_t aligned(size_t bytes) { return (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT); }

kn_result *result_new(const kn_program *program, void **buffers, kn_error *error) {
    const tensor_list outputs = program->signature.entries.items[0].outputs;
    size_t head_bytes = sizeof(kn_result) + (size_t)outputs.count * sizeof(kn_tensor), data_bytes = 0;
    for (int i = 0; i < outputs.count; i++) {
        head_bytes += strlen(outputs.items[i].name) + 1;
        data_bytes += aligned(tensor_bytes(&outputs.items[i]));
    }

    if (data_bytes > WORTH_ASKING_BYTES && !memory_has_room((int64_t)data_bytes, "the outputs", error)) return NULL;
    kn_result *result = memory_alloc(aligned(head_bytes) + data_bytes);
    if (!result) {
        error_no_memory(error);
        return NULL;
    }

    result->count = outputs.count;
    char *name = (char *)&result->outputs[outputs.count], *data = (char *)result + aligned(head_bytes);
    for (int i = 0; i < outputs.count; i++) {
        const kn_tensor *output = &outputs.items[i];
        result->outputs[i] = (kn_tensor){name, output->dtype, output->shape, data};
        buffers[i] = data;
        name = stpcpy(name, output->name) + 1;
        data += aligned(tensor_bytes(output));
    }
    return result;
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

void kn_result_free(kn_result *result) { kn_free(result); }
