/* Without a library. QEMU's user mode serves two of Linux's calls, and the results go to standard output. */
enum { SYS_WRITE = 64, SYS_EXIT = 93 };

static void ask(uintptr_t call, uintptr_t first, const void *data, size_t bytes) {
    register uintptr_t a0 __asm__("a0") = first, a1 __asm__("a1") = (uintptr_t)data, a2 __asm__("a2") = bytes,
                          a7 __asm__("a7") = call;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
}

static void emit(const void *data, size_t bytes) { ask(SYS_WRITE, 1, data, bytes); }

void start(void) {
    drive(&backwards);
    ask(SYS_EXIT, 0, NULL, 0);
}
