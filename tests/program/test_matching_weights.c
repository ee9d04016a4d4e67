/* Which sets a runner and an export take, and which they refuse as another model's or as incomplete. */
#include "tests/files/scratch.h"

#define NAMED(name, value) ((kn_tensor){name, KN_F32, {0, {0}}, (float[]){value}})
#define TENSORS(...) (int)(sizeof((kn_tensor[]){__VA_ARGS__}) / sizeof(kn_tensor)), ((kn_tensor[]){__VA_ARGS__})

static void put_into(kn_weights *set, int count, const kn_tensor *list) {
    for (int i = 0; i < count; i++) EXPECT_OK(kn_weights_set(set, &list[i], &why));
}

static void load_into(kn_weights *set, int count, const kn_tensor *list) {
    EXPECT_OK(kn_tensors_save(count, list, "w.safetensors", &why) && kn_weights_load(set, "w.safetensors", &why));
}

/* y = body + head, which start from 1 and 10. Training adds 1 to the head. */
static kn_graph *model(bool trains) {
    kn_graph *g = kn_graph_new();
    kn_value body = kn_parameter("body", kn_full(g, KN_F32, (kn_shape){0}, 1));
    kn_value head = kn_parameter("head", kn_full(g, KN_F32, (kn_shape){0}, 10));
    kn_output("y", kn_add(body, head));
    if (trains) kn_assign(head, kn_affine(head, 1, 1));
    return g;
}

static kn_graph *stored_model(bool trains, float body, float head) {
    kn_graph *g = model(trains);
    kn_weights *values = kn_weights_new(0);
    put_into(values, TENSORS(NAMED("body", body), NAMED("head", head)));
    EXPECT_OK(kn_graph_set_weights(g, values, &why));
    kn_weights_free(values);
    return g;
}

/* Frees the graph. NULL if the set is refused. */
static kn_runner *start(kn_graph *g, kn_weights *set, bool partial) {
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.partial_weights = partial;
    kn_program *program = compile_as(g, REFERENCE, &why);
    kn_runner *runner = kn_runner_new_with(program, set, &options, &why);
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}

static bool run(kn_runner *runner, float *y) { return kn_run(runner, NULL, (void *[]){y}, &why); }

/* Frees the runner. */
static void expect_result(kn_runner *runner, float want) {
    float y;
    EXPECT_OK(run(runner, &y));
    assert_float_equal(y, want, 0);
    kn_runner_free(runner);
}

static void unused_tensors_beside_missing_ones_are_refused(void **unused) {
    (void)unused;
    const char *both_sides = "\"head\" (f32[]) is missing from the weights, and nothing uses their \"haed\"";
    kn_weights *set = kn_weights_new(0);
    put_into(set, TENSORS(NAMED("body", 2), NAMED("haed", 20)));
    expect_error(start(model(false), set, false), KN_ERROR_INVALID, both_sides);
    expect_error(start(model(true), set, false), KN_ERROR_INVALID, both_sides);
    expect_error(start(stored_model(false, 3, 30), set, false), KN_ERROR_INVALID, both_sides);
    assert_int_equal(kn_weights_count(set), 2);

    kn_graph *g = stored_model(false, 3, 30);
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.weights = set;
    options.embed_weights = true;
    expect_error(kn_export(g, "net.o", &options, &why), KN_ERROR_INVALID, both_sides);
    options.partial_weights = true;
    EXPECT_OK(kn_export(g, "net.o", &options, &why));

    expect_result(start(g, set, true), 32);
    expect_result(start(model(false), set, false), 32); /* nothing is missing now */
    kn_weights_free(set);
}

static void part_of_a_file_needs_training_or_the_option(void **unused) {
    (void)unused;
    kn_weights *set = kn_weights_new(0);
    load_into(set, TENSORS(NAMED("body", 2)));
    expect_error(start(model(false), set, false), KN_ERROR_INVALID, "missing \"head\", and the program trains nothing");
    expect_error(start(stored_model(true, 3, 30), set, false), KN_ERROR_INVALID, "old and new values would be mixed");
    expect_result(start(model(true), set, false), 12);
    expect_result(start(model(false), set, false), 13);
    kn_weights_free(set);

    set = kn_weights_new(0);
    put_into(set, TENSORS(NAMED("body", 2)));
    expect_result(start(model(false), set, false), 12);
    kn_weights_free(set);
}

static void a_new_head_needs_all_shards_of_the_body(void **unused) {
    (void)unused;
    const char *const paths[] = {"net-00001-of-00002.safetensors", "net-00002-of-00002.safetensors"};
    EXPECT_OK(kn_tensors_save(TENSORS(NAMED("body", 2)), paths[0], &why) && kn_tensors_save(0, NULL, paths[1], &why));
    kn_weights *set = kn_weights_new(0);
    EXPECT_OK(kn_weights_load(set, paths[0], &why));
    expect_error(start(model(true), set, false), KN_ERROR_INVALID, "only 1 of 2 shards");
    EXPECT_OK(kn_weights_load(set, paths[1], &why));
    expect_result(start(model(true), set, false), 12);
    kn_weights_free(set);
}

static void tensors_that_arrive_later_are_judged_by_the_next_run(void **unused) {
    (void)unused;
    float y;
    kn_runner *runner = start(model(false), NULL, false);
    load_into(kn_runner_weights(runner), TENSORS(NAMED("body", 2)));
    expect_error(run(runner, &y), KN_ERROR_INVALID, "missing \"head\"");
    load_into(kn_runner_weights(runner), TENSORS(NAMED("head", 20), NAMED("spare", 0)));
    expect_result(runner, 22);

    runner = start(model(false), NULL, false);
    put_into(kn_runner_weights(runner), TENSORS(NAMED("module.body", 2), NAMED("module.head", 20)));
    for (int i = 0; i < 2; i++)
        expect_error(run(runner, &y), KN_ERROR_INVALID,
                     "like 1 more, and nothing uses their \"module.body\", \"module.head\"");
    kn_runner_free(runner);
}

static void runners_share_a_set_only_if_their_graphs_agree(void **unused) {
    (void)unused;
    kn_weights *set = kn_weights_new(0);
    expect_result(start(stored_model(true, 2, 20), set, false), 22);
    expect_result(start(stored_model(false, 2, 20), set, false), 23); /* the same model, as it has been trained */
    expect_result(start(stored_model(false, 2, 21), set, false), 23); /* a graph that was saved since */
    expect_error(start(stored_model(false, 5, 20), set, true), KN_ERROR_INVALID, "its own values for \"body\"");
    kn_weights_free(set);

    set = kn_weights_new(0);
    expect_result(start(model(false), set, false), 11);
    expect_error(start(stored_model(false, 2, 20), set, false), KN_ERROR_INVALID, "its own values for \"body\"");
    kn_weights_free(set);
}

static void entries_and_calls_do_not_take_each_others_values(void **unused) {
    (void)unused;
    kn_graph *first = stored_model(false, 2, 20), *twin = stored_model(false, 2, 20),
             *other = stored_model(false, 2, 50);
    const kn_entry entries[] = {
        {.name = "a", .graph = first}, {.name = "b", .graph = twin}, {.name = "c", .graph = other}};
    kn_program *program = kn_compile_entries(2, entries, NULL, &why);
    EXPECT_OK(program);
    kn_program_free(program);
    expect_error(kn_compile_entries(3, entries, NULL, &why), KN_ERROR_INVALID, "other values for \"head\"");

    kn_graph *g = kn_graph_new();
    kn_value sum = kn_add(kn_call(g, first, 0, NULL, NULL), kn_call(g, twin, 0, NULL, NULL));
    kn_push_scope(g, "other");
    kn_output("y", kn_add(sum, kn_call(g, other, 0, NULL, NULL)));
    expect_result(start(g, NULL, false), 96);

    g = kn_graph_new();
    kn_call(g, first, 0, NULL, NULL);
    kn_call(g, other, 0, NULL, NULL);
    expect_refusal(g, "other values for \"head\"");
    for (int i = 0; i < COUNT_OF(entries); i++) kn_graph_free((kn_graph *)entries[i].graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(unused_tensors_beside_missing_ones_are_refused),
                                       cmocka_unit_test(part_of_a_file_needs_training_or_the_option),
                                       cmocka_unit_test(a_new_head_needs_all_shards_of_the_body),
                                       cmocka_unit_test(tensors_that_arrive_later_are_judged_by_the_next_run),
                                       cmocka_unit_test(runners_share_a_set_only_if_their_graphs_agree),
                                       cmocka_unit_test(entries_and_calls_do_not_take_each_others_values)};
    return RUN_IN_SCRATCH(tests);
}
