/* Running a graph from the object that an export makes of it. */
#pragma once
#include "tests/support/harness.h"

/* As run_graph, with results in the same order; the bits are the same too. It also fails if the object needs a symbol
 * that is not allowed: see imports_are_allowed. Not for the reference mode. */
bool run_exported(const kn_graph *g, setting how, const tensors *inputs, int runs, tensors *results, kn_error *error);

/* Whether the graph, exported for a target (NULL: this machine) with the generated matmul, needs nothing but its extern
 * ops, memcpy, memmove, memset and the helpers of that target's compiler. */
bool imports_are_allowed(const kn_graph *g, const char *triple, const char *cpu, kn_error *why);

/* A CMocka assertion. With random inputs, the exported graph gives the JIT's bits after two runs, and its imports are
 * allowed on a plain x86-64, aarch64, wasm32 and Cortex-M4F too. It costs six compilations. The graph is kept. */
void expect_export_matches(const kn_graph *g);
/* Plans for a Cortex-M3 with embedded weights, but runs once on this machine. The results are the outputs alone. */
bool run_as_microcontroller(const kn_graph *g, int64_t ram_budget, const tensors *inputs, tensors *results,
                            kn_error *error);
