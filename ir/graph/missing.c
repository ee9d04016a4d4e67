/* Finds the graphs that a NULL value may have been meant for, through a list of all that are alive. */
#include "ir/graph/graph.h"
#include "runtime/host/threads.h"
#include <stdio.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ir_graph *living;

static _Thread_local struct {
    uint64_t number, time;
    bool lacks_graph, asked_for_graph, has_reported;
} this_thread;

static uint64_t thread_number(void) {
    static atomic_uint_fast64_t count;
    if (!this_thread.number) this_thread.number = atomic_fetch_add(&count, 1) + 1;
    return this_thread.number;
}

/* Looking into a graph leaves a trace here, although it does not change what the graph computes. */
static missing_values *record_of(const ir_graph *g) { return (missing_values *)&g->missing; }

void missing_add_graph(ir_graph *g) {
    lock_take(&lock);
    g->missing.next = living;
    if (living) living->missing.previous = g;
    living = g;
    lock_release(&lock);
}

void missing_remove_graph(ir_graph *g) {
    lock_take(&lock);
    ir_graph *previous = g->missing.previous, *next = g->missing.next;
    *(previous ? &previous->missing.next : &living) = next;
    if (next) next->missing.previous = previous;
    lock_release(&lock);
}

void missing_note_work(const ir_graph *g) {
    if (!g) {
        this_thread.lacks_graph |= !this_thread.asked_for_graph;
        return;
    }
    this_thread.lacks_graph = this_thread.asked_for_graph = false;
    atomic_store_explicit(&record_of(g)->thread, thread_number(), memory_order_relaxed);
    atomic_store_explicit(&record_of(g)->time, ++this_thread.time, memory_order_relaxed);
}

void missing_note_no_graph(void) { this_thread.asked_for_graph = true; }

void missing_note_miss(const ir_graph *g, const char *kind, const char *name) {
    missing_values *m = record_of(g);
    char miss[MISS_BYTES];
    snprintf(miss, sizeof miss, "%s \"%.100s\"", kind, name);

    lock_take(&lock);
    m->missed_by = thread_number();
    if (strcmp(m->misses[0], miss) != 0) {
        memmove(m->misses[1], m->misses[0], sizeof m->misses - MISS_BYTES);
        memcpy(m->misses[0], miss, MISS_BYTES);
    }
    lock_release(&lock);
}

static miss_hint hint_from(const missing_values *m) {
    miss_hint hint = {""};
    for (int i = 0; i < KEPT_MISSES && *m->misses[i]; i++) {
        size_t used = strlen(hint.text);
        snprintf(hint.text + used, sizeof hint.text - used, "%s no %s", i ? "," : "; kn_graph_find found",
                 m->misses[i]);
    }
    return hint;
}

miss_hint missing_hint(const ir_graph *g) {
    lock_take(&lock);
    miss_hint hint = hint_from(&g->missing);
    lock_release(&lock);
    return hint;
}

static const ir_graph *last_worked_on(uint64_t thread) {
    const ir_graph *last = NULL;
    for (const ir_graph *g = living; g; g = g->missing.next)
        if (g->missing.thread == thread && (!last || g->missing.time > last->missing.time)) last = g;
    return last;
}

void missing_report(const char *op) {
    if (this_thread.lacks_graph) return;
    uint64_t thread = thread_number();

    lock_take(&lock);
    const ir_graph *last = last_worked_on(thread);
    for (ir_graph *g = living; g; g = g->missing.next) {
        missing_values *m = &g->missing;
        bool handed_over = !this_thread.time && m->missed_by; /* the value can only be from another thread */
        if (m->has_loss || !(g == last || m->missed_by == thread || handed_over)) continue;
        snprintf(m->loss, sizeof m->loss, "%s: a value that it needs is NULL or missing%s", op, hint_from(m).text);
        m->unlocated_by = thread;
        m->has_loss = this_thread.has_reported = true;
    }
    lock_release(&lock);
}

void missing_locate(const char *file, int line) {
    if (!this_thread.has_reported) return;
    this_thread.has_reported = false;

    lock_take(&lock);
    for (ir_graph *g = living; g; g = g->missing.next) {
        missing_values *m = &g->missing;
        if (m->unlocated_by != thread_number()) continue;
        char located[LOSS_BYTES];
        snprintf(located, sizeof located, "%.400s:%d: %.600s", file, line, m->loss);
        memcpy(m->loss, located, sizeof located);
        m->unlocated_by = 0;
    }
    lock_release(&lock);
}

bool missing_nothing(const ir_graph *g, kn_error *error) {
    if (!g->missing.has_loss) return true;
    lock_take(&lock);
    error_set(error, KN_ERROR_INVALID, "%s", g->missing.loss);
    lock_release(&lock);
    return false;
}
