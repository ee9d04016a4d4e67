/* Fits a sine on any number of ranks: mpirun -n 2 train_on_mpi. It links curve.o and MPI, and nothing of Kiln.
 * Each step covers the same batches however many ranks share them, so all runs print the same losses, to rounding. */
#include "curve.h"
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { BATCHES = 4, ROWS = CURVE_GRADIENTS_X_COUNT, NUMBERS = CURVE_UPDATE_GRADIENTS_COUNT, STEPS = 400 };

static _Alignas(CURVE_ALIGNMENT) char memory[CURVE_TOTAL_BYTES(1)];

static void check(int status) {
    if (status == 0) return;
    fprintf(stderr, "%s\n", curve_status_text(status));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void add_gradients(curve_instance *model, int step, int batch, float *sum) {
    float x[ROWS], y[ROWS], buffer[NUMBERS];
    for (int i = 0; i < ROWS; i++) {
        x[i] = 3 * cosf((float)((step * BATCHES + batch) * ROWS + i));
        y[i] = sinf(x[i]);
    }
    check(curve_gradients(model, x, y, buffer));
    for (int i = 0; i < NUMBERS; i++) sum[i] += buffer[i];
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    curve_instance model = curve_instance_in(memory, NULL);
    check(curve_init(&model, 1)); /* one seed, so all ranks start from the same weights */
    for (int step = 0; step <= STEPS; step++) {
        float sum[NUMBERS] = {0}, loss;
        for (int batch = rank; batch < BATCHES; batch += ranks) add_gradients(&model, step, batch, sum);
        MPI_Allreduce(MPI_IN_PLACE, sum, NUMBERS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        check(curve_update(&model, sum, &loss));
        if (rank == 0 && step % 100 == 0) printf("step %d: loss %g\n", step, loss);
    }
    MPI_Finalize();
    return 0;
}
