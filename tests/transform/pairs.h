/* Comparing two ways to one value, many to a graph, and short forms of the transformations. */
#pragma once
#include "tests/support/expect.h"
#include <stdio.h>

#define VALUES(...) (int)(sizeof((kn_value[]){__VA_ARGS__}) / sizeof(kn_value)), ((kn_value[]){__VA_ARGS__})

static inline void pair(kn_value got, kn_value want) {
    for (int side = 0; side < 2; side++) {
        char name[32];
        snprintf(name, sizeof name, "%s%d", side ? "want" : "got", kn_graph_count(kn_graph_of(got), KN_OUTPUTS) / 2);
        kn_output(name, side ? want : got);
    }
}

/* The graph's outputs are all pairs. It is kept. */
static inline bool pairs_agree(const kn_graph *g, double tolerance, kn_error *why) {
    tensors results = results_of_run(g, REFERENCE);
    bool ok = true;
    assert_true(kn_graph_count(g, KN_OUTPUTS) > 0);
    for (int i = 0; ok && i < kn_graph_count(g, KN_OUTPUTS); i += 2) {
        tensors got = {1, {results.at[i]}}, want = {1, {results.at[i + 1]}};
        assert_int_equal(got.at[0].dtype, want.at[0].dtype);
        assert_int_equal(got.at[0].shape.rank, want.at[0].shape.rank);
        assert_memory_equal(got.at[0].shape.dims, want.at[0].shape.dims, got.at[0].shape.rank * sizeof(int64_t));
        got.at[0].name = want.at[0].name;
        ok = results_agree(&want, &got, tolerance, why);
    }
    free_tensors(&results);
    return ok;
}

/* The pairs agree, and so do the modes. */
static inline void expect_pairs(kn_graph *g, double tolerance) {
    kn_error why;
    if (!pairs_agree(g, tolerance, &why)) fail_msg("%s", why.message);
    expect_modes_agree(g, tolerance);
}

static inline kn_value number(kn_value near, double value) { return kn_scalar(kn_graph_of(near), value); }

static inline kn_value doubles(kn_graph *g, int count, const double *values) {
    return given(g, KN_F64, KN_SHAPE(count), count, values);
}

static inline kn_value joined(int count, const kn_value *values) {
    kn_value parts[16];
    for (int i = 0; i < count; i++) parts[i] = kn_cast(kn_reshape(values[i], KN_SHAPE(-1)), KN_F64);
    return kn_concat(count, parts, 0);
}

static inline kn_value row(kn_value x, int index) {
    kn_shape shape = {.rank = kn_shape_of(x).rank - 1};
    for (int d = 0; d < shape.rank; d++) shape.dims[d] = kn_dim(x, d + 1);
    return kn_reshape(kn_narrow(x, 0, index, 1), shape);
}

static inline kn_value jvp_of(kn_value y, kn_value x, kn_value tangent) { return kn_jvp(1, &y, 1, &x, &tangent, &y); }
static inline kn_value vjp_of(kn_value y, kn_value x, kn_value cotangent) {
    return kn_vjp(1, &y, &cotangent, 1, &x, &y);
}

static inline kn_value vmap_of(kn_function f, void *context, int count, const kn_value *operands) {
    kn_vmap_options options = KN_VMAP_DEFAULTS;
    options.operand_count = count;
    options.operands = operands;
    return kn_vmap(kn_graph_of(operands[0]), f, context, &options, (kn_value[1]){0});
}

static inline kn_value repeat(kn_function step, void *context, int64_t length, kn_value x) {
    kn_scan_options options = KN_SCAN_DEFAULTS;
    options.carry_count = 1;
    options.carries = &x;
    options.length = length;
    return kn_scan(kn_graph_of(x), step, context, &options, &x);
}

/* The first of up to four carries. */
static inline kn_value while_of(kn_function condition, kn_function step, void *context, int64_t bound, int count,
                                const kn_value *carries) {
    kn_while_options options = KN_WHILE_DEFAULTS;
    options.carry_count = count;
    options.carries = carries;
    options.bound = bound;
    return kn_while(kn_graph_of(carries[0]), condition, step, context, &options, (kn_value[4]){0});
}

static inline kn_value cond_of(kn_value predicate, kn_function yes, kn_function no, void *context, kn_value x) {
    return kn_cond(predicate, yes, no, context, 1, &x, 1, &x);
}

static inline kn_value checkpoint_of(kn_function f, void *context, kn_value x) {
    return kn_checkpoint(kn_graph_of(x), f, context, 1, &x, 1, &x);
}
