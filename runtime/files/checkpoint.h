/* What any reader of tensor files has to know about checkpoints. */
#pragma once
#include "runtime/weights.h"

/* False if the file is a checkpoint that is damaged, or of an unknown version. Any other file passes. */
bool checkpoint_verify(const kn_weights *file, kn_error *error);
