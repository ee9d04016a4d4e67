/* A variational autoencoder for one-dimensional bumps; docs/tutorial.md walks through it. `autoencoder STEPS` trains up
 * to that step, resuming from run.safetensors if that exists, then saves the decoder and exports it for draw.c. */
#include <kiln/kiln.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { BATCH = 64, WIDTH = 32, HIDDEN = 64, LATENT = 2 };

static kn_error error = {0};

static void check(bool ok) {
    if (ok) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

/* Bumps of random places and widths. The same number always gives the same batch. */
static void make_batch(float *x, uint64_t number) {
    for (int row = 0; row < BATCH; row++) {
        number = number * 6364136223846793005U + 1442695040888963407U;
        double centre = 4 + (double)(number >> 54) / 1024 * (WIDTH - 8);
        double spread = 1.5 + (double)(number >> 40 & 255) / 128;
        for (int i = 0; i < WIDTH; i++) x[row * WIDTH + i] = (float)exp(-0.5 * pow((i - centre) / spread, 2));
    }
}

static kn_value two_layers(kn_value x, const char *scope, int64_t features) {
    kn_push_scope(kn_graph_of(x), scope);
    kn_value y = kn_linear(kn_silu(kn_linear(x, "hidden", HIDDEN)), "out", features);
    kn_pop_scope(kn_graph_of(x));
    return y;
}

static kn_value add_loss(kn_graph *g) {
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(BATCH, WIDTH)), code[2];
    kn_split(two_layers(x, "encoder", (int64_t)2 * LATENT), -1, 2, NULL, code);
    kn_value mean = code[0], log_variance = code[1], noise = kn_normal(g, KN_F32, kn_shape_of(mean), 0, 1);
    kn_value z = kn_add(mean, kn_mul(kn_exp(kn_affine(log_variance, 0.5, 0)), noise));
    kn_value terms = kn_sub(kn_add(kn_square(mean), kn_expm1(log_variance)), log_variance);
    kn_value divergence = kn_affine(kn_sum_over(terms, KN_AXES(-1), false), 0.5, 0);
    kn_value mismatch = kn_sigmoid_cross_entropy(two_layers(z, "decoder", WIDTH), x);
    return kn_output("loss", kn_mean(kn_add(mismatch, divergence)));
}

enum { TRAIN, VALIDATE };

static kn_runner *start(void) {
    kn_graph *training = kn_graph_new(), *validation = kn_graph_new();
    kn_set_training(training, true);
    kn_optimizer_options options = KN_OPTIMIZER_DEFAULTS;
    options.clip_norm = 5;
    kn_value loss = add_loss(training);
    kn_adamw(loss, kn_scalar(training, 5e-3), &options);
    add_loss(validation);

    kn_entry entries[] = {{.name = "train", .graph = training}, {.name = "validate", .graph = validation}};
    kn_program *program = kn_compile_entries(2, entries, NULL, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    check(runner);
    kn_program_free(program);
    kn_graph_free(training);
    kn_graph_free(validation);
    return runner;
}

static void train(kn_runner *runner, int64_t steps) {
    kn_weights *weights = kn_runner_weights(runner), *state = kn_runner_state(runner);
    kn_progress progress = KN_PROGRESS_DEFAULTS;
    if (access("run.safetensors", F_OK) == 0)
        check(kn_checkpoint_load(weights, state, &progress, "run.safetensors", &error));

    float x[BATCH * WIDTH], held_out[BATCH * WIDTH], loss, validation_loss;
    make_batch(held_out, UINT64_MAX);
    while (progress.step < steps) {
        make_batch(x, (uint64_t)progress.step++);
        check(kn_run_entry(runner, TRAIN, (const void *[]){x}, (void *[]){&loss}, &error));
        if (progress.step % 250) continue;
        check(kn_run_entry(runner, VALIDATE, (const void *[]){held_out}, (void *[]){&validation_loss}, &error));
        printf("step %4d  loss %.2f  validation %.2f\n", (int)progress.step, loss, validation_loss);
        check(kn_checkpoint_save(weights, state, &progress, "run.safetensors", &error));
    }
}

static void ship(const kn_weights *weights) {
    check(kn_weights_save(weights, "weights.safetensors", &error));

    kn_graph *g = kn_graph_new();
    kn_value z = kn_input(g, "z", KN_F32, KN_SHAPE(1, LATENT));
    kn_output("x", kn_sigmoid(two_layers(z, "decoder", WIDTH)));
    check(kn_graph_set_weights(g, weights, &error) && kn_graph_save(g, "decoder.kiln", &error));

    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.weights = weights;
    options.embed_weights = true;
    check(kn_export(g, "decoder.o", &options, &error));
    kn_graph_free(g);
}

int main(int argc, char **argv) {
    kn_runner *runner = start();
    train(runner, argc > 1 ? strtol(argv[1], NULL, 10) : 1000);
    ship(kn_runner_weights(runner));
    kn_runner_free(runner);
    return 0;
}
