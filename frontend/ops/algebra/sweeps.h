/* The scans that factorisations and substitutions are made of. They carry batches of matrices. */
#pragma once
#include "frontend/ops/algebra/products.h"

enum { ROW_GRANULE = 8 /* columns */ };

static inline ir_node *height_of(const ir_node *m) { return ir_length_of(m, m->rank - 2); }

/* 0, 1, ... for each of m's first rows that exists. */
ir_node *steps_down(ir_node *m, int64_t rows);
/* Calls `step` with the carries and then each of the numbers, and replaces the carries by their last values. */
void repeat_steps(kn_function step, void *context, int count, kn_value *carries, ir_node *numbers, bool reverse);
/* A step for each row of the first carry. */
void sweep_rows(kn_function step, void *context, int count, kn_value *carries, bool reverse);
/* A row's last vector would overlap the next row, whose load then waits for the store. */
ir_node *with_row_margin(ir_node *m);
