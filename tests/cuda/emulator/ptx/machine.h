/* The state of a running launch. */
#ifndef EMULATOR_MACHINE_H
#define EMULATOR_MACHINE_H

#include "ptx/program.h"

#include <setjmp.h>

/* Lanes that are at the same instruction. They are blocked at a barrier, or at a shuffle that others have yet to reach.
 */
typedef struct {
    uint32_t pc, mask;
    bool blocked;
} path;

typedef struct {
    const launch *launch;
    uint64_t launch_number;
    unsigned index;
    jmp_buf faulted;
    CUresult error;
} block;

typedef struct {
    block *block;
    lanes *registers;
    const lanes *constants;
    uint8_t *inverted_local; /* each lane's in turn */
    unsigned first_thread;
    uint32_t threads, live; /* the lanes that exist, and those that have not exited */
    path paths[LANES];      /* all but the one that is running */
    int path_count;
} warp;

static inline const uint64_t *source(const warp *w, operand o) { return o < 0 ? w->constants[~o] : w->registers[o]; }

static inline void write_lanes(uint64_t *to, const uint64_t *from, uint64_t mask) {
#pragma omp simd
    for (uint64_t l = 0; l < LANES; l++) to[l] = mask >> l & 1 ? from[l] : to[l];
}

static inline uint32_t true_lanes(const uint64_t *predicate) {
    uint64_t mask = 0;
#pragma omp simd reduction(| : mask)
    for (uint64_t l = 0; l < LANES; l++) mask |= (predicate[l] & 1) << l;
    return (uint32_t)mask;
}

/* Complains, and ends the launch. */
_Noreturn void fault(const warp *w, const instruction *i, unsigned lane, CUresult error, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

/* Runs until every lane has exited or is blocked. */
void run_warp(warp *w);
void access_memory(const warp *w, const instruction *i, uint32_t active);
/* The lanes that a shuffle or vote names and that are not among `active`. */
uint32_t missing_lanes(const warp *w, const instruction *i, uint32_t active);
void exchange(const warp *w, const instruction *i, uint32_t active);

#endif
