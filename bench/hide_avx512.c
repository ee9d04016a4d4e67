/* Makes this process see a CPU that ends at AVX2. ONNX Runtime and OpenVINO's MLAS kernels obey no setting for that:
 * they ask the CPU. Linux can turn CPUID into a signal, which is answered here with the later features left out. */
#include <stdbool.h>

__attribute__((visibility("default"))) bool hide_avx512(void);

#if defined(__x86_64__)
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FEATURE_LEAF = 7 };
#define LATER_IN_EBX 0xdc230000U /* AVX-512 F, DQ, IFMA, PF, ER, CD, BW and VL */
#define LATER_IN_ECX 0x00005842U /* VBMI, VBMI2, VNNI, BITALG and VPOPCNTDQ */
#define LATER_IN_EDX 0x03c0010cU /* 4VNNIW, 4FMAPS, VP2INTERSECT, FP16 and AMX */

/* For this thread, and those that it starts. */
static bool allow_cpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, (long)allowed) == 0; }

static void answer_cpuid(int number, siginfo_t *cause, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const void *instruction = (const void *)registers[REG_RIP]; // NOLINT(performance-no-int-to-ptr)
    if (cause->si_code != SI_KERNEL || memcmp(instruction, "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL); /* a real fault, which happens again */
        return;
    }

    unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX], a, b, c, d;
    allow_cpuid(true);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(false);

    if (leaf == FEATURE_LEAF && subleaf == 0) {
        b &= ~LATER_IN_EBX;
        c &= ~LATER_IN_ECX;
        d &= ~LATER_IN_EDX;
    }
    if (leaf == FEATURE_LEAF && subleaf == 1) a = d = 0; /* AVX-VNNI, BF16, AVX10 and their like */

    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

/* False if there is something to hide, and this CPU or kernel cannot. */
bool hide_avx512(void) {
    struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    return (sigaction(SIGSEGV, &action, NULL) == 0 && allow_cpuid(false)) || !__builtin_cpu_supports("avx512f");
}
#else
bool hide_avx512(void) { return true; }
#endif
