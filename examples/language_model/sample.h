/* Choosing the next token. */
#pragma once
#include <stdint.h>

typedef struct sampler {
    double temperature; /* divides the logits; 0 takes the likeliest token */
    double top_p;       /* then only the fewest, likeliest tokens that have this much of the probability are drawn */
    uint64_t state;     /* starts as the seed */
} sampler;

int32_t sample(sampler *s, const float *logits, int count);
