/* CMocka assertions about graphs. Those that take a graph free it. */
#pragma once
#include "tests/support/harness.h"
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define NUMBERS(...) (int)(sizeof((double[]){__VA_ARGS__}) / sizeof(double)), ((double[]){__VA_ARGS__})

/* An input with these values, which the assertions below then feed to the graph. Other inputs get random ones. */
kn_value given(kn_graph *g, kn_dtype dtype, kn_shape shape, int count, const double *values);
/* An f32 vector: given_f32(g, NUMBERS(1, 2, 3)). */
kn_value given_f32(kn_graph *g, int count, const double *values);
/* An input with a name of its own. */
kn_value any_input(kn_graph *g, kn_dtype dtype, kn_shape shape);

/* Runs once and fails the test on an error. The graph is kept. */
tensors results_of_run(const kn_graph *g, setting how);
/* Eager, fused, and fused with tiny tiles all agree with the reference, after two runs. */
void expect_modes_agree(kn_graph *g, double tolerance);
/* In every mode, y has these values, each within tolerance * its size. With a tolerance of 0, zeros keep their sign. */
void expect_values(kn_value y, double tolerance, int count, const double *values);
/* The gradient of a weighted sum of y in every f64 or c128 input matches central differences, and the modes agree. */
void expect_gradients_match(kn_value y);
/* Building failed, and the message holds `part`. */
void expect_refusal(kn_graph *g, const char *part);
/* In every mode the run fails, and the message holds `part`. */
void expect_run_error(kn_graph *g, const char *part);
/* The graph is kept. */
int kernel_count(const kn_graph *g, kn_mode mode);
