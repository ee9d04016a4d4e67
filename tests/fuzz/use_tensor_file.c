/* What is done with a tensor file. The program is compiled once: it has the tensors of the seeds, and trains them. */
#include "runtime/weights.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/training.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char saved_path[4096];

static void remove_saved(void) { unlink(saved_path); }

static bool same_tensor(const kn_tensor *a, const kn_tensor *b) {
    return b && a->dtype == b->dtype && dims_equal(a->shape.rank, a->shape.dims, b->shape.rank, b->shape.dims) &&
           memcmp(a->data, b->data, tensor_bytes(a)) == 0;
}

/* Whatever loads has to save as a file that loads with the same bits. A memory file system spares the disk the syncs.
 */
static void save_and_load(const kn_weights *set) {
    if (!*saved_path) {
        snprintf(saved_path, sizeof saved_path, "%s/kiln-fuzz-%d.safetensors",
                 access("/dev/shm", W_OK) == 0 ? "/dev/shm" : ".", (int)getpid());
        atexit(remove_saved);
    }
    kn_error error = {0};
    if (!kn_weights_save(set, saved_path, &error)) {
        check_refusal(&error);
        return;
    }
    kn_weights *again = kn_weights_new(0);
    if (!kn_weights_load(again, saved_path, &error)) finding("the saved tensors do not load", &error);
    for (int i = 0; i < kn_weights_count(set); i++) {
        const kn_tensor *t = kn_weights_at(set, i);
        if (!same_tensor(t, kn_weights_find(again, t->name)) ||
            kn_weights_block_format(set, t->name) != kn_weights_block_format(again, t->name))
            finding("a saved tensor has changed", NULL);
    }
    kn_weights_free(again);
}

static kn_runner *new_runner(kn_weights *weights, kn_weights *state, kn_error *error) {
    static kn_program *program;
    if (!program) {
        kn_graph *g = training_graph();
        if (!(program = kn_compile(g, NULL, error))) finding("the program does not compile", error);
        kn_graph_free(g);
    }
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.threads = 1;
    options.state = state;
    return kn_runner_new_with(program, weights, &options, error);
}

static void step(kn_runner *runner, bool loaded, kn_error *error) {
    float loss;
    if (!runner || !loaded || !kn_run(runner, NULL, (void *[]){&loss}, error)) check_refusal(error);
    *error = (kn_error){0};
}

static void load_then_bind(const char *path, bool as_checkpoint, const char *name) {
    kn_error error = {0};
    kn_weights *weights = kn_weights_new(0), *state = kn_weights_new(0);
    bool loaded = as_checkpoint ? kn_checkpoint_load(weights, state, &(kn_progress)KN_PROGRESS_DEFAULTS, path, &error)
                  : name        ? kn_weights_load_as(weights, name, path, &error)
                                : kn_weights_load(weights, path, &error);
    if (loaded && !name) save_and_load(weights);
    kn_runner *runner = loaded ? new_runner(weights, state, &error) : NULL;
    step(runner, loaded, &error);
    kn_runner_free(runner);
    kn_weights_free(weights);
    kn_weights_free(state);
}

static void bind_then_load(const char *path) {
    kn_error error = {0};
    kn_runner *runner = new_runner(NULL, NULL, &error);
    kn_weights *weights = kn_runner_weights(runner);
    step(runner, kn_weights_load(weights, path, &error), &error);
    step(runner, kn_weights_restore(weights, path, &error), &error);
    step(runner, kn_weights_load_as(weights, "w", path, &error), &error);
    step(runner, kn_checkpoint_load(weights, kn_runner_state(runner), NULL, path, &error), &error);
    kn_runner_free(runner);
}

void use_tensor_file(const uint8_t *data, size_t bytes) {
    const char *path = as_file(data, bytes);
    load_then_bind(path, false, NULL);
    load_then_bind(path, false, "w");
    load_then_bind(path, true, NULL);
    bind_then_load(path);
}
