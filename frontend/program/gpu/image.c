/* From planned entries to an image. */
#include "codegen/cache.h"
#include "frontend/program/gpu/gpu.h"
#include "frontend/program/inspect/inspect.h"
#include <string.h>

enum { LARGEST_IN_A_PARCEL = 64 << 10 }; /* beyond this, a copy takes longer than starting one */

/* ---- Entries ---- */

static kn_cuda_entry *add_gpu_entry(driver *d) {
    kn_cuda_entry entry = {.first_argument = d->gpu.arguments.count, .parcel_bytes = {0, KN_CUDA_ALIGNMENT}};
    LIST_PUSH(&d->arena, d->gpu.entries, entry);
    return &d->gpu.entries.items[d->gpu.entries.count - 1];
}

static kn_cuda_argument *add_argument(driver *d, kn_cuda_entry *entry, kn_role role, int64_t bytes) {
    kn_cuda_argument a = {bytes, -1, .unit_bytes = bytes};
    if (bytes <= LARGEST_IN_A_PARCEL) {
        a.parcel_offset = entry->parcel_bytes[role];
        entry->parcel_bytes[role] += round_up(bytes, KN_CUDA_ALIGNMENT);
    }
    ++*(role == KN_INPUTS ? &entry->inputs : &entry->outputs);
    LIST_PUSH(&d->arena, d->gpu.arguments, a);
    return &d->gpu.arguments.items[d->gpu.arguments.count - 1];
}

static void add_arguments(driver *d, kn_cuda_entry *entry, const program_entry *source, kn_role role) {
    EACH (tensor, role == KN_INPUTS ? source->inputs : source->outputs) {
        kn_cuda_argument *a = add_argument(d, entry, role, (int64_t)tensor_bytes(&tensor));
        const argument_lengths *own = lengths_of_argument(&source->lengths, role, tensor_at);
        for (int axis = 0; own && a->bytes && axis < tensor.shape.rank; axis++) {
            if (!own->at[axis].range.has_length) continue;
            a->unit_bytes /= tensor.shape.dims[axis];
            a->lengths[a->length_count].argument =
                role == KN_INPUTS ? own->at[axis].input : entry->inputs + own->shape_output;
            a->lengths[a->length_count].element = role == KN_INPUTS ? 0 : axis;
            a->lengths[a->length_count++].bound =
                role == KN_INPUTS ? own->at[axis].range.high : tensor.shape.dims[axis];
        }
    }
}

/* All prepared buffers lie in one block. */
static entry_parts place_recipes(driver *d) {
    signature *s = d->signature;
    entry_parts parts = {0};
    EACH (entry, s->entries)
        EACH (r, entry.plan->recipes) {
            EACH (b, r->results) b->at.offset += s->prepared_bytes;
            s->prepared_bytes += r->bytes;
            LIST_PUSH(&d->arena, parts, ((entry_part){entry.plan, &r->block, NULL, NULL}));
        }
    return parts;
}

static void schedule_entries(driver *d, lowering *l) {
    l->times_kernels = d->in_process && d->options.profile;
    for (int i = 0; i < d->signature->entries.count; i++) {
        program_entry *source = &d->signature->entries.items[i];
        kn_cuda_entry *entry = add_gpu_entry(d);
        add_arguments(d, entry, source, KN_INPUTS);
        add_arguments(d, entry, source, KN_OUTPUTS);
        source->lowered =
            schedule_for_gpu(&d->gpu.schedule, 1, &(entry_part){source->plan, &source->plan->main, NULL, NULL}, entry);
        if (l->times_kernels) describe_timed_kernels(d, source, l->timed);
    }
    l->times_kernels = false;
}

/* Each is an entry from the seed and a name's hash to a value. */
static void schedule_initializers(driver *d) {
    for (int kind = 0; kind < 2; kind++)
        EACH (v, d->signature->variables[kind]) {
            initializer *shared = v->initializer;
            if (!shared || !shared->plan) continue;
            if (!shared->gpu_entry) {
                shared->gpu_entry = d->gpu.entries.count;
                kn_cuda_entry *entry = add_gpu_entry(d);
                for (int i = 0; i < 2; i++) add_argument(d, entry, KN_INPUTS, sizeof(uint64_t));
                add_argument(d, entry, KN_OUTPUTS, (int64_t)tensor_bytes(&v->tensor));
                schedule_for_gpu(&d->gpu.schedule, 1, &(entry_part){shared->plan, &shared->plan->main, NULL, NULL},
                                 entry);
            }
            v->gpu_initializer = shared->gpu_entry;
        }
}

void lower_for_gpu(driver *d, lowering *l) {
    static const int compute_types[] = {[KN_PRECISION_F32] = KN_CUDA_COMPUTE_F32,
                                        [KN_PRECISION_BF16] = KN_CUDA_COMPUTE_BF16,
                                        [KN_PRECISION_TF32] = KN_CUDA_COMPUTE_TF32};
    gpu_schedule *g = &d->gpu.schedule;
    *g = (gpu_schedule){l, .compute_type = compute_types[d->options.precision]};
    entry_parts recipes = place_recipes(d);
    schedule_entries(d, l);
    schedule_for_gpu(g, recipes.count, recipes.items, add_gpu_entry(d));

    g->compute_type = KN_CUDA_COMPUTE_F32; /* initial values are the same either way */
    schedule_initializers(d);
    g->lowering = NULL;
    d->signature->init.workspace.fixed = g->workspace_bytes;
}

/* ---- The block ---- */

static bool get_ptx(const driver *d, object_set *ptx, bool *was_cached, kn_error *error) {
    cache_entry entry;
    bool caches = d->in_process && d->options.cache && cache_locate(&entry, d->options.cache_folder, &d->module);
    *was_cached = caches && cache_load(&entry, ptx);
    if (*was_cached) return true;

    ptx->count = emit_module(&d->module, CODE_ASSEMBLY, &ptx->objects[0], error);
    if (ptx->count && caches) cache_store(&entry, ptx, d->options.cache_bytes);
    return ptx->count > 0;
}

/* `image` is NULL while the size is being found. */
static int64_t put(kn_cuda_image *image, int64_t *end, const void *bytes, size_t size) {
    int64_t at = *end;
    if (image && bytes && size) memcpy((char *)image + at, bytes, size);
    *end = round_up(at + (int64_t)size + 1, KN_CUDA_ALIGNMENT);
    return at;
}

#define PUT_LIST(image, end, list) put(image, end, (list).items, (size_t)(list).count * sizeof *(list).items)

static kn_cuda_image lay_out_image(const driver *d, const code *ptx, kn_cuda_image *image) {
    const gpu_schedule *g = &d->gpu.schedule;
    kn_cuda_image head = {round_up(sizeof head, KN_CUDA_ALIGNMENT),
                          .kernel_count = g->kernels.count,
                          .constant_bytes = g->constant_bytes,
                          .entry_count = d->gpu.entries.count,
                          .workspace_bytes = g->workspace_bytes,
                          .prepared_bytes = d->signature->prepared_bytes,
                          .slice_count = g->slice_count,
                          .calls_cublas = g->calls_cublas};
    head.ptx_at = put(image, &head.bytes, ptx->bytes, ptx->size);
    head.kernels_at = PUT_LIST(image, &head.bytes, g->kernels);
    head.entries_at = PUT_LIST(image, &head.bytes, d->gpu.entries);
    head.steps_at = PUT_LIST(image, &head.bytes, g->steps);
    head.routes_at = PUT_LIST(image, &head.bytes, g->routes);
    head.arguments_at = PUT_LIST(image, &head.bytes, d->gpu.arguments);
    head.constants_at = put(image, &head.bytes, NULL, (size_t)g->constant_bytes);
    EACH (datum, g->constants)
        put(image, &(int64_t){head.constants_at + datum.offset}, datum.bytes, (size_t)datum.size);
    return head;
}

kn_cuda_image *make_image(const driver *d, bool *was_cached, kn_error *error) {
    object_set ptx;
    if (!get_ptx(d, &ptx, was_cached, error)) return NULL;

    kn_cuda_image *image = memory_zeroed((size_t)lay_out_image(d, &ptx.objects[0], NULL).bytes);
    if (image) *image = lay_out_image(d, &ptx.objects[0], image);
    if (!image) error_no_memory(error);
    object_set_free(&ptx);
    return image;
}
