/* A caller's buffer, which for a program on a GPU may be memory that the host cannot touch. */
#pragma once
#include "kiln/program.h"

/* False also if the driver fails to say. */
bool is_host_memory(const kn_program *program, const void *data);
/* Copies from either kind of memory, after the work that is queued on `stream`; NULL is the default stream. */
bool fetch_buffer(void *to, const void *from, size_t bytes, void *stream, kn_error *error);
