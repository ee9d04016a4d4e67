/* In place of driver.h, on a Cortex-M under QEMU's -icount: runs a model with embedded weights once. It writes the
 * status and the outputs, then the instructions and the bytes of stack that the run took. */
static void emit(const void *data, size_t bytes);

static _Alignas(MODEL_ALIGNMENT) char memory[MODEL_TOTAL_BYTES(1)];

enum { KNOWN_INSTRUCTIONS = 1000000, PAINTED_WORDS = 4096, PAINT = 0x5a5a5a5a };
enum { CONTROL, RELOAD, CURRENT, COUNT_CORE_CYCLES = 5 };
static volatile uint32_t *const systick = (volatile uint32_t *)0xe000e010;

/* The timer counts down. */
static uint32_t ticks_of_known_instructions(void) {
    systick[RELOAD] = 0xffffff;
    systick[CURRENT] = 0;
    systick[CONTROL] = COUNT_CORE_CYCLES;
    while (!systick[CURRENT]) continue;

    uint32_t steps = KNOWN_INSTRUCTIONS / 2, start = systick[CURRENT];
    __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(steps) : : "cc");
    return start - systick[CURRENT];
}

static void drive(const kn_parallel *unused) {
    (void)unused;
    model_instance model = model_instance_in(memory, NULL);
    int32_t status = model_init(&model, 0);
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int i = 1; i <= PAINTED_WORDS; i++) top[-i] = PAINT;

    uint32_t known = ticks_of_known_instructions(), start = systick[CURRENT];
    if (!status) status = model_run_indexed(&model, inputs, outputs);
    uint32_t ticks = start - systick[CURRENT], words = PAINTED_WORDS;
    while (top[-(int)words] == PAINT) words--;

    emit(&status, sizeof status);
    for (int i = 0; outputs[i]; i++) emit(outputs[i], output_bytes[i]);
    emit((uint32_t[]){(uint32_t)((uint64_t)ticks * KNOWN_INSTRUCTIONS / known), 4 * words}, 2 * sizeof(uint32_t));
}

static const kn_parallel backwards;
#include "cortex_m.h"
