/* What says which tensors of an ONNX model are trained, and how a model ends. See layouts.c. */
#include "kiln/kiln.h"
#include <assert.h>

#define AT(type, field, offset) static_assert(offsetof(type, field) == (offset), #type "." #field " has moved")
#define VALUE(name, number) static_assert((name) == (number), #name " has another value")

AT(kn_onnx_options, copies, 40);
AT(kn_onnx_options, also_trained, 48);
AT(kn_onnx_options, weights, 56);
AT(kn_onnx_options, beside, 64);

AT(kn_onnx_tensor, name, 0);
AT(kn_onnx_tensor, copy_of, 8);
AT(kn_onnx_tensor, kind, 16);
AT(kn_onnx_tensor, in_doubt, 20);

VALUE(KN_ONNX_WEIGHT, 0);
VALUE(KN_ONNX_STATISTIC, 1);
VALUE(KN_ONNX_SETTING, 2);
VALUE(KN_ONNX_BUFFER, 3);
VALUE(KN_ONNX_LITERAL, 4);
VALUE(KN_ONNX_UNKNOWN, 5);

VALUE(KN_COPIES_AS_PROVEN, 0);
VALUE(KN_COPIES_TIED, 1);
VALUE(KN_COPIES_APART, 2);

VALUE(KN_ENDS_IN_LOGITS, 0);
VALUE(KN_ENDS_IN_SIGMOID, 1);
VALUE(KN_ENDS_IN_SOFTMAX, 2);
VALUE(KN_ENDS_IN_LOG_SOFTMAX, 3);
VALUE(KN_ENDS_IN_PROBABILITIES, 4);
