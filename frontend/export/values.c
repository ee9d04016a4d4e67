/* The values of the variables, for embedding or saving. */
#include "frontend/export/exporter.h"
#include "frontend/program/match.h"
#include "ir/reference/reference.h"

/* A copy, in the variable's type, of the tensor with its name in `set`. */
static void *converted_value(exporter *e, const kn_tensor *variable, const kn_weights *set) {
    const kn_tensor *found = kn_weights_find(set, variable->name);
    kn_block_format format = kn_weights_block_format(set, variable->name);
    if (!blocks_fit(found, format, variable, e->driver.trap.error)) longjmp(e->driver.trap.jump, 1);
    void *data = arena_alloc(&e->driver.temporary, tensor_bytes(variable));
    blocks_convert(data, variable->dtype, found, format);
    return data;
}

static const void *value_of(exporter *e, const program_variable *v) {
    const kn_weights *given = e->options.weights;
    if (kn_weights_find(given, v->tensor.name)) return converted_value(e, &v->tensor, given);
    if (v->stored) return converted_value(e, &v->tensor, v->stored);
    if (kn_weights_count(given))
        trap_raise(&e->driver.trap, KN_ERROR_INVALID, "tensor \"%s\" (%s) is missing from the weights", v->tensor.name,
                   TENSOR_TYPE(&v->tensor));
    if (!v->initializer)
        trap_raise(&e->driver.trap, KN_ERROR_INVALID, "tensor \"%s\" (%s) is missing, and has no initialiser",
                   v->tensor.name, TENSOR_TYPE(&v->tensor));
    uint64_t seed = given ? given->seed : 0;
    void *data = arena_alloc(&e->driver.temporary, tensor_bytes(&v->tensor));
    if (!reference_run(v->initializer->graph, (const void *[]){&seed, &v->name_hash}, NULL, &data,
                       e->driver.trap.error))
        longjmp(e->driver.trap.jump, 1);
    return data;
}

static void check_read_only(exporter *e) {
    EACH (entry, e->signature.entries)
        if (entry.writes_weights)
            trap_raise(&e->driver.trap, KN_ERROR_INVALID,
                       "entry \"%s\" updates the weights, so they cannot be embedded read-only", entry.name);
}

const void *embedded_value(void *context, const program_variable *v) {
    exporter *e = context;
    check_read_only(e);
    return arena_copy(&e->driver.arena, value_of(e, v), tensor_bytes(&v->tensor));
}

static void gather_states(exporter *e) {
    EACH (v, e->signature.variables[INSTANCE_STATE])
        if (v->stored)
            e->interface.variables[INSTANCE_STATE].items[v_at].value =
                arena_copy(&e->driver.arena, converted_value(e, &v->tensor, v->stored), tensor_bytes(&v->tensor));
}

void gather_values(exporter *e) {
    const kn_weights *given = e->options.weights;
    kn_error *error = e->driver.trap.error;
    if (given && !e->options.partial_weights && !weights_match(&e->signature, given, LACK_ABSENT, error))
        longjmp(e->driver.trap.jump, 1);

    gather_states(e);
    if (!e->options.embed_weights && !e->options.weights_path) return;
    if (e->options.embed_weights) check_read_only(e);
    e->values = kn_weights_new(0);
    /* The key tells a later export that Kiln wrote the file. */
    if (!e->values || !weights_put_metadata(e->values, OWN_PREFIX "export", "1", NULL)) trap_no_memory(&e->driver.trap);
    EACH (v, e->signature.variables[INSTANCE_WEIGHTS]) {
        kn_tensor tensor = v->tensor;
        tensor.data = value_of(e, v);
        if (!kn_weights_set(e->values, &tensor, error)) longjmp(e->driver.trap.jump, 1);
        e->interface.variables[INSTANCE_WEIGHTS].items[v_at].value = kn_weights_find(e->values, tensor.name)->data;
        arena_reset(&e->driver.temporary);
    }
}
