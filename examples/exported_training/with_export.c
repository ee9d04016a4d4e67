/* The model from fashion.o: no Kiln, no threads and no heap. */
#include "fashion.h"
#include "trainer.h"
#include <stdlib.h>

static _Alignas(FASHION_ALIGNMENT) char memory[FASHION_TOTAL_BYTES(1)];
static fashion_instance model;

static void check(int status) {
    if (status == 0) return;
    fprintf(stderr, "%s\n", fashion_status_text(status));
    exit(1);
}

void trainer_start(uint64_t seed) {
    model = fashion_instance_in(memory, NULL);
    check(fashion_init(&model, seed));
}

float trainer_step(const uint8_t *images, const uint8_t *labels, float rate) {
    float loss;
    check(fashion_train(&model, images, labels, &rate, &loss));
    return loss;
}

void trainer_predict(const uint8_t *images, int64_t *classes) { check(fashion_predict(&model, images, classes)); }

void trainer_finish(FILE *weights) {
    for (const kn_slot *slot = fashion_weight_table; slot->name; slot++)
        fwrite((char *)model.weights + slot->offset, 1, slot->bytes, weights);
}
