/* A model's bytes. A large file is read as the parser advances, and the elements of its large tensors go straight to
 * memory of their own. They leave gaps in `source`, which take no memory, so that the weights are held only once.
 * Failures leave through the model's trap. */
#pragma once
#include "frontend/onnx/model.h"

void onnx_open_source(kn_onnx *m, const char *path);
/* Reads the rest and closes the file, which is not looked at again. */
void onnx_finish_source(kn_onnx *m);
void onnx_free_source(kn_onnx *m);
/* The path that was opened; valid only while the model is being read. */
const char *onnx_source_path(const kn_onnx *m);

/* wire_next while the model is being read. A payload needs onnx_fetch, unless it is read by fields too. */
bool onnx_next_field(kn_onnx *m, wire *message, wire_field *field);
wire onnx_fetch(kn_onnx *m, wire bytes);
/* For the payload of the field that was just taken: if it is large, gives it aligned memory instead of `source`. */
void onnx_set_aside(kn_onnx *m, wire payload);
/* Fills all such memory so far. Until then it holds nothing. */
void onnx_read_aside(kn_onnx *m);
/* That memory, for the caller to free, though not before the model; NULL if the payload was not set aside. */
void *onnx_take_aside(kn_onnx *m, wire payload);

/* Writes whole fields of `source`, with what belongs in the gaps. */
void onnx_write_source(const kn_onnx *m, file_writer *w, wire bytes);
