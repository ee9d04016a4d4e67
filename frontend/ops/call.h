/* What every public op is written with. An op looks like this:
 *
 *     kn_value kn_square(kn_value x) {
 *         if (!BEGIN("square", x)) return refused(x);
 *         kn_dtype type = unify(1, &x, AS_NUMBER);
 *         return end_as(ir_binary(IR_MUL, x, x), type);
 *     }
 *
 * After an error the builders return a harmless scalar, so the body needs no checks but its own. An op may call other
 * public ops; their nodes and errors then belong to the outermost call. */
#pragma once
#include "frontend/options.h"
#include "ir/graph/lengths/lengths.h"
#include "kiln/kiln.h"

/* True if the op can go on, and then it has to end with end_op, end_as or refuse. */
bool begin_op(const char *name, int count, const kn_value *operands);
bool begin_in(ir_graph *g, const char *name);
#define BEGIN(name, ...)                                                                                               \
    begin_op(name, (int)(sizeof((kn_value[]){__VA_ARGS__}) / sizeof(kn_value)), (kn_value[]){__VA_ARGS__})
/* What to return if it could not begin. */
static inline kn_value refused_in(ir_graph *g) { return g ? &g->poison : NULL; }
static inline kn_value refused(kn_value x) { return x ? &x->graph->poison : NULL; }

kn_value end_op(ir_node *result);
/* Casts first: this is where f16 and bf16 round. With WEAK_TYPES set in `type`, the result stays a C scalar. */
kn_value end_as(ir_node *result, kn_dtype type);
/* Ends the op with an error. `x` is any value of the graph. */
#define refuse(x, ...) end_op(ir_fail((x)->graph, __VA_ARGS__))

/* Calls the user's function as if no op were in progress. NULL results become an error. */
void call_user(ir_graph *g, kn_function function, void *context, const kn_value *arguments, int result_count,
               kn_value *results);
/* An array that lasts as long as the graph; NULL, with the graph failed, if there is no memory or count < 0. */
kn_value *new_values(ir_graph *g, int count);
/* "SCOPE.name", or "SCOPE.name.suffix". */
const char *scoped_name(ir_graph *g, const char *name, const char *suffix);
/* A parameter or state with its full name. */
ir_node *declare_variable(ir_op op, const char *full_name, ir_node *initial);
/* The same for a parameter that optimizers leave alone. */
ir_node *declare_untrained(const char *full_name, ir_node *initial);

/* ---- Types and shapes ---- */

#define WEAK_TYPES ((kn_dtype)16) /* a flag on a type */

typedef enum type_rule {
    AS_STORED, /* any type; f16 and bf16 stay narrow */
    AS_NUMBER, /* f16 and bf16 are computed in f32, and bool in u8 */
    AS_FLOAT   /* the same, and integers become f32, or f64 if they have 64 bits */
} type_rule;

kn_dtype promote_types(kn_dtype a, kn_dtype b);
/* Casts the values to their common type as the rule computes it, and returns the type that the result should have.
 * NULL values are skipped. If all are C scalars, they keep their precision, and the type has WEAK_TYPES set. */
kn_dtype unify(int count, kn_value *values, type_rule rule);
/* The same, but with no flag: if all are C numbers, they are `carried`. */
kn_dtype unify_tensors(int count, kn_value *values, type_rule rule);
/* `unify`, and then broadcasts the values together. None may be NULL. */
kn_dtype unify_elementwise(int count, kn_value *values, type_rule rule);
/* C numbers as a tensor, of f32, c64 or i64; any other value as it is. */
ir_node *settled(ir_node *x);
kn_dtype settled_type(const ir_node *x);
/* For the operand that decides an op's type. Floating or complex C numbers come back at full precision, and end_op then
 * makes C numbers of the result. Integers lose nothing by being settled. Views and gathers need none of this: ir_add
 * keeps their results weak. */
ir_node *carried(ir_node *x);
/* ir_cast, but C numbers are converted before they are moved or selected, so that no f64 work is left for the run.
 * The run fails if an integer that it computes or is given does not fit. */
ir_node *cast_value(ir_node *x, kn_dtype type);
static inline bool is_weak_float(const ir_node *x) { return x->op == IR_WEAK && dtype_is_inexact(x->dtype); }
static inline uint64_t call_bit(const ir_graph *g) { return UINT64_C(1) << g->call_depth % 64; }
/* The type of the parts, with the flag kept. */
static inline kn_dtype real_type(kn_dtype type) { return dtype_part(type & ~WEAK_TYPES) | (type & WEAK_TYPES); }
/* Fails the graph if x has fewer than two axes. */
void require_matrix(ir_node *x);
/* Fails the graph if x is complex. */
void require_order(ir_node *x);
/* Whether x is a C integer that is not known to fit the type. */
bool may_wrap(const ir_node *x, kn_dtype type);
/* Whether an i64 lies in the range of an integer type, as a bool. */
ir_node *fits_type(ir_node *integer, kn_dtype type);
/* Fails the graph if one of the values is a constant C integer that would wrap on becoming `type`. */
void require_scalars_fit(int count, const kn_value *values, kn_dtype type);
/* Whether x is one real constant, as a C scalar is, and which. */
bool is_known_number(const ir_node *x, double *value);
/* The shape that two broadcast to, or false. */
bool broadcast_dims(ir_dims a, ir_dims b, ir_dims *both);
/* The shape that all broadcast to; the graph fails if there is none. */
ir_dims common_shape(int count, const kn_value *values);
void broadcast_together(int count, kn_value *values);
/* An elementwise primitive on two values of one type, whose shapes broadcast. */
ir_node *apply(ir_op op, ir_node *a, ir_node *b);
/* A non-negative axis; 0, with the graph failed, if x has none such. */
int axis_of(ir_node *x, int64_t axis);
unsigned axes_of(ir_node *x, kn_shape axes);
static inline unsigned all_axes(const ir_node *x) { return (1U << x->rank) - 1; }
/* Drops the reduced axes unless they are to be kept. */
ir_node *reduced_shape(ir_node *reduced, unsigned axes, bool keep);
/* With the axes kept; x is floating or complex. */
ir_node *mean_of(ir_node *x, unsigned axes);
ir_node *log_sum_exp(ir_node *x, unsigned axes);
/* ir_contract, on values that may be complex too, or one real and one complex of the same precision. */
ir_node *contract_values(ir_node *a, ir_dims a_labels, ir_node *b, ir_dims b_labels, int rank);
/* The start of a stable argsort. */
ir_node *first_in_order(ir_node *x, int axis, bool descending, int64_t count);
/* Integer indices as i32 or i64, behind a run-time check that they lie in [0, size). */
ir_node *checked_indices(ir_node *indices, int64_t size);
/* The same for the real size of an axis of x. */
ir_node *checked_along(ir_node *indices, const ir_node *x, int axis);
/* kn_clamp, with ends that are values. It has no gradient at either. */
ir_node *clamped_between(ir_node *x, ir_node *low, ir_node *high);

/* ---- Composites with a reverse rule of their own ---- */

/* `rule` gets the operands, the results and their cotangents, and gives the operands' cotangents (NULL for zero). It
 * has to agree with `forward`, which the other transformations use. Neither may use any other value of the graph. */
typedef struct composite {
    int operand_count, result_count;
    kn_function forward, rule;
    void *context;
} composite;
/* Returns the first result. */
ir_node *call_composite(const composite *c, const kn_value *operands);
/* The cotangents of `xs`, with NULL for zero. False after an error. */
bool pull_back(int output_count, const kn_value *outputs, const kn_value *cotangents, int count, const kn_value *xs,
               kn_value *gradients);
/* For a y that is a linear function of x: the transpose of that function, applied to a value like y. */
ir_node *transpose_applied(ir_node *y, ir_node *x, ir_node *value);
