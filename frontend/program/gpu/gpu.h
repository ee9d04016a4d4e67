/* Programs and runners for a GPU. */
#pragma once
#include "frontend/program/program.h"

/* Takes over from the driver once the entries are planned: lowers them, `prepare` and the initialisers. */
void lower_for_gpu(driver *d, lowering *l);
/* Compiles the driver's module to PTX, through the disk cache if the options say so. For kn_free; NULL on failure. */
kn_cuda_image *make_image(const driver *d, bool *was_cached, kn_error *error);

/* Asked before compiling, so that the lack of a driver or a GPU shows at once. */
bool gpu_is_there(kn_error *error);
/* Makes the image and loads it. */
bool gpu_program_load(kn_program *program, const driver *d, kn_error *error);
void gpu_program_free(kn_program *program);

/* Before the variables are bound. */
bool gpu_runner_start(kn_runner *runner, kn_error *error);
void gpu_runner_free(kn_runner *runner);
/* Computes a variable's first value, into the host's memory. */
bool gpu_initialize(const kn_runner *runner, const program_variable *v, void *place, kn_error *error);
/* Sends the values of a set that have changed on the host. It is locked. */
bool gpu_catch_up(kn_runner *runner, int kind, kn_error *error);
bool gpu_run(kn_runner *runner, int entry, const void *const *inputs, void *const *outputs, kn_error *error);
