/* The functions that say what an imported model trains, and where its logits are. See functions.c. */
#define KN_NO_LOCATIONS
#include "kiln/kiln.h"

// NOLINTBEGIN(readability-redundant-declaration)
/* logits.h */
kn_value kn_logits_of(kn_value, kn_ending *, int *);

/* onnx.h */
const kn_onnx_tensor *kn_onnx_tensor_at(const kn_onnx *, int);
// NOLINTEND(readability-redundant-declaration)
