#include "codegen/targets/x86.h"
#include "codegen/targets/targets.h"
#if defined(__x86_64__)
#include <cpuid.h>
#endif

const cpuid_source cpuid_sources[CPUID_WORDS] = {
    {1, 0, ECX}, {7, 0, EBX}, {7, 0, ECX}, {7, 0, EDX}, {7, 1, EAX}, {7, 1, EDX}, {EXTENDED_LEAVES + 1, 0, ECX}};

/* Without OSXSAVE, XGETBV is itself illegal. */
enum { OSXSAVE_BIT = 27, YMM_STATE = 0x6, ZMM_STATE = 0xe6, APX_STATE = 1 << 19 };

/* The features that Kiln plans for or that LLVM uses by itself, with the registers that the system has to save. */
static const struct feature {
    const char *name;
    cpuid_word word;
    int bit;
    uint32_t state;
} features[] = {
    {"+sse3", BASIC_C, 0, 0},
    {"+ssse3", BASIC_C, 9, 0},
    {"+fma", BASIC_C, 12, YMM_STATE},
    {"+sse4.1", BASIC_C, 19, 0},
    {"+sse4.2", BASIC_C, 20, 0},
    {"+movbe", BASIC_C, 22, 0},
    {"+popcnt", BASIC_C, 23, 0},
    {"+avx", BASIC_C, 28, YMM_STATE},
    {"+f16c", BASIC_C, 29, YMM_STATE},
    {"+bmi", LEAF7_B, 3, 0},
    {"+avx2", LEAF7_B, 5, YMM_STATE},
    {"+bmi2", LEAF7_B, 8, 0},
    {"+avx512f", LEAF7_B, 16, ZMM_STATE},
    {"+avx512dq", LEAF7_B, 17, ZMM_STATE},
    {"+avx512ifma", LEAF7_B, 21, ZMM_STATE},
    {"+avx512cd", LEAF7_B, 28, ZMM_STATE},
    {"+avx512bw", LEAF7_B, 30, ZMM_STATE},
    {"+avx512vl", LEAF7_B, 31, ZMM_STATE},
    {"+avx512vbmi", LEAF7_C, 1, ZMM_STATE},
    {"+avx512vbmi2", LEAF7_C, 6, ZMM_STATE},
    {"+gfni", LEAF7_C, 8, 0},
    {"+avx512vnni", LEAF7_C, 11, ZMM_STATE},
    {"+avx512bitalg", LEAF7_C, 12, ZMM_STATE},
    {"+avx512vpopcntdq", LEAF7_C, 14, ZMM_STATE},
    {"+avx512fp16", LEAF7_D, 23, ZMM_STATE},
    {"+avxvnni", LEAF7_1_A, 4, YMM_STATE},
    {"+avx512bf16", LEAF7_1_A, 5, ZMM_STATE},
    {"+avxifma", LEAF7_1_A, 23, YMM_STATE},
    {"+avxvnniint8", LEAF7_1_D, 4, YMM_STATE},
    {"+avxneconvert", LEAF7_1_D, 5, YMM_STATE},
    {"+egpr", LEAF7_1_D, 21, APX_STATE},
    {"+lzcnt", EXTENDED_C, 5, 0},
    {"+sse4a", EXTENDED_C, 6, 0},
    {"+xop", EXTENDED_C, 11, YMM_STATE},
    {"+fma4", EXTENDED_C, 16, YMM_STATE},
    {"+tbm", EXTENDED_C, 21, 0},
};

x86_bits x86_bits_needed(const target *t) {
    x86_bits needed = {0};
    for (const struct feature *f = features; f < features + COUNT_OF(features); f++) {
        if (!target_has_feature(t, f->name)) continue;
        needed.words[f->word] |= 1U << f->bit;
        needed.state |= f->state;
    }
    if (t->system == OS_APPLE) needed.state &= YMM_STATE; /* macOS turns the others on at their first use */
    if (needed.state) needed.words[BASIC_C] |= 1U << OSXSAVE_BIT;
    return needed;
}

static x86_bits host_bits(void) {
    x86_bits host = {0};
#if defined(__x86_64__)
    for (int w = 0; w < CPUID_WORDS; w++) {
        cpuid_source from = cpuid_sources[w];
        unsigned r[4];
        if (__get_cpuid_count(from.leaf, from.subleaf, &r[EAX], &r[EBX], &r[ECX], &r[EDX]))
            host.words[w] = r[from.result];
    }
    if (host.words[BASIC_C] >> OSXSAVE_BIT & 1) __asm__ volatile("xgetbv" : "=a"(host.state) : "c"(0) : "edx");
#endif
    return host;
}

void add_x86_host_features(target *t) {
    x86_bits host = host_bits();
    for (const struct feature *f = features; f < features + COUNT_OF(features); f++)
        if (host.words[f->word] >> f->bit & 1 && (host.state & f->state) == f->state) target_add_features(t, f->name);
}
