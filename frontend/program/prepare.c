/* Giving a runner its prepared buffers, and filling those that are new or whose weights have changed. All of it runs
 * with the weight set locked. */
#include "frontend/program/program.h"
#include "runtime/host/threads.h"

static weight *source_of(const kn_runner *runner, const program_variable *v) {
    return weights_entry(runner->sets[0], v->tensor.name);
}

static prepared_key key_of(const kn_runner *runner, const program_recipe *r) {
    prepared_key key = {r->digest, runner->sets[0]->identity, r->bytes};
    EACH (v, r->sources) {
        uint64_t identity = source_of(runner, v)->home->identity;
        key.digest = fingerprint(key.digest, &identity, sizeof identity);
        if (v_at == 0) key.owner = identity;
    }
    return key;
}

/* `prepare` runs the recipes whose pointer is not NULL. */
static bool compute(const kn_runner *runner, int number, void *data, kn_error *error) {
    void **only = runner->tables[TABLE_BEING_PREPARED];
    only[number] = data;
    bool ok = runner_call(runner, runner->program->prepare, NULL, NULL,
                          (void **[]){runner->tables[0], runner->tables[1], only}, error);
    only[number] = NULL;
    return ok;
}

static bool fill(const kn_runner *runner, int number, prepared *buffer, spare_pages *spare, kn_error *error) {
    const program_recipe *r = &runner->program->signature.recipes.items[number];
    if (!buffer->version && !spare_pages_give(spare, buffer->data, (size_t)r->bytes)) return error_no_memory(error);
    EACH (v, r->sources) residence_enter(source_of(runner, v)->home);

    const kn_parallel *parallel = runner->parallel.workers > 1 ? &runner->parallel : NULL;
    if (r->order)
        rearrange(r->order, ARRANGED, buffer->data, source_of(runner, r->sources.items[0])->tensor.data, parallel);
    bool ok = r->order || compute(runner, number, buffer->data, error);

    EACH (v, r->sources) residence_leave(source_of(runner, v)->home, r->is_lossless ? buffer : NULL, spare);
    return ok;
}

static bool refresh(const kn_runner *runner, int number, spare_pages *spare, kn_error *error) {
    const program_recipe *r = &runner->program->signature.recipes.items[number];
    prepared *buffer = runner->prepared[number] =
        prepared_find(key_of(runner, r), r->order, runner->prepared[number], error);
    if (!buffer) return false;
    runner->tables[TABLE_PREPARED][number] = buffer->data;

    uint64_t version = 1;
    EACH (v, r->sources) version += weight_version(runner->sets[0], source_of(runner, v));
    lock_take(&buffer->lock);
    bool ok = buffer->version == version || fill(runner, number, buffer, spare, error);
    if (ok) buffer->version = version;
    lock_release(&buffer->lock);
    return ok;
}

bool runner_prepare(const kn_runner *runner, kn_error *error) {
    spare_pages spare = {0};
    bool ok = true;
    for (int i = 0; ok && i < runner->program->signature.recipes.count; i++) ok = refresh(runner, i, &spare, error);
    spare_pages_free(&spare);
    return ok;
}

int64_t runner_bytes_to_prepare(const kn_runner *runner) {
    int64_t bytes = 0;
    EACH (r, runner->program->signature.recipes) {
        bool replaces_source = r.is_lossless && !atomic_load(&source_of(runner, r.sources.items[0])->home->stays);
        if (!replaces_source && !prepared_exists(key_of(runner, &r))) bytes += r.bytes;
    }
    return bytes;
}
