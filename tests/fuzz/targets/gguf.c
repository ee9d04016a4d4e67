/* GGUF files, with their blocks decoded too. */
#include "runtime/weights.h"
#include "tests/fuzz/fuzz.h"
#include <string.h>

static void map_and_decode(const char *path) {
    kn_error error = {0};
    kn_weights *set = kn_weights_new(0), *decoded = kn_weights_new(0);
    if (!kn_weights_map(set, path, &error)) check_refusal(&error);

    EACH (w, set->list)
        if (!blocks_check(&w->tensor, w->format, &error) ||
            !weights_set_decoded(decoded, &w->tensor, w->format, &error))
            finding("a tensor that was loaded cannot be decoded", &error);
    kn_weights_free(set);
    kn_weights_free(decoded);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    use_tensor_file(data, bytes);
    map_and_decode(as_file(data, bytes));
    return 0;
}

/* Most of the format is counts, lengths and types, and moving bytes spoils all that follow. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    uint64_t state = seed;
    if (bytes <= 8 || below(&state, 3) == 0) return LLVMFuzzerMutate(data, bytes, room);

    int64_t number = 0;
    size_t width = (size_t)1 << below(&state, 4), at = below(&state, bytes - width);
    memcpy(&number, data + at, width);
    number = mutate_number(number, &state);
    memcpy(data + at, &number, width);
    return bytes;
}
