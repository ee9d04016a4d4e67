/* The transport on MPI: the only file that includes or links it. */
#include "frontend/cli/mpi/transport.h"
#include <mpi.h>
#include <sched.h>

enum { LARGEST_MESSAGE = 1 << 27 }; /* elements; MPI counts in an int */

static int count_sharers(void) {
    MPI_Comm machine;
    int neighbours, sharers = 0;
    cpu_set_t own;
    CPU_ZERO(&own);
    sched_getaffinity(0, sizeof own, &own);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &neighbours);
    for (int neighbour = 0; neighbour < neighbours; neighbour++) {
        cpu_set_t cores = own;
        MPI_Bcast(&cores, sizeof cores, MPI_BYTE, neighbour, machine);
        CPU_AND(&cores, &cores, &own);
        sharers += CPU_COUNT(&cores) > 0;
    }
    MPI_Comm_free(&machine);
    return sharers ? sharers : neighbours;
}

static void start(int *rank, int *count, int *sharers) {
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, count);
    *sharers = count_sharers();
}

static int piece(size_t left) { return left < LARGEST_MESSAGE ? (int)left : LARGEST_MESSAGE; }

static void sum(void *numbers, size_t count, bool doubles) {
    for (size_t done = 0; done < count; done += LARGEST_MESSAGE)
        MPI_Allreduce(MPI_IN_PLACE, (char *)numbers + done * (doubles ? sizeof(double) : sizeof(float)),
                      piece(count - done), doubles ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void broadcast(void *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += LARGEST_MESSAGE)
        MPI_Bcast((char *)data + done, piece(bytes - done), MPI_BYTE, 0, MPI_COMM_WORLD);
}

static void finish(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}

__attribute__((visibility("default"))) const transport kiln_transport = {KILN_VERSION, start, sum, broadcast, finish};
