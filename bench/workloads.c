#include "workloads.h"
#include <math.h>
#include <stdio.h>

static kn_value input(kn_graph *g, const char *name, kn_shape shape) { return kn_input(g, name, KN_F32, shape); }

static void train(kn_value row_losses) {
    kn_value loss = kn_output("loss", kn_mean(row_losses));
    kn_adam(loss, kn_scalar(kn_graph_of(loss), 1e-3), NULL);
}

static void classify(kn_value logits, kn_shape labels) {
    train(kn_softmax_cross_entropy(logits, kn_input(kn_graph_of(logits), "labels", KN_I32, labels)));
}

static void push_numbered(kn_graph *g, const char *stem, int number) {
    char name[32];
    snprintf(name, sizeof name, "%s%d", stem, number);
    kn_push_scope(g, name);
}

static void bias_gelu_of(kn_graph *g, int64_t rows, int64_t width) {
    kn_value x = input(g, "x", KN_SHAPE(rows, width)), b = input(g, "b", KN_SHAPE(width));
    kn_output("y", kn_add(kn_gelu(kn_add(x, b)), input(g, "r", KN_SHAPE(rows, width))));
}

static void softmax_of(kn_graph *g, int64_t heads, int64_t tokens) {
    kn_value x = kn_mul(input(g, "x", KN_SHAPE(heads, tokens, tokens)), kn_scalar(g, 0.125));
    kn_output("y", kn_softmax(kn_add(x, input(g, "m", KN_SHAPE(tokens, tokens))), -1));
}

static void norm_grad_of(kn_graph *g, int64_t rows, int64_t width) {
    kn_value x = input(g, "x", KN_SHAPE(rows, width)), w = input(g, "w", KN_SHAPE(width)),
             b = input(g, "b", KN_SHAPE(width));
    kn_value y = kn_mul(kn_layer_norm_with(x, w, b, 1e-5), input(g, "g", KN_SHAPE(rows, width))), gradients[3];
    kn_grads(kn_sum(y), 3, (kn_value[]){x, w, b}, gradients);
    for (int i = 0; i < 3; i++) kn_output((const char *[]){"dx", "dw", "db"}[i], gradients[i]);
}

static void bias_gelu(kn_graph *g) { bias_gelu_of(g, 2048, 1024); }
static void softmax(kn_graph *g) { softmax_of(g, 8, 512); }
static void norm_grad(kn_graph *g) { norm_grad_of(g, 2048, 768); }

static void xent_grad(kn_graph *g) {
    kn_value x = input(g, "x", KN_SHAPE(256, 16384));
    kn_output("dx", kn_grad(kn_mean(kn_softmax_cross_entropy(x, kn_input(g, "labels", KN_I32, KN_SHAPE(256)))), x));
}

static kn_value tiny(kn_value x) {
    return kn_linear(kn_tanh(kn_linear(kn_tanh(kn_linear(x, "l1", 64)), "l2", 64)), "l3", 4);
}
static void tiny_infer(kn_graph *g) { kn_output("y", tiny(input(g, "x", KN_SHAPE(1, 16)))); }

static void tiny_train(kn_graph *g) {
    kn_value y = tiny(input(g, "x", KN_SHAPE(32, 16)));
    train(kn_mse(y, input(g, "target", KN_SHAPE(32, 4))));
}

static void lstm_step(const kn_value *in, kn_value *out, void *context) {
    (void)context;
    kn_value gates = kn_add(kn_linear(in[2], "ih", 256), kn_linear(in[0], "hh", 256)), part[4];
    for (int64_t i = 0; i < 4; i++) part[i] = kn_narrow(gates, -1, 64 * i, 64);
    out[1] = kn_add(kn_mul(kn_sigmoid(part[1]), in[1]), kn_mul(kn_sigmoid(part[0]), kn_tanh(part[2])));
    out[2] = out[0] = kn_mul(kn_sigmoid(part[3]), kn_tanh(out[1]));
}

static void lstm_infer(kn_graph *g) {
    kn_value x = input(g, "x", KN_SHAPE(64, 1, 16)), zeros = kn_zeros(g, KN_F32, KN_SHAPE(1, 64)), results[3];
    kn_scan_options scan = KN_SCAN_DEFAULTS;
    scan.carry_count = 2;
    scan.carries = (kn_value[]){zeros, zeros};
    scan.sequence_count = scan.stacked_count = 1;
    scan.sequences = &x;
    kn_scan(g, lstm_step, NULL, &scan, results);
    kn_output("y", results[2]);
}

static void mlp(kn_graph *g, int batch, int first, int second) {
    kn_value x = kn_relu(kn_linear(input(g, "x", KN_SHAPE(batch, 784)), "l1", first));
    classify(kn_linear(kn_relu(kn_linear(x, "l2", second)), "l3", 10), KN_SHAPE(batch));
}

static void mlp_train(kn_graph *g) { mlp(g, 128, 512, 256); }
static void mlp_32(kn_graph *g) { mlp(g, 32, 512, 256); }
static void mlp_37_250(kn_graph *g) { mlp(g, 37, 500, 250); }

static kn_value conv(kn_value x, const char *name, int channels, int kernel, int stride) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.stride = KN_SHAPE(stride);
    options.padding = KN_SHAPE(kernel / 2);
    return kn_conv(x, name, channels, KN_SHAPE(kernel), &options);
}

static kn_value cnn(kn_value x) {
    x = kn_max_pool(kn_relu(conv(x, "c1", 16, 3, 1)), KN_SHAPE(2), NULL);
    x = kn_reshape(kn_max_pool(kn_relu(conv(x, "c2", 32, 3, 1)), KN_SHAPE(2), NULL), KN_SHAPE(kn_dim(x, 0), -1));
    return kn_linear(kn_relu(kn_linear(x, "l1", 128)), "l2", 10);
}

static void cnn_train(kn_graph *g) { classify(cnn(input(g, "x", KN_SHAPE(64, 1, 28, 28))), KN_SHAPE(64)); }

static kn_value attend(kn_value q, kn_value k, kn_value v, bool causal) {
    kn_attention_options options = KN_ATTENTION_DEFAULTS;
    options.causal = causal;
    return kn_attention(q, k, v, &options);
}

/* The parts of a transformer block: the library's, or the same in small ops. */
typedef struct spelling {
    kn_value (*norm)(kn_value x, const char *name);
    kn_value (*gelu)(kn_value x);
    kn_value (*attend)(kn_value q, kn_value k, kn_value v, bool causal);
} spelling;

static kn_value norm(kn_value x, const char *name) { return kn_layer_norm(x, name, 1e-5); }
static const spelling library = {norm, kn_gelu, attend};

static kn_value small_norm(kn_value x, const char *name) {
    kn_graph *g = kn_graph_of(x);
    kn_value centred = kn_sub(x, kn_mean_over(x, KN_AXES(-1), true));
    kn_value y =
        kn_div(centred, kn_sqrt(kn_add(kn_mean_over(kn_square(centred), KN_AXES(-1), true), kn_scalar(g, 1e-5))));
    kn_push_scope(g, name);
    y = kn_mul(y, kn_parameter("weight", kn_ones(g, KN_F32, KN_SHAPE(kn_dim(x, -1)))));
    y = kn_add(y, kn_parameter("bias", kn_zeros(g, KN_F32, KN_SHAPE(kn_dim(x, -1)))));
    kn_pop_scope(g);
    return y;
}

static kn_value small_gelu(kn_value x) {
    kn_graph *g = kn_graph_of(x);
    return kn_mul(kn_mul(x, kn_add(kn_erf(kn_div(x, kn_scalar(g, M_SQRT2))), kn_scalar(g, 1))), kn_scalar(g, 0.5));
}

static kn_value small_attend(kn_value q, kn_value k, kn_value v, bool causal) {
    kn_value scores =
        kn_div(kn_matmul(q, kn_transpose(k, -1, -2)), kn_scalar(kn_graph_of(q), sqrt((double)kn_dim(q, -1))));
    (void)causal;
    kn_value raised = kn_exp(kn_sub(scores, kn_stop_gradient(kn_max_over(scores, KN_AXES(-1), true))));
    return kn_matmul(kn_div(raised, kn_sum_over(raised, KN_AXES(-1), true)), v);
}

static const spelling small_ops = {small_norm, small_gelu, small_attend};

/* Pre-norm transformer blocks on [batch, time, width]. */
static kn_value blocks(const spelling *ops, kn_value x, int count, int heads, bool causal) {
    int64_t width = kn_dim(x, 2);
    for (int block = 0; block < count; block++) {
        push_numbered(kn_graph_of(x), "block", block);
        kn_value all = kn_linear(ops->norm(x, "norm1"), "qkv", 3 * width), part[3];
        for (int i = 0; i < 3; i++)
            part[i] = kn_transpose(
                kn_reshape(kn_narrow(all, 2, i * width, width), KN_SHAPE(kn_dim(x, 0), kn_dim(x, 1), heads, -1)), 1, 2);
        kn_value mixed = kn_reshape(kn_transpose(ops->attend(part[0], part[1], part[2], causal), 1, 2), kn_shape_of(x));
        x = kn_add(x, kn_linear(mixed, "out", width));
        x = kn_add(x, kn_linear(ops->gelu(kn_linear(ops->norm(x, "norm2"), "up", 4 * width)), "down", width));
        kn_pop_scope(kn_graph_of(x));
    }
    return x;
}

static void gpt(kn_graph *g, const spelling *ops, int layers) {
    kn_value table = kn_parameter("tokens.weight", kn_normal(g, KN_F32, KN_SHAPE(256, 128), 0, 0.02));
    kn_value x = kn_gather(table, kn_input(g, "tokens", KN_I32, KN_SHAPE(8, 128)), 0);
    x = kn_add(x, kn_parameter("positions", kn_normal(g, KN_F32, KN_SHAPE(128, 128), 0, 0.02)));
    classify(kn_linear(ops->norm(blocks(ops, x, layers, 4, true), "norm"), "head", 256), KN_SHAPE(8, 128));
}

static void gpt_train(kn_graph *g) { gpt(g, &library, 4); }
static void gpt_40_layers(kn_graph *g) { gpt(g, &library, 40); }

static void attention_of(kn_graph *g, kn_shape shape) {
    kn_value q = input(g, "q", shape), k = input(g, "k", shape), v = input(g, "v", shape);
    kn_output("y", attend(q, k, v, true));
}

static void attention(kn_graph *g) { attention_of(g, KN_SHAPE(1, 8, 1024, 64)); }

static void encoder(kn_graph *g, const spelling *ops, int tokens) {
    kn_output("y", blocks(ops, input(g, "x", KN_SHAPE(1, tokens, 384)), 6, 12, false));
}

static void encoder_infer(kn_graph *g) { encoder(g, &library, 128); }
static void encoder_197(kn_graph *g) { encoder(g, &library, 197); }
static void encoder_spelled(kn_graph *g) { encoder(g, &small_ops, 128); }

static void square_product(kn_graph *g, int size) {
    kn_value a = input(g, "a", KN_SHAPE(size, size));
    kn_output("y", kn_matmul(a, input(g, "b", KN_SHAPE(size, size))));
}

static void matmul_64(kn_graph *g) { square_product(g, 64); }
static void matmul_256(kn_graph *g) { square_product(g, 256); }
static void matmul_512(kn_graph *g) { square_product(g, 512); }
static void matmul_1024(kn_graph *g) { square_product(g, 1024); }
static void matmul_2048(kn_graph *g) { square_product(g, 2048); }

static void depthwise(kn_graph *g) {
    kn_conv_options options = KN_CONV_DEFAULTS;
    options.padding = KN_SHAPE(1);
    options.groups = 192;
    kn_value x = input(g, "x", KN_SHAPE(1, 32, 56, 56));
    x = kn_relu(kn_conv(kn_relu(conv(x, "expand", 192, 1, 1)), "depthwise", 192, KN_SHAPE(3), &options));
    kn_output("y", conv(x, "project", 32, 1, 1));
}

static void resnet(kn_value x) {
    kn_graph *g = kn_graph_of(x);
    kn_pool_options pool = KN_POOL_DEFAULTS;
    pool.stride = KN_SHAPE(2);
    pool.padding = KN_SHAPE(1);
    x = kn_max_pool(kn_relu(conv(x, "stem", 64, 7, 2)), KN_SHAPE(3), &pool);
    for (int block = 0; block < 8; block++) {
        int channels = 64 << block / 2, stride = block > 0 && block % 2 == 0 ? 2 : 1;
        push_numbered(g, "block", block);
        kn_value y = conv(kn_relu(conv(x, "c1", channels, 3, stride)), "c2", channels, 3, 1);
        x = kn_relu(kn_add(y, stride > 1 ? conv(x, "down", channels, 1, stride) : x));
        kn_pop_scope(g);
    }
    kn_output("y", kn_linear(kn_mean_over(x, KN_AXES(2, 3), false), "fc", 1000));
}

static void resnet_infer(kn_graph *g) { resnet(input(g, "x", KN_SHAPE(1, 3, 224, 224))); }

/* ---- Large enough to fill a GPU ---- */

int large_divisor = 1;

static int large(int size) { return size > large_divisor ? size / large_divisor : 1; }

static void large_bias_gelu(kn_graph *g) { bias_gelu_of(g, large(8192), large(2048)); }
static void large_softmax(kn_graph *g) { softmax_of(g, large(16), large(1024)); }
static void large_norm_grad(kn_graph *g) { norm_grad_of(g, large(8192), large(2048)); }
static void large_attention(kn_graph *g) { attention_of(g, KN_SHAPE(large(4), 16, large(2048), 64)); }
static void large_mlp_train(kn_graph *g) { mlp(g, large(4096), large(4096), large(4096)); }
static void large_resnet_infer(kn_graph *g) { resnet(input(g, "x", KN_SHAPE(large(32), 3, large(224), large(224)))); }

static void large_cnn_train(kn_graph *g) {
    classify(cnn(input(g, "x", KN_SHAPE(large(2048), 1, 28, 28))), KN_SHAPE(large(2048)));
}

static kn_value large_block(kn_graph *g) {
    return blocks(&library, input(g, "x", KN_SHAPE(large(8), large(1024), large(1024))), 1, 16, true);
}

static void large_block_infer(kn_graph *g) { kn_output("y", large_block(g)); }

static void large_block_train(kn_graph *g) {
    kn_value y = large_block(g);
    train(kn_mse(y, input(g, "target", kn_shape_of(y))));
}

const workload large_workloads[] = {
    {.name = "large_bias_gelu", large_bias_gelu},     {.name = "large_softmax", large_softmax},
    {.name = "large_norm_grad", large_norm_grad},     {.name = "large_attention", large_attention},
    {.name = "large_mlp_train", large_mlp_train, 10}, {.name = "large_resnet_infer", large_resnet_infer},
    {.name = "large_cnn_train", large_cnn_train, 10}, {.name = "large_block_infer", large_block_infer},
    {.name = "large_block_train", large_block_train}, {0},
};

/* ---- Of any size ---- */

/* Its first axis is the rows, and `time` is another or -1. */
static kn_value sized_input(kn_graph *g, const char *name, kn_dtype dtype, kn_shape shape, sizes at, int time) {
    kn_value lengths[KN_MAX_RANK] = {0};
    if (at.are_bounds && at.rows > 1) lengths[0] = kn_length(g, "rows", 1, at.rows);
    if (at.are_bounds && time >= 0) lengths[time] = kn_length(g, "steps", 1, at.steps);
    return kn_input_with_lengths(g, name, dtype, shape, lengths);
}

static void sized_encoder(kn_graph *g, sizes at) {
    kn_output("y",
              blocks(&library, sized_input(g, "x", KN_F32, KN_SHAPE(at.rows, at.steps, 384), at, 1), 6, 12, false));
}

static void sized_resnet(kn_graph *g, sizes at) {
    resnet(sized_input(g, "x", KN_F32, KN_SHAPE(at.rows, 3, 128, 128), at, -1));
}

/* The rows are the image's height, and the steps its width. */
static void sized_image(kn_graph *g, sizes at) {
    kn_value lengths[4] = {0};
    if (at.are_bounds) lengths[2] = kn_length(g, "rows", 32, at.rows);
    if (at.are_bounds) lengths[3] = kn_length(g, "steps", 32, at.steps);
    resnet(kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(1, 3, at.rows, at.steps), lengths));
}

static void sized_audio(kn_graph *g, sizes at) {
    kn_value x = conv(sized_input(g, "x", KN_F32, KN_SHAPE(at.rows, 1, at.steps), at, 2), "stem", 128, 9, 4);
    for (int block = 0; block < 4; block++) {
        push_numbered(g, "block", block);
        x = kn_add(x, conv(kn_tanh(conv(x, "c1", 128, 5, 1)), "c2", 128, 1, 1));
        kn_pop_scope(g);
    }
    kn_output("y", conv(x, "head", 4, 3, 1));
}

static void sized_mlp_train(kn_graph *g, sizes at) {
    kn_value x = kn_relu(kn_linear(sized_input(g, "x", KN_F32, KN_SHAPE(at.rows, 784), at, -1), "l1", 512));
    x = kn_linear(kn_relu(kn_linear(x, "l2", 256)), "l3", 10);
    train(kn_softmax_cross_entropy(x, sized_input(g, "labels", KN_I32, KN_SHAPE(at.rows), at, -1)));
}

static void sized_cnn_train(kn_graph *g, sizes at) {
    kn_value x = cnn(sized_input(g, "x", KN_F32, KN_SHAPE(at.rows, 1, 28, 28), at, -1));
    train(kn_softmax_cross_entropy(x, sized_input(g, "labels", KN_I32, KN_SHAPE(at.rows), at, -1)));
}

static kn_value sized_tokens(kn_graph *g, sizes at) {
    return sized_input(g, "x", KN_F32, KN_SHAPE(at.rows, at.steps, 256), at, 1);
}

static void sized_gelu(kn_graph *g, sizes at) { kn_output("y", kn_gelu(sized_tokens(g, at))); }
static void sized_norm(kn_graph *g, sizes at) { kn_output("y", norm(sized_tokens(g, at), "norm")); }
static void sized_mean(kn_graph *g, sizes at) { kn_output("y", kn_mean_over(sized_tokens(g, at), KN_AXES(1), false)); }
static void sized_linear(kn_graph *g, sizes at) { kn_output("y", kn_linear(sized_tokens(g, at), "l", 64)); }

static void sized_softmax(kn_graph *g, sizes at) {
    kn_output("y", kn_softmax(sized_input(g, "x", KN_F32, KN_SHAPE(at.rows, at.steps), at, 1), -1));
}

#define AT(row_count, step_count) {.rows = (row_count), .steps = (step_count)}

const sized_workload sized_workloads[] = {
    {"encoder", sized_encoder, {8, 512, true}, {AT(1, 7), AT(1, 40), AT(8, 10), AT(3, 21), AT(2, 150), AT(8, 512)}},
    {"resnet", sized_resnet, {32, 1, true}, {AT(1, 1), AT(5, 1), AT(32, 1)}},
    {"image", sized_image, {512, 512, true}, {AT(64, 96), AT(224, 224), AT(300, 420), AT(512, 512)}},
    {"audio", sized_audio, {1, 65536, true}, {AT(1, 256), AT(1, 3000), AT(1, 65536)}},
    {"mlp_train", sized_mlp_train, {256, 1, true}, {AT(9, 1), AT(100, 1), AT(256, 1)}},
    {"cnn_train", sized_cnn_train, {64, 1, true}, {AT(5, 1), AT(64, 1)}},
    {"gelu", sized_gelu, {8, 2048, true}, {AT(1, 50), AT(3, 333), AT(8, 2048)}},
    {"norm", sized_norm, {8, 2048, true}, {AT(1, 50), AT(3, 333), AT(8, 2048)}},
    {"mean", sized_mean, {8, 2048, true}, {AT(1, 50), AT(3, 333), AT(8, 2048)}},
    {"linear", sized_linear, {8, 2048, true}, {AT(1, 50), AT(3, 333), AT(8, 2048)}},
    {"softmax", sized_softmax, {1024, 4096, true}, {AT(20, 300), AT(300, 1000), AT(1024, 4096)}},
    {0},
};

#define MLP_FLOPS(batch, first, second)                                                                                \
    (2.0 * (batch) * (2 * 784 * (first) + 3 * (first) * (second) + 3 * (second) * 10))
#define GPT_FLOPS(layers) (6.0 * 1024 * ((layers) * (12 * 128 * 128 + 128 * 128) + 128 * 256))
#define ENCODER_FLOPS(tokens) (2.0 * (tokens) * 6 * (12 * 384 * 384 + 2 * (tokens) * 384))

const workload workloads[] = {
    {"bias_gelu", bias_gelu, 0, 0, 3.0 * 2048 * 1024 * 4},
    {"softmax", softmax, 0, 0, 17.0 * 512 * 512 * 4},
    {"norm_grad", norm_grad, 0, 0, 3.0 * 2048 * 768 * 4},
    {"xent_grad", xent_grad, 16384, 0, 2.0 * 256 * 16384 * 4},
    {"tiny_infer", tiny_infer, 0, 2.0 * (16 * 64 + 64 * 64 + 64 * 4), 0},
    {"tiny_train", tiny_train, 0, 2.0 * 32 * (2 * 16 * 64 + 3 * 64 * 64 + 3 * 64 * 4), 0},
    {"lstm_infer", lstm_infer, 0, 2.0 * 64 * 80 * 256, 0},
    {"mlp_train", mlp_train, 10, MLP_FLOPS(128, 512, 256), 0},
    {"cnn_train", cnn_train, 10, 2.0 * 64 * (2 * 784 * 9 * 16 + 3 * 196 * 144 * 32 + 3 * 1568 * 128 + 3 * 1280), 0},
    {"gpt_train", gpt_train, 256, GPT_FLOPS(4), 0},
    {"attention", attention, 0, 2.0 * 8 * 1024 * 1024 * 64, 0},
    {"encoder_infer", encoder_infer, 0, ENCODER_FLOPS(128), 0},
    {"resnet_infer", resnet_infer, 0, 2.0 * 1814073344, 0},
    {0},
};

const workload variants[] = {
    {"mlp_32", mlp_32, 10, MLP_FLOPS(32, 512, 256), 0},
    {"mlp_37_250", mlp_37_250, 10, MLP_FLOPS(37, 500, 250), 0},
    {"encoder_infer", encoder_infer, 0, ENCODER_FLOPS(128), 0},
    {"encoder_197", encoder_197, 0, ENCODER_FLOPS(197), 0},
    {"encoder_spelled", encoder_spelled, 0, ENCODER_FLOPS(128), 0},
    {"gpt_train", gpt_train, 256, GPT_FLOPS(4), 0},
    {"gpt_40_layers", gpt_40_layers, 256, GPT_FLOPS(40), 0},
    {"depthwise", depthwise, 0, 2.0 * 56 * 56 * 192 * (32 + 9 + 32), 0},
    {"matmul_64", matmul_64, 0, 2.0 * 64 * 64 * 64, 0},
    {"matmul_256", matmul_256, 0, 2.0 * 256 * 256 * 256, 0},
    {"matmul_512", matmul_512, 0, 2.0 * 512 * 512 * 512, 0},
    {"matmul_1024", matmul_1024, 0, 2.0 * 1024 * 1024 * 1024, 0},
    {"matmul_2048", matmul_2048, 0, 2.0 * 2048 * 2048 * 2048, 0},
    {0},
};
