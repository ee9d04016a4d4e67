/* Runs a table of ops; see table.h. Many cases go into one graph, because a compilation costs more than a kernel. */
#include "tests/ops/table.h"
#include "tests/support/expect.h"
#include "tests/support/exported.h"
#include <stdio.h>

enum { BATCH_TENSORS = MOST_TENSORS - 3 * MOST_OPERANDS }; /* leaves room for one more case, and its variables */

static const kn_shape shapes[] = {{2, {3, 37}}, {3, {2, 5, 3}}, {1, {67}},      {4, {2, 1, 4, 9}},
                                  {0, {0}},     {2, {17, 1}},   {3, {2, 0, 3}}, {8, {2, 1, 1, 2, 1, 1, 3, 2}}};
static const struct {
    const char *name;
    setting how;
    bool exported;
} modes[] = {{"fused", {.mode = KN_FUSED, .threads = 2}, false},
             {"eager", {.mode = KN_EAGER}, false},
             {"tiny tiles", {.mode = KN_FUSED, .chaos = 1}, false},
             {"exported", {.mode = KN_FUSED}, true}};

static bool full;
static const char *only_row;
static int failures;

static bool is_wanted(const op_row *row) { return !only_row || strcmp(only_row, row->name) == 0; }
static bool takes(const op_row *row, kn_dtype dtype) { return is_wanted(row) && row->types & ir_type_class(dtype); }

static bool suits(const op_row *row, const kn_shape *shape) {
    if (row->flags & OWN_SHAPES) return shape == shapes;
    return shape->rank >= (row->flags & MATRIX ? 2 : row->flags & VECTOR) &&
           (kn_shape_size(*shape) || !(row->flags & NONEMPTY));
}

static void report(const char *what, kn_dtype dtype, const char *message) {
    print_error("%s, %s: %s\n", what, kn_dtype_name(dtype), message);
    failures++;
}

static void expect_no_failures(void) {
    int count = failures;
    failures = 0;
    assert_int_equal(count, 0);
}

typedef struct batch {
    kn_dtype dtype;
    int number;
    kn_graph *graph;
    tensors inputs;
} batch;

/* Two units in the last place for the narrow floats, where a last bit of f32 can tip the rounding of two ops. */
static double tolerance_of(kn_dtype t) {
    return t == KN_BF16 ? 0x1p-6 : t == KN_F16 ? 0x1p-9 : dtype_part(t) == KN_F32 ? 1e-5 : 1e-13;
}

static void compare(const batch *b, const char *mode, const tensors *want, const tensors *got) {
    kn_error why;
    assert_int_equal(want->count, got->count);
    for (int i = 0; i < want->count; i++)
        if (!results_agree(&(tensors){1, {want->at[i]}}, &(tensors){1, {got->at[i]}},
                           fmax(tolerance_of(b->dtype), tolerance_of(want->at[i].dtype)), &why))
            report(mode, b->dtype, why.message);
}

static void run_batch(batch *b) {
    tensors want = {0}, got = {0};
    kn_error error;
    if (!b->graph) return;
    if (!run_graph(b->graph, REFERENCE, &b->inputs, 1, &want, &error)) fail_msg("%s", error.message);
    for (int m = 0; m < COUNT_OF(modes); m++) {
        if (!full && m != ((int)b->dtype + b->number + 1) % COUNT_OF(modes)) continue;
        if ((modes[m].exported ? run_exported : run_graph)(b->graph, modes[m].how, &b->inputs, 1, &got, &error))
            compare(b, modes[m].name, &want, &got);
        else
            report(modes[m].name, b->dtype, error.message);
        free_tensors(&got);
    }
    free_tensors(&want);
    free_tensors(&b->inputs);
    kn_graph_free(b->graph);
    b->graph = NULL;
    b->number++;
}

/* Gradients in f64 and c128 have the differences, and bf16 takes the path of f16, so they wait for the full run. */
static void add_case(batch *b, const op_row *row, const kn_shape *shape) {
    if (!b->graph) b->graph = kn_graph_new();
    op_case c = {.graph = b->graph, .dtype = b->dtype, .shape = *shape, .inputs = &b->inputs};
    char name[128];
    snprintf(name, sizeof name, "%s_shape%d", row->name, (int)(shape - shapes));
    kn_push_scope(c.graph, name);
    kn_value y = kn_output(name, row->build(&c)), xs[MOST_OPERANDS], gradients[MOST_OPERANDS];
    int count = inexact_operands(&c, xs);
    if (count && !c.extreme && dtype_is_inexact(y->dtype) &&
        (full || b->dtype == KN_F16 || dtype_part(b->dtype) == KN_F32)) {
        kn_vjp(1, &y, (kn_value[]){operand(&c, y->dtype, kn_shape_of(y), MODERATE, 0)}, count, xs, gradients);
        for (int i = 0; i < count; i++) {
            snprintf(name, sizeof name, "%s_shape%d_gradient%d", row->name, (int)(shape - shapes), i);
            kn_output(name, gradients[i]);
        }
    }
    kn_pop_scope(c.graph);
    if (b->inputs.count > BATCH_TENSORS || c.graph->outputs.count + c.graph->variables.count > BATCH_TENSORS)
        run_batch(b);
}

static void compiled_code_agrees_with_the_reference(void **state) {
    (void)state;
    for (kn_dtype dtype = KN_BOOL; dtype <= KN_C128; dtype++) {
        batch b = {.dtype = dtype};
        for (const op_row *row = op_rows; row->name; row++)
            for (int turn = 0; turn < COUNT_OF(shapes) && takes(row, dtype); turn++) {
                const kn_shape *shape = &shapes[(turn + (int)dtype + (row - op_rows)) % COUNT_OF(shapes)];
                if (!suits(row, shape)) continue;
                add_case(&b, row, shape);
                if (!full && kn_shape_size(*shape)) break; /* an empty case alone would show too little */
            }
        run_batch(&b);
    }
    expect_no_failures();
}

static void derivatives_match_differences(void **state) {
    (void)state;
    kn_error why;
    for (const op_row *row = op_rows; row->name; row++)
        for (const kn_shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++)
            for (kn_dtype dtype = KN_F64; dtype <= KN_C128; dtype += KN_C128 - KN_F64)
                if (takes(row, dtype) && suits(row, shape) && !(row->flags & NOT_SMOOTH) &&
                    !derivatives_match(row, dtype, *shape, &why))
                    report(row->name, dtype, why.message);
    expect_no_failures();
}

/* On the first shapes, which have several axes of several elements. The full run takes more, and compiles the f32s. */
static void lengths_give_the_same(void **state) {
    (void)state;
    kn_error why;
    for (const op_row *row = op_rows; row->name; row++)
        for (const kn_shape *shape = shapes; shape < shapes + (full ? 4 : 2); shape++)
            for (kn_dtype dtype = KN_BOOL; dtype <= KN_C128; dtype++) {
                bool is_due = full || dtype == KN_BOOL || dtype == KN_I32 || dtype == KN_F64 || dtype == KN_C128;
                if (is_due && takes(row, dtype) && suits(row, shape) &&
                    !lengths_change_nothing(row, dtype, *shape, full && dtype == KN_F32, &why))
                    report(row->name, dtype, why.message);
            }
    expect_no_failures();
}

static void other_types_are_refused(void **state) {
    (void)state;
    for (const op_row *row = op_rows; row->name; row++)
        for (kn_dtype dtype = KN_BOOL; dtype <= KN_C128 && is_wanted(row); dtype++) {
            tensors inputs = {0};
            op_case c = {.graph = kn_graph_new(), .dtype = dtype, .shape = shapes[0], .inputs = &inputs};
            kn_error error = {.message = "the type was taken"};
            row->build(&c);
            if (kn_graph_ok(c.graph, &error) != takes(row, dtype)) report(row->name, dtype, error.message);
            free_tensors(&inputs);
            kn_graph_free(c.graph);
        }
    expect_no_failures();
}

int main(int argc, char **argv) {
    full = argc > 1 && strcmp(argv[1], "--full") == 0;
    only_row = argc > 1 + full ? argv[1 + full] : NULL;
    const op_row *row = op_rows;
    while (row->name && !is_wanted(row)) row++;
    if (!row->name) {
        fprintf(stderr, "there is no such row\nusage: %s [--full] [ROW]\n", argv[0]);
        return 2;
    }
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_types_are_refused), cmocka_unit_test(derivatives_match_differences),
        cmocka_unit_test(lengths_give_the_same), cmocka_unit_test(compiled_code_agrees_with_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
