/* The CPU's treatment of subnormal numbers, for the interpreter. Generated code sets it by itself. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef uint64_t float_mode;

/* Flushes subnormals or keeps them, whatever the caller chose. Returns the mode to go back to. */
float_mode enter_float_mode(bool flush_denormals);
void leave_float_mode(float_mode earlier);
