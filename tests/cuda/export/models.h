/* Graphs for the exports for CUDA, beside those that the CPU's use. */
#pragma once
#include "tests/export/models.h"

/* Doubles each of up to 50 rows, and sums them. */
static inline kn_graph *doubled_rows(void) {
    kn_graph *g = kn_graph_new();
    kn_value lengths[KN_MAX_RANK] = {kn_length(g, "rows", 1, 50)};
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(50, 3), lengths);
    kn_output("total", kn_sum(x));
    kn_output("y", kn_add(x, x));
    return g;
}

static inline kn_compile_options for_cuda(kn_matmul_choice matmul) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.device = KN_DEVICE_CUDA;
    options.matmul = matmul;
    return options;
}
