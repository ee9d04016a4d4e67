/* The session's list of variants. Its lock is held only to search and change the list: a variant is listed before it
 * is compiled, so that other threads that need it wait for that one alone.
 *
 * A variant's own mutex is held outside any section (runtime/host/threads.h), because a fork that waited for a waiter
 * would hold up the compilation that the waiter waits for. So a child passes over what its parent was compiling. */
#include "frontend/session/session.h"
#include "runtime/host/threads.h"
#include <unistd.h>

/* ---- With the session locked ---- */

static void unlist(kn_session *s, const variant *v) {
    variant **link = &s->variants;
    while (*link != v) link = &(*link)->next;
    *link = v->next;
}

static void list_first(kn_session *s, variant *v) {
    v->next = s->variants;
    s->variants = v;
}

/* The ready one with the fewest lengths if there is any, and else one that is being compiled. */
static variant *choose_variant(const kn_session *s, const request *r) {
    variant *best = NULL, *pending = NULL;
    for (variant *v = s->variants; v && (!best || best->length_count); v = v->next) {
        if (best && (!v->is_ready || v->length_count >= best->length_count)) continue;
        if (!variant_serves(s, v, r)) continue;
        if (v->is_ready) best = v;
        if (!v->is_ready && v->process == getpid()) pending = v;
    }
    return best ? best : pending;
}

/* On a GPU, one that had the request's room last is quicker. */
static idle_runner *pop_runner(variant *v, const request *r) {
    idle_runner **link = &v->idle;
    while (*link && (*link)->lodger.last_block != r->room->block) link = &(*link)->next;
    if (!*link) link = &v->idle;

    idle_runner *runner = *link;
    if (runner) *link = runner->next;
    return runner;
}

/* Returns the variant whose place in the list the caller now holds, or NULL. */
static variant *evict(kn_session *s) {
    if (s->programs <= s->most_programs) return NULL;
    variant *oldest = NULL;
    for (variant *v = s->variants; v; v = v->next)
        if (v->is_ready) oldest = v;

    unlist(s, oldest);
    s->programs--;
    return oldest;
}

static size_t largest_workspace(const kn_session *s) {
    size_t bytes = 0;
    for (const variant *v = s->variants; v; v = v->next)
        if (v->is_ready && v->workspace_bytes > bytes) bytes = v->workspace_bytes;
    return bytes;
}

/* ---- Taking and returning ---- */

void variant_return(kn_session *s, variant *v, idle_runner *runner) {
    lock_take(&s->lock);
    if (runner) {
        runner->next = v->idle;
        v->idle = runner;
    }
    bool was_last = --v->holders == 0;
    lock_release(&s->lock);
    if (was_last) variant_free(v);
}

static void wait_for(kn_session *s, variant *v) {
    pthread_mutex_lock(&v->compiling);
    pthread_mutex_unlock(&v->compiling);
    variant_return(s, v, NULL);
}

/* Returns the first runner. Evicting comes last, so that the new variant finds the packed weights still there. */
static idle_runner *compile_listed(kn_session *s, variant *v, const request *r, kn_error *error) {
    bool ok = variant_compile(s, v, r, error);

    lock_take(&s->lock);
    unlist(s, v);
    if (ok) list_first(s, v);
    v->is_ready = ok;
    v->holders -= !ok;
    s->compilations += ok;
    s->programs += ok;
    idle_runner *runner = pop_runner(v, r);
    variant *evicted = evict(s);
    s->largest_workspace = largest_workspace(s);
    lock_release(&s->lock);
    pthread_mutex_unlock(&v->compiling);

    if (evicted) variant_return(s, evicted, NULL);
    return runner;
}

typedef enum next_step { RUN_IT, COMPILE_IT, WAIT_FOR_IT, MAKE_ONE } next_step;

/* Holds a variant for the request in `held`. If none serves it, that is `spare`, unless this is NULL. */
static next_step hold_variant(kn_session *s, const request *r, variant *spare, variant **held, idle_runner **runner) {
    lock_take(&s->lock);
    variant *v = choose_variant(s, r);
    next_step step = v ? (v->is_ready ? RUN_IT : WAIT_FOR_IT) : spare ? COMPILE_IT : MAKE_ONE;
    if (step == COMPILE_IT) {
        v = spare;
        v->holders = 1;
    }
    if (step == RUN_IT) {
        unlist(s, v);
        *runner = pop_runner(v, r);
    }

    if (step == RUN_IT || step == COMPILE_IT) list_first(s, v);
    if (v) v->holders++;
    lock_release(&s->lock);
    *held = v;
    return step;
}

/* Lists a new variant, unless another thread has come first. */
static next_step offer_variant(kn_session *s, const request *r, variant **held, idle_runner **runner) {
    variant *spare = variant_new(s, r);
    if (!spare) return MAKE_ONE;
    pthread_mutex_lock(&spare->compiling);

    next_step step = hold_variant(s, r, spare, held, runner);
    if (step == COMPILE_IT) return step;
    pthread_mutex_unlock(&spare->compiling);
    variant_free(spare);
    return step;
}

variant *variant_take(kn_session *s, const request *r, idle_runner **runner, kn_error *error) {
    variant *v;
    next_step step;
    do {
        step = hold_variant(s, r, NULL, &v, runner);
        if (step == MAKE_ONE && !request_fetch(s, r, true, error)) return NULL; /* an import may read any */
        if (step == MAKE_ONE) step = offer_variant(s, r, &v, runner);
        if (step == WAIT_FOR_IT) wait_for(s, v); /* it may have failed, or have been made for other values */
    } while (step == WAIT_FOR_IT);

    if (step == MAKE_ONE) {
        error_no_memory(error);
        return NULL;
    }
    if (step == COMPILE_IT) *runner = compile_listed(s, v, r, error);
    if (step == RUN_IT && !*runner) *runner = variant_new_runner(s, v, error);
    if (*runner) return v;
    variant_return(s, v, NULL);
    return NULL;
}

static int64_t read_locked(kn_session *s, const int64_t *counter) {
    lock_take(&s->lock);
    int64_t value = *counter;
    lock_release(&s->lock);
    return value;
}

int64_t kn_session_compilations(kn_session *s) { return s ? read_locked(s, &s->compilations) : 0; }
int64_t kn_session_programs(kn_session *s) { return s ? read_locked(s, &s->programs) : 0; }
