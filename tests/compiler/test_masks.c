/* Loops that stop where a mask begins give what the whole loops give. */
#include "tests/support/expect.h"
#include <float.h>

static bool stops_at_a_mask(const kn_graph *g) {
    char *shown = kn_show(g, KN_STAGE_KERNELS, NULL, NULL);
    bool found = shown && strstr(shown, "up to a mask");
    kn_free(shown);
    return found;
}

static kn_value causal_attention(kn_graph *g, kn_shape queries, kn_shape keys, kn_value position, kn_value *qkv) {
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = true;
    options.position = position;
    for (int i = 0; i < 3; i++) qkv[i] = any_input(g, KN_F32, i ? keys : queries);
    return kn_output("y", kn_attention(qkv[0], qkv[1], qkv[2], &options));
}

static void causal_attention_in_both_directions(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value qkv[3], gradients[3];
    kn_grads(kn_sum(kn_square(causal_attention(g, KN_SHAPE(1, 2, 397, 8), KN_SHAPE(1, 2, 397, 8), NULL, qkv))), 3, qkv,
             gradients);
    for (int i = 0; i < 3; i++) kn_output((const char *[]){"dq", "dk", "dv"}[i], gradients[i]);
    assert_true(stops_at_a_mask(g));
    expect_modes_agree(g, 1e-5);
}

static void a_position_known_only_at_run_time(void **state) {
    (void)state;
    static const double positions[] = {-5, 0, 31, 32, 100, 298, 5000};
    for (size_t i = 0; i < sizeof positions / sizeof *positions; i++) {
        kn_graph *g = kn_graph_new();
        kn_value qkv[3], position = given(g, KN_I32, KN_SCALAR, 1, &positions[i]);
        causal_attention(g, KN_SHAPE(1, 4, i % 2 ? 1 : 3, 16), KN_SHAPE(1, 2, i == 3 ? 4096 : 300, 16), position, qkv);
        assert_true(stops_at_a_mask(g));
        expect_modes_agree(g, 1e-5);
    }
}

static void both_products_of_a_layer_stop_at_the_position(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value qkv[3], position = any_input(g, KN_I32, KN_SCALAR);
    kn_value y = causal_attention(g, KN_SHAPE(9, 32, 64), KN_SHAPE(3, 2048, 64), position, qkv);
    kn_output("projected", kn_linear(kn_reshape(kn_transpose(y, 0, 1), KN_SHAPE(32, 576)), "projection", 576));

    char *shown = kn_show(g, KN_STAGE_KERNELS, NULL, NULL), *rest;
    int stopping = 0;
    for (char *line = strtok_r(shown, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        stopping += strstr(line, "contract [attention]") && strstr(line, "up to a mask");
    kn_free(shown);
    kn_graph_free(g);
    assert_int_equal(stopping, 2);
}

static void a_cache_of_halves_is_read_where_it_lies(void **state) {
    (void)state;
    static const struct {
        kn_dtype type;
        int64_t queries, size;
    } cases[] = {{KN_F16, 1, 64}, {KN_BF16, 1, 64}, {KN_F16, 5, 40}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        kn_graph *g = kn_graph_new();
        kn_attention_options options = KN_ATTENTION_DEFAULTS;
        options.causal = true;
        options.position = given(g, KN_I32, KN_SCALAR, NUMBERS(203));
        kn_shape cache = KN_SHAPE(3, 500, cases[i].size);
        kn_value queries = any_input(g, KN_F32, KN_SHAPE(9, cases[i].queries, cases[i].size));
        kn_value keys = kn_cast(any_input(g, cases[i].type, cache), KN_F32);
        kn_output("y", kn_attention(queries, keys, kn_cast(any_input(g, cases[i].type, cache), KN_F32), &options));

        char *shown = kn_show(g, KN_STAGE_KERNELS, NULL, NULL);
        assert_null(strstr(shown, "map [cast]"));
        kn_free(shown);
        expect_modes_agree(g, 1e-5);
    }
}

static void a_triangle_that_is_spelled_out(void **state) {
    (void)state;
    enum { SIDE = 400 };
    static float triangle[SIDE][SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) triangle[i / SIDE][i % SIDE] = i % SIDE > i / SIDE + 2 ? -FLT_MAX : 0;

    for (int padded = 0; padded < 2; padded++) {
        kn_graph *g = kn_graph_new();
        kn_value q = any_input(g, KN_F32, KN_SHAPE(2, SIDE, 8)), k = any_input(g, KN_F32, KN_SHAPE(2, 8, SIDE));
        kn_value scores = kn_mul(kn_matmul(q, k), kn_scalar(g, 0.35));
        kn_value is_padding = kn_lt(kn_arange(g, KN_I32, 0, SIDE, 1), kn_integer(g, 9));
        if (padded) scores = kn_add(scores, kn_where(is_padding, kn_scalar(g, -FLT_MAX), kn_scalar(g, 0)));
        scores = kn_add(scores, kn_constant(g, KN_F32, KN_SHAPE(SIDE, SIDE), triangle));
        kn_output("y", kn_matmul(kn_softmax(scores, -1), any_input(g, KN_F32, KN_SHAPE(2, SIDE, 8))));
        assert_int_equal(stops_at_a_mask(g), !padded);
        expect_modes_agree(g, 1e-5);
    }
}

static void a_tail_that_is_seen_is_computed(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value scores = any_input(g, KN_F32, KN_SHAPE(300, 300));
    kn_output("probabilities", kn_softmax(kn_causal_mask(scores, kn_integer(g, 0)), -1));
    expect_modes_agree(g, 1e-6);
}

static void a_limit_that_the_run_updates(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F32, KN_SHAPE(100)), limit = kn_state("limit", kn_full(g, KN_F32, KN_SCALAR, 90));
    kn_value seen = kn_lt(kn_arange(g, KN_I32, 0, 100, 1), kn_cast(limit, KN_I32));
    kn_output("y", kn_sum(kn_mul(kn_softmax(kn_where(seen, kn_tanh(x), kn_scalar(g, -INFINITY)), 0), x)));
    kn_assign(limit, kn_mul(limit, kn_scalar(g, 0.5)));
    expect_modes_agree(g, 1e-6);
}

static void a_plain_zero_is_no_mask(void **state) {
    (void)state;
    double values[200] = {[150] = NAN};
    kn_graph *g = kn_graph_new();
    kn_value early = kn_cast(kn_lt(kn_arange(g, KN_I32, 0, 200, 1), kn_integer(g, 5)), KN_F32);
    expect_values(kn_sum(kn_add(early, kn_mul(given_f32(g, 200, values), kn_scalar(g, 0)))), 0, NUMBERS(NAN));
}

static void tiles_beyond_the_mask(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value qkv[3], gradients[3], position = given(g, KN_I32, KN_SCALAR, NUMBERS(3));
    kn_grads(kn_sum(kn_square(causal_attention(g, KN_SHAPE(75, 2), KN_SHAPE(101, 2), position, qkv))), 3, qkv,
             gradients);
    for (int i = 0; i < 3; i++) kn_output((const char *[]){"dq", "dk", "dv"}[i], gradients[i]);
    tensors want = results_of_run(g, REFERENCE);
    for (uint64_t tiling = 1; tiling <= 12; tiling++) {
        tensors got = results_of_run(g, (setting){.chaos = tiling});
        kn_error why;
        if (!results_agree(&want, &got, 1e-5, &why)) fail_msg("tiling %d: %s", (int)tiling, why.message);
        free_tensors(&got);
    }
    free_tensors(&want);
    expect_modes_agree(g, 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(causal_attention_in_both_directions),
                                       cmocka_unit_test(a_position_known_only_at_run_time),
                                       cmocka_unit_test(both_products_of_a_layer_stop_at_the_position),
                                       cmocka_unit_test(a_cache_of_halves_is_read_where_it_lies),
                                       cmocka_unit_test(a_triangle_that_is_spelled_out),
                                       cmocka_unit_test(a_tail_that_is_seen_is_computed),
                                       cmocka_unit_test(a_limit_that_the_run_updates),
                                       cmocka_unit_test(a_plain_zero_is_no_mask),
                                       cmocka_unit_test(tiles_beyond_the_mask)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
