/* The machine's own limits, to set the workloads' rates against. Each is the best of several tries. */
#include "engine.h"
#include <stdlib.h>
#include <string.h>

enum { TRIES = 9, STEPS = 1 << 20, CHAINS = 12, PIECE_BYTES = 1 << 14 };

#define LEAST_SECONDS 0.1 /* a thread that has just started may share its core for a while */

/* Enough independent multiply-adds to fill the pipeline. The empty asm keeps each in a register, and in the loop. */
#define DEFINE_CHAINS(name, bytes, constraint)                                                                         \
    static void name(void *data, size_t task, size_t worker) {                                                         \
        typedef float vector __attribute__((vector_size(bytes)));                                                      \
        vector sums[CHAINS] = {0}, factor = sums[0] + 0.5F;                                                            \
        (void)data, (void)task, (void)worker;                                                                          \
        for (int step = 0; step < STEPS; step++) {                                                                     \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) {                                                \
                sums[i] = sums[i] * factor + factor;                                                                   \
                __asm__ volatile("" : constraint(sums[i]));                                                            \
            }                                                                                                          \
        }                                                                                                              \
    }

#if defined(__x86_64__)
__attribute__((target("avx512f"))) DEFINE_CHAINS(chains_of_16, 64, "+v") __attribute__((target("avx2,fma")))
DEFINE_CHAINS(chains_of_8, 32, "+x") DEFINE_CHAINS(chains_of_4, 16, "+x")
#else
DEFINE_CHAINS(chains_of_4, 16, "+w")
#endif

    static double best_seconds(kn_task task, void *data) {
    kn_parallel pool = kn_thread_pool(0);
    double best = 1e9;
    double until = now() + LEAST_SECONDS;
    for (int i = 0; i < TRIES || now() < until; i++) {
        double began = now();
        pool.run(&pool, task, data, pool.workers);
        double spent = now() - began;
        if (spent < best) best = spent;
    }
    return best;
}

double peak_flops(void) {
    double for_each_lane = 2.0 * STEPS * CHAINS * kn_available_cores();
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f")) return 16 * for_each_lane / best_seconds(chains_of_16, NULL);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 8 * for_each_lane / best_seconds(chains_of_8, NULL);
#endif
    return 4 * for_each_lane / best_seconds(chains_of_4, NULL);
}

typedef struct halves {
    char *memory;
    size_t each;
} halves;

static void copy_half(void *data, size_t task, size_t worker) {
    const halves *h = data;
    (void)worker;
    char *to = h->memory + 2 * task * h->each;
    for (size_t at = 0; at < h->each; at += PIECE_BYTES) /* in pieces, which memcpy does not send past the caches */
        memcpy(to + at, to + h->each + at, PIECE_BYTES);
}

double peak_bandwidth(size_t bytes) {
    halves h = {malloc(bytes), bytes / 2 / (size_t)kn_available_cores() / PIECE_BYTES * PIECE_BYTES};
    memset(h.memory, 1, bytes);
    double seconds = best_seconds(copy_half, &h);
    free(h.memory);
    return (double)bytes / seconds;
}
