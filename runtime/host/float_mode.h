/* The calling thread's floating-point mode, which Kiln sets for its own work and then puts back. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef uint64_t float_mode;

/* Rounds to nearest and traps nothing, as the pool's threads do. Returns the earlier mode. */
float_mode enter_float_mode(bool flush_denormals);
void leave_float_mode(float_mode earlier);
