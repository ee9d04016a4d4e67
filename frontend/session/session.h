/* The inside of a session. A run takes a seat, which has the memory that it works in, and a runner of the variant that
 * serves its request. Runners here own no workspace, so a session has one for each concurrent caller, however many
 * programs it keeps. */
#pragma once
#include "frontend/program/program.h"
#include "kiln/session.h"

/* What a run asks for. */
typedef struct request {
    kn_tensor *inputs; /* for each of the session's; one that is left at its default has no name */
    int *outputs;      /* places among the session's */
    int output_count;
} request;

typedef struct idle_runner {
    kn_runner *runner;
    struct idle_runner *next;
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
    kn_program *program;
    int *input_places; /* for each of the program's inputs, the session's */
    int random_state;  /* its place among the program's states, or -1 */
    size_t workspace_bytes;
} variant;

typedef struct seat {
    struct seat *next;
    arena arena;
    request request;
    const void **inputs; /* kn_run's */
    void **outputs;
    void *workspace;
    size_t workspace_bytes;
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

    kn_compile_options compile;
    kn_runner_options run;
    kn_parallel parallel;
    int64_t most_programs;
    kn_weights *loaded;  /* the options' file, or NULL. Imports read it, so no runner may add to it */
    kn_weights *weights; /* of all runners */
    spare_results *spares;
    atomic_uint_fast64_t random_runs;

    pthread_mutex_t lock; /* of the rest */
    variant *variants;    /* the one that was used last comes first */
    seat *free_seats;
    int64_t compilations, programs;
    size_t largest_workspace; /* that a listed variant needs */
};

/* ---- request.c ---- */

/* Checks a caller's arguments, and puts them in the session's order. NULL names stand for all the outputs. */
bool request_read(const kn_session *s, request *r, int input_count, const kn_tensor *inputs, int output_count,
                  const char *const *outputs, kn_error *error);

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
idle_runner *variant_new_runner(kn_session *s, const variant *v, kn_error *error);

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
/* With room for the program's outputs, to which `buffers` are set. */
kn_result *result_new(spare_results *spares, const kn_program *program, void **buffers, kn_error *error);
