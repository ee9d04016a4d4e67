/* Runs the model that kiln_add_model exported, on threads that need no library of Kiln's. */
#include "affine.h"
#include <kiln/workers.h>

enum { WORKERS = 2 };

int main(void) {
    static _Alignas(AFFINE_ALIGNMENT) char memory[AFFINE_TOTAL_BYTES(WORKERS)];
    kn_workers workers;
    kn_workers_start(&workers, WORKERS);
    affine_instance model = affine_instance_in(memory, &workers.parallel);
    float x[] = {1, 2, 3}, y[3];
    bool ok = affine_init(&model, 0) == 0 && affine_run(&model, x, y) == 0;
    kn_workers_stop(&workers);
    return !(ok && y[0] == 3 && y[1] == 5 && y[2] == 7);
}
