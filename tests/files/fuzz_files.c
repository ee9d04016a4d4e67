/* A libFuzzer entry for the three readers. They need no LLVM, so from the root of the tree:
 *
 *     clang-19 -g -D_GNU_SOURCE -fsanitize=fuzzer,address,undefined -I. -Iruntime/include tests/files/fuzz_files.c \
 *         $(find ir/text ir/graph runtime -name '*.c' ! -name blas.c) -ljansson -lm -o build/fuzz_files
 *
 * Run it on a folder with a few .kiln, .safetensors and .npy files. */
#include "ir/graph/print.h"
#include "ir/text/parse.h"
#include "runtime/files/formats.h"
#include <stdlib.h>
#include <string.h>

/* Whatever parses has to print as text that parses. */
static void read_as_graph(const char *data, size_t bytes) {
    ir_graph *g = ir_parse(&(ir_source){.text = data, .bytes = bytes}, NULL);
    if (!g) return;
    text out = {0};
    ir_print_header(&out, NULL, 0);
    ir_print_exactly(&out, g, NULL);
    ir_graph *again = ir_parse(&(ir_source){.text = out.data, .bytes = out.length}, NULL);
    if (!again) abort();
    ir_graph_free(again);
    ir_graph_free(g);
    kn_free(out.data);
}

static void read_as_tensors(const char *data, size_t bytes) {
    kn_weights *file = kn_weights_new(0);
    file->file = (file_contents){memcpy(memory_alloc(bytes), data, bytes), bytes, false};
    if (npy_has_magic(&file->file))
        npy_read(file, "x", NULL);
    else
        safetensors_read(file, NULL);
    kn_weights_free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    read_as_graph((const char *)data, bytes);
    read_as_tensors((const char *)data, bytes);
    return 0;
}
