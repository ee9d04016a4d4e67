/* Short ways to add nodes. Nothing here promotes or simplifies, beyond leaving out ops that would change nothing.
 * All of it is safe to call after an error. */
#pragma once
#include "ir/graph/graph.h"

/* A shape, or any other list with a number for each axis. */
typedef struct ir_dims {
    int rank;
    int64_t at[IR_MAX_RANK];
} ir_dims;

ir_dims ir_dims_of(const ir_node *n);
ir_dims ir_dims_from(kn_shape shape);
/* A list that would outgrow IR_MAX_RANK keeps its items but not its rank, so that using it is an error. */
ir_dims ir_dims_insert(ir_dims dims, int position, int64_t value);
ir_dims ir_dims_remove(ir_dims dims, int position);
ir_dims ir_dims_with(ir_dims dims, int position, int64_t value);
#define IR_DIMS(...) ((ir_dims){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define IR_NO_DIMS ((ir_dims){0, {0}})

/* Sources */
ir_node *ir_constant(ir_graph *g, kn_dtype dtype, ir_dims shape, const void *data);
ir_node *ir_scalar(ir_graph *g, kn_dtype dtype, scalar value); /* for a complex type, the real part */
ir_node *ir_full(ir_graph *g, kn_dtype dtype, ir_dims shape, double value);
ir_node *ir_like(ir_node *x, double value);
ir_node *ir_like_bits(ir_node *x, uint64_t value); /* exact for any integer type */
ir_node *ir_iota(ir_graph *g, kn_dtype dtype, ir_dims shape, int axis);
ir_node *ir_argument(ir_graph *g, kn_dtype dtype, ir_dims shape); /* a new one each time */
ir_node *ir_argument_like(ir_node *x);
ir_node *ir_key(ir_graph *g); /* a new random stream each time */
/* Whether x is one real constant throughout, and which. */
bool ir_is_splat(const ir_node *x, scalar *value);
bool ir_is_value(const ir_node *x, double value); /* tells 0 from -0 */
/* i32 if that can count to `size`, else i64. */
static inline kn_dtype ir_index_type(int64_t size) { return size <= INT32_MAX ? KN_I32 : KN_I64; }

/* Elementwise, and the views without attributes */
ir_node *ir_unary(ir_op op, ir_node *x);
ir_node *ir_binary(ir_op op, ir_node *a, ir_node *b);
ir_node *ir_with(ir_op op, ir_node *a, double b);
ir_node *ir_select(ir_node *condition, ir_node *yes, ir_node *no);
ir_node *ir_cast(ir_node *x, kn_dtype dtype); /* between any two types; complex to real keeps the real part */
ir_node *ir_bitcast(ir_node *x, kn_dtype dtype);
ir_node *ir_widen(ir_node *x);              /* f16 and bf16 to f32; any other type as it is */
ir_node *ir_sum_of(ir_node *a, ir_node *b); /* adds values of any numeric type; NULL stands for zero */
ir_node *ir_fresh(ir_node *x);
ir_node *ir_check(ir_node *x, ir_node *all_true, const char *message);
/* Scrambles a u64 key with an integer, to give the key of an unrelated stream. */
ir_node *ir_mix_key(ir_node *key, ir_node *number);

/* Moving elements */
ir_node *ir_reshape(ir_node *x, ir_dims shape);
ir_node *ir_unsqueeze(ir_node *x, int axis);
ir_node *ir_squeeze(ir_node *x, int axis);
ir_node *ir_permute(ir_node *x, ir_dims order);
ir_node *ir_move_axis(ir_node *x, int from, int to);
ir_node *ir_broadcast(ir_node *x, ir_dims shape); /* adds leading axes if need be */
ir_node *ir_slice(ir_node *x, int axis, int64_t start, int64_t count, int64_t step);
ir_node *ir_flip(ir_node *x, int axis);
ir_node *ir_concat(int count, ir_node *const *parts, int axis);
/* A negative amount cuts instead. */
ir_node *ir_pad(ir_node *x, int axis, int64_t before, int64_t after, ir_node *scalar_value);
ir_node *ir_pad_zeros(ir_node *x, int axis, int64_t before, int64_t after);
ir_node *ir_dilate(ir_node *x, int axis, int64_t step); /* step - 1 zeros between neighbours */
ir_node *ir_window(ir_node *x, int axis, int64_t size, int64_t stride, int64_t dilation);
ir_node *ir_skew(ir_node *x, int axis, int64_t step, int64_t length);
ir_node *ir_gather(ir_node *x, ir_node *indices, int axis);
ir_node *ir_scatter(ir_node *base, ir_node *indices, ir_node *values, int axis, bool adds);

/* Combining elements; f16 and bf16 go through f32 */
ir_node *ir_reduce(ir_op op, ir_node *x, unsigned axes);
ir_node *ir_sum_to(ir_node *x, ir_dims shape); /* undoes ir_broadcast */
ir_node *ir_cumsum(ir_node *x, int axis);
ir_node *ir_contract(ir_node *a, ir_dims a_labels, ir_node *b, ir_dims b_labels, int rank);
ir_dims ir_contract_labels(const ir_node *contract, int operand);
/* What a reduction starts from. */
scalar ir_identity(ir_op op, kn_dtype dtype);

ir_node *ir_result(ir_node *control, int index);
/* `n` again, with other operands. */
ir_node *ir_with_operands(const ir_node *n, ir_node *const *operands);
