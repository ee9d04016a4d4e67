/* Adds trained adapters to the weights that they stood beside. */
#include "frontend/nn/lora/survey.h"
#include "kiln/kiln.h"
#include "runtime/weights.h"
#include <inttypes.h>
#include <string.h>

typedef struct merger {
    arena arena, of_one_weight;
    const ir_graph *graph;
    const kn_weights *given;
    kn_weights *merged;
    int adapters; /* that were merged or passed on */
} merger;

static void put(merger *job, const kn_tensor *t) {
    if (!kn_weights_set(job->merged, t, job->arena.trap->error)) longjmp(job->arena.trap->jump, 1);
}

/* The factors of the update in the order of the weight's own axes, which a transposed one swaps. */
static double factor_at(const double *numbers, int64_t rows, int64_t columns, int64_t row, int64_t column,
                        bool transposed) {
    return transposed ? numbers[column * rows + row] : numbers[row * columns + column];
}

static kn_tensor with_update(arena *scratch, const kn_tensor *weight, const lora_adapter *adapter, bool in_first) {
    int64_t rank = adapter->rank, rows = in_first ? adapter->in : adapter->out;
    int64_t columns = kn_shape_size(weight->shape) / rows;
    const double *left = scaled_numbers(scratch, in_first ? adapter->a : adapter->b, adapter_scale(adapter));
    const double *given = scaled_numbers(scratch, in_first ? adapter->b : adapter->a, 1);
    double *right = ARENA_NEW(scratch, double, rank *columns + 1), *sums = ARENA_NEW(scratch, double, columns);
    for (int64_t i = 0; i < rank * columns; i++)
        right[i] = factor_at(given, rank, columns, i / columns, i % columns, in_first);

    size_t row_bytes = tensor_bytes(weight) / (size_t)rows;
    char *data = arena_alloc(scratch, tensor_bytes(weight));
    for (int64_t row = 0; row < rows; row++) {
        dtype_convert(sums, KN_F64, (const char *)weight->data + (size_t)row * row_bytes, weight->dtype, columns);
        for (int64_t k = 0; k < rank; k++) {
            double factor = factor_at(left, rows, rank, row, k, in_first);
            for (int64_t column = 0; column < columns; column++) sums[column] += factor * right[k * columns + column];
        }
        dtype_convert(data + (size_t)row * row_bytes, weight->dtype, sums, KN_F64, columns);
    }
    return (kn_tensor){weight->name, weight->dtype, weight->shape, data};
}

static void merge_parameter(merger *job, const ir_node *parameter, const lora_matrix *m) {
    const char *name = parameter->name;
    const kn_tensor *weight = kn_weights_find(job->given, name), wanted = ir_describe(name, parameter);
    if (!weight) weight = kn_weights_find(job->graph->stored, name);
    if (weight && !tensor_fits(weight, &wanted, job->arena.trap->error)) longjmp(job->arena.trap->jump, 1);

    lora_adapter adapter;
    if (!find_adapter(&job->of_one_weight, job->given, name, &adapter)) {
        if (weight) put(job, weight);
        return;
    }
    if (!weight || !m || adapter.in != m->in || adapter.out != m->out)
        trap_raise(job->arena.trap, KN_ERROR_INVALID, "\"%s\" has an adapter of %" PRId64 " by %" PRId64 ", but %s",
                   name, adapter.out, adapter.in, weight ? "another shape" : "no values");

    job->adapters++;
    if (is_quantized(m)) {
        const kn_tensor *kept[] = {weight, adapter.a, adapter.b, adapter.scale};
        for (int i = 0; i < COUNT_OF(kept); i++) put(job, kept[i]);
    } else {
        kn_tensor sum = with_update(&job->of_one_weight, weight, &adapter, m->stores_in_first);
        put(job, &sum);
    }
}

/* An adapter that is left out would be training that is silently lost. */
static void require_all_used(const merger *job) {
    enum { TENSORS_OF_AN_ADAPTER = 3 };
    int tensors = 0;
    for (int i = 0; i < kn_weights_count(job->given); i++) tensors += is_adapter_name(kn_weights_name(job->given, i));
    if (!tensors) trap_raise(job->arena.trap, KN_ERROR_INVALID, "the set holds no adapter");
    if (tensors != TENSORS_OF_AN_ADAPTER * job->adapters)
        trap_raise(job->arena.trap, KN_ERROR_INVALID,
                   "the set holds adapters for weights that the graph does not have");
}

static bool merge(merger *job) {
    if (setjmp(job->arena.trap->jump)) return false;
    lora_survey survey = survey_for_lora(&job->arena, job->graph);
    EACH (parameter, job->graph->parameters) {
        if (is_adapter_name(parameter->name))
            trap_raise(job->arena.trap, KN_ERROR_INVALID, "the graph has adapters; merge into the one without them");
        merge_parameter(job, parameter, ir_map_get(&survey.by_parameter, parameter));
        arena_reset(&job->of_one_weight);
    }
    require_all_used(job);
    return true;
}

kn_weights *kn_lora_merge(const kn_graph *graph, const kn_weights *weights, kn_error *error) {
    if (!kn_graph_ok(graph, error) || (!weights && !error_null_handle(error, "set"))) return NULL;
    trap t = {.error = error};
    merger job = {{.trap = &t}, {.trap = &t}, graph, weights, kn_weights_new(kn_weights_seed(weights)), 0};
    bool ok = job.merged ? merge(&job) : error_no_memory(error);

    arena_free(&job.arena);
    arena_free(&job.of_one_weight);
    if (!ok) kn_weights_free(job.merged);
    return ok ? job.merged : NULL;
}
