/* The program that runs an exported model on another machine. The file that includes it has defined RUNS, `inputs`,
 * `outputs` and `output_bytes`. It writes the status, the outputs, the weights and the state to results.bin. */
static void emit(const void *data, size_t bytes);

static _Alignas(MODEL_ALIGNMENT) char memory[MODEL_TOTAL_BYTES(3)];

static void run_backwards(const kn_parallel *self, kn_task task, void *data, size_t count) {
    while (count--) task(data, count, count % self->workers);
}

static void emit_block(const char *block, const kn_slot *table) {
    for (; table->name; table++) emit(block + table->offset, table->bytes);
}

static void drive(void) {
    static const kn_parallel parallel = {run_backwards, NULL, 3};
    model_instance model = model_instance_in(memory, NULL);
    int32_t status = model_init(&model, 0);
    for (int run = 0; !status && run < RUNS; run++) {
        model.parallel = run % 2 ? &parallel : NULL;
        status = model_run_indexed(&model, inputs, outputs);
    }
    emit(&status, sizeof status);
    for (int i = 0; outputs[i]; i++) emit(outputs[i], output_bytes[i]);
    emit_block(model.weights, model_weight_table);
    emit_block(model.state, model_state_table);
}

#if defined(__wasm__) /* see run.js */
__attribute__((import_name("write"))) void host_write(const void *data, size_t bytes);
static void emit(const void *data, size_t bytes) { host_write(data, bytes); }
__attribute__((export_name("run"))) void run(void) { drive(); }

#elif defined(__arm__) /* bare metal, with QEMU's semihosting for the file; see board.ld */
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
void raise(void) { fault(); } /* libgcc's division by zero */

void reset(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* CPACR: turns the floating-point unit on */
    __asm__ volatile("dsb; isb" ::: "memory");
    results = semihost(SYS_OPEN, (uintptr_t)(uintptr_t[]){(uintptr_t)"results.bin", MODE_WB, sizeof "results.bin" - 1});
    void (*volatile later)(void) = drive; /* not inlined, as it saves floating-point registers */
    later();
    semihost(SYS_EXIT, EXIT_SUCCEEDED);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {reset, fault, fault};

#else
#include <stdio.h>
static FILE *results;
static void emit(const void *data, size_t bytes) { fwrite(data, 1, bytes, results); }

int main(void) {
    results = fopen("results.bin", "wb");
    if (results) drive();
    return !results || fclose(results);
}
#endif
