/* The transformations in every order. A word such as "gvw" is the gradient of a vmap of a while loop around a small
 * layer. It is compared with the same thing spelled out without control flow or batching, and with differences. */
#include "tests/support/exported.h"
#include "tests/transform/pairs.h"
#include <stdlib.h>

static const char letters[] = "gjJvscwku";
enum { LETTERS = sizeof letters - 1, BOUND = 2 };
static bool thorough;

/* A function from f64[3] to f64[3], which captures a matrix. */
typedef struct nest {
    const char *word;
    bool plain;
    kn_value w;
} nest;

static kn_value apply(nest n, kn_value x);

static void inner(const kn_value *in, kn_value *out, void *context) { out[0] = apply(*(nest *)context, in[0]); }
static void cosine(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = kn_cos(in[0]);
}

static kn_value is_positive(kn_value x) { return kn_lt(number(x, 0.01), kn_sum(x)); }

/* Samples take 0, 1 or 2 steps, or are stopped by the bound. */
static void has_fuel(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    out[0] = is_positive(in[1]);
}

static void burn(const kn_value *in, kn_value *out, void *context) {
    inner(in, out, context);
    out[1] = kn_affine(in[1], 1, -0.3);
}

static void with_matrix(const kn_value *in, kn_value *out, void *context) {
    nest n = *(nest *)context;
    n.w = in[1];
    out[0] = apply(n, in[0]);
}

static void its_gradient(const kn_value *in, kn_value *out, void *context) {
    kn_value y;
    with_matrix(in, &y, context);
    kn_vjp(1, &y, &in[3], 2, in, out);
}

static kn_value derivative(char letter, nest n, kn_value x) {
    kn_value xs[] = {kn_distinct(x), n.w = kn_distinct(n.w)}, y = apply(n, xs[0]), results[2];
    kn_value tangents[] = {kn_cos(x), kn_affine(n.w, 0.5, 0.1)};
    if (letter == 'J') return n.plain ? vjp_of(y, xs[0], tangents[0]) : kn_matmul(tangents[0], kn_jacobian(y, xs[0]));
    if (letter == 'g') {
        kn_grads(kn_sum(kn_sin(y)), 2, xs, results);
        return kn_add(results[0], kn_sum_over(results[1], KN_AXES(0), false));
    }
    if (!n.plain) return kn_jvp(1, &y, 2, xs, tangents, results);
    kn_value probe = kn_distinct(kn_zeros(kn_graph_of(x), KN_F64, KN_SHAPE(3)));
    kn_vjp(1, &y, &probe, 2, xs, results);
    return kn_vjp(2, results, tangents, 1, &probe, results);
}

static kn_value batched(nest n, kn_value x) {
    kn_value samples[] = {x, kn_affine(x, -0.7, 0.05), kn_affine(x, 0.1, 0.4)};
    for (int i = 0; i < 3; i++) samples[i] = kn_reshape(n.plain ? apply(n, samples[i]) : samples[i], KN_SHAPE(1, 3));
    kn_value all = kn_concat(3, samples, 0);
    return kn_matmul(kn_sin(x), n.plain ? all : vmap_of(inner, &n, 1, &all));
}

static kn_value looped(nest n, kn_value x) {
    kn_value carries[] = {x, x}, next[2], going;
    if (!n.plain) return while_of(has_fuel, burn, &n, BOUND, 2, carries);
    for (int step = 0; step < BOUND; step++) {
        has_fuel(carries, &going, NULL);
        burn(carries, next, &n);
        for (int i = 0; i < 2; i++) carries[i] = kn_where(going, next[i], carries[i]);
    }
    return carries[0];
}

static kn_value apply(nest n, kn_value x) {
    char letter = *n.word++;
    switch (letter) {
    case 0: return kn_tanh(kn_add(kn_matmul(n.w, x), kn_square(x)));
    case 'v': return batched(n, x);
    case 's': return n.plain ? apply(n, apply(n, x)) : repeat(inner, &n, 2, x);
    case 'c':
        return n.plain ? kn_where(is_positive(x), apply(n, x), kn_cos(x))
                       : cond_of(is_positive(x), inner, cosine, &n, x);
    case 'w': return looped(n, x);
    case 'k': return n.plain ? apply(n, x) : checkpoint_of(inner, &n, x);
    case 'u':
        return n.plain ? apply(n, x)
                       : kn_custom_gradient(kn_graph_of(x), with_matrix, its_gradient, &n, VALUES(x, n.w), 1, &x);
    default: return derivative(letter, n, x);
    }
}

static kn_graph *graph_of(const char *word, bool with_differences) {
    kn_graph *g = kn_graph_new();
    kn_value x = given(g, KN_F64, KN_SHAPE(3), NUMBERS(0.4, -0.3, 0.35));
    nest n = {word, false, any_input(g, KN_F64, KN_SHAPE(3, 3))};
    kn_value y = apply(n, x);
    if (!with_differences) {
        pair(y, apply((nest){word, true, n.w}, x));
        return g;
    }
    const double h = 1e-6;
    kn_value direction = any_input(g, KN_F64, KN_SHAPE(3)), step = kn_affine(direction, h, 0);
    kn_value slope = kn_affine(kn_sub(apply(n, kn_add(x, step)), apply(n, kn_sub(x, step))), 0.5 / h, 0);
    pair(jvp_of(y, x, direction), slope);
    pair(kn_matmul(kn_grad(kn_sum(y), x), direction), kn_sum(slope));
    return g;
}

/* Compiles one word in `stride`, or none for 0. */
static void check_words(int length, bool with_differences, int stride) {
    int count = 1;
    for (int i = 0; i < length; i++) count *= LETTERS;
    for (int index = 0; index < count; index++) {
        char word[8] = "";
        for (int i = 0, rest = index; i < length; i++, rest /= LETTERS) word[i] = letters[rest % LETTERS];
        kn_graph *g = graph_of(word, with_differences);
        kn_error why;
        if (!kn_graph_ok(g, &why) || !pairs_agree(g, with_differences ? 1e-6 : 1e-11, &why))
            fail_msg("%s: %s", word, why.message);
        if (stride && index % stride == stride / 2) {
            tensors want = results_of_run(g, REFERENCE);
            tensors got = results_of_run(g, (setting){.mode = index % 4 ? KN_FUSED : KN_EAGER, .chaos = index % 3});
            if (!results_agree(&want, &got, 1e-11, &why)) fail_msg("%s, compiled: %s", word, why.message);
            free_tensors(&want);
            free_tensors(&got);
        }
        kn_graph_free(g);
    }
}

static void any_two_match_differences(void **state) {
    (void)state;
    check_words(2, true, 0);
}

static void any_three_match_their_plain_form(void **state) {
    (void)state;
    check_words(3, false, thorough ? 1 : 47);
    if (thorough) check_words(4, false, 29);
}

static void a_deep_nest_exports(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_value x = any_input(g, KN_F64, KN_SHAPE(3));
    kn_output("y", apply((nest){"gvwcku", false, any_input(g, KN_F64, KN_SHAPE(3, 3))}, x));
    expect_export_matches(g);
    kn_graph_free(g);
}

/* Bounds and rules have to come back too, so the gradient is taken after loading. */
static void any_two_survive_as_text(void **state) {
    (void)state;
    for (int index = 0; index < LETTERS * LETTERS; index++) {
        kn_graph *graphs[2] = {graph_of((char[]){letters[index / LETTERS], letters[index % LETTERS], 0}, false)};
        kn_error error;
        char *text = kn_graph_text(graphs[0], &error);
        graphs[1] = text ? kn_graph_parse(text, strlen(text), &error) : NULL;
        if (!graphs[1]) fail_msg("%s", error.message);
        tensors results[2];
        for (int i = 0; i < 2; i++) {
            kn_value y = kn_graph_find(graphs[i], KN_OUTPUTS, "got0");
            kn_output("gradient", kn_grad(kn_sum(y), kn_graph_find(graphs[i], KN_INPUTS, "x1")));
            results[i] = results_of_run(graphs[i], REFERENCE);
            kn_graph_free(graphs[i]);
        }
        assert_true(same_bits(&results[0], &results[1]));
        for (int i = 0; i < 2; i++) free_tensors(&results[i]);
        kn_free(text);
    }
}

static long allocations_left, allocations_held;

static void *allocate_until_none_left(void *context, size_t bytes, size_t alignment) {
    (void)context;
    void *memory = allocations_left-- > 0 ? aligned_alloc(alignment, (bytes / alignment + 1) * alignment) : NULL;
    allocations_held += memory != NULL;
    return memory;
}

static void release(void *context, void *memory) {
    (void)context;
    allocations_held -= memory != NULL;
    free(memory);
}

static void building_survives_any_failed_allocation(void **state) {
    (void)state;
    kn_set_allocator(&(kn_allocator){allocate_until_none_left, release, NULL});
    kn_error error = {.status = KN_ERROR_MEMORY};
    for (long allowed = 1; error.status != KN_OK; allowed++) {
        assert_int_equal(error.status, KN_ERROR_MEMORY);
        allocations_left = allowed;
        kn_graph *g = kn_graph_new();
        kn_value x = kn_input(g, "x", KN_F64, KN_SHAPE(3)), w = kn_input(g, "w", KN_F64, KN_SHAPE(3, 3));
        static const char *const words[] = {"Jvw", "gck", "jsu"};
        for (int i = 0; i < 3; i++) x = apply((nest){words[i], false, w}, x);
        if (kn_graph_ok(g, &error)) error.status = KN_OK;
        kn_graph_free(g);
        assert_int_equal(allocations_held, 0);
    }
    use_guarded_allocator();
}

int main(int argc, char **argv) {
    thorough = argc > 1 && strcmp(argv[1], "--long") == 0;
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_two_match_differences),
                                       cmocka_unit_test(any_three_match_their_plain_form),
                                       cmocka_unit_test(a_deep_nest_exports), cmocka_unit_test(any_two_survive_as_text),
                                       cmocka_unit_test(building_survives_any_failed_allocation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
