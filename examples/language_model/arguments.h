/* The command line. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef struct settings {
    const char *model, *system, *prompt, *logits, *perplexity;
    const char *precision, *cache, *cpu; /* NULL for the default */
    int tokens, context, block, threads, repeat;
    double temperature, top_p;
    uint64_t seed;
    bool chat, ids, endless, tokenize, kernels, on_gpu;
} settings;

/* A mistake ends the program with status 2. */
settings read_arguments(int argc, char **argv);
