/* The names and sizes of the block formats. frontend/ops/quantized/blocks.c has what lies in a block. */
#include "runtime/block_values.h"
#include "runtime/memory.h"
#include <string.h>

static const struct facts {
    const char *name;
    int values, bytes;
} formats[] = {
    [KN_Q4_0] = {"Q4_0", 32, 18},   [KN_Q4_1] = {"Q4_1", 32, 20},   [KN_Q5_0] = {"Q5_0", 32, 22},
    [KN_Q5_1] = {"Q5_1", 32, 24},   [KN_Q8_0] = {"Q8_0", 32, 34},   [KN_Q4_K] = {"Q4_K", 256, 144},
    [KN_Q5_K] = {"Q5_K", 256, 176}, [KN_Q6_K] = {"Q6_K", 256, 210},
};

static struct facts facts_of(kn_block_format format) {
    return formats[(unsigned)format < (unsigned)COUNT_OF(formats) ? format : KN_NO_BLOCKS];
}

const char *kn_block_name(kn_block_format format) { return facts_of(format).name; }
int kn_block_values(kn_block_format format) { return facts_of(format).values; }
int kn_block_bytes(kn_block_format format) { return facts_of(format).bytes; }

kn_block_format block_format_named(const char *name) {
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].name && strcmp(formats[i].name, name) == 0) return (kn_block_format)i;
    return KN_NO_BLOCKS;
}
