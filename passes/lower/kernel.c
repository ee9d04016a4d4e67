/* A kernel as a task function, which takes a run of units. It names no buffer, so identical kernels compile once. */
#include "passes/lower/units.h"

enum {
    LARGEST_STACK_BUFFER = 64, /* bytes; on the stack, such a buffer can end up in registers */
    MOST_STACK_BYTES = 2048
};
enum { DATA = 1, TASK, WORKER };

static void bind_buffers(task_function *t, buffer_list *arguments) {
    lir_function *f = t->f;
    int64_t stack_bytes = 0;
    EACH (s, t->kernel->stages)
        EACH (x, s->accesses) {
            buffer *b = memory_of(x.buffer);
            if (!b || bound_pointer(t, b)) continue;
            lir_value pointer;
            if (b->at.storage != STORAGE_SCRATCH) {
                LIST_PUSH(f->module->temporary, *arguments, b);
                pointer = lir_load(f, lir_at(f, DATA, arguments->count, LIR_POINTER), LIR_POINTER, 1, 0);
            } else if (b->size == 1 || (buffer_bytes(b) <= LARGEST_STACK_BUFFER &&
                                        (stack_bytes += buffer_bytes(b)) <= MOST_STACK_BYTES)) {
                pointer = lir_pointer(f, LIR_STACK, buffer_bytes(b));
            } else {
                pointer = lir_at(f, t->scratch, b->at.offset, KN_U8);
            }
            LIST_PUSH(f->module->temporary, t->buffers, ((struct bound_buffer){b, pointer}));
        }
}

static void lower_loops(nest *n) {
    const stage *s = n->stage;
    switch (s->kind) {
    case STAGE_MAP:
    case STAGE_SCATTER: lower_near_and_far(n, lower_map); break;
    case STAGE_REDUCE: lower_near_and_far(n, lower_reduction); break;
    case STAGE_RUNNING: lower_running_sum(n); break;
    case STAGE_MIX: lower_mix(n); break;
    case STAGE_SORT: lower_sort(n); break;
    case STAGE_CONTRACT:
        if (!s->prefers_blas || !lower_blas_product(n)) lower_product(n);
        break;
    case STAGE_GUARD:
    case STAGE_CONTROL: break; /* the entry runs these */
    }
}

static void lower_somewhere(nest *n) { lower_here_or_apart(n, lower_loops); }

static lir_value task_number(const task_function *t) { return t->kernel->tasks > 1 ? TASK : lir_index(t->f, 0); }

/* Each task fills the part of a border that lies nearest to its own tiles. */
static void lower_fill(const task_function *t, const stage *s) {
    lir_function *f = t->f;
    nest n = nest_for(t, s);
    lir_value extent = needed_extent(&n, 0), tasks = t->reach.tasks;
    lir_value scaled = plus(f, times(f, task_number(t), extent), lir_quotient(f, tasks, 2));
    lir_value start = divided_by(f, scaled, tasks), end = divided_by(f, plus(f, scaled, extent), tasks);
    n.ranges[0] = (range){start, minus(f, end, start), .most = s->axes[0].extent};
    lower_within_limits(&n, lower_map);
}

static void lower_units(task_function *t) {
    lir_value units = lir_with_bits(t->f, LIR_MUL, t->reach.parallel_tiles, t->kernel->chunks);
    lower_unit(t, for_share(t->f, LIR_PARALLEL, task_number(t), t->reach.tasks, units));
    lir_end(t->f);
}

lir_function *begin_task(lir_module *m) {
    kn_dtype index = target_index_type(m->target);
    return lir_begin(m, m->temporary, NULL, LIR_VOID, 3, (kn_dtype[]){LIR_POINTER, index, index});
}

/* The mode changes in a function of its own, because LLVM moves arithmetic across such a change. */
static int with_denormals_flushed(lir_module *m, int task) {
    if (!m->target->flushing_bits)
        trap_raise(m->arena->trap, KN_ERROR_UNSUPPORTED, "%s (%s) cannot flush denormals", m->target->triple,
                   m->target->cpu_name);
    lir_function *f = begin_task(m);
    lir_value spare = lir_pointer(f, LIR_STACK, 8);
    lir_value mode = lir_emit(f, (lir_instruction){.op = LIR_FLOAT_MODE, .dtype = KN_U64, .operands = {spare}});
    lir_value flushing = lir_with(f, LIR_OR, mode, m->target->flushing_bits);
    lir_emit(f, (lir_instruction){.op = LIR_SET_FLOAT_MODE, .dtype = LIR_VOID, .operands = {spare, flushing}});
    lir_call(f, lir_pointer(f, LIR_ADDRESS, task), LIR_VOID, 3, (lir_value[]){DATA, TASK, WORKER});
    lir_emit(f, (lir_instruction){.op = LIR_SET_FLOAT_MODE, .dtype = LIR_VOID, .operands = {spare, mode}});
    return lir_finish(f);
}

int lower_kernel(lir_module *m, const kernel *k, buffer_list *arguments) {
    lir_function *f = begin_task(m);
    task_function t = {f, k, lower_somewhere, lower_clearing, .scratch = lir_load(f, DATA, LIR_POINTER, 1, 0)};
    if (k->tasks > 1) t.scratch = lir_offset(f, t.scratch, lir_with_bits(f, LIR_MUL, WORKER, k->scratch_bytes), KN_U8);
    bind_buffers(&t, arguments);
    measure_grid(&t);
    if (counts_its_tasks(k)) {
        lir_if(f, lir_with(f, LIR_LT, TASK, 0));
        lir_store(f, lir_at(f, DATA, arguments->count + 1, LIR_POINTER), t.reach.tasks, 0);
        lir_else(f);
    }

    EACH (s, k->fills) lower_fill(&t, s);
    lower_units(&t);
    if (counts_its_tasks(k)) lir_end(f);
    int task = lir_finish(f);
    return m->target->flush_denormals ? with_denormals_flushed(m, task) : task;
}
