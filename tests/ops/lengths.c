/* A row with run-time lengths against the row as it is. The numbers in a row are those of the exact size, so some rows
 * do not fit the bounds; those, and the ones that Kiln refuses, build no graph. */
#include "tests/support/lengths.h"
#include "tests/ops/table.h"
#include <stdio.h>

static void build_with_gradients(const op_row *row, op_case *c) {
    kn_value y = kn_output("y", row->build(c)), xs[MOST_OPERANDS], gradients[MOST_OPERANDS];
    int count = inexact_operands(c, xs);
    if (!count || c->extreme || !dtype_is_inexact(y->dtype)) return;

    kn_vjp(1, &y, (kn_value[]){kn_affine(y, 0.5, 1)}, count, xs, gradients);
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "gradient%d", i);
        kn_output(name, gradients[i]);
    }
}

static bool agrees_at_length(const op_row *row, const op_case *exact, const tensors *want, int64_t size, bool compiles,
                             kn_error *why) {
    op_case c = {.graph = kn_graph_new(), .dtype = exact->dtype, .shape = exact->shape, .varied = size};
    build_with_gradients(row, &c);

    bool ok = true;
    for (int compiled = 0; ok && compiled <= compiles && kn_graph_ok(c.graph, NULL); compiled++) {
        tensors got = {0};
        kn_program *program =
            compile_as(c.graph, compiled ? (setting){.mode = KN_FUSED, .chaos = (uint64_t)size % 2} : REFERENCE, why);
        ok = program && run_with_lengths(program, c.graph, 1, exact->inputs, 1, &got, why) &&
             twins_agree(exact->graph, want, &got, dtype_part(c.dtype) == KN_F64 ? 1e-12 : 1e-5, why);
        free_tensors(&got);
        kn_program_free(program);
    }
    kn_graph_free(c.graph);
    return ok;
}

static bool has_axis_of(const op_case *c, int64_t size) {
    for (int i = 0; i < c->count; i++)
        for (int d = 0; d < c->operands[i]->rank; d++)
            if (c->operands[i]->shape[d] == size) return true;
    return false;
}

bool lengths_change_nothing(const op_row *row, kn_dtype dtype, kn_shape shape, bool compiles, kn_error *why) {
    enum { LARGEST_SIZE = 80 };
    tensors inputs = {0}, want = {0};
    op_case exact = {.graph = kn_graph_new(), .dtype = dtype, .shape = shape, .inputs = &inputs};
    build_with_gradients(row, &exact);
    bool ok = run_graph(exact.graph, REFERENCE, &inputs, 1, &want, why);

    int64_t *length = add_tensor(&inputs, "length", KN_I64, KN_SCALAR);
    for (*length = 2; ok && *length <= LARGEST_SIZE; *length += ok)
        ok = !has_axis_of(&exact, *length) || agrees_at_length(row, &exact, &want, *length, compiles, why);
    if (!ok) {
        kn_error cause = *why;
        error_set(why, cause.status, "with a length of %d: %s", (int)*length, cause.message);
    }

    free_tensors(&inputs);
    free_tensors(&want);
    kn_graph_free(exact.graph);
    return ok;
}
