/* The names of an optimizer's state, OPTIMIZER.PARAMETER.SUFFIX, and what stands in for the parts that a stored state
 * may lack. Checkpoints of format 1, and graphs of format 1 that hold an optimizer, have no master values, and one
 * count of steps for all the parameters of an Adam. */
#pragma once
#include "runtime/weights.h"

#define MEAN_SUFFIX "mean"
#define POWER_SUFFIX "power"
#define STEPS_SUFFIX "steps"
#define MASTER_SUFFIX "f32_master"

/* Whether these are master values. Zeros can stand in for them, since the parameter then wins. */
bool is_master(const kn_tensor *wanted);
/* If `name` is the count of a parameter whose moments the set has, the count that they were taken with; else NULL. */
const kn_tensor *shared_count(const kn_weights *set, const char *name);
