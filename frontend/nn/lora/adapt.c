/* Copies a graph with its parameters frozen, and with a pair of thin matrices for each chosen weight. */
#include "frontend/graph/graft.h"
#include "frontend/nn/lora/survey.h"
#include "frontend/nn/optimize/patterns.h"
#include "frontend/ops/call.h"
#include <inttypes.h>
#include <math.h>

typedef struct adapting {
    const ir_graph *base;
    kn_lora_options options;
    lora_survey survey;
} adapting;

/* ---- Choosing the weights ---- */

static bool can_adapt(const lora_matrix *m) {
    return adapts_products(m) || (!is_quantized(m) && kn_is_trained(m->parameter));
}

static bool is_chosen(ir_graph *g, const adapting *job, const lora_matrix *m) {
    named x = named_source(m->parameter);
    const kn_lora_options *o = &job->options;
    if (!can_adapt(m) || (o->also_trained && fits_pattern(g, x, o->also_trained) && !is_quantized(m))) return false;
    if (o->pattern) return fits_pattern(g, x, o->pattern);
    return adapts_products(m) && (is_quantized(m) || kn_is_trained(m->parameter));
}

/* An exporter's name for a weight often says less than that of the node that reads it. */
static void refuse_glob(ir_graph *g, named_list adaptable, const char *glob) {
    if (!adaptable.count) ir_fail(g, "the graph has no weight of two axes or more that LoRA can adapt");
    const ir_node *example = adaptable.items[adaptable.count / 2].value;
    const ir_variable *v = ir_find_variable(example->graph, example->name);
    ir_fail(g, "the pattern \"%s\" matches no weight that LoRA can adapt; one of the %d is \"%s\"%s%s%s", glob,
            adaptable.count, example->name, v->aliases.count ? ", or \"" : "",
            v->aliases.count ? v->aliases.items[0] : "", v->aliases.count ? "\"" : "");
}

static void check_options(ir_graph *g, const adapting *job) {
    const kn_lora_options *o = &job->options;
    if (o->rank < 1) ir_fail(g, "the rank of LoRA must be at least 1, not %" PRId64, o->rank);
    if (!(o->alpha >= 0) || isinf(o->alpha)) ir_fail(g, "alpha must be finite and not negative, but is %g", o->alpha);
    if (job->base->has_optimizer) ir_fail(g, "the graph has an optimizer already; add that after the adapters");

    named_list adaptable = {0}, trained = {0};
    EACH (m, job->survey.matrices)
        if (can_adapt(m)) LIST_PUSH(&g->scratch, adaptable, named_source(m->parameter));
    EACH (p, job->base->parameters)
        if (kn_is_trained(p)) LIST_PUSH(&g->scratch, trained, named_source(p));

    const char *idle = idle_glob(g, adaptable, o->pattern);
    if (idle) refuse_glob(g, adaptable, idle);
    idle = idle_glob(g, trained, o->also_trained);
    if (idle) ir_fail(g, "the pattern \"%s\" matches no parameter that is trained", idle);
}

static void declare_adapter(ir_graph *g, const adapting *job, lora_matrix *m) {
    const char *name = m->parameter->name;
    if (ir_find_variable(job->base, scoped_name(g, name, LORA_A))) ir_fail(g, "\"%s\" has an adapter already", name);

    kn_dtype type = m->parameter->dtype == KN_F64 ? KN_F64 : KN_F32;
    int64_t rank = job->options.rank;
    double bound = 1 / sqrt((double)m->in), scale = job->options.alpha ? job->options.alpha / (double)rank : 1;
    m->a = kn_parameter(scoped_name(g, name, LORA_A), kn_uniform(g, type, KN_SHAPE(rank, m->in), -bound, bound));
    m->b = kn_parameter(scoped_name(g, name, LORA_B), kn_zeros(g, type, KN_SHAPE(m->out, rank)));
    m->scale = kn_untrained_parameter(scoped_name(g, name, LORA_SCALE), kn_full(g, type, KN_SCALAR, scale));
}

static void declare_adapters(ir_graph *g, const adapting *job) {
    EACH (m, job->survey.matrices)
        if (is_chosen(g, job, m)) declare_adapter(g, job, m);
    g->origin = NULL;
    if (!g->variables.count && job->options.pattern) ir_fail(g, "the patterns leave no weight for LoRA to adapt");
    if (!g->variables.count)
        ir_fail(g, "the graph has no matrix that only products read; name the weights to adapt with a pattern");
}

/* ---- Adding the updates ---- */

static ir_node *with_update(ir_node *weight, const lora_matrix *m) {
    ir_node *update = ir_reshape(kn_matmul(kn_mul(m->b, m->scale), m->a), ir_dims_of(weight));
    return ir_cast(kn_add(weight, update), weight->dtype);
}

static ir_dims relabelled(ir_dims labels, int64_t from, int64_t to) {
    for (int d = 0; d < labels.rank; d++)
        if (labels.at[d] == from) labels.at[d] = to;
    return labels;
}

/* The site's own product twice: with A, which leaves `rank` elements along the matrix's free axis, and then with B. */
static ir_node *through_adapter(const lora_site *site, ir_node *x) {
    const lora_matrix *m = site->matrix;
    int rank = site->contract->rank;
    ir_dims own = ir_contract_labels(site->contract, site->side), result = {.rank = rank};
    int64_t kept = min64(own.at[0], own.at[1]), summed = max64(own.at[0], own.at[1]);
    for (int d = 0; d < rank; d++) result.at[d] = d;

    ir_node *a = ir_cast(m->a, x->dtype), *b = ir_cast(m->b, x->dtype);
    ir_node *thin = ir_contract(x, ir_contract_labels(site->contract, !site->side), a, IR_DIMS(kept, summed), rank);
    thin = kn_mul(thin, ir_cast(m->scale, x->dtype));
    return ir_contract(thin, relabelled(result, kept, rank), b, IR_DIMS(kept, rank), rank);
}

static ir_node *adapt_node(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    const adapting *job = r->context;
    const lora_matrix *m = ir_map_get(&job->survey.by_parameter, old);
    const lora_site *site = ir_map_get(&job->survey.sites, old);
    ir_node *y = declare_source(r, old, described);
    if (m && m->a && !adapts_products(m)) return with_update(y, m);
    if (!site || !site->matrix->a || !adapts_products(site->matrix)) return y;

    y = ir_add(r->into, described);
    begin_in(r->into, "lora");
    return end_op(ir_binary(IR_ADD, y, through_adapter(site, ir_map_get(&r->map, site->x))));
}

static void freeze(ir_graph *g, const adapting *job) {
    const char *kept = job->options.also_trained;
    EACH (p, job->base->parameters)
        if (dtype_is_inexact(p->dtype) && !(kept && fits_pattern(g, named_source(p), kept)))
            ir_find_variable(g, p->name)->untrained = true;
}

static void adapt(ir_graph *g, void *context) {
    adapting *job = context;
    job->survey = survey_for_lora(&g->scratch, job->base);
    check_options(g, job);
    declare_adapters(g, job);

    ir_rewriter r = ir_rewriter_for(g, adapt_node, job, true);
    copy_through(&r, job->base);
    freeze(g, job);
}

kn_graph *kn_graph_with_lora(const kn_graph *graph, const kn_lora_options *options, kn_error *error) {
    adapting job = {graph, .options = KN_LORA_DEFAULTS};
    if (!kn_graph_ok(graph, error)) return NULL;
    if (!READ_OPTIONS(job.options, options)) {
        error_set(error, KN_ERROR_INVALID, "%s", OPTIONS_FAULT(options));
        return NULL;
    }

    ir_graph *g = ir_graph_new();
    if (g) ir_guarded(g, adapt, &job);
    if (g ? ir_graph_ok(g, error) : error_no_memory(error)) return g;
    ir_graph_free(g);
    return NULL;
}
