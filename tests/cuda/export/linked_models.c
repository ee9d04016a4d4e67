/* Seven models that were exported for CUDA, in one program, on the emulated driver. They are compared with the JIT. */
#include "runtime/memory.h"
#define KN_CUDA_ZEROED(bytes) memory_zeroed(bytes) /* so that these allocations are counted, and can fail */
#define KN_CUDA_FREE(memory) kn_free(memory)

#include "cell.h"
#include "counter.h"
#include "frozen.h"
#include "mlp.h"
#include "outside.h"
#include "rows.h"
#include "wide.h"

#include "tests/cuda/emulator/control.h"
#include "tests/cuda/export/models.h"
#include "tests/export/blocks.h"
#include "tests/export/scratch.h"

/* Frees the graph. */
static kn_runner *jit_of(kn_graph *g, kn_matmul_choice matmul, kn_weights *weights) {
    kn_compile_options options = for_cuda(matmul);
    kn_program *program = kn_compile(g, &options, NULL);
    kn_runner *runner = kn_runner_new(program, weights, NULL);
    assert_non_null(runner);
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}

static void resume_from_files(mlp_instance *m) {
    kn_error error;
    assert_false(kn_block_save(m->weights, mlp_weight_table, "w.safetensors", &error));
    assert_non_null(strstr(error.message, "_fetch"));
    assert_false(kn_block_save(m->state, mlp_state_table, "s.safetensors", NULL));
    assert_true(mlp_prepare(m) == MLP_NOT_FETCHED);

    assert_int_equal(mlp_fetch(m), 0);
    assert_true(kn_block_save(m->weights, mlp_weight_table, "w.safetensors", NULL));
    assert_true(kn_block_save(m->state, mlp_state_table, "s.safetensors", NULL));
    mlp_release(m);
    memset(m->weights, 0xff, MLP_TOTAL_BYTES(1));

    assert_true(kn_block_load(m->weights, mlp_weight_table, "w.safetensors", NULL));
    assert_true(kn_block_load(m->state, mlp_state_table, "s.safetensors", NULL));
    assert_int_equal(mlp_prepare(m), 0);
}

static void training_gives_the_jits_bits_and_resumes_from_files(void **state) {
    (void)state;
    float x[MLP_TRAIN_X_COUNT], loss, want, logits[2][MLP_PREDICT_LOGITS_COUNT];
    int32_t labels[MLP_TRAIN_LABELS_COUNT] = {1, 2, 3};
    fill(x, MLP_TRAIN_X_COUNT);
    kn_weights *weights = kn_weights_new(UINT64_MAX - 8);
    kn_runner *trainer = jit_of(small_mlp_step(), KN_MATMUL_GENERATED, weights);
    mlp_instance m = mlp_instance_in(memory_alloc(MLP_TOTAL_BYTES(1)), NULL);
    assert_int_equal(mlp_init(&m, UINT64_MAX - 8), 0);

    for (int step = 0; step < 7; step++) {
        assert_int_equal(mlp_train(&m, x, labels, &loss), 0);
        assert_true(kn_run(trainer, (const void *[]){x, labels}, (void *[]){&want}, NULL));
        assert_memory_equal(&loss, &want, sizeof loss);
        if (step == 2) resume_from_files(&m);
        if (step == 4) assert_int_equal(mlp_fetch(&m), 0);
    }
    assert_int_equal(mlp_predict(&m, x, logits[0]), 0);
    assert_int_equal(mlp_fetch(&m), 0);
    expect_block_holds(m.weights, mlp_weight_table, weights);
    expect_block_holds(m.state, mlp_state_table, kn_runner_state(trainer));

    kn_runner *predictor =
        jit_of(kn_graph_of(kn_output("logits", small_mlp(kn_graph_new(), 1))), KN_MATMUL_GENERATED, weights);
    assert_true(kn_run(predictor, (const void *[]){x}, (void *[]){logits[1]}, NULL));
    for (size_t i = 0; i < MLP_PREDICT_LOGITS_COUNT; i++) assert_float_equal(logits[0][i], logits[1][i], 1e-6);
    kn_runner_free(predictor);
    kn_runner_free(trainer);
    kn_weights_free(weights);
    mlp_release(&m);
    kn_free(m.weights);
}

static void instances_have_their_own_state_which_stays_on_the_gpu(void **state) {
    (void)state;
    float x[CELL_RUN_X_COUNT], want[CELL_RUN_Y_COUNT], y[CELL_RUN_Y_COUNT];
    fill(x, CELL_RUN_X_COUNT);
    kn_weights *weights = kn_weights_new(5);
    kn_runner *runner = jit_of(recurrent_cell(), KN_MATMUL_GENERATED, weights);
    cell_instance first = cell_instance_in(memory_alloc(CELL_TOTAL_BYTES(1)), NULL);
    cell_instance second = {first.weights, memory_alloc(CELL_STATE_BYTES), NULL, NULL};
    assert_int_equal(cell_init(&first, 5) || cell_init_state(&second, 5) || cell_prepare(&second), 0);
    second.weights = NULL;

    for (int step = 0; step < 8; step++) {
        assert_true(kn_run(runner, (const void *[]){x}, (void *[]){want}, NULL));
        emulator_reset_counters();
        for (int i = 0; i < 2; i++) {
            assert_int_equal(cell_run(i ? &second : &first, x, y), 0);
            assert_memory_equal(y, want, sizeof y);
        }
        if (step) assert_int_equal(emulator_get_counters().bytes_to_device, 2 * sizeof x);
    }

    assert_true(kn_runner_reset(runner, NULL) && kn_run(runner, (const void *[]){x}, (void *[]){want}, NULL));
    assert_int_equal(cell_init_state(&second, 5) || cell_run(&second, x, y), 0);
    assert_memory_equal(y, want, sizeof y);
    cell_release(&first);
    cell_release(&second);
    kn_free(first.weights);
    kn_free(second.state);
    kn_runner_free(runner);
    kn_weights_free(weights);
}

static void values_that_came_with_the_graph(void **state) {
    (void)state;
    float y[COUNTER_RUN_Y_COUNT];
    counter_instance m = counter_instance_in(memory_alloc(COUNTER_TOTAL_BYTES(1)), NULL);
    assert_true(kn_block_load(m.weights, counter_weight_table, MODEL_DIR "/counter.safetensors", NULL));
    for (int round = 0; round < 2; round++) {
        assert_int_equal(counter_init_state(&m, 0) || counter_prepare(&m) || counter_run(&m, y) || counter_run(&m, y),
                         0);
        assert_true(y[0] == 12 && y[1] == 24);
    }

    float *total = (float *)((char *)m.state + counter_state_table[0].offset);
    assert_int_equal(counter_fetch(&m), 0);
    assert_true(total[0] == 12 && total[1] == 24);
    total[0] = 100;
    assert_int_equal(counter_run(&m, y), 0);
    assert_true(y[0] == 101 && y[1] == 26);
    counter_release(&m);
    kn_free(m.weights);
}

static float wide_x[WIDE_RUN_X_COUNT], wide_y[2][WIDE_RUN_Y_COUNT];

static void embedded_weights_go_through_cublas(void **state) {
    (void)state;
    fill(wide_x, WIDE_RUN_X_COUNT);
    kn_runner *runner = jit_of(wide_product(), KN_MATMUL_BLAS, NULL);
    assert_true(kn_run(runner, (const void *[]){wide_x}, (void *[]){wide_y[0]}, NULL));
    kn_runner_free(runner);

    frozen_instance m = frozen_instance_in(NULL, NULL);
    emulator_reset_counters();
    assert_int_equal(FROZEN_WEIGHTS_BYTES + FROZEN_STATE_BYTES, 0);
    assert_true(frozen_run(&m, wide_x, wide_y[1]) == FROZEN_NOT_PREPARED);
    assert_int_equal(frozen_init(&m, 99) || frozen_run(&m, wide_x, wide_y[1]), 0);
    assert_memory_equal(wide_y[0], wide_y[1], sizeof wide_y[0]);
    assert_int_equal(emulator_get_counters().gemms_32f, 1);
    frozen_release(&m);
}

static void device_buffers_are_queued_on_the_stream(void **state) {
    (void)state;
    kn_cuda_device d;
    kn_cuda_failure failure = {0};
    kn_cuda_pointer x = 0, y = 0;
    wide_instance m = wide_instance_in(memory_alloc(WIDE_TOTAL_BYTES(1)), NULL);
    fill(wide_x, WIDE_RUN_X_COUNT);
    assert_int_equal(wide_init(&m, 3) || wide_run(&m, wide_x, wide_y[0]), 0);
    assert_true(kn_cuda_open_device(&d, &failure) && kn_cuda_enter(&d, &failure) &&
                kn_cuda_new_stream(&d, &m.stream, &failure));
    assert_true(kn_cuda_allocate(&d, &x, sizeof wide_x, "x", &failure) &&
                kn_cuda_allocate(&d, &y, sizeof wide_y[1], "y", &failure));
    assert_true(kn_cuda_copy_now(&d, x, kn_cuda_address(wide_x), sizeof wide_x, m.stream, &failure));

    emulator_reset_counters();
    for (int run = 0; run < 2; run++) assert_int_equal(wide_run(&m, kn_cuda_as_pointer(x), kn_cuda_as_pointer(y)), 0);
    emulator_counters counted = emulator_get_counters();
    assert_int_equal(counted.synchronizations + counted.bytes_to_device + counted.bytes_to_host, 0);
    assert_int_equal(counted.graph_launches, 2);
    assert_true(kn_cuda_copy_now(&d, kn_cuda_address(wide_y[1]), y, sizeof wide_y[1], m.stream, &failure));
    assert_memory_equal(wide_y[0], wide_y[1], sizeof wide_y[0]);

    wide_release(&m);
    kn_cuda_release(&d, &x);
    kn_cuda_release(&d, &y);
    d.cuStreamDestroy_v2(m.stream);
    kn_cuda_leave(&d);
    kn_cuda_close_device(&d);
    kn_free(m.weights);
}

static void buffers_with_lengths_have_only_their_real_size(void **state) {
    (void)state;
    rows_instance m = rows_instance_in(NULL, NULL);
    int64_t shape[2];
    float total;
    for (int64_t count = ROWS_RUN_ROWS_MIN; count <= ROWS_RUN_ROWS_MAX; count += 7) {
        tensors guarded = {0};
        float *x = add_tensor(&guarded, "x", KN_F32, KN_SHAPE(count, 3)),
              *y = add_tensor(&guarded, "y", KN_F32, KN_SHAPE(count, 3));
        for (int i = 0; i < 3 * count; i++) x[i] = (float)i;
        assert_int_equal(rows_run(&m, &count, x, &total, y, shape), 0);
        assert_true(shape[0] == count && shape[1] == 3 && 2 * total == (float)(3 * count * (3 * count - 1)));
        for (int i = 0; i < 3 * count; i++) assert_true(y[i] == (float)(2 * i));

        int status = rows_run(&m, &(int64_t){51}, x, &total, y, shape);
        assert_true(status > 0 && strstr(rows_error_text(&m, status), "\"rows\""));
        free_tensors(&guarded);
    }
    rows_release(&m);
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
    const int32_t order[3] = {2, 1, 0};
    float y[3];
    outside_instance m = outside_instance_in(NULL, NULL);
    const char *message = outside_error_text(&m, outside_run(&m, x, (int32_t[]){0, 1, 3}, y));
    assert_true(strstr(message, "models.h:") && strstr(message, "gather: an index is out of range"));
    assert_non_null(strstr(outside_status_text(outside_run(&m, x, (int32_t[]){1, 1, 1}, y)), "extern function failed"));
    assert_int_equal(outside_run(&m, x, order, y), 0);
    assert_true(y[0] == 4 && y[1] == -1 && y[2] == 2);

    assert_true(outside_run(&m, NULL, order, y) == OUTSIDE_NULL_BUFFER);
    assert_true(outside_run(&m, x, order, NULL) == OUTSIDE_NULL_BUFFER);
    assert_true(outside_run_indexed(&m, NULL, NULL) == OUTSIDE_NULL_BUFFER);
    assert_true(outside_run(NULL, x, order, y) == OUTSIDE_BAD_BLOCK && outside_fetch(NULL) == OUTSIDE_BAD_BLOCK);
    mlp_instance none = mlp_instance_in(NULL, NULL); /* as after a failed allocation */
    assert_true(mlp_init(&none, 0) == MLP_BAD_BLOCK);

    emulator_fault_next_kernel();
    assert_true(outside_run(&m, x, order, y) == OUTSIDE_GPU_FAILED);
    assert_non_null(strstr(outside_error_text(&m, OUTSIDE_GPU_FAILED), "CUDA_ERROR_ILLEGAL_ADDRESS"));
    emulator_clear_sticky_error();
    outside_release(&m);
    outside_release(NULL);
}

static void memory_that_was_not_set_up_is_refused(void **state) {
    (void)state;
    float x[CELL_RUN_X_COUNT] = {0}, y[CELL_RUN_Y_COUNT];
    cell_instance m = cell_instance_in(memory_alloc(CELL_TOTAL_BYTES(1)), NULL);
    assert_true(cell_run(&m, x, y) == CELL_NOT_PREPARED);
    assert_int_equal(cell_init_weights(&m, 0) || cell_prepare(&m), 0);
    assert_true(cell_run(&m, x, y) == CELL_NO_STATE);
    assert_int_equal(cell_init_state(&m, 0) || cell_run(&m, x, y) || cell_init_weights(&m, 1), 0);
    assert_true(cell_run(&m, x, y) == CELL_NOT_PREPARED);

    assert_true(kn_block_save(m.weights, cell_weight_table, "cell.safetensors", NULL));
    assert_int_equal(cell_prepare(&m) || cell_run(&m, x, y), 0);
    assert_true(kn_block_load(m.weights, cell_weight_table, "cell.safetensors", NULL));
    assert_true(cell_run(&m, x, y) == CELL_NOT_PREPARED);

    cell_release(&m); /* and with it the latest state */
    assert_int_equal(cell_prepare(&m), 0);
    assert_true(cell_run(&m, x, y) == CELL_NO_STATE && cell_fetch(&m) == CELL_NO_STATE);
    cell_release(&m);
    kn_free(m.weights);
}

static void a_lack_of_the_gpu_or_its_memory_is_named(void **state) {
    (void)state;
    wide_instance m = wide_instance_in(memory_alloc(WIDE_TOTAL_BYTES(1)), NULL);
    emulator_set_no_gpu(true);
    assert_true(wide_init(&m, 0) == WIDE_NO_GPU);
    assert_non_null(strstr(wide_error_text(&m, WIDE_NO_GPU), "CUDA_ERROR_NO_DEVICE"));
    emulator_set_no_gpu(false);

    emulator_set_driver_version(10020); /* the emulated cuBLAS is too new for it */
    assert_true(wide_init(&m, 0) == WIDE_NO_GPU);
    assert_non_null(strstr(wide_error_text(&m, WIDE_NO_GPU), "libcublas.so.10"));
    emulator_set_driver_version(13000);

    emulator_set_memory_size(WIDE_DEVICE_BYTES / 2);
    assert_true(wide_init(&m, 0) == WIDE_NO_MEMORY);
    assert_non_null(strstr(wide_error_text(&m, WIDE_NO_MEMORY), "too little memory"));
    emulator_set_memory_size((size_t)8 << 30);
    assert_int_equal(wide_init(&m, 0), 0);
    wide_release(&m);
    kn_free(m.weights);
}

static int use_counter(counter_instance *m, float *y) {
    int status = counter_init_state(m, 0);
    if (!status) status = counter_prepare(m);
    for (int run = 0; run < 3 && !status; run++) status = counter_run(m, y);
    return status ? status : counter_fetch(m);
}

static int use_cell(cell_instance *m, float *y) {
    const float x[CELL_RUN_X_COUNT] = {1};
    int status = cell_init(m, 0);
    for (int run = 0; run < 3 && !status; run++) status = cell_run(m, x, y);
    return status ? status : cell_fetch(m);
}

/* Some failures only cost time, such as that of a capture. The results are then the same. */
static void nothing_leaks_whichever_call_fails(void **state) {
    (void)state;
    float y[CELL_RUN_Y_COUNT], want[CELL_RUN_Y_COUNT], total[2];
    cell_instance cell = cell_instance_in(memory_alloc(CELL_TOTAL_BYTES(1)), NULL);
    counter_instance counter = counter_instance_in(memory_alloc(COUNTER_TOTAL_BYTES(1)), NULL);
    assert_true(kn_block_load(counter.weights, counter_weight_table, MODEL_DIR "/counter.safetensors", NULL));
    assert_int_equal(use_cell(&cell, want), 0);
    cell_release(&cell);

    int64_t objects = emulator_get_live().objects, allocations = allocations_alive();
    for (int on_host = 0; on_host < 2; on_host++)
        for (long nth = 1, has_failed = true; has_failed; nth++) {
            on_host ? fail_allocation_after(nth - 1) : emulator_fail_call(nth);
            int status = use_counter(&counter, total);
            if (!status) status = use_cell(&cell, y);
            has_failed = on_host ? an_allocation_failed() : !emulator_failure_is_pending();
            fail_allocation_after(-1);
            emulator_fail_call(0);

            assert_true(!status || (has_failed && status == CELL_NO_MEMORY));
            if (!status) assert_memory_equal(y, want, sizeof y);
            counter_release(&counter);
            cell_release(&cell);
            assert_int_equal(emulator_get_live().objects, objects);
            assert_int_equal(allocations_alive(), allocations);
        }
    kn_free(cell.weights);
    kn_free(counter.weights);
}

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_lack_of_the_gpu_or_its_memory_is_named),
                                       cmocka_unit_test(nothing_leaks_whichever_call_fails),
                                       cmocka_unit_test(training_gives_the_jits_bits_and_resumes_from_files),
                                       cmocka_unit_test(instances_have_their_own_state_which_stays_on_the_gpu),
                                       cmocka_unit_test(values_that_came_with_the_graph),
                                       cmocka_unit_test(embedded_weights_go_through_cublas),
                                       cmocka_unit_test(device_buffers_are_queued_on_the_stream),
                                       cmocka_unit_test(buffers_with_lengths_have_only_their_real_size),
                                       cmocka_unit_test(memory_that_was_not_set_up_is_refused),
                                       cmocka_unit_test(failures_have_statuses_and_messages)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
