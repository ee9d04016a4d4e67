/* Draws what the exported decoder makes of five codes. It links nothing of Kiln: cc -I. draw.c decoder.o */
#include "decoder.h"
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    void *memory = aligned_alloc(DECODER_ALIGNMENT, DECODER_TOTAL_BYTES(1));
    decoder_instance decoder = decoder_instance_in(memory, NULL);
    int status = decoder_init(&decoder, 0);
    for (int i = -2; i <= 2 && !status; i++) {
        float z[DECODER_RUN_Z_COUNT] = {0.6F * (float)i, 0.5F}, x[DECODER_RUN_X_COUNT];
        status = decoder_run(&decoder, z, x);
        for (size_t k = 0; k < DECODER_RUN_X_COUNT && !status; k++) putchar(" .:*#"[(int)(x[k] * 4.99F)]);
        puts("|");
    }
    if (status) fprintf(stderr, "%s\n", decoder_status_text(status));
    free(memory);
    return status != 0;
}
