/* The program that runs an exported model on another machine. The file that includes it has defined RUNS, `inputs`,
 * `outputs` and `output_bytes`. It writes the status, the outputs, the weights and the state to results.bin. */
static void emit(const void *data, size_t bytes);

enum { WORKERS = 3 };
static _Alignas(MODEL_ALIGNMENT) char memory[MODEL_TOTAL_BYTES(WORKERS)];

static void emit_block(const char *block, const kn_slot *table) {
    for (; table->name; table++) emit(block + table->offset, table->bytes);
}

static void drive(const kn_parallel *parallel) {
    model_instance model = model_instance_in(memory, NULL);
    int32_t status = model_init(&model, 0);
    for (int run = 0; !status && run < RUNS; run++) {
        model.parallel = run % 2 ? parallel : NULL;
        status = model_run_indexed(&model, inputs, outputs);
    }
    emit(&status, sizeof status);
    for (int i = 0; outputs[i]; i++) emit(outputs[i], output_bytes[i]);
    emit_block(model.weights, model_weight_table);
    emit_block(model.state, model_state_table);
}

#if __STDC_HOSTED__
#include "hosted.h"
#else
static void run_backwards(const kn_parallel *self, kn_task task, void *data, size_t count) {
    while (count--) task(data, count, count % self->workers);
}

static const kn_parallel backwards = {run_backwards, NULL, WORKERS};
#if defined(__wasm__)
#include "wasm.h"
#elif defined(__arm__)
#include "cortex_m.h"
#elif defined(__riscv)
#include "riscv.h"
#elif defined(_MSC_VER) && defined(_M_X64)
#include "msvc.h"
#else /* only linked */
#if defined(_WIN32)
#include "windows_on_arm.h"
#endif
static void emit(const void *data, size_t bytes) { (void)data, (void)bytes; }
void start(void) { drive(&backwards); }
#endif
#endif
