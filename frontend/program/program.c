/* Compiling for this process, and what a program tells about itself. */
#include "frontend/program/program.h"
#include "codegen/cache.h"
#include "frontend/program/gpu/gpu.h"
#include "frontend/program/inspect/inspect.h"
#include <stdio.h>
#include <string.h>

#define ENTRY_PREFIX "kiln.entry."

/* `contexts` has a place for each symbol, and lasts as long as the code. */
static bool resolve_symbols(const driver *d, jit_symbol *symbols, void **contexts, kn_error *error) {
    EACH (symbol, d->module.symbols) {
        bool is_context = strncmp(symbol, CONTEXT_PREFIX, strlen(CONTEXT_PREFIX)) == 0;
        const char *name = is_context ? symbol + strlen(CONTEXT_PREFIX) : symbol;
        const ir_extern *given = signature_find_extern(d->signature, name);
        any_function function = given                             ? given->function
                                : strcmp(name, CLOCK_SYMBOL) == 0 ? (any_function)clock_kernel
                                                                  : blas_function(name);
        if (!function)
            return error_set(error, KN_ERROR_INVALID, "no function was given for the extern op \"%s\"", name);
        contexts[symbol_at] = given ? given->context : NULL;
        symbols[symbol_at] = (jit_symbol){symbol, is_context ? (uintptr_t)&contexts[symbol_at] : (uintptr_t)function};
    }
    return true;
}

static bool find_entry(kn_program *program, const char *suffix, entry_function *found, kn_error *error) {
    char name[64];
    snprintf(name, sizeof name, ENTRY_PREFIX "%s", suffix);
    *found = (entry_function)jit_find(program->code, name, error);
    return *found != NULL;
}

static bool get_objects(kn_program *program, const driver *d, object_set *objects, kn_error *error) {
    cache_entry entry;
    bool caches = d->options.cache && cache_locate(&entry, d->options.cache_folder, &d->module);
    program->was_cached = caches && cache_load(&entry, objects);
    if (program->was_cached) return true;
    if (!emit_objects(&d->module, objects, error)) return false;
    if (caches) cache_store(&entry, objects, d->options.cache_bytes);
    return true;
}

static bool load_code(kn_program *program, const driver *d, kn_error *error) {
    signature *s = &program->signature;
    jit_symbol *symbols = ARENA_NEW(&s->arena, jit_symbol, d->module.symbols.count);
    void **contexts = ARENA_NEW(&s->arena, void *, d->module.symbols.count);
    program->entries = ARENA_NEW(&s->arena, entry_function, s->entries.count);
    if (!symbols || !contexts || !program->entries) return error_no_memory(error);
    object_set objects;
    if (!resolve_symbols(d, symbols, contexts, error) || !get_objects(program, d, &objects, error)) return false;
    EACH (name, d->module.symbols) program->calls_blas |= blas_function(name) != NULL;
    if (!program->calls_blas || blas_prepare(1, error))
        program->code = jit_load(&objects, d->module.symbols.count, symbols, error);
    object_set_free(&objects);
    bool ok = program->code && find_entry(program, "init", &program->init, error) &&
              find_entry(program, "prepare", &program->prepare, error);
    for (int i = 0; ok && i < s->entries.count; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        ok = find_entry(program, number, &program->entries[i], error);
    }
    signature_drop_graphs(s);
    return ok;
}

bool kn_device_available(kn_device device, kn_error *error) {
    if (device == KN_DEVICE_CUDA) return gpu_is_there(error);
    return device == KN_DEVICE_CPU || error_set(error, KN_ERROR_INVALID, "the device is out of range");
}

static bool can_run_here(const driver *d, kn_error *error) {
    return d->target.gpu ? gpu_is_there(error) : !d->options.cpu || target_runs_here(&d->target, error);
}

kn_program *program_compile(driver *d, int count, const kn_entry *entries, kn_error *error) {
    kn_program *program = memory_zeroed(sizeof *program);
    if (!program) {
        error_no_memory(error);
        return NULL;
    }
    atomic_store(&program->holders, 1);
    program->flush_denormals = d->options.flush_denormals;
    program->tap = d->options.tap;
    program->tap_context = d->options.tap_context;
    d->prefix = ENTRY_PREFIX;
    d->in_process = true;
    bool makes_code = d->options.mode != KN_REFERENCE;
    bool ok = (!makes_code || can_run_here(d, error)) && driver_run(d, &program->signature, count, entries, error) &&
              (!makes_code || (d->target.gpu ? gpu_program_load : load_code)(program, d, error));

    bool was_large = module_is_large(&d->module);
    driver_free(d);
    if (was_large) return_compilers_memory();
    if (!ok) kn_program_free(program);
    return ok ? program : NULL;
}

kn_program *kn_compile_entries(int count, const kn_entry *entries, const kn_compile_options *options, kn_error *error) {
    driver d;
    return driver_init(&d, options, NULL, error) ? program_compile(&d, count, entries, error) : NULL;
}

kn_program *kn_compile(const kn_graph *graph, const kn_compile_options *options, kn_error *error) {
    return kn_compile_entries(1, &(kn_entry){.name = "run", .graph = graph}, options, error);
}

void kn_program_free(kn_program *program) {
    if (!program || atomic_fetch_sub(&program->holders, 1) > 1) return;
    jit_free(program->code);
    gpu_program_free(program);
    signature_free(&program->signature);
    kn_free(program);
}

static const program_entry *entry_at(const kn_program *program, int entry) {
    return program && entry >= 0 && entry < program->signature.entries.count ? &program->signature.entries.items[entry]
                                                                             : NULL;
}

int kn_program_entry(const kn_program *program, const char *name) {
    for (int i = 0; name && entry_at(program, i); i++)
        if (strcmp(entry_at(program, i)->name, name) == 0) return i;
    return -1;
}

const char *kn_program_entry_name(const kn_program *program, int entry) {
    return entry_at(program, entry) ? entry_at(program, entry)->name : NULL;
}

int kn_program_count(const kn_program *program, int entry, kn_role role) {
    const program_entry *e = entry_at(program, entry);
    if (role == KN_INPUTS || role == KN_OUTPUTS) return !e ? 0 : role == KN_INPUTS ? e->inputs.count : e->outputs.count;
    return program ? program->signature.variables[role == KN_STATES].count : 0;
}

const kn_tensor *kn_program_tensor(const kn_program *program, int entry, kn_role role, int index) {
    if (index < 0 || index >= kn_program_count(program, entry, role)) return NULL;
    if (role == KN_INPUTS) return &entry_at(program, entry)->inputs.items[index];
    if (role == KN_OUTPUTS) return &entry_at(program, entry)->outputs.items[index];
    return &program->signature.variables[role == KN_STATES].items[index]->tensor;
}

int kn_program_find(const kn_program *program, int entry, kn_role role, const char *name) {
    for (int i = 0; name && i < kn_program_count(program, entry, role); i++)
        if (strcmp(kn_program_tensor(program, entry, role, i)->name, name) == 0) return i;
    return -1;
}

bool kn_program_writes_weights(const kn_program *program, int entry) {
    return kn_program_entry_name(program, entry) && program->signature.entries.items[entry].writes_weights;
}

int kn_program_kernels(const kn_program *program, int entry) {
    return entry_at(program, entry) ? entry_at(program, entry)->lowered.kernels : 0;
}

size_t kn_program_workspace_bytes(const kn_program *program, int threads) {
    return program
               ? signature_workspace_bytes(&program->signature, (size_t)(threads > 0 ? threads : kn_available_cores()))
               : 0;
}

kn_device kn_program_device(const kn_program *program) {
    return program && program->gpu ? KN_DEVICE_CUDA : KN_DEVICE_CPU;
}

bool kn_program_was_cached(const kn_program *program) { return program && program->was_cached; }
