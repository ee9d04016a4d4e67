/* The training loop. An epoch's order depends only on the seed and its number, so the count of steps taken is all that
 * a checkpoint needs in order to go on exactly where it stopped. */
#include "frontend/cli/train/train.h"
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

#define ADVICE ", so nothing more is saved; check the data, or try a lower --rate"
#define SECONDS_BETWEEN_CHECKPOINTS 300.0
#define SECONDS_BETWEEN_REDRAWS 0.1
#define SECONDS_BETWEEN_LOG_LINES 10.0

typedef struct session {
    trainer t;
    kn_progress progress; /* its loss is the mean over the current epoch so far, or over the last */
    int64_t rows_per_step, *order;
    int64_t samples_seen; /* in this epoch */
    double saved_at, shown_at;
    const char *checkpoint; /* NULL on all ranks but the first */
    kn_weights *masks;      /* the weights that held an infinity from the start, as they were then */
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

static bool is_finite(const kn_tensor *t) {
    for (int64_t at = 0, count = is_integer(t->dtype) ? 0 : number_count(t); at < count; at++)
        if (!isfinite(get_number(t, at))) return false;
    return true;
}

static void note_masks(session *s) {
    const kn_weights *weights = kn_runner_weights(s->t.runner);
    s->masks = new_weights(0);
    for (int i = 0; i < kn_weights_count(weights); i++)
        if (!is_frozen(&s->t, kn_weights_name(weights, i)) && !is_finite(kn_weights_at(weights, i)))
            require(kn_weights_set(s->masks, kn_weights_at(weights, i), &last_error));
}

/* The loss is from before its step, so the last step alone can ruin the weights unnoticed. */
static void require_numbers(const session *s) {
    const kn_weights *weights = kn_runner_weights(s->t.runner);
    for (int i = 0; i < kn_weights_count(weights); i++) {
        if (is_frozen(&s->t, kn_weights_name(weights, i))) continue;
        const kn_tensor *t = kn_weights_at(weights, i), *mask = kn_weights_find(s->masks, t->name);
        for (int64_t at = 0, count = number_count(t); at < count; at++) {
            long double value = get_number(t, at);
            if (isfinite(value) || (mask && value == get_number(mask, at))) continue;
            fail("\"%s\" %s after step %" PRId64 ADVICE, t->name,
                 isnan(value) ? "holds NaN" : format("has overflowed %s", kn_dtype_name(t->dtype)), s->progress.step);
        }
    }
}

static void save_checkpoint(session *s) {
    const char *path = s->checkpoint;
    if (path || s->progress.step == s->t.last_step) require_numbers(s);
    s->progress.epoch = s->progress.step / s->t.steps_per_epoch;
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

    double loss = 0, accuracy = 0, total = 0;
    bool has_accuracy = true;
    for (int64_t first = 0; first < d->rows; first += d->batch) {
        double samples = (double)count_samples(&s->t, d, NULL, first, d->batch);
        if (samples == 0) continue;
        const step *done = run_batch(&s->t, d, NULL, first);
        loss += (double)done->loss * samples;
        accuracy += (double)done->accuracy * samples;
        total += samples;
        has_accuracy &= done->has_accuracy;
    }

    if (counter) require(kn_weights_set(state, kn_weights_at(before, 0), &last_error));
    printf("  validation loss %.6g", loss / total);
    if (has_accuracy) printf("  accuracy %.2f%%", 100 * accuracy / total);
}

static void show_progress(session *s, int64_t epoch) {
    enum { WIDTH = 30 };
    double now = seconds_now();
    if (s->t.ranks.own || now - s->shown_at < (s->on_terminal ? SECONDS_BETWEEN_REDRAWS : SECONDS_BETWEEN_LOG_LINES))
        return;
    s->shown_at = now;
    int64_t done = s->progress.step - epoch * s->t.steps_per_epoch;
    char bar[WIDTH + 1] = {0};
    for (int i = 0; i < WIDTH; i++) bar[i] = i < WIDTH * done / s->t.steps_per_epoch ? '#' : '.';
    fprintf(stderr, "%sepoch %" PRId64 " [%s] step %" PRId64 "/%" PRId64 "  loss %.4g%s", s->on_terminal ? "\r" : "",
            epoch + 1, bar, done, s->t.steps_per_epoch, s->progress.loss, s->on_terminal ? "\033[K" : "\n");
}

static void clear_progress(const session *s) {
    if (s->on_terminal) fputs("\r\033[K", stderr);
}

static void take_step(session *s) {
    int64_t first = s->progress.step % s->t.steps_per_epoch * s->rows_per_step;
    int64_t samples = count_samples(&s->t, &s->t.training, s->order, first, s->rows_per_step);
    if (!samples) { /* all its labels are ignored */
        s->progress.step++;
        return;
    }

    s->stopping = signal_received() != 0;
    const step *done = train_on_batches(&s->t, s->order, first, &s->stopping);
    s->progress.step++;
    s->stopping &= s->progress.step < s->t.last_step;
    if (!isfinite(done->loss)) {
        clear_progress(s);
        fail("the loss is %s at step %" PRId64 ADVICE, isnan(done->loss) ? "NaN" : "infinite", s->progress.step);
    }

    double earlier = s->samples_seen ? s->progress.loss * (double)s->samples_seen : 0;
    s->samples_seen += samples;
    s->progress.loss = (earlier + (double)done->loss * (double)samples) / (double)s->samples_seen;
}

static void run_epoch(session *s) {
    int64_t epoch = s->progress.step / s->t.steps_per_epoch, end = (epoch + 1) * s->t.steps_per_epoch;
    double began = s->shown_at = seconds_now();
    shuffle(s->order, s->t.training.rows, s->t.a->seed, epoch);
    int64_t rows_seen = s->progress.step % s->t.steps_per_epoch * s->rows_per_step;
    s->samples_seen = count_samples(&s->t, &s->t.training, s->order, 0, rows_seen);

    while (s->progress.step < end && s->progress.step < s->t.last_step && !s->stopping) {
        take_step(s);
        show_progress(s, epoch);
        if (s->checkpoint && seconds_now() - s->saved_at > SECONDS_BETWEEN_CHECKPOINTS) save_checkpoint(s);
    }
    clear_progress(s);
    save_checkpoint(s);
    if (s->stopping || s->t.ranks.own) return;
    printf("epoch %" PRId64 "/%" PRId64, epoch + 1, (s->t.last_step - 1) / s->t.steps_per_epoch + 1);
    if (s->progress.step < end)
        printf(", step %" PRId64 "/%" PRId64, s->progress.step % s->t.steps_per_epoch, s->t.steps_per_epoch);
    printf("  loss %.6g", s->progress.loss);
    if (s->t.validation.rows) print_validation(s);
    printf("  (%.2f s)\n", seconds_now() - began);
    fflush(stdout);
}

/* The model's own states go with its weights, for --weights to start from; the optimizer's do not. */
static void save_result(const trainer *t, const char *path) {
    kn_weights *weights = kn_runner_weights(t->runner);
    bool saves_adapted = t->keeps_adapters && ends_with(path, ".kiln");
    kn_graph *graph = saves_adapted ? t->adapted : t->plain;
    if (t->adapted && !saves_adapted) weights = keep_weights(kn_lora_merge(t->plain, weights, &last_error));
    copy_states(t->plain, kn_runner_state(t->runner), weights);

    /* A file of weights has to cover the model, also where the loss does not depend on it. */
    const kn_weights *stored = kn_graph_weights(t->plain);
    strings names = graph_names(t->plain, KN_PARAMETERS);
    for (int i = 0; i < names.count; i++)
        if (!kn_weights_find(weights, names.at[i]) && kn_weights_find(stored, names.at[i]))
            require(kn_weights_set(weights, kn_weights_find(stored, names.at[i]), &last_error));

    if (ends_with(path, ".onnx")) {
        require(kn_onnx_save(t->model.onnx, weights, path, &last_error));
    } else if (ends_with(path, ".kiln")) {
        store_weights(graph, weights);
        require(kn_graph_save(graph, path, &last_error));
    } else {
        require(kn_weights_save(without_identities(weights), path, &last_error));
    }
}

static void check_destinations(const arguments *a) {
    guard_output(a, SAVES_TRAINED);
    if (!a->output && !a->checkpoint) note("without -o or --checkpoint, the result is not kept");
}

static void report_stop(const session *s) {
    const arguments *a = s->t.a;
    if (a->checkpoint)
        note("stopped after %" PRId64 " steps; the same command resumes from %s", s->progress.step, a->checkpoint);
    else
        note("interrupted after %" PRId64 " of %" PRId64 " steps, which are lost%s; with --checkpoint FILE, training "
             "can be stopped and resumed",
             s->progress.step, s->t.last_step, a->output ? format(": %s was not written", a->output) : "");
}

int command_train(const arguments *given) {
    catch_signals();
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

    resume(&s.t, s.checkpoint, &s.progress);
    start_from_first_rank(&s.t, format("%s for %" PRId64 " steps", settings_text(&s.t), s.t.last_step), &s.progress);
    note_masks(&s);
    s.saved_at = seconds_now();

    defer_signals();
    if (s.progress.step >= s.t.last_step) puts("no steps are left to take; --epochs counts from the very start");
    while (s.progress.step < s.t.last_step && !s.stopping) run_epoch(&s);
    if (s.stopping) report_stop(&s);
    if (a->output && !r.own && !s.stopping) save_result(&s.t, a->output);

    leave_ranks(&r);
    if (s.stopping && signal_received()) raise(signal_received());
    return s.stopping ? EXIT_FAILURE : EXIT_SUCCESS;
}
