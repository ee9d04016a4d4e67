/* An adapter's tensors in a weight set. */
#pragma once
#include "runtime/memory.h"

#define LORA_A "lora_a"
#define LORA_B "lora_b"
#define LORA_SCALE "lora_scale"

typedef struct lora_adapter {
    const kn_tensor *a, *b, *scale;
    int64_t rank, in, out;
} lora_adapter;

/* False if the set has none for that weight. One that is incomplete or not finite leaves through the arena's trap. */
bool find_adapter(arena *a, const kn_weights *weights, const char *weight, lora_adapter *found);
/* Whether the name is that of an adapter's tensor. */
bool is_adapter_name(const char *name);
/* The elements of a floating tensor, times a factor. */
double *scaled_numbers(arena *a, const kn_tensor *t, double factor);
double adapter_scale(const lora_adapter *adapter);
