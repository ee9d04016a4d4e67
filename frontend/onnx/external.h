/* A tensor's data in another file, which has to lie with the model. Failures leave through the model's trap. */
#pragma once
#include "frontend/onnx/model.h"
#include <limits.h>

typedef struct onnx_external {
    const char *location;
    int64_t offset, length; /* the length is -1 if it is not stated */
} onnx_external;

/* Gives the real path of a file that may be read and is long enough, so that no memory is taken for a false size. */
void onnx_find_external(kn_onnx *m, const onnx_tensor *t, const onnx_external *s, char path[PATH_MAX]);
/* Fills the data that the tensor owns. */
void onnx_read_external(kn_onnx *m, onnx_tensor *t, const onnx_external *s, const char *path);
