/* Eight threads use Kiln at once, and each gets what one alone would. `./dev test --threads` runs this under TSan. */
#include "tests/embedding/workloads.h"
#include "tests/files/scratch.h"

enum { THREADS = 8 };

typedef bool (*job)(void *shared, uint64_t *digest, kn_error *error);

typedef struct worker {
    pthread_t thread;
    pthread_barrier_t *start;
    job run;
    void *shared;
    bool ok;
    uint64_t digest;
    kn_error error;
} worker;

static void *work(void *argument) {
    worker *w = argument;
    pthread_barrier_wait(w->start);
    w->ok = w->run(w->shared, &w->digest, &w->error);
    return NULL;
}

/* The threads go first, so that they also race for whatever is set up on first use. */
static void expect_agreement(job run, void *shared) {
    static worker workers[THREADS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    for (worker *w = workers; w < workers + THREADS; w++) {
        *w = (worker){.start = &start, .run = run, .shared = shared};
        assert_int_equal(pthread_create(&w->thread, NULL, work, w), 0);
    }
    for (worker *w = workers; w < workers + THREADS; w++) pthread_join(w->thread, NULL);
    pthread_barrier_destroy(&start);
    uint64_t alone = 0;
    EXPECT_OK(run(shared, &alone, &why));
    for (worker *w = workers; w < workers + THREADS; w++) {
        if (!w->ok) fail_msg("%s", w->error.message);
        assert_int_equal(w->digest, alone);
    }
}

static bool build_and_run(void *options, uint64_t *digest, kn_error *error) {
    kn_graph *g = wide_layers();
    bool ok = digest_graph(digest, g, options, error);
    kn_graph_free(g);
    return ok;
}

static void with_graphs_of_their_own_on_the_pool_and_openblas(void **state) {
    (void)state;
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.matmul = KN_MATMUL_BLAS;
    expect_agreement(build_and_run, &options);
}

static void with_one_cache(void **state) {
    (void)state;
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cache = true;
    options.cache_folder = "cache/of/all";
    for (int hits = 0; hits < 2; hits++) expect_agreement(build_and_run, &options);
    assert_int_equal(files_in(options.cache_folder), 1);
}

static bool count_tap(const kn_tensor *value, void *digest) {
    digest_bytes(digest, value->data, tensor_bytes(value));
    return true;
}

static bool read_graph(void *g, uint64_t *digest, kn_error *error) {
    kn_compile_options options = KN_COMPILE_DEFAULTS, reference = options;
    options.profile = true;
    options.tap = count_tap;
    options.tap_context = digest;
    reference.mode = KN_REFERENCE;
    kn_graph *resized = kn_graph_with_batch(g, 6, 0, NULL, error), *caller = kn_graph_new();
    kn_value inputs[] = {kn_input(caller, "x", KN_F32, KN_SHAPE(4, 1, 4, 4)),
                         kn_input(caller, "y", KN_I32, KN_SHAPE(4))};
    kn_value loss = kn_call(caller, g, COUNT_OF(inputs), inputs, NULL);
    kn_sgd(kn_output("loss", loss), kn_scalar(caller, 0.5), NULL);
    bool ok = resized && digest_graph(digest, g, &options, error) && digest_graph(digest, caller, &reference, error) &&
              digest_text(digest, kn_graph_text(g, error)) &&
              digest_text(digest, kn_show(g, KN_STAGE_DOT, NULL, error)) && kn_graph_save(g, "shared.kiln", error);
    kn_graph_free(resized);
    kn_graph_free(caller);
    return ok;
}

static bool export(void *g, uint64_t *digest, kn_error *error) {
    (void)digest;
    return kn_export(g, "shared.o", NULL, error);
}

static void with_one_graph(void **state) {
    (void)state;
    kn_graph *g = classifier(false);
    kn_output("tapped", kn_tap(kn_graph_find(g, KN_OUTPUTS, "loss"), "loss"));
    expect_agreement(read_graph, g);
    kn_graph_free(g);
    expect_agreement(export, g = tiny_model(1));
    kn_graph_free(g);
}

typedef struct served {
    kn_program *programs[2];
    kn_weights *weights;
} served;

static bool serve(void *shared, uint64_t *digest, kn_error *error) {
    const served *s = shared;
    bool ok = true;
    for (int i = 0; ok && i < 6; i++) ok = digest_program(digest, s->programs[i % 2], s->weights, error);
    return ok;
}

static void with_programs_and_weights_in_common(void **state) {
    (void)state;
    kn_graph *wide = wide_layers(), *stateful = classifier(true);
    served s = {{compile_as(wide, (setting){.matmul = KN_MATMUL_GENERATED}, &why), compile_as(stateful, FUSED, &why)},
                kn_weights_new(3)};
    EXPECT_OK(s.programs[0] && s.programs[1]);
    expect_agreement(serve, &s);
    for (int i = 0; i < 2; i++) kn_program_free(s.programs[i]);
    kn_weights_free(s.weights);
    kn_graph_free(wide);
    kn_graph_free(stateful);
}

/* Each of the programs brings a parameter that the set lacks, while others are already running on it. */
static bool add_and_interpret(void *weights, uint64_t *digest, kn_error *error) {
    static atomic_int serial;
    bool ok = true;
    for (int i = 0; ok && i < 20; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", serial++);
        kn_graph *g = kn_graph_new();
        kn_output("y", kn_neg(kn_parameter(name, kn_ones(g, KN_F32, KN_SCALAR))));
        kn_program *program = compile_as(g, REFERENCE, error);
        ok = digest_program(digest, program, weights, error);
        kn_program_free(program);
        kn_graph_free(g);
    }
    return ok;
}

static void with_a_set_that_grows(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_new(0);
    expect_agreement(add_and_interpret, weights);
    kn_weights_free(weights);
}

static bool import_and_train(void *model, uint64_t *digest, kn_error *error) {
    kn_onnx_options options = KN_ONNX_DEFAULTS;
    options.input_count = 1;
    options.inputs = &(kn_tensor){"x", KN_F32, KN_SHAPE(2, 3), NULL};
    kn_graph *g = kn_onnx_import(model, &options, error);
    bool ok = g && digest_graph(digest, g, NULL, error);
    if (ok) kn_sgd(kn_sum(kn_graph_find(g, KN_OUTPUTS, "y")), kn_scalar(g, 0.5), NULL);
    ok = ok && digest_graph(digest, g, NULL, error) && kn_onnx_save(model, NULL, "shared.onnx", error);
    kn_graph_free(g);
    return ok;
}

static bool import(void *model, uint64_t *digest, kn_error *error) {
    kn_graph *g = kn_onnx_import(model, NULL, error);
    bool ok = g && digest_text(digest, kn_graph_text(g, error));
    kn_graph_free(g);
    return ok;
}

static void with_one_onnx_model(void **state) {
    (void)state;
    const char *const paths[] = {MODELS_DIR "network/model.onnx", MODELS_DIR "opset_11/model.onnx"};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        kn_onnx *model = kn_onnx_open(paths[i], &why);
        EXPECT_OK(model);
        expect_agreement(i ? import : import_and_train, model);
        kn_onnx_free(model);
    }
}

static bool save_and_load(void *weights, uint64_t *digest, kn_error *error) {
    kn_weights *loaded = kn_weights_new(0);
    bool ok = kn_checkpoint_save(weights, NULL, NULL, "shared.safetensors", error) &&
              kn_checkpoint_load(loaded, NULL, NULL, "shared.safetensors", error);
    digest_set(digest, loaded);
    kn_weights_free(loaded);
    return ok;
}

static void with_one_tensor_file(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(weights, &(kn_tensor){"w", KN_F32, KN_SHAPE(2), (float[]){1, 2}}, &why));
    expect_agreement(save_and_load, weights);
    kn_weights_free(weights);
}

static bool use_session(void *session, uint64_t *digest, kn_error *error) {
    return digest_session(digest, session, error);
}

/* With room for one program, threads evict what others are running. */
static void with_one_session(void **state) {
    (void)state;
    kn_session_options options = KN_SESSION_DEFAULTS;
    for (options.most_programs = 1; options.most_programs <= 3; options.most_programs += 2) {
        kn_session *session = kn_session_open(SESSION_MODELS_DIR "projected.onnx", &options, &why);
        expect_agreement(use_session, session);
        assert_in_range(kn_session_programs(session), 1, options.most_programs);
        if (options.most_programs == 3) assert_in_range(kn_session_compilations(session), 1, 3);
        kn_session_free(session);
    }
}

/* The guarded allocator's counters would order the threads, and hide races from the sanitizer. */
static int set_up(void **state) {
    int status = enter_scratch(state);
    kn_set_allocator(NULL);
    return status;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(with_graphs_of_their_own_on_the_pool_and_openblas),
                                       cmocka_unit_test(with_one_cache),
                                       cmocka_unit_test(with_one_graph),
                                       cmocka_unit_test(with_programs_and_weights_in_common),
                                       cmocka_unit_test(with_a_set_that_grows),
                                       cmocka_unit_test(with_one_onnx_model),
                                       cmocka_unit_test(with_one_session),
                                       cmocka_unit_test(with_one_tensor_file)};
    return cmocka_run_group_tests(tests, set_up, leave_scratch);
}
