/* An object for CUDA. It holds data, as runtime/cuda/model.h lays it out, and one function that returns its address. */
#include "frontend/export/exporter.h"
#include "frontend/program/gpu/gpu.h"
#include "runtime/cuda/model.h"

static bool refuse(const char *what, kn_error *error) {
    return error_set(error, KN_ERROR_UNSUPPORTED, "an export for CUDA takes no %s", what);
}

bool describe_gpu_host(exporter *e, const kn_compile_options *compile, kn_error *error) {
    if (compile->cpu) return refuse("CPU: its object has no code for one", error);
    if (e->options.ram_budget) return refuse("RAM budget: that is for a model that runs in the host's memory", error);
    if (!target_describe(&e->host, e->options.target, NULL, error)) return false;

    bool has_driver = e->host.architecture == ARCH_X86_64 || e->host.architecture == ARCH_AARCH64;
    return (has_driver && e->host.system == OS_LINUX) ||
           error_set(error, KN_ERROR_UNSUPPORTED,
                     "an export for CUDA is for x86_64-linux-gnu or aarch64-linux-gnu, and not for %s",
                     e->options.target ? e->options.target : e->host.triple);
}

static int64_t add_data(lir_module *m, const void *bytes, size_t size) {
    return lir_add_data(m, bytes, (int64_t)size, KN_CUDA_ALIGNMENT);
}

/* Returns the hash of its layout. */
static uint64_t add_block(exporter *e, lir_module *m, instance_field kind, kn_cuda_block *block, uint64_t hash) {
    const interface *model = &e->interface;
    int count = model->variables[kind].count;
    kn_cuda_variable *variables = ARENA_NEW(m->arena, kn_cuda_variable, count);
    *block = (kn_cuda_block){add_data(m, variables, (size_t)count * sizeof *variables), count,
                             e->signature.block_bytes[kind], model->block_bytes[kind] ? model->stamp_at[kind] : -1};

    EACH (v, model->variables[kind]) {
        const program_variable *source = e->signature.variables[kind].items[v_at];
        size_t bytes = tensor_bytes(v.tensor);
        bool is_in_object = v.value && (kind == INSTANCE_STATE || model->embeds_weights);
        variables[v_at] = (kn_cuda_variable){v.offset, (int64_t)bytes, is_in_object ? add_data(m, v.value, bytes) : 0,
                                             source->gpu_initializer, source->name_hash};
    }
    return hash_bytes(hash, variables, (size_t)count * sizeof *variables);
}

/* Its name depends on the contents, so that a header does not link with another export's object. */
static void add_data_function(exporter *e, lir_module *m, uint64_t hash) {
    char suffix[32];
    snprintf(suffix, sizeof suffix, "data_%016llx", (unsigned long long)hash);
    e->interface.cuda.data_function = interface_name(&e->interface, suffix);

    lir_function *f = lir_begin(m, m->arena, e->interface.cuda.data_function, LIR_POINTER, 0, NULL);
    lir_return(f, lir_pointer(f, LIR_DATA, 0));
    lir_finish(f);
}

bool lower_gpu_data(exporter *e, lir_module *m, kn_error *error) {
    const kn_cuda_image *image = e->image = make_image(&e->driver, &(bool){false}, error);
    if (!image || !target_complete(&e->host, error)) return false;

    *m = (lir_module){.arena = &e->driver.arena, .temporary = &e->driver.temporary, .target = &e->host};
    kn_cuda_export *head = ARENA_NEW(m->arena, kn_cuda_export, 1);
    add_data(m, head, sizeof *head);
    head->image_at = add_data(m, image, (size_t)image->bytes);
    head->prepare_entry = e->signature.entries.count;
    head->mark = (uint64_t)e->interface.mark;

    uint64_t hash = hash_bytes(HASH_START, image, (size_t)image->bytes);
    e->interface.cuda.calls_cublas = image->calls_cublas;
    e->interface.cuda.device_bytes = image->constant_bytes + image->workspace_bytes + image->prepared_bytes;
    for (instance_field kind = INSTANCE_WEIGHTS; kind <= INSTANCE_STATE; kind++) {
        hash = add_block(e, m, kind, &head->blocks[kind], hash);
        e->interface.cuda.device_bytes += head->blocks[kind].bytes;
    }
    add_data_function(e, m, hash);
    return true;
}
