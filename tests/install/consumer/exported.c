/* Runs the model that kiln_add_model exported, on the installed runtime library's pool. */
#include "affine.h"
#include <kiln/runtime.h>
#include <stdlib.h>

int main(void) {
    kn_parallel pool = kn_thread_pool(2);
    void *memory = aligned_alloc(AFFINE_ALIGNMENT, AFFINE_TOTAL_BYTES(pool.workers));
    affine_instance model = affine_instance_in(memory, &pool);
    float x[] = {1, 2, 3}, y[3], pair[] = {0, 0, -1};
    bool ok = affine_init(&model, 0) == 0 && affine_run(&model, x, y) == 0 && affine_pair(&model, x + 1, pair) == 0;
    free(memory);
    return !(ok && y[0] == 3 && y[1] == 5 && y[2] == 7 && pair[0] == 5 && pair[1] == 7 && pair[2] == -1);
}
