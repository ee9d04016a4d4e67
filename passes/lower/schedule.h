/* An entry's schedule, while it is being emitted. It works on a context on the stack: an array of pointers that starts
 * as a copy of the frame. */
#pragma once
#include "passes/lower/lower.h"
#include "runtime/frame.h"

enum {
    CONTEXT_SELF = FRAME_FIELDS, /* so that the context's own slots form one more table */
    CONTEXT_DATA,
    CONTEXT_SCRATCH,
    CONTEXT_ARGUMENTS,
    CONTEXT_SLICES
};

typedef struct launch {
    int function;
    int64_t record; /* in the module's data */
    const location *guard;
} launch;

typedef struct schedule {
    lowering *lowering;
    lir_function *f;
    lir_value context;
    const entry_part *part;
    LIST(launch) queued;
    int most_arguments, kernels;
    bool counts_tasks; /* some kernel so far does */
    int64_t serial_scratch, parallel_scratch;
} schedule;

/* A pointer is context[table][index] + offset. */
typedef struct route {
    int64_t table, index, offset;
} route;

route route_to(location at);
/* A constant is added to the module's data when it is first asked for. */
route route_of(schedule *s, buffer *b);
lir_value pointer_at(schedule *s, route r);
lir_value context_slot(lir_function *f, lir_value context, int64_t index);
static inline lir_value is_set(lir_function *f, lir_value pointer) { return lir_with_bits(f, LIR_NE, pointer, 0); }

/* Lowers a kernel. It is skipped if `guard` is given, and the pointer for that location is NULL. */
void queue_launch(schedule *s, const kernel *k, const location *guard);
/* The same for a PACK or an UNPACK. */
void queue_packing(schedule *s, const stage *packing);
/* Emits the code that runs the queued kernels. It has to come before any other code of the schedule. */
void emit_launches(schedule *s);
