/* What `kiln train` is made of: the data, an entry for each batch size, and the loop. */
#pragma once
#include "frontend/cli/objective.h"

#define RANDOM_STATE "random.state" /* a seed, and the number of runs so far */

/* The processes that train together. Without mpirun there is one, and no transport. */
typedef struct ranks {
    int own, count, sharers;
    const struct transport *transport;
} ranks;

/* A graph for batches of one size. */
typedef struct step {
    int64_t rows; /* 0 if there are no such batches */
    kn_graph *graph;
    int entry;
    const void **inputs;
    void **outputs;
    float loss, accuracy;
    bool has_accuracy;
} step;

/* A data file, and the steps for its full batches and for a smaller last one. */
typedef struct dataset {
    const char *path;
    tensors columns;
    int64_t rows, batch;
    step steps[2];
} dataset;

typedef struct trainer {
    const arguments *a;
    ranks ranks;
    model model;
    tensors fixed; /* inputs that are the same for every batch */
    dataset training, validation;
    /* With several ranks, the training steps only give gradients. This applies their sum, and has the measures. */
    step update;
    kn_tensor exchanged; /* the gradients, and one more number: how many ranks want to stop */
    kn_graph *plain;     /* the model as it was given */
    kn_program *program;
    kn_runner *runner;
} trainer;

/* ---- batches.c ---- */

/* Loads the model and the data, and compiles. */
void prepare_trainer(trainer *t, const arguments *a, ranks r);
/* Runs one batch: the rows order[first], order[first + 1] and so on. Without an order, the file's own. */
const step *run_batch(const trainer *t, dataset *d, const int64_t *order, int64_t first);
/* One training step, on a batch for each rank from order[first] on. Sets `stop` if any rank came with it set. */
const step *train_on_batches(trainer *t, const int64_t *order, int64_t first, bool *stop);

/* ---- ranks.c ---- */

ranks join_ranks(void);
void leave_ranks(const ranks *r);
void sum_over_ranks(const ranks *r, const kn_tensor *numbers);
/* Checks that all ranks have the same settings, model and data, and gives them rank 0's values and progress. */
void start_from_first_rank(const trainer *t, const char *settings, kn_progress *progress);
void shift_random_state(const trainer *t, uint64_t seed, uint64_t runs);
