/* What the training loop needs of a model. with_export.c and with_jit.c each provide it. */
#pragma once
#include <stdint.h>
#include <stdio.h>

enum { BATCH = 100, PIXELS = 28 * 28, CLASSES = 10 };

void trainer_start(uint64_t seed);
/* One update on a batch; returns its loss. */
float trainer_step(const uint8_t *images, const uint8_t *labels, float rate);
void trainer_predict(const uint8_t *images, int64_t *classes);
/* Writes the weights' bytes, one tensor after another, and frees everything. */
void trainer_finish(FILE *weights);
