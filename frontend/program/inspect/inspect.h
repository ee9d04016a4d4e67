/* Telling users what a program does: drawings, profiles and taps. */
#pragma once
#include "frontend/program/driver.h"

/* A plan keeps no node but each stage's last, so the ops that were inlined are found again by walking the graph. */
typedef struct op_finder {
    arena *arena; /* with a trap */
    ir_map stored;
} op_finder;

typedef LIST(const char *) name_list;

op_finder op_finder_for(arena *a, const plan *p);
/* Adds the public ops that the stage computes some part of, in order, unless they are listed already. */
void find_ops(const op_finder *finder, const stage *s, name_list *ops);

bool print_dot(text *out, const plan *p, kn_error *error);

/* Adds the kernels that the signature does not list yet, which are the entry's. */
void describe_timed_kernels(driver *d, program_entry *entry, kernel_list timed);

/* Generated code passes no context, so the two functions below serve the runner that this thread has named here.
 * Returns the one before, since a callback may run another program. */
kn_runner *watch_runner(kn_runner *runner);
/* CLOCK_SYMBOL */
void clock_kernel(int ended);
/* TAP_SYMBOL */
int deliver_tap(const void *const *inputs, void *const *outputs, void *context);
