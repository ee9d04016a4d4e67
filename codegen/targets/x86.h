/* What CPUID says of an x86 CPU. Kiln asks its own CPU, and an exported object the one that runs it. */
#pragma once
#include "ir/target.h"

/* The words of CPUID that matter. */
typedef enum cpuid_word {
    BASIC_C,
    LEAF7_B,
    LEAF7_C,
    LEAF7_D,
    LEAF7_1_A,
    LEAF7_1_D,
    EXTENDED_C,
    CPUID_WORDS
} cpuid_word;
enum { EAX, EBX, ECX, EDX };

/* The first leaf of each range says which is the last. */
#define EXTENDED_LEAVES 0x80000000U

typedef struct cpuid_source {
    uint32_t leaf, subleaf, result;
} cpuid_source;
extern const cpuid_source cpuid_sources[CPUID_WORDS];

/* Bits of those words, and of XGETBV, which lists the registers that the operating system saves. */
typedef struct x86_bits {
    uint32_t words[CPUID_WORDS], state;
} x86_bits;

/* Those that have to be set for the target's code to run. */
x86_bits x86_bits_needed(const target *t);
/* Gives the target the features of this CPU. It takes no LLVM, so planning need not wait for that. */
void add_x86_host_features(target *t);
