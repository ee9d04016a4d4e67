/* The functions that an exported object shows, in the loop IR. Each checks what it is given, fills a frame and calls
 * the private function that the JIT would call. */
#include "passes/lower/lower.h"
#include "runtime/frame.h"
#include "runtime/weights.h"

enum { INSTANCE = 1, SEED, INPUTS = SEED, OUTPUTS }; /* parameters */

typedef struct wrapper {
    const interface *model;
    lir_module *module;
    lir_function *f;
    int64_t embedded_at; /* of the weights, in the module's data */
    lir_value variant;   /* that this CPU runs, from 1; only on x86 */
} wrapper;

static lir_value field(lir_function *f, lir_value table, int index) {
    return lir_load(f, lir_at(f, table, index, LIR_POINTER), LIR_POINTER, 1, 0);
}

static lir_value null(lir_function *f) { return lir_constant(f, LIR_POINTER, (scalar){0}); }
static lir_value is_null(lir_function *f, lir_value pointer) { return lir_with_bits(f, LIR_EQ, pointer, 0); }

static lir_value table_of(lir_function *f, int count, const lir_value *pointers) {
    lir_value table = lir_pointer(f, LIR_STACK, max64(count, 1) * f->module->target->pointer_bytes);
    for (int i = 0; i < count; i++) lir_store(f, lir_at(f, table, i, LIR_POINTER), pointers[i], 0);
    return table;
}

static void refuse_if(lir_function *f, lir_value condition, int status) {
    lir_if(f, condition);
    lir_return(f, lir_number(f, KN_I32, status));
    lir_end(f);
}

static void call_or_return(lir_function *f, int function, int count, const lir_value *arguments, int earlier_failures) {
    lir_value status = lir_call(f, lir_pointer(f, LIR_ADDRESS, function), KN_I32, count, arguments);
    lir_if(f, lir_with(f, LIR_NE, status, 0));
    lir_return(f, lir_with(f, LIR_ADD, status, earlier_failures));
    lir_end(f);
}

static lir_function *begin(wrapper *w, const char *name, int count, const kn_dtype *parameters) {
    return w->f = lir_begin(w->module, w->module->arena, name, KN_I32, count, parameters);
}

static int finish(const wrapper *w) {
    lir_return(w->f, lir_number(w->f, KN_I32, 0));
    return lir_finish(w->f);
}

/* Checks the CPU, the workspace, and the other blocks whose bit is in `used`. */
static void check_instance(wrapper *w, unsigned used) {
    const interface *e = w->model;
    lir_function *f = w->f;
    if (e->target->architecture == ARCH_X86_64) {
        w->variant = lir_call_symbol(f, CPU_CHECK_SYMBOL, KN_I32, 0, NULL);
        refuse_if(f, lir_with(f, LIR_EQ, w->variant, 0), STATUS_WRONG_CPU);
    }
    refuse_if(f, is_null(f, INSTANCE), STATUS_BAD_BLOCK);
    for (int i = 0; i <= INSTANCE_WORKSPACE; i++) {
        bool needed = i == INSTANCE_WORKSPACE ? e->workspace.fixed || e->workspace.per_worker
                                              : used >> i & 1 && e->block_bytes[i];
        if (!needed) continue;
        lir_value address = lir_load(f, lir_at(f, INSTANCE, i, LIR_POINTER), lir_index_type(f), 1, 0);
        lir_value odd = lir_with(f, LIR_NE, lir_with_bits(f, LIR_AND, address, BUFFER_ALIGNMENT - 1), 0);
        refuse_if(f, lir_binary(f, LIR_OR, lir_with(f, LIR_EQ, address, 0), odd), STATUS_BAD_BLOCK);
    }
}

/* ---- Stamps ---- */

static lir_value stamp_word(const wrapper *w, instance_field block, int word) {
    lir_function *f = w->f;
    return lir_at(f, lir_at(f, field(f, INSTANCE, block), w->model->stamp_at[block], KN_U8), word, KN_U64);
}

static lir_value stamped(const wrapper *w, instance_field block, int word) {
    return lir_load(w->f, stamp_word(w, block, word), KN_U64, 1, 0);
}

/* Each variant prepares in its own way, so a block that has moved to another kind of CPU does not pass. */
static lir_value mark(const wrapper *w, instance_field block) {
    lir_value models = lir_constant(w->f, KN_U64, (scalar){.i = w->model->mark});
    if (block != INSTANCE_PREPARED || w->model->variants.count == 1) return models;
    return lir_binary(w->f, LIR_XOR, models, lir_convert(w->f, w->variant, KN_U64));
}

static void stamp(const wrapper *w, instance_field block, lir_value filling) {
    if (!w->model->block_bytes[block]) return;
    lir_store(w->f, stamp_word(w, block, STAMP_MARK), mark(w, block), 0);
    lir_store(w->f, stamp_word(w, block, STAMP_FILLING), filling, 0);
}

static lir_value weights_filling(const wrapper *w) {
    return w->model->block_bytes[INSTANCE_WEIGHTS] ? stamped(w, INSTANCE_WEIGHTS, STAMP_FILLING)
                                                   : mark(w, INSTANCE_WEIGHTS);
}

/* The seed is the filling, so the same seed again would pass for the weights that were prepared, even if the user has
 * written others in between. The instance need not have its prepared block yet. */
static void forget_prepared(const wrapper *w) {
    if (!w->model->block_bytes[INSTANCE_WEIGHTS]) return;
    lir_function *f = w->f;
    lir_if(f, lir_with_bits(f, LIR_NE, field(f, INSTANCE, INSTANCE_PREPARED), 0));
    lir_store(f, stamp_word(w, INSTANCE_PREPARED, STAMP_MARK), lir_number(f, KN_U64, 0), 0);
    lir_end(f);
}

static void check_stamp(const wrapper *w, instance_field block, int word, lir_value wanted, int status) {
    refuse_if(w->f, lir_binary(w->f, LIR_NE, stamped(w, block, word), wanted), status);
}

static void check_stamps(const wrapper *w) {
    if (w->model->block_bytes[INSTANCE_PREPARED]) {
        check_stamp(w, INSTANCE_PREPARED, STAMP_MARK, mark(w, INSTANCE_PREPARED), STATUS_NOT_PREPARED);
        check_stamp(w, INSTANCE_PREPARED, STAMP_FILLING, weights_filling(w), STATUS_NOT_PREPARED);
    }
    if (w->model->block_bytes[INSTANCE_STATE])
        check_stamp(w, INSTANCE_STATE, STAMP_MARK, mark(w, INSTANCE_STATE), STATUS_NO_STATE);
}

/* ---- The functions ---- */

/* The code sees NULL for the weights or the state unless their bit is in `used`. */
static void run(const wrapper *w, int function, unsigned used, lir_value inputs, lir_value outputs) {
    lir_function *f = w->f;
    lir_value fields[FRAME_FIELDS] = {inputs, outputs};
    for (int kind = 0; kind < 2; kind++) {
        bool embedded = kind == INSTANCE_WEIGHTS && w->model->embeds_weights;
        lir_value block = !(used >> kind & 1) ? null(f)
                          : embedded          ? lir_pointer(f, LIR_DATA, w->embedded_at)
                                              : field(f, INSTANCE, kind);
        fields[STORAGE_WEIGHT + kind] = table_of(f, 1, &block);
    }
    fields[FRAME_PREPARED] = table_of(f, 1, (lir_value[]){field(f, INSTANCE, INSTANCE_PREPARED)});
    fields[FRAME_WORKSPACE] = field(f, INSTANCE, INSTANCE_WORKSPACE);
    fields[FRAME_PARALLEL] = field(f, INSTANCE, INSTANCE_PARALLEL);

    lir_value frame = table_of(f, FRAME_FIELDS, fields);
    bool chooses = w->model->variants.count > 1;
    EACH (variant, w->model->variants) {
        if (chooses) lir_if(f, lir_with(f, LIR_EQ, w->variant, variant_at + 1));
        call_or_return(f, variant.functions.items[function], 1, &frame, variant.earlier_failures);
        if (chooses) lir_end(f);
    }
}

/* A state whose first value came with the graph has no code to compute it. */
static void copy_stored_state(const wrapper *w, const exported_variable *v) {
    lir_function *f = w->f;
    size_t bytes = tensor_bytes(v->tensor);
    lir_value from = lir_pointer(f, LIR_DATA, lir_add_data(f->module, v->value, (int64_t)bytes, 1));
    lir_value to = lir_at(f, field(f, INSTANCE, INSTANCE_STATE), v->offset, KN_U8);
    lir_value i = lir_for(f, LIR_SERIAL, lir_index(f, 0), lir_index(f, (int64_t)bytes), 1);
    lir_value byte = lir_load(f, lir_offset(f, from, i, KN_U8), KN_U8, 1, 0);
    lir_store(f, lir_offset(f, to, i, KN_U8), byte, 0);
    lir_end(f);
}

static int add_initializer(wrapper *w, instance_field kind) {
    const interface *e = w->model;
    const char *name = interface_name(e, kind == INSTANCE_STATE ? "init_state" : "init_weights");
    lir_function *f = begin(w, name, 2, (kn_dtype[]){LIR_POINTER, KN_U64});
    check_instance(w, 1U << kind);
    lir_value seed = lir_pointer(f, LIR_STACK, sizeof(uint64_t));
    lir_store(f, seed, SEED, 0);
    lir_value inputs = table_of(f, 1, &seed);
    run(w, FUNCTION_INIT, 1U << kind, inputs, null(f));
    EACH (v, e->variables[kind])
        if (kind == INSTANCE_STATE && v.value) copy_stored_state(w, &v);

    stamp(w, kind, SEED);
    if (kind == INSTANCE_WEIGHTS) forget_prepared(w);
    return finish(w);
}

static int add_prepare(wrapper *w) {
    const unsigned used = 1U << INSTANCE_WEIGHTS | 1U << INSTANCE_PREPARED;
    lir_function *f = begin(w, interface_name(w->model, "prepare"), 1, (kn_dtype[]){LIR_POINTER});
    check_instance(w, used);
    lir_value none = null(f);
    run(w, FUNCTION_PREPARE, used, none, none);
    stamp(w, INSTANCE_PREPARED, weights_filling(w));
    return finish(w);
}

static void add_set_up(wrapper *w) {
    const interface *e = w->model;
    int weights = e->embeds_weights ? -1 : add_initializer(w, INSTANCE_WEIGHTS);
    int state = add_initializer(w, INSTANCE_STATE), prepare = add_prepare(w);
    if (e->needs_loading) return;
    lir_function *f = begin(w, interface_name(e, "init"), 2, (kn_dtype[]){LIR_POINTER, KN_U64});
    const lir_value arguments[2] = {INSTANCE, SEED};
    if (weights >= 0) call_or_return(f, weights, 2, arguments, 0);
    call_or_return(f, state, 2, arguments, 0);
    call_or_return(f, prepare, 1, arguments, 0);
    finish(w);
}

static void check_buffers(lir_function *f, lir_value table, const exported_entry *entry, int first, int end) {
    if (first < end) refuse_if(f, is_null(f, table), STATUS_NULL_BUFFER);
    for (int i = first; i < end; i++)
        if (tensor_bytes(entry->arguments.items[i].tensor))
            refuse_if(f, is_null(f, field(f, table, i - first)), STATUS_NULL_BUFFER);
}

static int add_indexed(wrapper *w, const exported_entry *entry, int function) {
    lir_function *f = begin(w, entry->indexed, 3, (kn_dtype[]){LIR_POINTER, LIR_POINTER, LIR_POINTER});
    check_instance(w, ~0U);
    check_buffers(f, INPUTS, entry, 0, entry->input_count);
    check_buffers(f, OUTPUTS, entry, entry->input_count, entry->arguments.count);
    check_stamps(w);
    run(w, function, ~0U, INPUTS, OUTPUTS);
    return finish(w);
}

static void add_typed(wrapper *w, const exported_entry *entry, int indexed) {
    kn_dtype parameters[1 + MOST_TYPED_ARGUMENTS];
    lir_value buffers[1 + MOST_TYPED_ARGUMENTS];
    int count = entry->arguments.count;
    for (int i = 0; i < COUNT_OF(parameters); i++) {
        parameters[i] = LIR_POINTER;
        buffers[i] = INSTANCE + 1 + i;
    }
    lir_function *f = begin(w, entry->typed, 1 + count, parameters);
    lir_value table = table_of(f, count, buffers);
    call_or_return(f, indexed, 3, (lir_value[]){INSTANCE, table, lir_at(f, table, entry->input_count, LIR_POINTER)}, 0);
    finish(w);
}

/* The tensors go where the table says, counted from the offset that is returned. */
static int64_t embed_weights(lir_module *m, const interface *e) {
    int64_t start = lir_add_data(m, NULL, 0, BUFFER_ALIGNMENT);
    EACH (v, e->variables[INSTANCE_WEIGHTS]) {
        m->data_bytes = start + v.offset;
        lir_add_data(m, v.value, (int64_t)tensor_bytes(v.tensor), 1);
    }
    return start;
}

void lower_interface(lir_module *m, const interface *e) {
    wrapper w = {.model = e,
                 .module = m,
                 .embedded_at = e->embeds_weights && !e->weights_are_constants ? embed_weights(m, e) : 0};
    EACH (variant, e->variants) LIST_PUSH(m->arena, m->variants, variant.target);
    add_set_up(&w);
    EACH (entry, e->entries) {
        int indexed = add_indexed(&w, &entry, FUNCTION_OF_FIRST_ENTRY + entry_at);
        if (entry.typed) add_typed(&w, &entry, indexed);
    }
}
