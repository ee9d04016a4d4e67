/* Losses want logits, but a model that was made for inference often ends in an activation. */
#ifndef KILN_LOGITS_H
#define KILN_LOGITS_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kn_ending {
    KN_ENDS_IN_LOGITS, /* in none of the following */
    KN_ENDS_IN_SIGMOID,
    KN_ENDS_IN_SOFTMAX,
    KN_ENDS_IN_LOG_SOFTMAX,
    KN_ENDS_IN_PROBABILITIES /* those of a sigmoid or softmax, but clipped, pooled, mixed, or without some classes */
} kn_ending;

/* The logits, shaped like y, if y is their sigmoid, softmax or log-softmax, also cast, reshaped, transposed or sliced;
 * else y itself. `ending` gets which it is, and `axis` the axis of y that a softmax runs along, or -1. Both may be
 * NULL. */
KN_API kn_value kn_logits_of(kn_value y, kn_ending *ending, int *axis);

#ifdef __cplusplus
}
#endif
#endif
