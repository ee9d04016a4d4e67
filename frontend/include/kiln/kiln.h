/* Kiln: a tensor graph compiler. Include this header; the others are its parts, and the reference. */
#ifndef KILN_H
#define KILN_H

#include "kiln/batch.h"
#include "kiln/binding.h"
#include "kiln/data_parallel.h"
#include "kiln/debug.h"
#include "kiln/export.h"
#include "kiln/files.h"
#include "kiln/graph.h"
#include "kiln/lengths.h"
#include "kiln/logits.h"
#include "kiln/nn.h"
#include "kiln/onnx.h"
#include "kiln/ops.h"
#include "kiln/optimize.h"
#include "kiln/program.h"
#include "kiln/quantize.h"
#include "kiln/random.h"
#include "kiln/session.h"
#include "kiln/transform.h"
#include "kiln/tuning.h"

/* Every function that takes or returns a kn_value is wrapped in a macro of the same name. That gives errors the
 * caller's file and line, and makes kn_mul(x, 2) a compile error. Define KN_NO_LOCATIONS to do without. */
#ifndef KN_NO_LOCATIONS
#include "kiln/locations.h"
#endif

#endif
