/* .kiln text. What follows a zero byte is its tensor file. */
#include "ir/text/parse.h"
#include "runtime/files/formats.h"
#include "tests/fuzz/fuzz.h"
#include <string.h>

static const char *tensor_file;

static kn_weights *open_tensors(const char *path, const char *name, uint64_t digest, kn_error *error) {
    (void)path, (void)name, (void)digest;
    return tensor_file_read(tensor_file, error);
}

static size_t text_length(const uint8_t *data, size_t bytes) { return strnlen((const char *)data, bytes); }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    size_t length = text_length(data, bytes);
    if (length < bytes) tensor_file = as_file(data + length + 1, bytes - length - 1);
    kn_error error = {0};
    ir_text source = {"fuzz.kiln", (const char *)data, length, length < bytes ? open_tensors : NULL};
    kn_graph *g = ir_parse(&source, &error);
    if (g)
        use_graph(g, data, bytes);
    else
        check_refusal(&error);
    kn_graph_free(g);
    return 0;
}

#define SPACED_NAME(id, name, ...) " " name
static const word_family families[] = {
    "neg abs relu not sqrt floor ceil round trunc exp expm1 log log1p sin cos tanh erf real imag weak fresh detach "
    "argsort",
    "add sub mul div rem pow atan2 max min scale and or xor shl shr eq ne lt le complex barrier",
    "reshape broadcast cast bitcast permute slice window skew cumsum concat reduce",
    "input parameter state",
    "call scan while cond extern",
    "output update initial stored alias",
    "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128",
    "inf nan gradient in at body return for tensors end" IR_OPS(SPACED_NAME),
    NULL};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    uint64_t state = seed;
    if (below(&state, 8) == 0) return LLVMFuzzerMutate(data, bytes, room);
    /* Mutating is cheap beside compiling, so it tries a few times for text that still parses. */
    static uint8_t original[1 << 16];
    size_t kept = bytes < sizeof original ? bytes : sizeof original, changed = 0;
    memcpy(original, data, kept);
    for (size_t tries = below(&state, 4) ? 8 : 1; tries--;) {
        changed = mutate_text(memcpy(data, original, kept), kept, room, families, &state);
        kn_graph *g = kn_graph_parse((const char *)data, text_length(data, changed), NULL);
        kn_graph_free(g);
        if (g) break;
    }
    return changed;
}
