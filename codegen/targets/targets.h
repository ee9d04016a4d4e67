/* The tables from which a target is described. */
#pragma once
#include "ir/target.h"
#include "runtime/memory.h"

#if defined(__x86_64__)
#define HOST_ARCHITECTURE ARCH_X86_64
#define HOST_TRIPLE "x86_64-linux"
#elif defined(__aarch64__)
#define HOST_ARCHITECTURE ARCH_AARCH64
#define HOST_TRIPLE "aarch64-linux"
#else
#error "Kiln itself runs on x86-64 and aarch64"
#endif

#define NATIVE_CPU "native"

/* The CPUs that can stand in for each other in a target. */
typedef enum cpu_family {
    CPUS_X86_64,
    CPUS_AARCH64,
    CPUS_WASM32,
    CPUS_ARMV7,
    CPUS_CORTEX_M,
    CPUS_RISCV64,
    CPUS_RISCV32
} cpu_family;

/* All that a triple says. Its spellings are one of `firsts` and any of `words`, joined by hyphens. */
typedef struct platform {
    const char *name, *triple;  /* as the manual and as LLVM spell it */
    const char *firsts, *words; /* lists with commas */
    const char *needed_words;   /* one of which has to be there, unless it is NULL */
    cpu_family family;
    operating_system system;
    const char *cpu;      /* the usual one */
    const char *compiler; /* the usual command that links for it */
} platform;

/* NULL for `triple` is this machine's. Returns NULL, with an error, for an unknown one. */
const platform *find_platform(const char *triple, kn_error *error);
bool passes_floats_in_registers(const platform *p);

/* Names the target's CPU and lists its features. Only known names pass, because LLVM ends the process on others. */
bool choose_cpu(target *t, const platform *p, const char *cpu, kn_error *error);
/* The same for a RISC-V instruction set, such as rv32imac. */
bool choose_riscv_extensions(target *t, const platform *p, const char *letters, kn_error *error);

/* The search for the known name that is most like a wrong one. */
typedef struct suggestion {
    const char *wrong;
    char nearest[64];
    size_t distance;
} suggestion;

/* Offers each name in a list with commas. True if one of them is the nearest so far. */
bool offer_names(suggestion *s, const char *list);

/* Whether a list with commas holds the first `length` bytes of `word`. */
bool is_listed(const char *list, const char *word, size_t length);
/* Features are written as in "+avx2". */
bool target_has_feature(const target *t, const char *feature);
void target_add_features(target *t, const char *features);
