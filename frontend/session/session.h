/* The inside of a session. A run takes a seat, which has the memory that it works in, and a runner of the variant that
 * serves its request. Runners here own no workspace, so a session has one for each concurrent caller, however many
 * programs it keeps. */
#pragma once
#include "frontend/program/gpu/room.h"
#include "frontend/program/program.h"
#include "kiln/session.h"

/* An open size of the inputs, which a program can take as a run-time length. */
typedef struct dimension {
    const char *name;
    int place;
    kn_axis_range range; /* a graph's own; an ONNX model has none */
    bool is_sequence;    /* the only open one of some input, apart from its rows */
} dimension;

typedef struct input_axes {
    const dimension *at[KN_MAX_RANK]; /* or NULL */
} input_axes;

/* How closely a program has to fit. */
typedef enum closeness { ANY_BOUNDS, ONES_FIXED, EXACT_SIZES } closeness;

/* What a run asks for. */
typedef struct request {
    kn_tensor *inputs; /* for each of the session's; one that is left at its default has no name */
    int *outputs;      /* places among the session's */
    int output_count;
    int64_t *sizes; /* for each dimension; -1 unless the inputs give it one size */
    closeness fit;
    int64_t data_bound; /* the least KN_ONNX_DATA_SIZE that will do */
    kn_request_options options;
    /* Where inputs may be on a GPU and the model may read them, a copy on the host or NULL for each; else NULL. */
    void **fetched;
    const gpu_room *room; /* its seat's */
} request;

typedef struct idle_runner {
    kn_runner *runner;
    gpu_lodger lodger;
    struct idle_runner *next;
    uint64_t last_sizes;            /* a hash */
    int runs_with_ones, runs_alike; /* in a row; see closer_fit */
} idle_runner;

/* The model compiled for some requests. The session's lock guards the first group of fields; the rest does not change
 * once it is ready. */
typedef struct variant {
    struct variant *next; /* was used earlier */
    int holders;          /* the session while it is listed, and each run that uses it or waits for it */
    bool is_ready;
    idle_runner *idle;

    pthread_mutex_t compiling; /* held until it is ready or has failed */
    pid_t process;             /* in which it is compiled */
    arena arena;
    request made_for; /* an input has data only if the graph depends on its values */
    /* For each dimension; 0 where it is fixed. The first are what it tries, and the second what it has once ready. */
    int64_t *planned_bounds, *bounds;
    int length_count; /* of those */
    kn_program *program;
    int *input_places;  /* for each of the program's inputs, the session's, or the complement of a dimension's */
    int *output_places; /* for each of the request's outputs, the program's */
    int random_state;   /* its place among the program's states, or -1 */
    size_t workspace_bytes;
    gpu_room prepared;
} variant;

typedef struct seat {
    struct seat *next;
    arena arena;
    request request;
    const void **inputs; /* kn_run's */
    void **outputs;
    kn_shape *shapes, *reported; /* for each of those: before the run, and a place for the shape that it writes */
    void *workspace;
    gpu_room room;          /* in its place */
    size_t workspace_bytes; /* of either */
} seat;

typedef struct tensor_table {
    LIST(kn_session_tensor) list;
    name_table by_name; /* into the list */
} tensor_table;

typedef struct spare_results spare_results;

struct kn_session {
    arena arena;
    kn_onnx *onnx; /* one of these two */
    kn_graph *graph;
    tensor_table inputs, outputs;
    int required_inputs; /* the first ones; the others have defaults */
    LIST(const dimension *) dimensions;
    input_axes *axes;           /* for each input */
    atomic_bool *values_matter; /* for each: some program has been made for its values */

    kn_compile_options compile;
    kn_runner_options run;
    kn_parallel parallel;
    int64_t most_programs;
    bool exact_sizes;
    kn_weights *loaded;  /* the options' file, or NULL. Imports read it, so no runner may add to it */
    kn_weights *weights; /* of all runners */
    spare_results *spares;
    atomic_uint_fast64_t random_runs;
    _Atomic int64_t data_bound; /* for new programs: the largest that a run has needed */

    pthread_mutex_t lock; /* of the rest */
    variant *variants;    /* the one that was used last comes first */
    seat *free_seats;
    int64_t compilations, programs;
    size_t largest_workspace; /* that a listed variant needs */
};

/* ---- request.c ---- */

/* Checks a caller's arguments, and puts them in the session's order. The request has its options already. */
bool request_read(const kn_session *s, request *r, int input_count, const kn_tensor *inputs, kn_error *error);
/* Replaces inputs that may be on a GPU by copies on the host: all, or those whose values are known to matter. */
bool request_fetch(const kn_session *s, const request *r, bool all, kn_error *error);
void request_end(const kn_session *s, const request *r);

/* ---- sizes.c ---- */

bool list_dimensions(kn_session *s);
/* Sets the request's sizes. Those of a graph are checked here, and those of an ONNX model by its import. */
bool request_measure(const kn_session *s, request *r, kn_error *error);
void choose_bounds(const kn_session *s, const request *r, int64_t *bounds);
/* Halves those that leave room for it, if that may help, or else fixes one size. False if there was no bound left. */
bool lower_bounds(const kn_session *s, const request *r, kn_status refusal, int64_t *bounds);
/* Whether a program with that bound for the dimension may run the request. */
bool bound_serves(const kn_session *s, const request *r, const dimension *d, int64_t bound);
/* Counts a run, and says whether such runs have earned a program of their own. */
closeness closer_fit(const kn_session *s, const variant *v, idle_runner *runner, const request *r);

/* ---- variant.c ---- */

/* Runs share no runner, so what one assigned would reach only some of the later ones. */
bool graph_is_stateless(const kn_graph *g, kn_error *error);
/* One that is yet to be compiled; NULL if memory ran out. */
variant *variant_new(const kn_session *s, const request *r);
void variant_free(variant *v);
/* Whether the variant can run the request; or, before it is ready, may turn out to. */
bool variant_serves(const kn_session *s, const variant *v, const request *r);
/* Also makes the first runner. */
bool variant_compile(kn_session *s, variant *v, const request *r, kn_error *error);
idle_runner *variant_new_runner(kn_session *s, variant *v, kn_error *error);

/* ---- cache.c ---- */

/* Holds a ready variant that serves the request, and takes a runner of it. */
variant *variant_take(kn_session *s, const request *r, idle_runner **runner, kn_error *error);
void variant_return(kn_session *s, variant *v, idle_runner *runner);

/* ---- seats.c ---- */

seat *seat_take(kn_session *s, kn_error *error);
bool seat_make_room(seat *taken, size_t workspace_bytes, kn_error *error);
void seat_return(kn_session *s, seat *taken);
/* Frees a list of seats. */
void seats_free(seat *first);

/* ---- result.c ---- */

spare_results *spares_new(void);
/* They last until the session and all its large results have been freed. */
void spares_release(spare_results *spares);
/* With room for the request's outputs, its own or the caller's, in the seat's shapes. The seat's buffers are set to
 * them. */
kn_result *result_new(spare_results *spares, const variant *v, seat *taken, kn_error *error);
/* After the run: gives the outputs their real shapes. Returns the result or, if it had far too much room, a copy. */
kn_result *result_finish(kn_result *result, const variant *v, const seat *taken);
