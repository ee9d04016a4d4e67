/* An exported model with the runtime library and nothing else: loads weights and runs on the pool. */
#include "cell.h"
#include "frozen.h"
#include <kiln/runtime_blocks.h>
#include <stdio.h>

enum { WORKERS = 2 };

static _Alignas(CELL_ALIGNMENT) char loaded_memory[CELL_TOTAL_BYTES(WORKERS)];
static _Alignas(FROZEN_ALIGNMENT) char frozen_memory[FROZEN_TOTAL_BYTES(1)];

int main(int argc, char **argv) {
    kn_parallel pool = kn_thread_pool(WORKERS);
    cell_instance loaded = cell_instance_in(loaded_memory, &pool);
    frozen_instance frozen = frozen_instance_in(frozen_memory, NULL);
    kn_error error = {.message = "usage: runtime_only WEIGHTS"};
    if (argc != 2 || !kn_block_load(loaded.weights, cell_weight_table, argv[1], &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    float x[CELL_RUN_X_COUNT] = {1, 2, 3}, got[CELL_RUN_Y_COUNT], want[CELL_RUN_Y_COUNT];
    if (cell_init_state(&loaded, 0) || cell_prepare(&loaded) || cell_run(&loaded, x, got)) return 2;
    if (frozen_init(&frozen, 0) || frozen_run(&frozen, x, want)) return 3;
    for (size_t i = 0; i < CELL_RUN_Y_COUNT; i++)
        if (got[i] != want[i]) return 4;
    return 0;
}
