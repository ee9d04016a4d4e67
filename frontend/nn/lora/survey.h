/* Which weights of a graph could take an adapter, and which products read them. */
#pragma once
#include "frontend/nn/lora/adapter.h"
#include "ir/graph/walk.h"

typedef struct lora_matrix {
    ir_node *parameter;
    int64_t in, out;
    int products;
    bool has_other_readers; /* or products that sum over different axes of it */
    bool stores_in_first;   /* [in, out]; else the first axis is `out`, and the others together are `in` */
    ir_node *a, *b, *scale; /* in the adapted graph; NULL if it has no adapter */
} lora_matrix;

/* A product of data with a matrix. */
typedef struct lora_site {
    lora_matrix *matrix;
    ir_node *contract;
    int side;   /* the operand that is the matrix */
    ir_node *x; /* the other, in floats */
} lora_site;

typedef struct lora_survey {
    ir_list nodes;
    LIST(lora_matrix *) matrices;
    ir_map by_parameter;
    ir_map sites; /* by the node that has the product's value in floats */
} lora_survey;

/* Runs under the arena's trap. */
lora_survey survey_for_lora(arena *a, const ir_graph *g);
static inline bool is_quantized(const lora_matrix *m) { return dtype_is_integer(m->parameter->dtype); }
/* Whether its adapter goes beside the products. Otherwise the weight itself is replaced by the sum. */
static inline bool adapts_products(const lora_matrix *m) { return m->products && !m->has_other_readers; }
