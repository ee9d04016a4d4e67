/* How much of a value its readers need, where lengths make that less than all. */
#pragma once
#include "ir/graph/lengths/lengths.h"

/* Of one axis. */
typedef struct need {
    ir_node *length; /* NULL for all of it */
    int newest;      /* the id of the last node, other than arithmetic, that it comes from */
} need;

typedef struct needs {
    bool is_read, changes; /* the second, from run to run */
    need at[IR_MAX_RANK];
} needs;

/* Whether the node's own hint along that axis says what is needed, rather than its readers. */
bool hint_decides(const ir_node *n, const needs *own, int axis);
/* Adds what `n` needs of an operand to that operand's needs. */
void pass_to_operand(const ir_node *n, const needs *own, int operand, needs *of_operand);
/* Adds one more reader's needs of so many axes. */
void add_needs(needs *to, int rank, const need *more);
