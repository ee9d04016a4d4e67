/* Random numbers: fresh on every run, and the same in any mode and on any number of threads. */
#ifndef KILN_RANDOM_H
#define KILN_RANDOM_H

#include "kiln/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Uniform in [lo, hi); any type. An integer type needs whole bounds up to 2^53, and a complex one has two such
 * parts. */
KN_API kn_value kn_uniform(kn_graph *graph, kn_dtype dtype, kn_shape shape, double lo, double hi);
/* Normally distributed; a floating type, or a complex one, whose parts have half the variance each. */
KN_API kn_value kn_normal(kn_graph *graph, kn_dtype dtype, kn_shape shape, double mean, double deviation);
/* 1 with the given probability and else 0, in any type. The probability broadcasts to the shape, and has no
 * derivative. For dropout, see kn_dropout. */
KN_API kn_value kn_bernoulli(kn_value probability, kn_dtype dtype, kn_shape shape);
/* An i64 index along an axis, drawn with the probabilities softmax(logits). One whose logit is -inf is never drawn. */
KN_API kn_value kn_categorical(kn_value logits, int axis);

#ifdef __cplusplus
}
#endif
#endif
