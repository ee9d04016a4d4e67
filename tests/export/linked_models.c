/* Seven exported models in one program, used through their headers and compared with the JIT. */
#include "cell.h"
#include "counter.h"
#include "frozen.h"
#include "mlp.h"
#include "outside.h"
#include "seeded.h"
#include "wide.h"

#include "runtime/memory.h"
#include "tests/export/blocks.h"
#include "tests/export/models.h"
#include "tests/export/scratch.h"
#include <pthread.h>

/* Frees the graph. */
static kn_runner *jit_of(kn_graph *g, kn_weights *weights) {
    kn_program *program = kn_compile(g, NULL, NULL);
    kn_runner *runner = kn_runner_new(program, weights, NULL);
    assert_non_null(runner);
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}

static void entries_share_weights_and_resume_from_files(void **state) {
    (void)state;
    float x[MLP_TRAIN_X_COUNT], loss, want, logits[2][MLP_PREDICT_LOGITS_COUNT];
    int32_t labels[MLP_TRAIN_LABELS_COUNT] = {1, 2, 3};
    fill(x, MLP_TRAIN_X_COUNT);
    kn_weights *weights = kn_weights_new(UINT64_MAX - 8);
    kn_runner *trainer = jit_of(small_mlp_step(), weights);
    mlp_instance m = mlp_instance_in(memory_alloc(MLP_TOTAL_BYTES(1)), NULL);
    assert_int_equal(mlp_init(&m, UINT64_MAX - 8), 0);
    for (int step = 0; step < 6; step++) {
        assert_int_equal(mlp_train(&m, x, labels, &loss), 0);
        assert_true(kn_run(trainer, (const void *[]){x, labels}, (void *[]){&want}, NULL));
        assert_memory_equal(&loss, &want, sizeof loss);
        if (step != 2) continue;
        assert_true(kn_block_save(m.weights, mlp_weight_table, "w.safetensors", NULL));
        assert_true(kn_block_save(m.state, mlp_state_table, "s.safetensors", NULL));
        memset(m.weights, 0xff, MLP_TOTAL_BYTES(1));
        assert_true(kn_block_load(m.weights, mlp_weight_table, "w.safetensors", NULL));
        assert_true(kn_block_load(m.state, mlp_state_table, "s.safetensors", NULL));
        assert_int_equal(mlp_prepare(&m), 0);
    }
    expect_block_holds(m.weights, mlp_weight_table, weights);
    expect_block_holds(m.state, mlp_state_table, kn_runner_state(trainer));

    kn_weights *copied = kn_weights_new(0);
    assert_true(kn_block_to_weights(m.weights, mlp_weight_table, copied, NULL));
    kn_runner *predictor = jit_of(kn_graph_of(kn_output("logits", small_mlp(kn_graph_new(), 1))), copied);
    assert_true(kn_run(predictor, (const void *[]){x}, (void *[]){logits[0]}, NULL));
    assert_int_equal(mlp_predict(&m, x, logits[1]), 0);
    for (size_t i = 0; i < MLP_PREDICT_LOGITS_COUNT; i++) assert_float_equal(logits[0][i], logits[1][i], 1e-6);
    kn_runner_free(predictor);
    kn_runner_free(trainer);
    kn_weights_free(copied);
    kn_weights_free(weights);
    kn_free(m.weights);
}

enum { CELL_STEPS = 2000, CELLS = 3 };
static float cell_input[CELL_RUN_X_COUNT];

typedef struct cell_job {
    cell_instance instance;
    float y[CELL_RUN_Y_COUNT];
    int status;
} cell_job;

static void *run_cell(void *argument) {
    cell_job *job = argument;
    job->status = cell_init_state(&job->instance, 5);
    for (int step = 0; step < CELL_STEPS; step++) job->status |= cell_run(&job->instance, cell_input, job->y);
    return NULL;
}

static void instances_share_loaded_or_embedded_weights(void **state) {
    (void)state;
    float want[CELL_RUN_Y_COUNT], y[FROZEN_RUN_Y_COUNT];
    fill(cell_input, CELL_RUN_X_COUNT);
    kn_weights *weights = kn_weights_new(5);
    kn_runner *runner = jit_of(recurrent_cell(), weights);
    frozen_instance frozen = frozen_instance_in(memory_alloc(FROZEN_TOTAL_BYTES(1)), NULL);
    void *memory = frozen.weights;
    frozen.weights = NULL;
    assert_int_equal(FROZEN_WEIGHTS_BYTES, 0);
    assert_int_equal(frozen_init(&frozen, 5), 0);
    for (int step = 0; step < CELL_STEPS; step++) {
        assert_true(kn_run(runner, (const void *[]){cell_input}, (void *[]){want}, NULL));
        assert_int_equal(frozen_run(&frozen, cell_input, y), 0);
    }
    assert_memory_equal(y, want, sizeof y);

    cell_instance shared = cell_instance_in(memory_alloc(CELL_TOTAL_BYTES(1)), NULL);
    assert_true(kn_block_load(shared.weights, cell_weight_table, MODEL_DIR "/cell.safetensors", NULL));
    assert_int_equal(cell_prepare(&shared), 0);
    cell_job jobs[CELLS];
    pthread_t threads[CELLS];
    for (int i = 0; i < CELLS; i++) {
        jobs[i].instance = (cell_instance){shared.weights, memory_alloc(CELL_STATE_BYTES), shared.prepared,
                                           memory_alloc(CELL_WORKSPACE_BYTES(1)), NULL};
        assert_int_equal(pthread_create(&threads[i], NULL, run_cell, &jobs[i]), 0);
    }
    for (int i = 0; i < CELLS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL) | jobs[i].status, 0);
        assert_memory_equal(jobs[i].y, want, sizeof want);
        kn_free(jobs[i].instance.state);
        kn_free(jobs[i].instance.workspace);
    }
    kn_free(shared.weights);
    kn_free(memory);
    kn_runner_free(runner);
    kn_weights_free(weights);
}

static void values_that_came_with_the_graph(void **state) {
    (void)state;
    float y[COUNTER_RUN_Y_COUNT];
    kn_error error;
    counter_instance m = counter_instance_in(memory_alloc(COUNTER_TOTAL_BYTES(1)), NULL);
    assert_true(kn_block_load(m.weights, counter_weight_table, MODEL_DIR "/counter.safetensors", NULL));
    assert_false(kn_block_load(m.weights, counter_weight_table, MODEL_DIR "/cell.safetensors", &error));
    assert_non_null(strstr(error.message, "\"step\" is missing"));
    assert_false(kn_block_load(m.weights, counter_weight_table, "none.safetensors", &error));
    assert_int_equal(error.status, KN_ERROR_IO);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(counter_init_state(&m, 0) || counter_prepare(&m) || counter_run(&m, y) || counter_run(&m, y),
                         0);
        assert_true(y[0] == 12 && y[1] == 24);
    }
    kn_free(m.weights);
}

static void a_misshapen_tensor_leaves_the_block_alone(void **state) {
    (void)state;
    const kn_slot table[] = {{"a", "f32", 1, {1}, 0, 4}, {"b", "f32", 1, {2}, 4, 8}, {0}};
    float block[3] = {7, 8, 9};
    kn_error error;
    kn_weights *set = kn_weights_new(0);
    assert_true(kn_weights_set(set, &(kn_tensor){"a", KN_F64, KN_SHAPE(1), (double[]){1}}, NULL));
    assert_true(kn_weights_set(set, &(kn_tensor){"b", KN_F32, KN_SHAPE(3), block}, NULL));
    assert_false(kn_block_from_weights(block, table, set, &error));
    assert_true(strstr(error.message, "\"b\"") && block[0] == 7);
    assert_false(kn_block_from_weights(NULL, table, set, NULL) || kn_block_from_weights(block, NULL, set, NULL));
    assert_false(kn_block_from_weights(block, (kn_slot[]){{"a", "f33", 1, {1}, 0, 4}, {0}}, set, NULL));
    assert_true(kn_weights_set(set, &(kn_tensor){"b", KN_I8, KN_SHAPE(2), (int8_t[]){-2, 3}}, NULL));
    assert_true(kn_block_from_weights(block, table, set, NULL) && block[0] == 1 && block[1] == -2 && block[2] == 3);
    kn_weights_free(set);
}

static void run_backwards(const kn_parallel *self, kn_task task, void *data, size_t count) {
    *(size_t *)self->context += count;
    while (count--) task(data, count, count % self->workers);
}

static void threads_are_optional(void **state) {
    (void)state;
    static float x[WIDE_RUN_X_COUNT], y[3][WIDE_RUN_Y_COUNT];
    size_t tasks = 0;
    const kn_parallel own = {run_backwards, &tasks, 5}, pool = kn_thread_pool(2), *ways[] = {NULL, &own, &pool};
    fill(x, WIDE_RUN_X_COUNT);
    for (int i = 0; i < 3; i++) {
        wide_instance m = wide_instance_in(memory_alloc(WIDE_TOTAL_BYTES(ways[i] ? ways[i]->workers : 1)), ways[i]);
        assert_int_equal(wide_init(&m, 0) || wide_run(&m, x, y[i]), 0);
        assert_memory_equal(y[i], y[0], sizeof y[0]);
        kn_free(m.weights);
    }
    assert_true(tasks > 1);
    seeded_instance m = seeded_instance_in(memory_alloc(SEEDED_TOTAL_BYTES(1)), NULL); /* embeds those of seed 0 */
    assert_int_equal(seeded_init(&m, 99) || seeded_run(&m, x, y[1]), 0);
    for (size_t i = 0; i < WIDE_RUN_Y_COUNT; i++) assert_float_equal(y[1][i], y[0][i], 1e-7);
    kn_free(m.weights);
}

int halve(const void *const *inputs, void *const *outputs, void *context) {
    assert_null(context);
    const float *x = inputs[0];
    for (int i = 0; i < 3; i++) ((float *)outputs[0])[i] = x[i] / 2;
    return x[0] < 0;
}

static void failures_have_statuses_and_messages(void **state) {
    (void)state;
    const float x[3] = {2, -4, 6};
    float y[3];
    outside_instance m = outside_instance_in(memory_alloc(OUTSIDE_TOTAL_BYTES(1)), NULL), bad = m;
    assert_int_equal(outside_init(&m, 0), 0);
    const char *message = outside_status_text(outside_run(&m, x, (int32_t[]){0, 1, 3}, y));
    assert_true(strstr(message, "models.h:") && strstr(message, "gather: an index is out of range"));
    assert_non_null(strstr(outside_status_text(outside_run(&m, x, (int32_t[]){1, 1, 1}, y)), "extern function failed"));
    const int32_t order[3] = {2, 1, 0};
    assert_int_equal(outside_run(&m, x, order, y), 0);
    assert_true(y[0] == 4 && y[1] == -1 && y[2] == 2);

    assert_true(outside_run(&m, NULL, order, y) == OUTSIDE_NULL_BUFFER);
    assert_true(outside_run(&m, x, order, NULL) == OUTSIDE_NULL_BUFFER);
    assert_true(outside_run_indexed(&m, NULL, NULL) == OUTSIDE_NULL_BUFFER);
    assert_true(outside_run(NULL, x, order, y) == OUTSIDE_BAD_BLOCK);
    bad.workspace = (char *)m.workspace + 16;
    assert_true(outside_run(&bad, x, order, y) == OUTSIDE_BAD_BLOCK);
    mlp_instance none = mlp_instance_in(NULL, NULL); /* as after a failed allocation */
    assert_true(mlp_init(&none, 0) == MLP_BAD_BLOCK);
    kn_free(m.weights);
}

static void memory_that_was_not_set_up_is_refused(void **state) {
    (void)state;
    float y[CELL_RUN_Y_COUNT], want[CELL_RUN_Y_COUNT];
    cell_instance m = cell_instance_in(memory_alloc(CELL_TOTAL_BYTES(1)), NULL);
    assert_true(kn_block_load(m.weights, cell_weight_table, MODEL_DIR "/cell.safetensors", NULL));
    assert_int_equal(cell_init_state(&m, 0) || cell_prepare(&m) || cell_run(&m, cell_input, want), 0);

    for (int garbage = 0; garbage < 256; garbage += 85) {
        memset(m.weights, garbage, CELL_TOTAL_BYTES(1));
        assert_true(cell_run(&m, cell_input, y) == CELL_NOT_PREPARED);
        assert_true(kn_block_load(m.weights, cell_weight_table, MODEL_DIR "/cell.safetensors", NULL));
        assert_true(cell_run(&m, cell_input, y) == CELL_NOT_PREPARED);
        assert_int_equal(cell_prepare(&m), 0);
        assert_true(cell_run(&m, cell_input, y) == CELL_NO_STATE);
        assert_int_equal(cell_init_state(&m, 0) || cell_run(&m, cell_input, y), 0);
        assert_memory_equal(y, want, sizeof y);
    }
    assert_non_null(strstr(cell_status_text(CELL_NOT_PREPARED), "cell_prepare"));
    kn_free(m.weights);
}

static void new_weights_have_to_be_prepared(void **state) {
    (void)state;
    static float x[WIDE_RUN_X_COUNT], y[WIDE_RUN_Y_COUNT];
    wide_instance m = wide_instance_in(memory_alloc(WIDE_TOTAL_BYTES(1)), NULL);
    assert_int_equal(wide_init(&m, 0) || wide_run(&m, x, y) || wide_init_weights(&m, 0), 0);
    assert_true(wide_run(&m, x, y) == WIDE_NOT_PREPARED);

    assert_true(kn_block_save(m.weights, wide_weight_table, "wide.safetensors", NULL));
    for (int round = 0; round < 2; round++) {
        assert_int_equal(wide_prepare(&m) || wide_run(&m, x, y), 0);
        assert_true(kn_block_load(m.weights, wide_weight_table, "wide.safetensors", NULL));
        assert_true(wide_run(&m, x, y) == WIDE_NOT_PREPARED);
    }

    memset(m.weights, 0, WIDE_WEIGHTS_BYTES); /* weights that the user writes have no stamp */
    assert_int_equal(wide_prepare(&m) || wide_run(&m, x, y), 0);
    assert_float_equal(y[0], 1.0 / 256, 0);
    kn_free(m.weights);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(entries_share_weights_and_resume_from_files),
                                       cmocka_unit_test(instances_share_loaded_or_embedded_weights),
                                       cmocka_unit_test(values_that_came_with_the_graph),
                                       cmocka_unit_test(a_misshapen_tensor_leaves_the_block_alone),
                                       cmocka_unit_test(memory_that_was_not_set_up_is_refused),
                                       cmocka_unit_test(new_weights_have_to_be_prepared),
                                       cmocka_unit_test(threads_are_optional),
                                       cmocka_unit_test(failures_have_statuses_and_messages)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
