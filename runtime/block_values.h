/* A tensor of quantised blocks, as the floats that it stands for. This is for a set whose program wants floats;
 * compiled code decodes blocks by itself. With KN_NO_BLOCKS, each function treats the tensor as what it is. */
#pragma once
#include "runtime/error.h"

/* The reverse of kn_block_name; KN_NO_BLOCKS for any other name. */
kn_block_format block_format_named(const char *name);
/* Whether it is u8, with rows of whole blocks of a known format. */
bool blocks_check(const kn_tensor *stored, kn_block_format format, kn_error *error);
/* The name, type and shape of its values, without data. */
kn_tensor blocks_describe(const kn_tensor *stored, kn_block_format format);
/* Like tensor_fits. Blocks fit their own bytes, and floats of their values' shape. */
bool blocks_fit(const kn_tensor *stored, kn_block_format format, const kn_tensor *wanted, kn_error *error);
/* Writes it in the type of a tensor that it fits. */
void blocks_convert(void *to, kn_dtype type, const kn_tensor *stored, kn_block_format format);
