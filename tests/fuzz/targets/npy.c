/* .npy files, as weights. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    use_tensor_file(data, bytes);
    return 0;
}

static const word_family families[] = {
    "b1 i1 u1", "i2 u2 f2 V2", "i4 u4 f4", "i8 u8 f8 c8 c16", "True False", "< > | =", "descr fortran_order shape",
    NULL};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    enum { VERSION = 6, LENGTH = 8 };
    size_t width = bytes > VERSION && data[VERSION] == 1 ? 2 : 4;
    return mutate_header(data, bytes, room, LENGTH, width, families, &(uint64_t){seed});
}
