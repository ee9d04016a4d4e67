/* What `kiln train` is made of: the data, an entry for each batch size, and the loop. */
#pragma once
#include "frontend/cli/objective.h"

#define RANDOM_STATE "random.state" /* a seed, and the number of runs so far */

/* The processes that train together. Without mpirun there is one, and no transport. */
typedef struct ranks {
    int own, count, sharers;
    const struct transport *transport;
} ranks;

/* How batches of one size are run. */
typedef struct step {
    int64_t rows;  /* 0 if there are no such batches */
    int64_t bound; /* the graph's rows, which may be more if they have a length */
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
    strings files;
    tensors columns;
    bool has_ignored; /* labels that do not count */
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
    kn_tensor exchanged;                  /* the gradients, and one more number: how many ranks want to stop */
    kn_graph *plain;                      /* the model as it was given */
    uint64_t stored_digest, given_digest; /* of its weights and of --weights, if there is a checkpoint */
    kn_graph *adapted;                    /* with --lora: that with its adapters */
    bool keeps_adapters;                  /* some stand beside quantised weights, and so cannot be merged */
    int64_t steps_per_epoch, last_step;
    kn_program *program;
    kn_runner *runner;
} trainer;

/* ---- batches.c ---- */

/* Loads the model and the data, and compiles. */
void prepare_trainer(trainer *t, const arguments *a, ranks r);
/* Runs one batch: the rows order[first], order[first + 1] and so on. Without an order, the file's own. */
const step *run_batch(const trainer *t, dataset *d, const int64_t *order, int64_t first);
/* What the means over these rows divide by: the rows, or the labels that are not ignored. */
int64_t count_samples(const trainer *t, const dataset *d, const int64_t *order, int64_t first, int64_t rows);
/* One training step, on a batch for each rank from order[first] on. Sets `stop` if any rank came with it set. */
const step *train_on_batches(trainer *t, const int64_t *order, int64_t first, bool *stop);

/* ---- lora.c ---- */

/* Sets `adapted`, and says what is trained. */
void start_lora(trainer *t);
/* Without --lora, the graph itself. */
kn_graph *with_adapters(const arguments *a, kn_graph *g);
const char *lora_settings(const arguments *a);
/* Whether --lora leaves this parameter as it is. Looking at its values would keep a second copy of them in memory. */
bool is_frozen(const trainer *t, const char *name);

/* ---- checkpoint.c ---- */

const char *settings_text(const trainer *t);
/* Goes on from the checkpoint if it exists, and prepares the next. `path` may be NULL. */
void resume(const trainer *t, const char *path, kn_progress *progress);
/* The same weights without a checkpoint's digests, so that a result does not depend on whether there was one. */
const kn_weights *without_identities(const kn_weights *weights);

/* ---- digests.c. Those of several tensors do not depend on their order. ---- */

uint64_t digest_of_tensor(const kn_tensor *t);
uint64_t digest_of_tensors(tensors list);
uint64_t digest_of_weights(const kn_weights *weights);
uint64_t digest_of_graph(const kn_graph *g);

/* ---- signals.c ---- */

/* From now on SIGINT and SIGTERM say why the process ends. */
void catch_signals(void);
/* From now on they are only noted. */
void defer_signals(void);
/* 0 if there was none. */
int signal_received(void);

/* ---- ranks.c ---- */

ranks join_ranks(void);
void leave_ranks(const ranks *r);
void sum_over_ranks(const ranks *r, const kn_tensor *numbers);
/* Checks that all ranks have the same settings, model and data, and gives them rank 0's values and progress. */
void start_from_first_rank(const trainer *t, const char *settings, kn_progress *progress);
void shift_random_state(const trainer *t, uint64_t seed, uint64_t runs);
