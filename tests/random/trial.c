#include "tests/random/trial.h"

static const char *older_cpu(uint64_t choice) {
#if defined(__x86_64__)
    return choice % 2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? "x86-64-v3" : "x86-64";
#else
    (void)choice;
    return NULL;
#endif
}

setting setting_for(uint64_t seed) {
    uint64_t state = ~seed;
    setting how = {.mode = next_random(&state) % 8 ? KN_FUSED : KN_EAGER, .threads = 1 + (int)(seed % 3)};
    if (next_random(&state) % 8 && !has_large_values(seed)) how.chaos = seed + 1;
    if (next_random(&state) % 6 == 0) how.matmul = KN_MATMUL_BLAS;
    if (next_random(&state) % 3 == 0) how.cpu = older_cpu(next_random(&state));
    if (has_bf16_products(seed)) how.precision = KN_PRECISION_BF16;
    return how;
}

bool is_ill_conditioned(const kn_graph *g, uint64_t seed, const tensors *want, double tolerance) {
    bool unstable = false;
    for (uint64_t trial = 0, state = seed; trial < 4 && !unstable; trial++) {
        tensors inputs = random_inputs(g, seed), moved;
        for (const kn_tensor *t = inputs.at; t < inputs.at + inputs.count; t++)
            for (int64_t i = 0; dtype_is_inexact(t->dtype) && i < number_count(t); i++)
                set_number(t, i, get_number(t, i) + tolerance / 100 * (next_unit(&state) - 0.5));
        unstable =
            run_graph(g, REFERENCE, &inputs, 2, &moved, NULL) && !results_agree(want, &moved, tolerance / 2, NULL);
        free_tensors(&inputs);
        free_tensors(&moved);
    }
    return unstable;
}
