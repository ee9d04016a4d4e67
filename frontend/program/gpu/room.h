/* Runners that own no large block of the GPU's memory, but are lent a room for each run. So there can be one for each
 * of many programs and threads. They run only their first entry, and their weights never change. */
#pragma once
#include "kiln/program.h"

/* Start with zeros. */
typedef struct gpu_room {
    unsigned long long block;
    size_t bytes;
    void *finished;                 /* an event, after the last run in it that was not waited for */
    const kn_runner *unfinished_by; /* whose that was, until another has waited for it */
} gpu_room;

/* A runner's captured graphs hold the addresses of a room, so it is quickest in the one that it had last. */
typedef struct gpu_lodger {
    const gpu_room *prepared;
    unsigned long long last_block;
} gpu_lodger;

/* Takes a new runner's memory away. The program's first leaves its prepared weights in `prepared`, for them all. */
bool gpu_make_lodger(gpu_lodger *lodger, const kn_runner *runner, gpu_room *prepared, kn_error *error);
/* The most that a run of it can need. */
size_t gpu_room_bytes(const kn_program *program);
/* kn_run, in a room that grows if it has to. */
bool gpu_run_in(gpu_room *room, gpu_lodger *lodger, kn_runner *runner, const void *const *inputs, void *const *outputs,
                kn_error *error);
void gpu_room_free(gpu_room *room);
