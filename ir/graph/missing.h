/* NULL where a value is required. An op that has only NULL operands has no graph to fail, so its output or assignment
 * would vanish. Instead it fails each graph that the value may have been meant for: the one that the thread worked on
 * last, and those in which the thread looked for a name in vain. */
#pragma once
#include "kiln/runtime.h"
#include <stdatomic.h>

struct kn_graph;

enum { KEPT_MISSES = 3, MISS_BYTES = 128, LOSS_BYTES = 1024 };

/* A graph's part in this. Other threads may read or write it at any time, so what is not atomic needs the lock. */
typedef struct missing_values {
    struct kn_graph *previous, *next;     /* all living graphs are in one list */
    atomic_uint_fast64_t thread, time;    /* of the last work on the graph */
    uint64_t missed_by;                   /* a thread, or 0 */
    char misses[KEPT_MISSES][MISS_BYTES]; /* the latest first, such as `input "x"` */
    atomic_bool has_loss;
    uint64_t unlocated_by; /* the thread whose call made the loss, until it has given the file and line */
    char loss[LOSS_BYTES];
} missing_values;

void missing_add_graph(struct kn_graph *g);
void missing_remove_graph(struct kn_graph *g);

/* The thread works on this graph. If that is NULL, it could not be made, which explains the NULL values that follow. */
void missing_note_work(const struct kn_graph *g);
/* The thread asked for the graph of a NULL value, so the NULL graphs that follow explain nothing. */
void missing_note_no_graph(void);
/* The graph has no `kind`, such as "input", of that name. */
void missing_note_miss(const struct kn_graph *g, const char *kind, const char *name);

/* `op` got no value that leads to a graph. */
void missing_report(const char *op);
/* Gives the report that the thread has just made, if any, its place. */
void missing_locate(const char *file, int line);
/* False, with the error, if a report has reached the graph. */
bool missing_nothing(const struct kn_graph *g, kn_error *error);

typedef struct miss_hint {
    char text[KEPT_MISSES * (MISS_BYTES + 8) + 32];
} miss_hint;
/* "", or an ending for a message about a NULL, with the names that were last not found. */
miss_hint missing_hint(const struct kn_graph *g);
