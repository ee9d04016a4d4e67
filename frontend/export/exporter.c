/* The steps of an export, up to the object and the header in memory. */
#include "frontend/export/exporter.h"
#include "codegen/header/header.h"
#include "frontend/options.h"
#include <string.h>

enum { LARGEST_OBJECT_DATA = 2000000000 };

bool exporter_init(exporter *e, const kn_export_options *options, kn_error *error) {
    *e = (exporter){.options = KN_EXPORT_DEFAULTS};
    if (!READ_OPTIONS(e->options, options)) return error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(options));
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    if (!READ_OPTIONS(compile, e->options.compile))
        return error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(e->options.compile));
    bool for_gpu = compile.device == KN_DEVICE_CUDA;
    if (for_gpu && !describe_gpu_host(e, &compile, error)) return false;
    if (!list_cpu_variants(&e->cpus, e->options.target, compile.cpu, error)) return false;
    if (e->cpus.count) compile.cpu = e->cpus.at[0].cpu;

    driver *d = &e->driver;
    if (!driver_init(d, &compile, e->options.target, error)) return false;
    if (d->options.mode == KN_REFERENCE)
        return error_set(error, KN_ERROR_INVALID, "the reference mode has no code to export");
    if (d->options.matmul == KN_MATMUL_AUTO && !for_gpu && target_is_foreign(&d->target))
        d->options.matmul = KN_MATMUL_GENERATED;
    d->flat_variables = true;
    d->never_prepare = d->target.is_microcontroller; /* it has no memory for a second copy of the weights */
    if (d->target.is_microcontroller && e->options.embed_weights) d->settled_value = embedded_value;
    d->context = e;
    d->embeds_weights = e->options.embed_weights;
    d->ram_budget = e->options.ram_budget;
    if (d->ram_budget < 0) return error_set(error, KN_ERROR_INVALID, "the RAM budget is negative");
    return true;
}

static void describe_axes(exported_entry *entry, exported_argument *a, const argument_lengths *lengths) {
    entry->has_lengths |= lengths != NULL;
    for (int d = 0; d < KN_MAX_RANK; d++) {
        const axis_length *own = lengths && lengths->at[d].range.has_length ? &lengths->at[d] : NULL;
        a->lengths[d] = !own ? AXIS_IS_FIXED : own->input < 0 ? AXIS_IS_COMPUTED : own->input;
        if (a->lengths[d] < 0) continue;

        exported_argument *length = &entry->arguments.items[own->input];
        length->is_length = true;
        length->range[0] = own->range.low;
        length->range[1] = own->range.high;
    }
}

static exported_entry describe_entry(arena *a, const program_entry *source) {
    exported_entry entry = {
        .name = source->name, .writes_weights = source->writes_weights, .input_count = source->inputs.count};
    for (int i = 0; i < source->inputs.count; i++)
        LIST_PUSH(a, entry.arguments, ((exported_argument){.tensor = &source->inputs.items[i]}));
    for (int i = 0; i < source->outputs.count; i++)
        LIST_PUSH(a, entry.arguments, ((exported_argument){.tensor = &source->outputs.items[i], .is_output = true}));

    for (int i = 0; i < entry.arguments.count; i++) {
        exported_argument *argument = &entry.arguments.items[i];
        int place = argument->is_output ? i - entry.input_count : i;
        kn_role role = argument->is_output ? KN_OUTPUTS : KN_INPUTS;
        describe_axes(&entry, argument, lengths_of_argument(&source->lengths, role, place));
    }
    return entry;
}

static void describe_model(exporter *e, const char *file_name) {
    const signature *s = &e->signature;
    arena *a = &e->driver.arena;
    interface *model = &e->interface;
    *model = (interface){.arena = a,
                         .target = e->driver.target.gpu ? &e->host : &e->driver.target,
                         .file_name = file_name,
                         .weights_file = e->options.weights_path ? path_base(e->options.weights_path) : NULL,
                         .embeds_weights = e->options.embed_weights,
                         .weights_are_constants = e->driver.settled_value != NULL,
                         .cuda.is_used = e->driver.target.gpu};

    if (model->cuda.is_used)
        model->failures = (symbol_list){s->failures.items, s->failures.count, 0};
    else
        describe_variants(e);
    EACH (entry, s->entries) LIST_PUSH(a, model->entries, describe_entry(a, &entry));
    for (int kind = 0; kind < 2; kind++)
        EACH (v, s->variables[kind]) {
            bool loaded_only = !v->initializer && !(v->is_state && v->stored);
            LIST_PUSH(a, model->variables[kind],
                      ((exported_variable){&v->tensor, v->placed.at.offset, NULL, loaded_only}));
        }
}

static void make_room(workspace_size *room, const lowered_entry *entry) {
    room->fixed = max64(room->fixed, round_up(entry->workspace.fixed, BUFFER_ALIGNMENT));
    room->per_worker = max64(room->per_worker, round_up(entry->workspace.per_worker, BUFFER_ALIGNMENT));
}

/* Returns the size of its prepared block. */
static int64_t make_room_for_all(workspace_size *room, const signature *s) {
    make_room(room, &s->init);
    make_room(room, &s->prepare);
    EACH (entry, s->entries) make_room(room, &entry.lowered);
    return s->prepared_bytes;
}

static void lay_out(exporter *e, instance_field block, int64_t contents) {
    e->interface.stamp_at[block] = round_up(contents, STAMP_BYTES);
    e->interface.block_bytes[block] = round_up(e->interface.stamp_at[block] + STAMP_BYTES, BUFFER_ALIGNMENT);
}

/* From the name and the code, so that what another model or an earlier build has left in memory does not pass. */
static int64_t mark_of(const exporter *e) {
    uint64_t mark = hash_bytes(HASH_START, e->interface.name, strlen(e->interface.name));
    EACH (f, e->driver.module.functions) mark = hash_bytes(mark, &f->hash, sizeof f->hash);
    return (int64_t)(mark >> 2 | 1ULL << 62); /* a positive number in the header, and never one of a cleared block */
}

static void measure_working_memory(exporter *e) {
    workspace_size *room = &e->interface.workspace;
    int64_t prepared = make_room_for_all(room, &e->signature);
    for (int i = 0; i < e->variant_count; i++)
        prepared = max64(prepared, make_room_for_all(room, &e->variants[i]->signature));
    /* Users may fill the weights themselves, and keep them read-only. Only this block can then say that they have. */
    if (prepared || e->interface.block_bytes[INSTANCE_WEIGHTS]) lay_out(e, INSTANCE_PREPARED, prepared);
}

static void measure_blocks(exporter *e) {
    const signature *s = &e->signature;
    bool embedded = e->options.embed_weights;
    if (s->block_bytes[INSTANCE_WEIGHTS] && !embedded) lay_out(e, INSTANCE_WEIGHTS, s->block_bytes[INSTANCE_WEIGHTS]);
    if (s->block_bytes[INSTANCE_STATE]) lay_out(e, INSTANCE_STATE, s->block_bytes[INSTANCE_STATE]);

    /* Never 0, so that an array or an allocation of the total size is legal. */
    e->interface.workspace.fixed = BUFFER_ALIGNMENT;
    if (!e->interface.cuda.is_used) measure_working_memory(e);

    EACH (v, s->variables[INSTANCE_WEIGHTS]) {
        bool given = v->stored || weights_entry(e->options.weights, v->tensor.name);
        e->interface.needs_loading |= !embedded && (given || !v->initializer);
    }
}

/* Offsets are signed words, and on any target code reaches its object's data with 32 bits. */
static void check_address_space(exporter *e) {
    const signature *s = &e->signature;
    int64_t bytes = s->block_bytes[0] + s->block_bytes[1] + s->prepared_bytes + e->interface.workspace.fixed +
                    e->interface.workspace.per_worker + e->driver.module.data_bytes;
    int64_t in_object = e->driver.module.data_bytes + e->driver.gpu.schedule.constant_bytes +
                        (e->options.embed_weights ? s->block_bytes[INSTANCE_WEIGHTS] : 0);
    if (in_object > LARGEST_OBJECT_DATA)
        trap_raise(&e->driver.trap, KN_ERROR_UNSUPPORTED,
                   "the constants and embedded weights have %lld bytes, but an object holds %d at most",
                   (long long)in_object, LARGEST_OBJECT_DATA);
    EACH (entry, e->interface.entries)
        EACH (a, entry.arguments) bytes = max64(bytes, (int64_t)tensor_bytes(a.tensor));
    if (e->driver.target.pointer_bytes == 4 && bytes > INT32_MAX)
        trap_raise(&e->driver.trap, KN_ERROR_UNSUPPORTED,
                   "the model needs %lld bytes, but a 32-bit target has 2 GiB at most", (long long)bytes);
}

static void check_budget(exporter *e) {
    int64_t bytes = interface_ram_bytes(&e->interface), weights = e->interface.block_bytes[INSTANCE_WEIGHTS];
    if (e->options.ram_budget && bytes > e->options.ram_budget)
        trap_raise(&e->driver.trap, KN_ERROR_UNSUPPORTED,
                   "the model does not fit in %lld bytes of RAM: the least that Kiln found is %lld%s",
                   (long long)e->options.ram_budget, (long long)bytes,
                   weights ? ", with the weights, which take none if they are embedded" : "");
}

static symbol_list outside_symbols(const driver *d) {
    if (d->target.gpu) return (symbol_list){d->gpu.schedule.externs.items, d->gpu.schedule.externs.count, 0};
    return (symbol_list){d->module.symbols.items, d->module.symbols.count, 0};
}

static bool make_object(exporter *e, kn_error *error) {
    lir_module data;
    if (e->interface.cuda.is_used)
        return lower_gpu_data(e, &data, error) && emit_module(&data, CODE_OBJECT, &e->object, error);
    lower_interface(&e->driver.module, &e->interface);
    return emit_module(&e->driver.module, CODE_OBJECT, &e->object, error);
}

static bool run_steps(exporter *e, const char *file_name, kn_error *error) {
    driver *d = &e->driver;
    describe_model(e, file_name);
    choose_names(&e->interface, e->options.name, outside_symbols(d));
    measure_blocks(e);
    e->interface.mark = mark_of(e);
    check_address_space(e);
    check_budget(e);
    gather_values(e);
    if (!make_object(e, error)) return false;
    d->arena.trap = NULL; /* a jump would leak what LLVM holds */
    if (!inspect_object(&e->object, &e->interface, error)) return false;
    d->arena.trap = &d->trap;
    write_header(&e->interface, &e->header);
    return true;
}

bool exporter_run(exporter *e, int count, const kn_entry *entries, const char *file_name, kn_error *error) {
    if (!driver_run(&e->driver, &e->signature, count, entries, error)) return false;
    if (!lower_variants(e, count, entries, error)) return false;
    if (setjmp(e->driver.trap.jump)) return false;
    return run_steps(e, file_name, error);
}

void exporter_free(exporter *e) {
    free_variants(e);
    driver_free(&e->driver);
    signature_free(&e->signature);
    kn_weights_free(e->values);
    kn_free(e->image);
    kn_free(e->object.bytes);
    kn_free(e->header.data);
}
