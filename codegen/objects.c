/* Compiles a module on all cores. Its functions are cut into parts, and each thread takes the next part that is left.
 * Small parts keep LLVM's data in the caches and its memory low, and let the threads finish together. */
#include "codegen/llvm.h"
#include "runtime/host/threads.h"
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_THREADS = 16, SMALLEST_PART = 600, LARGEST_PART = 6000, WORTH_RETURNING_PAGES = 5000 /* instructions */ };

typedef struct shared_work {
    const lir_module *module;
    const int *parts; /* for each function */
    object_set *out;
    atomic_int next;
} shared_work;

typedef struct worker {
    shared_work *work;
    pthread_t thread;
    bool is_started;
    kn_error error;
} worker;

static void *compile_parts(void *argument) {
    worker *w = argument;
    shared_work *work = w->work;
    LLVMTargetMachineRef machine = machine_for(work->module->target, &w->error);
    if (!machine) return NULL;

    for (int part; (part = atomic_fetch_add(&work->next, 1)) < work->out->count;)
        if (!emit_part(machine, work->module, work->parts, part, CODE_OBJECT, &work->out->objects[part], &w->error))
            atomic_store(&work->next, MOST_OBJECTS);
    llvm.DisposeTargetMachine(machine);
    return NULL;
}

typedef struct sized_function {
    int number;
    int64_t effort;
} sized_function;

static int largest_first(const void *left, const void *right) {
    const sized_function *a = left, *b = right;
    return a->effort != b->effort ? (a->effort < b->effort) - (a->effort > b->effort) : a->number - b->number;
}

/* Each part is a share of what is left, so the last are the shortest. Returns their number, or 0 without memory. */
static int cut_into_parts(const lir_module *m, int threads, int *parts) {
    sized_function *order = memory_alloc((size_t)m->functions.count * sizeof *order);
    if (!order) return 0;
    int64_t left = 0;
    EACH (f, m->functions) {
        order[f_at] = (sized_function){f_at, effort_of(f)};
        left += order[f_at].effort;
    }
    qsort(order, (size_t)m->functions.count, sizeof *order, largest_first);

    int count = 0;
    for (int next = 0; next < m->functions.count; count++) {
        int64_t share = min64(max64(left / threads, SMALLEST_PART), LARGEST_PART);
        int64_t enough = left - max64(share, ceil_div(left, MOST_OBJECTS - count));
        for (; next < m->functions.count && left > enough; left -= order[next++].effort)
            parts[order[next].number] = count;
    }
    kn_free(order);
    return count;
}

/* At most `wanted`. Each thread but the caller's takes room that LLVM would otherwise have. */
static int affordable_threads(const lir_module *m, int wanted) {
    int threads = wanted;
    for (; threads > 1; threads--) {
        demand needed = thread_demand(threads - 1);
        needed.touched += llvm_bytes(m, threads);
        if (process_can_meet(needed, "LLVM", NULL)) break;
    }
    return threads;
}

static bool run_workers(shared_work *work, int count, kn_error *error) {
    worker workers[MOST_THREADS];
    compilation_begin(work->module->target);
    for (int i = 0; i < count; i++) workers[i] = (worker){.work = work};
    for (int i = 1; i < count; i++)
        workers[i].is_started = thread_start(&workers[i].thread, compile_parts, &workers[i]);
    compile_parts(&workers[0]);

    bool ok = true;
    for (int i = 0; i < count; i++) {
        if (workers[i].is_started) pthread_join(workers[i].thread, NULL);
        if (workers[i].error.status && error) *error = workers[i].error;
        ok &= !workers[i].error.status;
    }
    compilation_end();
    return ok;
}

bool emit_objects(const lir_module *m, object_set *out, kn_error *error) {
    if (!process_has_room(llvm_bytes(m, 1), "LLVM", error)) return false;

    int cores = (int)min64(kn_available_cores(), MOST_THREADS);
    int *parts = memory_alloc((size_t)m->functions.count * sizeof *parts);
    *out = (object_set){.count = parts ? cut_into_parts(m, cores, parts) : 0};
    shared_work work = {.module = m, .parts = out->count > 1 ? parts : NULL, .out = out};
    bool ok = out->count ? run_workers(&work, affordable_threads(m, (int)min64(cores, out->count)), error)
                         : error_no_memory(error);

    kn_free(parts);
    if (!ok) object_set_free(out);
    return ok;
}

void object_set_free(object_set *set) {
    while (set->count) kn_free(set->objects[--set->count].bytes);
}

bool module_is_large(const lir_module *m) {
    int64_t effort = 0;
    EACH (f, m->functions) effort += effort_of(f);
    return effort >= WORTH_RETURNING_PAGES;
}

void return_compilers_memory(void) {
    llvm_return_pages();
#ifdef __GLIBC__
    malloc_trim(0); /* each thread that helped has a heap of its own, which later work would not use */
#endif
}
