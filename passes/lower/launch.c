/* Starting kernels. Each has a read-only record of its tasks and buffers, which a shared launcher follows. A long run
 * of kernels is a table of such records, so its code grows only with the number of different kernels. */
#include "passes/lower/schedule.h"

enum { LAUNCHES_WORTH_A_TABLE = 8 };
enum { ROW_RECORD, ROW_FUNCTION, ROW_GUARD_TABLE, ROW_GUARD_INDEX, ROW_WORDS };

static lir_value load_pointer(lir_function *f, lir_value table, lir_value index) {
    return lir_load(f, lir_offset(f, table, index, LIR_POINTER), LIR_POINTER, 1, 0);
}

lir_value context_slot(lir_function *f, lir_value context, int64_t index) {
    return load_pointer(f, context, lir_index(f, index));
}

static lir_value follow(lir_function *f, lir_value context, const lir_value *route) {
    return lir_offset(f, load_pointer(f, load_pointer(f, context, route[0]), route[1]), route[2], KN_U8);
}

route route_to(location at) {
    if (at.storage <= STORAGE_PREPARED) return (route){at.storage, at.index, at.offset};
    int index = at.storage == STORAGE_CONSTANT ? CONTEXT_DATA
                : at.storage == STORAGE_SLICE  ? CONTEXT_SLICES + at.index
                                               : FRAME_WORKSPACE;
    return (route){CONTEXT_SELF, index, at.offset};
}

/* Variables share the plan of an initialiser, so its output and second input are theirs to say. */
static location in_initializer(const schedule *s, location at) {
    if (at.storage == STORAGE_INPUT && at.index == 1)
        return (location){STORAGE_CONSTANT, 0, lir_add_data(s->lowering->module, s->part->name_hash, 8, 8)};
    return at.storage == STORAGE_OUTPUT ? *s->part->only_if_present : at;
}

route route_of(schedule *s, buffer *b) {
    b = memory_of(b);
    if (b->at.storage == STORAGE_CONSTANT && b->data) {
        b->at.offset =
            lir_add_data(s->lowering->module, b->data, buffer_bytes(b), buffer_bytes(b) < 256 ? 8 : BUFFER_ALIGNMENT);
        b->data = NULL;
    }
    return route_to(s->part->name_hash ? in_initializer(s, b->at) : b->at);
}

lir_value pointer_at(schedule *s, route r) {
    lir_value parts[3] = {lir_index(s->f, r.table)};
    parts[1] = lir_index(s->f, r.index);
    parts[2] = lir_index(s->f, r.offset);
    return follow(s->f, s->context, parts);
}

static lir_value asked_for_tasks(lir_function *f, lir_value kernel, lir_value arguments, lir_value count,
                                 lir_value given) {
    lir_value tasks = lir_variable(f, given), zero = lir_index(f, 0), question = lir_index(f, -1);
    lir_if(f, lir_binary(f, LIR_EQ, given, zero));
    lir_call(f, kernel, LIR_VOID, 3, (lir_value[]){arguments, question, zero});
    lir_set(f, tasks, lir_load(f, lir_offset(f, arguments, count, LIR_POINTER), lir_index_type(f), 1, 0));
    lir_end(f);
    return lir_get(f, tasks);
}

/* void (context, record, kernel), for a record of: tasks, or 0 if the kernel counts them; the number of arguments; and
 * a route for each. */
static int add_launcher(lir_module *m, bool may_ask) {
    lir_function *f =
        lir_begin(m, m->temporary, NULL, LIR_VOID, 3, (kn_dtype[]){LIR_POINTER, LIR_POINTER, LIR_POINTER});
    enum { CONTEXT = 1, RECORD, KERNEL };
    kn_dtype word = lir_index_type(f);
    lir_value zero = lir_index(f, 0), arguments = context_slot(f, CONTEXT, CONTEXT_ARGUMENTS),
              tasks = lir_load(f, RECORD, word, 1, 0);
    lir_value count = lir_load(f, lir_at(f, RECORD, 1, word), word, 1, 0);
    lir_value i = lir_for(f, LIR_PARALLEL, zero, count, 1), route[3];
    lir_value entry = lir_offset(f, RECORD, lir_with(f, LIR_MUL, i, 3), word);
    for (int part = 0; part < 3; part++) route[part] = lir_load(f, lir_at(f, entry, 2 + part, word), word, 1, 0);
    lir_value pointer = follow(f, CONTEXT, route);
    lir_store(f, lir_offset(f, arguments, i, LIR_POINTER), pointer, 0);
    lir_end(f);

    if (may_ask) tasks = asked_for_tasks(f, KERNEL, arguments, count, tasks);
    lir_value parallel = context_slot(f, CONTEXT, FRAME_PARALLEL), several = lir_with(f, LIR_NE, tasks, 1);
    lir_if(f, lir_binary(f, LIR_AND, several, is_set(f, parallel)));
    lir_call(f, context_slot(f, parallel, 0), LIR_VOID, 4, (lir_value[]){parallel, KERNEL, arguments, tasks});
    lir_else(f);
    lir_call(f, KERNEL, LIR_VOID, 3, (lir_value[]){arguments, lir_for(f, LIR_PARALLEL, zero, tasks, 1), zero});
    lir_end(f);
    lir_end(f);
    return lir_finish(f);
}

/* void (context, rows, count, functions) */
static int add_table_runner(lir_module *m, bool may_ask) {
    int launcher = add_launcher(m, may_ask);
    kn_dtype word = target_index_type(m->target);
    lir_function *f =
        lir_begin(m, m->temporary, NULL, LIR_VOID, 4, (kn_dtype[]){LIR_POINTER, LIR_POINTER, word, LIR_POINTER});
    enum { CONTEXT = 1, ROWS, COUNT, FUNCTIONS };
    lir_value number = lir_for(f, LIR_SERIAL, lir_index(f, 0), COUNT, 1), words[ROW_WORDS];
    lir_value row = lir_offset(f, ROWS, lir_with(f, LIR_MUL, number, ROW_WORDS), word);
    for (int i = 0; i < ROW_WORDS; i++) words[i] = lir_load(f, lir_at(f, row, i, word), word, 1, 0);

    lir_value guard = load_pointer(f, load_pointer(f, CONTEXT, words[ROW_GUARD_TABLE]), words[ROW_GUARD_INDEX]);
    lir_if(f, is_set(f, guard));
    lir_value record = lir_offset(f, lir_pointer(f, LIR_DATA, 0), words[ROW_RECORD], KN_U8);
    lir_value function = load_pointer(f, FUNCTIONS, words[ROW_FUNCTION]);
    lir_call(f, lir_pointer(f, LIR_ADDRESS, launcher), LIR_VOID, 3, (lir_value[]){CONTEXT, record, function});
    lir_end(f);
    lir_end(f);
    return lir_finish(f);
}

/* Adds the numbers to the module's data, as words of the target. Returns their offset. */
static int64_t add_words(lir_module *m, const int64_t *numbers, int64_t count) {
    kn_dtype word = target_index_type(m->target);
    int64_t bytes = count * (int64_t)kn_dtype_size(word);
    void *words = arena_alloc(m->arena, (size_t)bytes);
    for (int64_t i = 0; i < count; i++) scalar_store(word, words, i, (scalar){.i = numbers[i]});
    return lir_add_data(m, words, bytes, 8);
}

static int64_t add_record(schedule *s, int64_t tasks, buffer_list buffers) {
    lir_module *m = s->lowering->module;
    int count = buffers.count + 1, words = 0;
    int64_t *record = ARENA_NEW(m->temporary, int64_t, 2 + 3 * count);
    record[words++] = tasks;
    record[words++] = count;
    for (int i = 0; i < count; i++) {
        route r = i ? route_of(s, buffers.items[i - 1]) : (route){CONTEXT_SELF, CONTEXT_SCRATCH, 0};
        record[words++] = r.table;
        record[words++] = r.index;
        record[words++] = r.offset;
    }
    return add_words(m, record, words);
}

/* With 0 tasks, the function counts them. */
static void queue_function(schedule *s, int function, int64_t tasks, buffer_list buffers, const location *guard) {
    launch queued = {function, add_record(s, tasks, buffers), guard};
    LIST_PUSH(s->lowering->module->arena, s->queued, queued);
    s->most_arguments = (int)max64(s->most_arguments, buffers.count + 1 + !tasks);
    s->counts_tasks |= !tasks;
}

void queue_packing(schedule *s, const stage *packing) {
    lir_module *m = s->lowering->module;
    buffer_list buffers = {0};
    EACH (x, packing->accesses) LIST_PUSH(m->temporary, buffers, x.buffer);
    queue_function(s, lower_packing(m, packing->node), !shares_its_copying(m->target, packing->node), buffers, NULL);
    arena_reset(m->temporary);
}

void queue_launch(schedule *s, const kernel *k, const location *guard) {
    lir_module *m = s->lowering->module;
    buffer_list buffers = {0};
    int function = lower_kernel(m, k, &buffers);
    queue_function(s, function, counts_its_tasks(k) ? 0 : k->tasks, buffers, guard);

    int64_t *scratch = k->tasks > 1 ? &s->parallel_scratch : &s->serial_scratch;
    *scratch = max64(*scratch, k->scratch_bytes);
    s->kernels++;
    arena_reset(m->temporary);
}

static route guard_of(const launch *l) {
    if (!l->guard) return (route){CONTEXT_SELF, CONTEXT_SELF, 0}; /* which is always set */
    return route_to((location){l->guard->storage, l->guard->index, 0});
}

static void launch_singly(schedule *s) {
    lir_function *f = s->f;
    int launcher = add_launcher(s->lowering->module, s->counts_tasks);
    EACH (l, s->queued) {
        if (l.guard) lir_if(f, is_set(f, pointer_at(s, guard_of(&l))));
        lir_value arguments[3] = {s->context, lir_pointer(f, LIR_DATA, l.record)};
        arguments[2] = lir_pointer(f, LIR_ADDRESS, l.function);
        lir_call(f, lir_pointer(f, LIR_ADDRESS, launcher), LIR_VOID, 3, arguments);
        if (l.guard) lir_end(f);
    }
}

/* Data holds no addresses, so the functions' go on the stack. */
static lir_value list_functions(lir_function *f, const int *functions, int count) {
    lir_value list = lir_pointer(f, LIR_STACK, (int64_t)count * f->module->target->pointer_bytes);
    for (int i = 0; i < count; i++) {
        lir_value place = lir_at(f, list, i, LIR_POINTER);
        lir_store(f, place, lir_pointer(f, LIR_ADDRESS, functions[i]), 0);
    }
    return list;
}

static void launch_from_table(schedule *s) {
    lir_module *m = s->lowering->module;
    int64_t *rows = ARENA_NEW(m->temporary, int64_t, s->queued.count *ROW_WORDS);
    int *functions = ARENA_NEW(m->temporary, int, s->queued.count), function_count = 0;
    EACH (l, s->queued) {
        int position = 0;
        while (position < function_count && functions[position] != l.function) position++;
        if (position == function_count) functions[function_count++] = l.function;

        int64_t *row = rows + (ptrdiff_t)l_at * ROW_WORDS;
        row[ROW_RECORD] = l.record;
        row[ROW_FUNCTION] = position;
        row[ROW_GUARD_TABLE] = guard_of(&l).table;
        row[ROW_GUARD_INDEX] = guard_of(&l).index;
    }

    lir_function *f = s->f;
    lir_value arguments[4] = {s->context};
    arguments[1] = lir_pointer(f, LIR_DATA, add_words(m, rows, (int64_t)s->queued.count * ROW_WORDS));
    arguments[2] = lir_index(f, s->queued.count);
    arguments[3] = list_functions(f, functions, function_count);
    lir_call(f, lir_pointer(f, LIR_ADDRESS, add_table_runner(m, s->counts_tasks)), LIR_VOID, 4, arguments);
}

void emit_launches(schedule *s) {
    if (s->queued.count >= LAUNCHES_WORTH_A_TABLE)
        launch_from_table(s);
    else if (s->queued.count)
        launch_singly(s);
    s->queued.count = 0;
}
