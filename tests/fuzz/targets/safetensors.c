/* safetensors files, as weights and as checkpoints. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    use_tensor_file(data, bytes);
    return 0;
}

static const word_family families[] = {
    "BOOL I8 U8 F8_E4M3",
    "I16 U16 F16 BF16",
    "I32 U32 F32",
    "I64 U64 F64 C64",
    "dtype shape data_offsets __metadata__ null true",
    "w z mask kiln.state.mask kiln.state.random.state kiln.constant.0 kiln.complex128.w kiln.complex128.z",
    "kiln.checkpoint kiln.graph kiln.step kiln.epoch kiln.loss kiln.seed kiln.state_seed",
    "kiln.blocks.w kiln.blocks.mask Q4_0 Q8_0 Q4_K Q2_K",
    NULL};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    return mutate_header(data, bytes, room, 0, 8, families, &(uint64_t){seed});
}
