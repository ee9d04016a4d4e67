/* What `kiln train` is made of: the data, an entry for each batch size, and the loop. */
#pragma once
#include "frontend/cli/cli.h"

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
    model model;
    tensors fixed; /* inputs that are the same for every batch */
    dataset training, validation;
    kn_graph *plain; /* the model as it was given */
    kn_program *program;
    kn_runner *runner;
} trainer;

/* Loads the model and the data, and compiles. */
void prepare_trainer(trainer *t, const arguments *a);
/* Runs one batch: the rows order[first], order[first + 1] and so on. Without an order, the file's own. */
const step *run_batch(const trainer *t, dataset *d, const int64_t *order, int64_t first);
