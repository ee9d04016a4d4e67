/* What the products and the linear solves share. */
#pragma once
#include "frontend/ops/call.h"

/* unify_tensors for contract_values: a real factor stays real beside a complex one. */
kn_dtype unify_factors(int count, const kn_value *given, kn_value *factors);
/* All dimensions but the last two. */
ir_dims batch_of(const ir_node *x);
