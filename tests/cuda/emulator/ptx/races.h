/* Finds data races. Blocks run one after another, and each stretch between two barriers, a phase, takes the next few
 * ticks of a clock: one for each thread. Shadow memory keeps the tick of each place's last write and of its most
 * telling read, so comparing a tick with the starts of the launch, block and phase says who made that access. */
#ifndef EMULATOR_RACES_H
#define EMULATOR_RACES_H

#include "ptx/program.h"

typedef enum { READ, NON_COHERENT_READ, WRITE } access_kind;

/* One instruction's aligned accesses to one allocation. */
typedef struct {
    lanes offsets;
    uint32_t mask;
    unsigned size, first_thread;
    access_kind kind;
    bool is_dense; /* every lane takes part, and each starts where the one before ends */
} warp_access;

void begin_launch(unsigned threads);
void begin_block(void);
void begin_phase(void);

/* Notes the accesses. Returns NULL, or in words the earlier access that `*lane` races with. */
const char *note_accesses(allocation *a, const warp_access *x, unsigned *lane);
void free_shadow(allocation *a);

/* A block's shared memory. Its shadow lasts, since the next block's ticks tell it apart. */
extern allocation shared_memory;

#endif
