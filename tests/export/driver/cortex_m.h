/* Bare metal, with QEMU's semihosting for the file; see board.ld. */
enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_EXIT = 0x18, MODE_WB = 5, EXIT_SUCCEEDED = 0x20026, EXIT_FAILED = 0x20023 };
static uintptr_t results;

static uintptr_t semihost(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void emit(const void *data, size_t bytes) {
    semihost(SYS_WRITE, (uintptr_t)(uintptr_t[]){results, (uintptr_t)data, bytes});
}

static void fault(void) { semihost(SYS_EXIT, EXIT_FAILED); }

void reset(void) {
#if defined(__ARM_FP)
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* CPACR: turns the floating-point unit on */
    __asm__ volatile("dsb; isb" ::: "memory");
#endif
    static const char name[] = "results.bin";
    results = semihost(SYS_OPEN, (uintptr_t)(uintptr_t[]){(uintptr_t)name, MODE_WB, sizeof name - 1});
    void (*volatile later)(const kn_parallel *) = drive; /* not inlined, as it saves floating-point registers */
    later(&backwards);
    semihost(SYS_EXIT, EXIT_SUCCEEDED);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {reset, fault, fault};
