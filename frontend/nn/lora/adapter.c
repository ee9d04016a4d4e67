#include "frontend/nn/lora/adapter.h"
#include "runtime/weights.h"
#include <math.h>
#include <stdio.h>
#include <string.h>

static const kn_tensor *find_part(arena *a, const kn_weights *weights, const char *weight, const char *suffix) {
    size_t size = strlen(weight) + strlen(suffix) + 2;
    char *name = arena_alloc(a, size);
    snprintf(name, size, "%s.%s", weight, suffix);

    const kn_tensor *t = kn_weights_find(weights, name);
    for (int64_t i = 0; t && i < kn_shape_size(t->shape); i++)
        if (!dtype_is_float(t->dtype) || !isfinite(scalar_load(t->dtype, t->data, i).f))
            trap_raise(a->trap, KN_ERROR_INVALID, "\"%s\" holds something other than finite floats", name);
    return t;
}

bool find_adapter(arena *a, const kn_weights *weights, const char *weight, lora_adapter *found) {
    const kn_tensor *down = find_part(a, weights, weight, LORA_A), *up = find_part(a, weights, weight, LORA_B);
    const kn_tensor *scale = find_part(a, weights, weight, LORA_SCALE);
    if (!down && !up && !scale) return false;

    if (!down || !up || !scale || down->shape.rank != 2 || up->shape.rank != 2 || scale->shape.rank != 0 ||
        down->shape.dims[0] != up->shape.dims[1])
        trap_raise(a->trap, KN_ERROR_INVALID,
                   "the adapter of \"%s\" needs ." LORA_A " [rank, in], ." LORA_B
                   " [out, rank] and a scalar ." LORA_SCALE,
                   weight);
    *found = (lora_adapter){down, up, scale, down->shape.dims[0], down->shape.dims[1], up->shape.dims[0]};
    return true;
}

bool is_adapter_name(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && (!strcmp(dot + 1, LORA_A) || !strcmp(dot + 1, LORA_B) || !strcmp(dot + 1, LORA_SCALE));
}

double *scaled_numbers(arena *a, const kn_tensor *t, double factor) {
    int64_t size = kn_shape_size(t->shape);
    double *numbers = ARENA_NEW(a, double, size + 1);
    dtype_convert(numbers, KN_F64, t->data, t->dtype, size);
    for (int64_t i = 0; i < size; i++) numbers[i] *= factor;
    return numbers;
}

double adapter_scale(const lora_adapter *adapter) {
    return scalar_load(adapter->scale->dtype, adapter->scale->data, 0).f;
}
