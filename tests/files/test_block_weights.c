/* Quantised tensors in a set. The gguf package wrote the sample and worked out its values; see gguf_peer.py. */
#include "frontend/program/program.h"
#include "kiln/runtime_blocks.h"
#include "tests/files/scratch.h"

#define SAMPLE SOURCE_DIR "/tests/files/sample.gguf"
#define VALUES SOURCE_DIR "/tests/files/sample_values.safetensors"

static kn_weights *values;

static const kn_tensor *floats_of(const char *name) { return kn_weights_find(values, name); }

static kn_graph *taking(const char *name, kn_dtype dtype, kn_shape shape, kn_block_format format) {
    kn_graph *g = kn_graph_new();
    kn_value w = kn_loaded_parameter(g, name, dtype, shape);
    kn_output("y", format ? kn_dequantize_blocks(w, format) : kn_cast(w, KN_F32));
    return g;
}

static kn_graph *taking_floats(const char *name) { return taking(name, KN_F32, floats_of(name)->shape, KN_NO_BLOCKS); }

static void expect_output(kn_runner *runner, const char *name) {
    float y[512];
    EXPECT_OK(kn_run(runner, NULL, (void *[]){y}, &why));
    assert_memory_equal(y, floats_of(name)->data, tensor_bytes(floats_of(name)));
    kn_runner_free(runner);
}

static void programs_take_the_bytes_or_the_floats(void **unused) {
    (void)unused;
    kn_weights *set = kn_weights_new(0), *for_floats = loaded_set(SAMPLE);
    EXPECT_OK(kn_weights_map(set, SAMPLE, &why));
    assert_int_equal(kn_weights_count(set), 11);

    for (int i = 0; i < kn_weights_count(set); i++) {
        kn_tensor t;
        assert_true(kn_weights_describe(set, kn_weights_name(set, i), &t));
        kn_block_format format = kn_weights_block_format(set, t.name);
        assert_int_equal(strcasecmp(format ? kn_block_name(format) : kn_dtype_name(t.dtype), t.name), 0);
        expect_output(runner_for(taking(t.name, t.dtype, t.shape, format), FUSED, set, NULL), t.name);

        expect_output(runner_for(taking_floats(t.name), REFERENCE, for_floats, NULL), t.name);
        assert_int_equal(kn_weights_block_format(for_floats, t.name), KN_NO_BLOCKS);
    }
    kn_weights_free(set);
    kn_weights_free(for_floats);
}

static void every_way_of_giving_weights_decodes(void **unused) {
    (void)unused;
    kn_weights *set = loaded_set(SAMPLE);
    kn_graph *g = taking_floats("Q5_K");
    EXPECT_OK(kn_graph_set_weights(g, set, &why) && kn_graph_save(g, "g.kiln", &why));
    expect_output(runner_for(kn_graph_load("g.kiln", &why), REFERENCE, NULL, NULL), "Q5_K");

    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.weights = set;
    options.weights_path = "exported.safetensors";
    EXPECT_OK(kn_export(g, "g.o", &options, &why));
    kn_graph_free(g);
    kn_weights *exported = loaded_set("exported.safetensors");
    expect_tensor(exported, *floats_of("Q5_K"));

    float block[512];
    const kn_slot table[] = {{"Q6_K", "f32", 2, {2, 256}, 0, sizeof block}, {0}};
    EXPECT_OK(kn_block_load(block, table, SAMPLE, &why));
    assert_memory_equal(block, floats_of("Q6_K")->data, sizeof block);

    kn_weights *running = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(running, &(kn_tensor){"Q4_K", KN_F32, KN_SHAPE(2, 256), block}, &why));
    kn_runner *runner = runner_for(taking_floats("Q4_K"), FUSED, running, NULL);
    EXPECT_OK(kn_weights_restore(running, SAMPLE, &why));
    expect_output(runner, "Q4_K");

    kn_weights_free(running);
    kn_weights_free(exported);
    kn_weights_free(set);
}

static void saving_keeps_the_format_or_decodes(void **unused) {
    (void)unused;
    kn_weights *set = loaded_set(SAMPLE);
    EXPECT_OK(kn_weights_save(set, "t", &why) && kn_checkpoint_save(set, NULL, NULL, "checkpoint", &why) &&
              kn_weights_save(set, "t.npz", &why));

    kn_weights *saved[] = {loaded_set("t"), loaded_set("checkpoint")}, *archive = loaded_set("t.npz");
    for (int i = 0; i < COUNT_OF(saved); i++) {
        expect_same_sets(saved[i], set);
        EACH (w, set->list) assert_int_equal(kn_weights_block_format(saved[i], w->tensor.name), w->format);
        kn_weights_free(saved[i]);
    }
    EACH (w, set->list)
        if (w->format) expect_tensor(archive, *floats_of(w->tensor.name));

    EXPECT_OK(kn_weights_set(set, &(kn_tensor){"Q4_0", KN_U8, KN_SHAPE(1), ""}, &why));
    assert_int_equal(kn_weights_block_format(set, "Q4_0"), KN_NO_BLOCKS);
    kn_weights_free(archive);
    kn_weights_free(set);
}

static void expect_refused_as(kn_weights *set, kn_dtype dtype, kn_shape shape, const char *part) {
    kn_graph *g = taking("w", dtype, shape, KN_NO_BLOCKS);
    kn_program *program = compile_as(g, REFERENCE, &why);
    expect_error(kn_runner_new(program, set, &why), KN_ERROR_INVALID, part);
    kn_program_free(program);
    kn_graph_free(g);
}

static void bytes_are_not_taken_for_anything_else(void **unused) {
    (void)unused;
    static const uint8_t bytes[144] = {0xff, 0x7b, 0x80}; /* in Q4_0, the first value is 65504 * -8 */
    kn_tensor w = {"w", KN_U8, KN_SHAPE(1, 144), bytes};
    kn_weights *set = kn_weights_new(0);
    expect_error(kn_weights_set_blocks(set, &w, KN_Q8_0, &why), KN_ERROR_INVALID, "rows of whole Q8_0 blocks");
    expect_error(kn_weights_set_blocks(set, &w, (kn_block_format)10, &why), KN_ERROR_INVALID, "not a block format");

    EXPECT_OK(kn_weights_set_blocks(set, &w, KN_Q4_0, &why));
    expect_refused_as(set, KN_F32, w.shape, "f32[1,256] in Q4_0 blocks (u8[1,144]), but the program needs f32[1,144]");
    expect_refused_as(set, KN_I32, w.shape, "needs i32[1,144]");
    expect_refused_as(set, KN_I32, KN_SHAPE(1, 256), "needs i32[1,256]");
    expect_refused_as(set, KN_F16, KN_SHAPE(1, 256), "cannot hold its Q4_0 element 0, -524032");

    kn_runner *runner = runner_for(taking("w", KN_U8, w.shape, KN_Q4_0), REFERENCE, set, NULL);
    expect_error(kn_weights_set_blocks(set, &w, KN_Q4_K, &why), KN_ERROR_INVALID, "Q4_K blocks, but the program's are");
    kn_runner_free(runner);
    kn_weights_free(set);
}

static void a_false_mark_in_safetensors_is_refused(void **unused) {
    (void)unused;
    kn_weights *set = kn_weights_new(0);
    EXPECT_OK(kn_weights_set(set, &(kn_tensor){"w", KN_U8, KN_SHAPE(1), ""}, &why));
    EXPECT_OK(weights_put_metadata(set, "kiln.blocks.w", "Q4_0", &why) && kn_weights_save(set, "t", &why));
    expect_error(kn_weights_load(set, "t", &why), KN_ERROR_FORMAT, "is marked as Q4_0, but is not U8 with rows");
    EXPECT_OK(weights_put_metadata(set, "kiln.blocks.w", "Q2_K", &why) && kn_weights_save(set, "t", &why));
    expect_error(kn_weights_load(set, "t", &why), KN_ERROR_UNSUPPORTED, "blocks of type Q2_K");
    kn_weights_free(set);
}

/* A sum over the digests of what a product with scaled activations prepares. */
static uint64_t recipes_when(bool scale_is_older) {
    kn_graph *g = kn_graph_new();
    kn_value scale = scale_is_older ? kn_loaded_parameter(g, "scale", KN_F32, KN_SHAPE(1, 64)) : NULL;
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(1, 64));
    x = scale ? kn_mul(scale, x) : kn_mul(x, kn_loaded_parameter(g, "scale", KN_F32, KN_SHAPE(1, 64)));
    kn_value w = kn_dequantize_blocks(kn_loaded_parameter(g, "w", KN_U8, KN_SHAPE(64, 68)), KN_Q8_0);
    kn_output("y", kn_linear_with(kn_round_to_blocks(x, 32), w, NULL));

    kn_program *program = compile_as(g, FUSED, &why);
    EXPECT_OK(program);
    uint64_t sum = 0;
    EACH (r, program->signature.recipes) sum += r.digest;
    kn_program_free(program);
    kn_graph_free(g);
    return sum;
}

static void blocks_are_packed_one_way_whatever_they_multiply(void **unused) {
    (void)unused;
    assert_int_equal(recipes_when(true), recipes_when(false));
}

static void many_rows_get_no_widened_copy_of_the_weights(void **unused) {
    (void)unused;
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(32, 576));
    kn_value y = kn_linear_with(x, kn_loaded_parameter(g, "w", KN_BF16, KN_SHAPE(1536, 576)), NULL);
    kn_output("y", kn_linear_with(y, kn_loaded_parameter(g, "v", KN_BF16, KN_SHAPE(576, 1536)), NULL));

    kn_compile_options options = KN_COMPILE_DEFAULTS;
#ifdef __x86_64__
    options.cpu = "x86-64-v3"; /* where widening costs the most */
#endif
    char *shown = kn_show(g, KN_STAGE_KERNELS, &options, &why);
    EXPECT_OK(shown);
    assert_null(strstr(shown, "f32(\"w\""));
    assert_non_null(strstr(shown, "f32(prepared"));
    kn_free(shown);
    kn_graph_free(g);
}

static int start(void **state) {
    int failed = enter_scratch(state);
    values = kn_weights_new(0);
    return failed || !kn_weights_load(values, VALUES, &why);
}

static int end(void **state) {
    kn_weights_free(values);
    return leave_scratch(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(programs_take_the_bytes_or_the_floats),
                                       cmocka_unit_test(every_way_of_giving_weights_decodes),
                                       cmocka_unit_test(saving_keeps_the_format_or_decodes),
                                       cmocka_unit_test(bytes_are_not_taken_for_anything_else),
                                       cmocka_unit_test(blocks_are_packed_one_way_whatever_they_multiply),
                                       cmocka_unit_test(many_rows_get_no_widened_copy_of_the_weights),
                                       cmocka_unit_test(a_false_mark_in_safetensors_is_refused)};
    return cmocka_run_group_tests(tests, start, end) || allocations_alive();
}
