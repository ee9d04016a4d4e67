/* The training loop. An epoch's order depends only on the seed and its number, so the count of steps taken is all that
 * a checkpoint needs in order to go on exactly where it stopped. */
#include "frontend/cli/train/train.h"
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

#define ADVICE ", so nothing more is saved; check the data, or try a lower --rate"
#define SETTINGS_KEY "train.settings"
#define SECONDS_BETWEEN_CHECKPOINTS 300.0
#define SECONDS_BETWEEN_REDRAWS 0.1
#define SECONDS_BETWEEN_LOG_LINES 10.0

static volatile sig_atomic_t stop_signal;

static void ask_to_stop(int number) { stop_signal = number; }

typedef struct session {
    trainer t;
    kn_progress progress; /* its loss is the mean over the current epoch so far, or over the last */
    int64_t rows_per_step, steps_per_epoch, last_step, *order;
    double saved_at, shown_at;
    const char *checkpoint; /* NULL on all ranks but the first */
    bool on_terminal, stopping;
} session;

static void shuffle(int64_t *order, int64_t count, uint64_t seed, int64_t epoch) {
    uint64_t state = next_random(&seed) + (uint64_t)epoch;
    state = next_random(&state);
    for (int64_t i = 0; i < count; i++) {
        int64_t other = (int64_t)(next_random(&state) % (uint64_t)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
}

/* What has to stay the same for a checkpoint to make sense. The rate and the number of epochs may change, and
 * so may the number of ranks, if their batches add up to the same. */
static const char *settings_text(const session *s) {
    static const char *const optimizers[] = {"adam", "sgd", "adam", "adamw"};
    static const char *const losses[] = {"", " --loss cross_entropy", " --loss bce", " --loss mse"};
    const arguments *a = s->t.a;
    return format("--of %s%s --wrt %s --optimizer %s --batch %" PRId64 " --seed %" PRIu64 " on %" PRId64 " rows", a->of,
                  losses[a->loss], a->wrt.count ? wrt_pattern(a) : "*", optimizers[a->optimizer], s->rows_per_step,
                  a->seed, s->t.training.rows);
}

static void resume(session *s) {
    const char *path = s->checkpoint, *settings = settings_text(s);
    kn_weights *weights = kn_runner_weights(s->t.runner);
    if (path && access(path, F_OK) == 0) {
        kn_weights *saved = new_weights(0);
        require(kn_checkpoint_load(saved, NULL, NULL, path, &last_error));
        const char *earlier = kn_weights_metadata(saved, SETTINGS_KEY);
        if (earlier && strcmp(earlier, settings) != 0)
            fail("%s is from training with\n  %s\nand cannot be resumed with\n  %s\n"
                 "%sTo start afresh from its weights, give it as --weights and name another checkpoint.",
                 path, earlier, settings, s->t.ranks.count > 1 ? "(--batch is that of all ranks together.) " : "");
        require(kn_checkpoint_load(weights, kn_runner_state(s->t.runner), &s->progress, path, &last_error));
        if (s->progress.step < 0) fail("%s has a negative number of steps", path);
        printf("resuming from %s after %" PRId64 " steps\n", path, s->progress.step);
    }
    require(kn_weights_set_metadata(weights, SETTINGS_KEY, settings, &last_error));
    start_from_first_rank(&s->t, format("%s for %" PRId64 " steps", settings, s->last_step), &s->progress);
}

/* The loss is from before its step, so the last step alone can ruin the weights unnoticed. */
static void require_numbers(const session *s) {
    const kn_weights *weights = kn_runner_weights(s->t.runner);
    for (int i = 0; i < kn_weights_count(weights); i++) {
        const kn_tensor *t = kn_weights_at(weights, i);
        for (int64_t at = 0, count = number_count(t); at < count; at++)
            if (isnan(get_number(t, at)))
                fail("\"%s\" holds NaN after step %" PRId64 ADVICE, t->name, s->progress.step);
    }
}

static void save_checkpoint(session *s) {
    const char *path = s->checkpoint;
    if (path || s->progress.step == s->last_step) require_numbers(s);
    s->progress.epoch = s->progress.step / s->steps_per_epoch;
    if (path)
        require(kn_checkpoint_save(kn_runner_weights(s->t.runner), kn_runner_state(s->t.runner), &s->progress, path,
                                   &last_error));
    s->saved_at = seconds_now();
}

static void print_validation(session *s) {
    dataset *d = &s->t.validation;
    /* Random ops count the runs; putting that back keeps training the same with and without validation. */
    kn_weights *state = kn_runner_state(s->t.runner), *before = new_weights(0);
    const kn_tensor *counter = kn_weights_find(state, RANDOM_STATE);
    if (counter) require(kn_weights_set(before, counter, &last_error));
    double loss = 0, accuracy = 0;
    bool has_accuracy = true;
    for (int64_t first = 0; first < d->rows; first += d->batch) {
        const step *done = run_batch(&s->t, d, NULL, first);
        loss += (double)done->loss * (double)done->rows;
        accuracy += (double)done->accuracy * (double)done->rows;
        has_accuracy &= done->has_accuracy;
    }
    if (counter) require(kn_weights_set(state, kn_weights_at(before, 0), &last_error));
    printf("  validation loss %.6g", loss / (double)d->rows);
    if (has_accuracy) printf("  accuracy %.2f%%", 100 * accuracy / (double)d->rows);
}

static void show_progress(session *s, int64_t epoch) {
    enum { WIDTH = 30 };
    double now = seconds_now();
    if (s->t.ranks.own || now - s->shown_at < (s->on_terminal ? SECONDS_BETWEEN_REDRAWS : SECONDS_BETWEEN_LOG_LINES))
        return;
    s->shown_at = now;
    int64_t done = s->progress.step - epoch * s->steps_per_epoch;
    char bar[WIDTH + 1] = {0};
    for (int i = 0; i < WIDTH; i++) bar[i] = i < WIDTH * done / s->steps_per_epoch ? '#' : '.';
    fprintf(stderr, "%sepoch %" PRId64 " [%s] step %" PRId64 "/%" PRId64 "  loss %.4g%s", s->on_terminal ? "\r" : "",
            epoch + 1, bar, done, s->steps_per_epoch, s->progress.loss, s->on_terminal ? "\033[K" : "\n");
}

static void clear_progress(const session *s) {
    if (s->on_terminal) fputs("\r\033[K", stderr);
}

static void take_step(session *s) {
    int64_t first = s->progress.step % s->steps_per_epoch * s->rows_per_step;
    s->stopping = stop_signal != 0;
    const step *done = train_on_batches(&s->t, s->order, first, &s->stopping);
    s->progress.step++;
    if (!isfinite(done->loss)) {
        clear_progress(s);
        fail("the loss is %s at step %" PRId64 ADVICE, isnan(done->loss) ? "NaN" : "infinite", s->progress.step);
    }
    double earlier = first ? s->progress.loss * (double)first : 0;
    s->progress.loss = (earlier + (double)done->loss * (double)done->rows) / (double)(first + done->rows);
}

static void run_epoch(session *s) {
    int64_t epoch = s->progress.step / s->steps_per_epoch, end = (epoch + 1) * s->steps_per_epoch;
    double began = s->shown_at = seconds_now();
    shuffle(s->order, s->t.training.rows, s->t.a->seed, epoch);
    while (s->progress.step < end && s->progress.step < s->last_step && !s->stopping) {
        take_step(s);
        show_progress(s, epoch);
        if (s->checkpoint && seconds_now() - s->saved_at > SECONDS_BETWEEN_CHECKPOINTS) save_checkpoint(s);
    }
    clear_progress(s);
    save_checkpoint(s);
    if (s->stopping || s->t.ranks.own) return;
    printf("epoch %" PRId64 "/%" PRId64, epoch + 1, (s->last_step - 1) / s->steps_per_epoch + 1);
    if (s->progress.step < end)
        printf(", step %" PRId64 "/%" PRId64, s->progress.step % s->steps_per_epoch, s->steps_per_epoch);
    printf("  loss %.6g", s->progress.loss);
    if (s->t.validation.rows) print_validation(s);
    printf("  (%.2f s)\n", seconds_now() - began);
    fflush(stdout);
}

/* The model's own states go with its weights, for --weights to start from; the optimizer's do not. */
static void save_result(const trainer *t, const char *path) {
    kn_weights *weights = kn_runner_weights(t->runner);
    copy_states(t->plain, kn_runner_state(t->runner), weights);
    if (ends_with(path, ".onnx")) {
        require(kn_onnx_save(t->model.onnx, weights, path, &last_error));
    } else if (ends_with(path, ".kiln")) {
        store_weights(t->plain, weights);
        require(kn_graph_save(t->plain, path, &last_error));
    } else {
        require(kn_weights_save(weights, path, &last_error));
    }
}

static void check_destinations(const arguments *a) {
    if (a->output && ends_with(a->output, ".onnx") && !ends_with(a->operands.at[0], ".onnx"))
        fail_usage(a, "only an ONNX model can be written back as ONNX; name a .safetensors or .kiln file");
    if (a->output && ends_with(a->output, ".npy")) fail_usage(a, "an .npy file has no names; name a .safetensors file");
    if (a->output && a->checkpoint && (strcmp(a->output, a->checkpoint) == 0 || same_file(a->output, a->checkpoint)))
        fail_usage(a, "-o would replace the checkpoint; name another file");
    if (a->output) require_writable(a->output);
    if (a->checkpoint) require_writable(a->checkpoint);
    if (!a->output && !a->checkpoint) note("without -o or --checkpoint, the result is not kept");
}

int command_train(const arguments *given) {
    ranks r = join_ranks();
    arguments own = *given;
    const arguments *a = &own;
    if (!own.threads) own.threads = kn_available_cores() > r.sharers ? kn_available_cores() / r.sharers : 1;
    if (!r.own) check_destinations(a);
    session s = {.progress = KN_PROGRESS_DEFAULTS,
                 .checkpoint = r.own ? NULL : a->checkpoint,
                 .on_terminal = !r.own && isatty(STDERR_FILENO)};
    prepare_trainer(&s.t, a, r);
    s.order = NEW(int64_t, s.t.training.rows);
    s.rows_per_step = s.t.training.batch * r.count;
    s.steps_per_epoch = (s.t.training.rows - 1) / s.rows_per_step + 1;
    s.last_step = (a->epochs ? a->epochs : 1) * s.steps_per_epoch;
    if (a->steps && (!a->epochs || a->steps < s.last_step)) s.last_step = a->steps;
    resume(&s);
    s.saved_at = seconds_now();
    struct sigaction once = {.sa_handler = ask_to_stop, .sa_flags = SA_RESETHAND | SA_RESTART};
    if (a->checkpoint) sigaction(SIGINT, &once, NULL);
    if (a->checkpoint) sigaction(SIGTERM, &once, NULL);
    if (s.progress.step >= s.last_step) puts("no steps are left to take; --epochs counts from the very start");
    while (s.progress.step < s.last_step && !s.stopping) run_epoch(&s);
    if (s.stopping)
        note("stopped after %" PRId64 " steps; the same command resumes from %s", s.progress.step, a->checkpoint);
    if (a->output && !r.own && !s.stopping) save_result(&s.t, a->output);
    leave_ranks(&r);
    if (s.stopping && stop_signal) raise(stop_signal);
    return s.stopping ? EXIT_FAILURE : EXIT_SUCCESS;
}
