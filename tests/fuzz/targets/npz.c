/* .npz archives, as weights. A changed array fails its checksum, so this is about the archive; see npy.c for the rest.
 */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    use_tensor_file(data, bytes);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    (void)seed;
    return LLVMFuzzerMutate(data, bytes, room);
}
