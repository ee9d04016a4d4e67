#include "job.h"
#include "progress.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

static int least(int a, int b) { return a < b ? a : b; }

static bool has_bf16_layers(const llama *m) {
    char *name = text_of("%s.0.%s.weight", m->names->layer, m->names->up);
    kn_tensor t;
    bool is_bf16 = kn_weights_describe(m->weights, name, &t) && t.dtype == KN_BF16;
    free(name);
    return is_bf16;
}

/* Large blocks are faster, but the last one is padded. There are only two sizes, so that the cache of code serves. */
void job_choose_block(job *j, int tokens) {
    j->block = least(j->s->block ? j->s->block : tokens > 192 ? 128 : 32, j->context);
    j->plan.slots = (j->context + j->block - 1) / j->block * j->block; /* with room for that padding */
}

/* A GGUF file is run as llama.cpp runs it, unless the options say otherwise. */
job job_for(const settings *s, const tokenizer *t, llama model, bool is_gguf) {
    job j = {s, t, model, least(s->context, model.context), .compiling = KN_COMPILE_DEFAULTS};
    job_choose_block(&j, j.context);

    bool is_exact = s->precision ? strcmp(s->precision, "f32") == 0 : !is_gguf;
    j.plan.rounds_input = !is_exact;
    if (!is_exact && (s->precision || has_bf16_layers(&model))) j.compiling.precision = KN_PRECISION_BF16;
    j.plan.cache = (s->cache ? strcmp(s->cache, "f32") == 0 : is_exact) ? KN_F32 : KN_F16;

    j.compiling.cache = true;
    j.compiling.cpu = s->cpu;
    j.compiling.device = s->on_gpu ? KN_DEVICE_CUDA : KN_DEVICE_CPU;
    return j;
}

kn_runner *job_start(const job *j, int count, const kn_entry *entries) {
    double began = seconds();
    kn_program *program = kn_compile_entries(count, entries, &j->compiling, &last_error);
    check(program != NULL);
    for (int i = 0; i < count; i++) kn_graph_free((kn_graph *)entries[i].graph);
    trim_memory(); /* before the weights arrive */

    kn_runner_options running = KN_RUNNER_DEFAULTS;
    running.threads = j->s->threads;
    kn_runner *runner = kn_runner_new_with(program, j->model.weights, &running, &last_error);
    check(runner != NULL);
    fprintf(stderr, "%s in %.2f s\n", kn_program_was_cached(program) ? "loaded" : "compiled", seconds() - began);
    kn_program_free(program);
    return runner;
}

void job_check_tokens(const job *j, const int32_t *tokens, int count) {
    for (int i = 0; i < count; i++)
        if (tokens[i] >= j->model.vocabulary)
            fail("the text has the token %d, but the model knows only %d", tokens[i], j->model.vocabulary);
}
