/* Failing, and owning things until the command ends. */
#include "frontend/cli/cli.h"
#include <errno.h>
#include <stdarg.h>
#include <time.h>

kn_error last_error;

static int speaker;

void speak_as_rank(int rank) {
    speaker = rank;
    if (rank && !freopen("/dev/null", "w", stdout)) fail("cannot open /dev/null: %s", strerror(errno));
}

static void say(const char *form, va_list values) {
    char *text = NULL, rank[32] = "";
    if (speaker) snprintf(rank, sizeof rank, "rank %d: ", speaker);
    fflush(stdout);
    if (vasprintf(&text, form, values) < 0) text = NULL;
    char *shown = text ? escape_controls(text, "\n") : NULL;
    fprintf(stderr, "kiln: %s%s\n", rank, shown ? shown : "out of memory"); /* at once, or ranks' lines would mix */
    free(shown);
    free(text);
}

void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say(format, values);
    va_end(values);
    exit(EXIT_FAILURE);
}

void note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (!speaker) say(format, values);
    va_end(values);
}

void require(bool ok) {
    if (!ok) fail("%s", last_error.message);
}

typedef enum kind { MEMORY, TEXT, GRAPH, ONNX, PROGRAM, RUNNER, WEIGHTS } kind;

static struct owned {
    struct owned *earlier;
    kind kind;
    void *object;
} *latest;

static void *keep(kind kind, void *object) {
    struct owned *entry = malloc(sizeof *entry);
    if (!entry || (!object && (kind == MEMORY || kind == WEIGHTS))) fail("out of memory");
    *entry = (struct owned){latest, kind, object};
    latest = entry;
    require(object != NULL);
    return object;
}

char *keep_text(char *text) { return keep(TEXT, text); }
kn_graph *keep_graph(kn_graph *graph) { return keep(GRAPH, graph); }
kn_onnx *keep_onnx(kn_onnx *onnx) { return keep(ONNX, onnx); }
kn_program *keep_program(kn_program *program) { return keep(PROGRAM, program); }
kn_runner *keep_runner(kn_runner *runner) { return keep(RUNNER, runner); }
kn_weights *keep_weights(kn_weights *weights) { return keep(WEIGHTS, weights); }
kn_weights *new_weights(uint64_t seed) { return keep_weights(kn_weights_new(seed)); }

void release_all(void) {
    while (latest) {
        struct owned entry = *latest;
        free(latest);
        latest = entry.earlier;
        switch (entry.kind) {
        case MEMORY: free(entry.object); break;
        case TEXT: kn_free(entry.object); break;
        case GRAPH: kn_graph_free(entry.object); break;
        case ONNX: kn_onnx_free(entry.object); break;
        case PROGRAM: kn_program_free(entry.object); break;
        case RUNNER: kn_runner_free(entry.object); break;
        case WEIGHTS: kn_weights_free(entry.object); break;
        }
    }
}

void *allocate(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) fail("out of memory");
    return keep(TEXT, kn_allocate(bytes, "a tensor", &last_error));
}

char *format(const char *format, ...) {
    va_list values;
    char *text;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    return keep(MEMORY, length < 0 ? NULL : text);
}

double seconds_now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

bool ends_with(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) && strcasecmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

uint64_t next_random(uint64_t *state) {
    uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}
