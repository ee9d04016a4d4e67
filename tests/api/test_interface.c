/* The rules that hold across the public interface: NULL handles, option structs, names and versions. */
#include "tests/files/scratch.h"

static kn_graph *small_graph(void) {
    kn_graph *g = kn_graph_new();
    kn_value a = kn_input(g, "a", KN_F32, KN_SCALAR), b = kn_input(g, "b", KN_F32, KN_SCALAR);
    kn_output("sum", kn_add(a, b));
    kn_output("scaled", kn_mul(a, kn_parameter("w", kn_ones(g, KN_F32, KN_SCALAR))));
    return g;
}

/* Makes call number `which` with a NULL handle. Returns the kind of handle, or NULL past the last. */
static const char *call_without_handle(int which, bool *ok) {
    const kn_tensor t = {"t", KN_F32, KN_SCALAR, &(float){0}};
    const kn_slot table[] = {{0}};
    switch (which) {
    case 0: return *ok = kn_graph_ok(NULL, &why), "graph";
    case 1: return *ok = kn_compile(NULL, NULL, &why), "graph";
    case 2: return *ok = kn_show(NULL, KN_STAGE_LOOPS, NULL, &why), "graph";
    case 3: return *ok = kn_export(NULL, "m.o", NULL, &why), "graph";
    case 4: return *ok = kn_graph_save(NULL, "m.kiln", &why), "graph";
    case 5: return *ok = kn_graph_text(NULL, &why), "graph";
    case 6: return *ok = kn_graph_set_weights(NULL, NULL, &why), "graph";
    case 7: return *ok = kn_graph_set_extern(NULL, "f", NULL, NULL, &why), "graph";
    case 8: return *ok = kn_graph_with_batch(NULL, 2, 0, NULL, &why), "graph";
    case 9: return *ok = kn_runner_new(NULL, NULL, &why), "program";
    case 10: return *ok = kn_run(NULL, NULL, NULL, &why), "runner";
    case 11: return *ok = kn_runner_reset(NULL, &why), "runner";
    case 12: return *ok = kn_binding_new(NULL, NULL, &why), "runner";
    case 13: return *ok = kn_bind(NULL, KN_INPUTS, &t, &why), "binding";
    case 14: return *ok = kn_bind_dlpack(NULL, KN_INPUTS, "t", NULL, &why), "binding";
    case 15: return *ok = kn_binding_run(NULL, &why), "binding";
    case 16: return *ok = kn_onnx_import(NULL, NULL, &why), "model";
    case 17: return *ok = kn_onnx_save(NULL, NULL, "m.onnx", &why), "model";
    case 18: return *ok = kn_weights_set(NULL, &t, &why), "set";
    case 19: return *ok = kn_weights_set_metadata(NULL, "k", "v", &why), "set";
    case 20: return *ok = kn_weights_load(NULL, "w", &why), "set";
    case 21: return *ok = kn_weights_restore(NULL, "w", &why), "set";
    case 22: return *ok = kn_weights_load_as(NULL, "t", "w", &why), "set";
    case 23: return *ok = kn_weights_save(NULL, "w", &why), "set";
    case 24: return *ok = kn_checkpoint_save(NULL, NULL, NULL, "w", &why), "set";
    case 25: return *ok = kn_checkpoint_load(NULL, NULL, NULL, "w", &why), "set";
    case 26: return *ok = kn_block_from_weights(NULL, table, NULL, &why), "set";
    case 27: return *ok = kn_block_to_weights(NULL, table, NULL, &why), "set";
    default: return NULL;
    }
}

static void a_null_handle_keeps_an_earlier_failure(void **state) {
    (void)state;
    kn_error no_failure[] = {{0}, {KN_OK, "old"}, {KN_ERROR_IO, ""}, {(kn_status)77, "junk"}, {KN_ERROR_IO, ""}};
    memset(no_failure[4].message, 'x', sizeof no_failure[4].message);
    bool ok;
    for (int which = 0; call_without_handle(which, &ok); which++) {
        why = (kn_error){KN_ERROR_IO, "earlier"};
        call_without_handle(which, &ok);
        expect_error(ok, KN_ERROR_IO, "earlier");
        for (int i = 0; i < COUNT_OF(no_failure); i++) {
            char wanted[32];
            why = no_failure[i];
            snprintf(wanted, sizeof wanted, "the %s is NULL", call_without_handle(which, &ok));
            expect_error(ok, KN_ERROR_INVALID, wanted);
        }
    }
    why = (kn_error){0};
    expect_error(kn_runner_new(kn_compile(kn_graph_load("absent.kiln", &why), NULL, &why), NULL, &why), KN_ERROR_IO,
                 "absent.kiln");
    assert_null(kn_runner_new(kn_compile(NULL, NULL, NULL), NULL, NULL));
}

/* A field that went into trailing padding would leave the size as it was. */
static void no_sized_struct_ends_in_padding(void **state) {
    (void)state;
#define ENDS_WITH(type, field) assert_int_equal(offsetof(type, field) + sizeof(((type *)0)->field), sizeof(type))
    // NOLINTBEGIN(bugprone-sizeof-expression): some of the fields are pointers
    ENDS_WITH(kn_attention_options, position);
    ENDS_WITH(kn_compile_options, device);
    ENDS_WITH(kn_conv_options, output_padding);
    ENDS_WITH(kn_export_options, ram_budget);
    ENDS_WITH(kn_extern_options, gradient_context);
    ENDS_WITH(kn_onnx_options, ranges);
    ENDS_WITH(kn_optimizer_options, norm);
    ENDS_WITH(kn_parameter_group, decay);
    ENDS_WITH(kn_pool_options, dilation);
    ENDS_WITH(kn_progress, loss);
    ENDS_WITH(kn_runner_options, partial_weights);
    ENDS_WITH(kn_scan_options, steps);
    ENDS_WITH(kn_split_options, inputs);
    ENDS_WITH(kn_vmap_options, samples);
    ENDS_WITH(kn_while_options, bound);
    // NOLINTEND(bugprone-sizeof-expression)
}

static void a_size_must_be_one_that_the_library_knows(void **state) {
    (void)state;
    kn_graph *g = small_graph();
    struct {
        kn_compile_options options;
        int64_t added;
    } later = {KN_COMPILE_DEFAULTS, 0};
    later.options.size = sizeof later;
    expect_error(kn_compile(g, &later.options, &why), KN_ERROR_INVALID, "built against a newer Kiln");
    const size_t wrong[] = {0, sizeof(size_t), sizeof(kn_compile_options) - 4, SIZE_MAX - 7};
    for (int i = 0; i < COUNT_OF(wrong); i++) {
        later.options.size = wrong[i];
        expect_error(kn_compile(g, &later.options, &why), KN_ERROR_INVALID, "must start from");
    }
    later.options = (kn_compile_options){offsetof(kn_compile_options, cpu), KN_REFERENCE, .cpu = "not read"};
    kn_program *program = kn_compile(g, &later.options, &why);
    EXPECT_OK(program);
    kn_program_free(program);

    kn_weights *set = kn_weights_new(0);
    expect_error(kn_checkpoint_save(set, NULL, &(kn_progress){.size = sizeof(kn_progress) + 8}, "c", &why),
                 KN_ERROR_INVALID, "built against a newer Kiln");
    kn_weights_free(set);
    kn_value y;
    kn_scan(g, NULL, NULL, &(kn_scan_options){.size = sizeof(kn_scan_options) + 8}, &y);
    expect_refusal(g, "built against a newer Kiln");
}

static void things_are_found_by_name(void **state) {
    (void)state;
    kn_graph *g = small_graph();
    kn_program *program = compile_as(g, REFERENCE, &why);
    assert_string_equal(kn_program_entry_name(program, 0), "run");
    assert_true(!kn_program_entry_name(program, 1) && !kn_program_entry_name(NULL, 0));
    assert_int_equal(kn_program_find(program, 0, KN_INPUTS, "b"), 1);
    assert_int_equal(kn_program_find(program, 0, KN_OUTPUTS, "scaled"), 1);
    assert_int_equal(kn_program_find(program, 0, KN_PARAMETERS, "w"), 0);
    assert_int_equal(kn_program_find(program, 0, KN_OUTPUTS, "b"), -1);
    assert_int_equal(kn_program_find(program, 1, KN_INPUTS, "b"), -1);
    assert_int_equal(kn_program_find(program, 0, KN_INPUTS, NULL), -1);
    kn_program_free(program);

    kn_push_scope(g, "cell");
    assert_string_equal(kn_name_of(kn_state("h", kn_scalar(g, 0))), "cell.h");
    assert_string_equal(kn_name_of(kn_graph_find(g, KN_INPUTS, "a")), "a");
    assert_true(!kn_name_of(kn_graph_find(g, KN_OUTPUTS, "sum")) && !kn_name_of(kn_scalar(g, 1)) && !kn_name_of(NULL));
    kn_graph_free(g);
}

static void an_entry_has_to_do_something(void **state) {
    (void)state;
    kn_graph *g = small_graph();
    expect_error(kn_compile_entries(1, &(kn_entry){"some", g, (const char *[]){"sum"}, 0}, NULL, &why),
                 KN_ERROR_INVALID, "entry \"some\" lists outputs, but its output_count is 0");
    const char *const generated[] = {"init", "Prepare", "status text"};
    for (int i = 0; i < COUNT_OF(generated); i++)
        expect_error(kn_export_entries(1, &(kn_entry){.name = generated[i], .graph = g}, "m.o", NULL, &why),
                     KN_ERROR_INVALID, "of its own; rename the entry");
    assert_int_equal(files_in("."), 0);
    kn_graph_free(g);

    g = kn_graph_new();
    kn_value total = kn_state("total", kn_exp(kn_scalar(g, 1)));
    expect_error(kn_compile(g, NULL, &why), KN_ERROR_INVALID, "has no output and no assignment");
    kn_add_assign(total, kn_scalar(g, 1));
    kn_runner_free(runner_for(g, REFERENCE, NULL, NULL));
}

static void a_layer_can_fail_the_graph(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_push_scope(g, "gate");
    kn_value refused = kn_fail(g, "100% odd");
    int line = __LINE__ - 1;
    kn_output("y", kn_add(kn_fail(g, "later"), refused));
    char wanted[128];
    snprintf(wanted, sizeof wanted, "test_interface.c:%d: fail in \"gate\": 100%% odd", line);
    expect_refusal(g, wanted);
    assert_null(kn_fail(NULL, "no graph"));
}

static void two_results(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = out[1] = in[0];
}

static void a_function_may_not_write_more_results_than_declared(void **state) {
    (void)state;
    for (int op = 0; op < 6; op++) {
        kn_graph *g = kn_graph_new();
        kn_value x = any_input(g, KN_F32, KN_SHAPE(1)), y;
        if (op == 0) kn_cond(x, two_results, two_results, NULL, 1, &x, 1, &y);
        if (op == 1) kn_checkpoint(g, two_results, NULL, 1, &x, 1, &y);
        if (op == 2) kn_custom_gradient(g, two_results, two_results, NULL, 1, &x, 1, &y);
        if (op == 3)
            kn_vmap(g, two_results, NULL, &(kn_vmap_options){sizeof(kn_vmap_options), 1, &x, NULL, 1, NULL, -1}, &y);
        if (op == 4) kn_scan(g, two_results, NULL, &(kn_scan_options){sizeof(kn_scan_options), 1, &x, .length = 2}, &y);
        if (op == 5)
            kn_while(g, two_results, two_results, NULL, &(kn_while_options){sizeof(kn_while_options), 1, &x, -1}, &y);
        expect_refusal(g, "the function set result 1, but was declared to have only 1");
    }
}

static kn_value plain_cross_entropy(kn_value p, kn_value target) { return kn_binary_cross_entropy(p, target, 0); }

static void a_loss_stretches_one_operand_at_most(void **state) {
    (void)state;
    kn_value (*const losses[])(kn_value, kn_value) = {kn_mse, kn_quadratic, kn_sigmoid_cross_entropy,
                                                      plain_cross_entropy};
    const kn_shape fitting[] = {KN_SCALAR, KN_SHAPE(3), KN_SHAPE(4, 1), KN_SHAPE(1, 1, 3), KN_SHAPE(2, 4, 3)};
    for (int i = 0; i < COUNT_OF(losses); i++) {
        kn_graph *g = kn_graph_new();
        for (int s = 0; s < COUNT_OF(fitting); s++)
            losses[i](any_input(g, KN_F32, KN_SHAPE(4, 3)), any_input(g, KN_F32, fitting[s]));
        EXPECT_OK(kn_graph_ok(g, &why));
        kn_value both[] = {any_input(g, KN_F32, KN_SHAPE(4, 1)), any_input(g, KN_F32, KN_SHAPE(4))};
        losses[i](both[i % 2], both[1 - i % 2]);
        expect_refusal(g, "would both be stretched");
    }
}

/* The scores are 0 and 4 * scale, and the values 0 and 1. */
static void attention_takes_a_scale_of_0_for_the_default(void **state) {
    (void)state;
    const double scales[] = {0, 1, NAN};
    for (int i = 0; i < COUNT_OF(scales); i++) {
        kn_graph *g = kn_graph_new();
        kn_value q = given(g, KN_F32, KN_SHAPE(1, 4), NUMBERS(1, 1, 1, 1));
        kn_value k = given(g, KN_F32, KN_SHAPE(2, 4), NUMBERS(0, 0, 0, 0, 1, 1, 1, 1));
        kn_attention_options options = {sizeof options, .scale = scales[i]};
        kn_value y = kn_attention(q, k, given(g, KN_F32, KN_SHAPE(2, 1), NUMBERS(0, 1)), &options);
        if (isnan(scales[i]))
            expect_refusal(g, "the scale must be finite");
        else
            expect_values(y, 1e-6, NUMBERS(1 / (1 + exp(i ? -4 : -2))));
    }
}

static void the_version_is_that_of_the_headers(void **state) {
    (void)state;
    char wanted[32];
    snprintf(wanted, sizeof wanted, "%d.%d.%d", KN_VERSION_MAJOR, KN_VERSION_MINOR, KN_VERSION_PATCH);
    assert_string_equal(kn_version(), wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_null_handle_keeps_an_earlier_failure),
        cmocka_unit_test(no_sized_struct_ends_in_padding),
        cmocka_unit_test(a_size_must_be_one_that_the_library_knows),
        cmocka_unit_test(things_are_found_by_name),
        cmocka_unit_test(an_entry_has_to_do_something),
        cmocka_unit_test(a_layer_can_fail_the_graph),
        cmocka_unit_test(a_function_may_not_write_more_results_than_declared),
        cmocka_unit_test(a_loss_stretches_one_operand_at_most),
        cmocka_unit_test(attention_takes_a_scale_of_0_for_the_default),
        cmocka_unit_test(the_version_is_that_of_the_headers),
    };
    return RUN_IN_SCRATCH(tests);
}
