/* The emulated driver and cuBLAS themselves. The cases are in emulator/self_test/. */
#include "tests/cuda/emulator/self_test/bench.h"

int main(void) {
    return test_instructions() + test_kernel_checks() + test_streams() + test_conditionals() + test_driver() +
               test_products() !=
           0;
}
