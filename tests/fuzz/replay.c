/* Stands in for libFuzzer in an ordinary build:  fuzz_TARGET FILE... */
#include "runtime/file.h"
#include "tests/fuzz/fuzz.h"
#include <stdio.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room) {
    (void)data, (void)room;
    return bytes;
}

int main(int argc, char **argv) {
    takes_every_way = true;
    for (int i = 1; i < argc; i++) {
        file_contents file;
        kn_error error;
        puts(argv[i]);
        fflush(stdout);
        if (!file_read(argv[i], &file, &error)) finding("the input cannot be read", &error);
        LLVMFuzzerTestOneInput((const uint8_t *)file.data, file.size);
        file_release(&file);
    }
    return argc < 2;
}
