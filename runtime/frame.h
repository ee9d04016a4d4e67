/* How generated code is called. Every entry is `int entry(const frame *)`: it returns 0, or the number of the check
 * that failed. All fields are pointers, so the generator reads a frame as an array. */
#pragma once
#include "kiln/runtime.h"

typedef struct frame {
    const void *const *inputs;
    void *const *outputs;
    void *const *weights;
    void *const *state;
    void *const *prepared;
    void *workspace;             /* aligned to 64 bytes, as each prepared buffer is */
    const kn_parallel *parallel; /* or NULL */
} frame;

enum { FRAME_PREPARED = 4, FRAME_WORKSPACE, FRAME_PARALLEL, FRAME_FIELDS };

typedef int (*entry_function)(const frame *);
