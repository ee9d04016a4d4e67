/* Finds data races. Blocks run one after another, and each stretch between two barriers, a phase, takes the next few
 * ticks of a clock: one for each thread. Shadow memory keeps the tick of each place's last write and of its most
 * telling read, so comparing a tick with the starts of the launch, block and phase says who made that access. */
#ifndef EMULATOR_RACES_H
#define EMULATOR_RACES_H

#include "device.h"

typedef enum { READ, NON_COHERENT_READ, WRITE } access_kind;

void begin_launch(unsigned threads);
void begin_block(void);
void begin_phase(void);

/* Notes an aligned access. Returns NULL, or the earlier access that it races with, in words. */
const char *note_access(allocation *a, uint64_t offset, unsigned size, access_kind kind, unsigned thread);
void free_shadow(allocation *a);

/* A block's shared memory. Its shadow lasts, since the next block's ticks tell it apart. */
extern allocation shared_memory;

#endif
