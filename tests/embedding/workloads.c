#include "tests/embedding/workloads.h"
#include "runtime/weights.h"
#include "tests/transform/pairs.h"
#include <stdlib.h>

kn_graph *classifier(bool training) {
    kn_graph *g = kn_graph_new();
    kn_set_training(g, training);
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(4, 1, 4, 4)), labels = kn_input(g, "labels", KN_I32, KN_SHAPE(4));
    kn_push_scope(g, "features");
    x = kn_relu(kn_batch_norm(kn_conv(x, "conv", 2, KN_SHAPE(3, 3), NULL), "norm", 0.125, 0.25));
    kn_pop_scope(g);
    kn_value logits = kn_linear(kn_dropout(kn_flatten(x, 1, -1), 0.25), "head", 3);
    kn_output("loss", kn_mean(kn_softmax_cross_entropy(logits, labels)));
    return g;
}

kn_graph *training_step(void) {
    kn_graph *g = classifier(true);
    kn_parameter_group biases = KN_GROUP_DEFAULTS;
    biases.pattern = "*.bias,!features.*";
    biases.decay = 0;
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.pattern = "head.*,features.conv.weight";
    options.group_count = 1;
    options.groups = &biases;
    options.clip_norm = 1.5;
    options.accumulate = 2;
    kn_adamw(kn_graph_find(g, KN_OUTPUTS, "loss"), kn_scalar(g, 0.01), &options);
    return g;
}

int negate(const void *const *inputs, void *const *outputs, void *context) {
    (void)context;
    for (int i = 0; i < 3; i++) ((float *)outputs[0])[i] = -((const float *)inputs[0])[i];
    return 0;
}

static void scale(const kn_value *x, kn_value *y, void *factor) { y[0] = kn_sin(kn_mul(x[0], factor)); }
static void shift(const kn_value *x, kn_value *y, void *offset) { y[0] = kn_add(x[0], offset); }
static void is_small(const kn_value *x, kn_value *y, void *limit) { y[0] = kn_lt(kn_sum(x[0]), kn_sum(limit)); }

static void negated_cotangent(const kn_value *x, kn_value *y, void *unused) {
    (void)unused;
    y[0] = kn_neg(x[2]);
}

static void control_flow(const kn_value *x, kn_value *y, void *captured) {
    kn_value looped = repeat(scale, captured, 2, x[0]);
    looped = while_of(is_small, shift, captured, 2, 1, &looped);
    y[0] = checkpoint_of(scale, captured,
                         cond_of(kn_gt(kn_sum(looped), number(looped, 0)), scale, shift, captured, looped));
}

kn_graph *transformations(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(2, 3)), w = kn_input(g, "w", KN_F32, KN_SHAPE(3)), result;
    kn_value y = vmap_of(control_flow, w, 1, &x);
    kn_output("reverse", kn_grad(kn_sum(y), w));
    kn_output("forward", jvp_of(y, w, kn_ones_like(w)));
    kn_extern_options call = KN_EXTERN_DEFAULTS;
    call.operand_count = 1;
    call.operands = &w;
    call.gradient = negated_cotangent;
    kn_value outside = kn_tap(kn_extern(g, "negate", negate, NULL, &call, &result), "negated");
    kn_value custom = kn_custom_gradient(g, scale, negated_cotangent, number(w, 2), 1, &outside, 1, &result);
    kn_output("slope", kn_grad(kn_sum(kn_mul(kn_output("custom", custom), kn_stop_gradient(w))), w));
    kn_value own = kn_distinct(w);
    kn_output("hessian", kn_hessian(kn_sum(kn_square(own)), own));
    return g;
}

kn_graph *assorted_stages(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(1, 2, 24, 4)), rows = kn_input(g, "rows", KN_I32, KN_SHAPE(5));
    kn_attention_options causal = KN_ATTENTION_DEFAULTS;
    causal.causal = true;
    kn_value y = kn_reshape(kn_attention(x, x, x, &causal), KN_SHAPE(48, 4));
    kn_output("sorted", kn_cumsum(kn_sort(kn_pad(y, 1, 1, 0, 0.5), 1, false), 0));
    kn_output("scattered", kn_grad(kn_sum(kn_square(kn_gather(y, rows, 0))), y));
    kn_output("turned", kn_cast(kn_real(kn_exp(kn_complex(y, y))), KN_F16));
    return g;
}

kn_graph *wide_layers(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(128, 128));
    kn_output("y", kn_linear(kn_relu(kn_linear(x, "first", 128)), "second", 128));
    return g;
}

kn_graph *tiny_model(int variant) {
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_affine(kn_input(g, "x", KN_F32, KN_SCALAR), 1.5, variant));
    return g;
}

void digest_bytes(uint64_t *digest, const void *data, size_t bytes) { *digest = hash_bytes(*digest + 1, data, bytes); }

void digest_set(uint64_t *digest, const kn_weights *set) {
    for (int i = 0; i < kn_weights_count(set); i++) {
        const kn_tensor *t = kn_weights_at(set, i);
        digest_bytes(digest, t->name, strlen(t->name));
        digest_bytes(digest, t->data, tensor_bytes(t));
    }
}

bool digest_text(uint64_t *digest, char *text) {
    bool exists = text != NULL;
    if (exists) digest_bytes(digest, text, strlen(text));
    kn_free(text);
    return exists;
}

/* The numbers are exact in any floating-point mode. */
static void *new_buffer(const kn_tensor *t) {
    void *data = calloc(tensor_bytes(t) + 1, 1);
    for (int64_t i = 0; t->dtype == KN_F32 && i < kn_shape_size(t->shape); i++)
        ((float *)data)[i] = (float)(2 * (i * 37 % 64) - 63) / 64;
    return data;
}

bool digest_runs(uint64_t *digest, const kn_program *program, kn_runner *runner, kn_error *error) {
    if (!runner) return false;
    void *buffers[2][MOST_TENSORS];
    for (kn_role role = KN_INPUTS; role <= KN_OUTPUTS; role++)
        for (int i = 0; i < kn_program_count(program, 0, role); i++)
            buffers[role][i] = new_buffer(kn_program_tensor(program, 0, role, i));
    bool ok = true;
    for (int run = 0; ok && run < 2; run++)
        ok = kn_run(runner, (const void *const *)buffers[KN_INPUTS], buffers[KN_OUTPUTS], error);
    for (kn_role role = KN_INPUTS; role <= KN_OUTPUTS; role++)
        for (int i = 0; i < kn_program_count(program, 0, role); i++) {
            digest_bytes(digest, buffers[role][i], tensor_bytes(kn_program_tensor(program, 0, role, i)));
            free(buffers[role][i]);
        }
    return ok;
}

bool digest_program(uint64_t *digest, kn_program *program, kn_weights *weights, kn_error *error) {
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.threads = 2;
    kn_runner *runner = kn_runner_new_with(program, weights, &options, error);
    bool ok = digest_runs(digest, program, runner, error);
    digest_set(digest, kn_runner_state(runner));
    kn_runner_free(runner);
    return ok;
}

bool digest_graph(uint64_t *digest, const kn_graph *g, const kn_compile_options *options, kn_error *error) {
    kn_program *program = kn_compile(g, options, error);
    bool ok = digest_program(digest, program, NULL, error);
    kn_program_free(program);
    return ok;
}

bool digest_session(uint64_t *digest, kn_session *session, kn_error *error) {
    static const float numbers[] = {1, 2, 3, 4, 5, 6};
    for (int run = 0; run < 6; run++) {
        kn_shape shape = KN_SHAPE(1 + run % 3, 2);
        const kn_tensor inputs[] = {{"x", KN_F32, shape, numbers}, {"shift", KN_F32, shape, numbers}};
        kn_result *result = kn_session_run(session, 2, inputs, error);
        if (!result) return false;

        digest_bytes(digest, kn_result_at(result, 0)->data, (size_t)kn_shape_size(shape) * sizeof(float));
        kn_result_free(result);
    }
    return true;
}
