/* Reading a prompt in blocks, and then continuing it a token at a time. */
#include "job.h"
#include "progress.h"
#include "sample.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

enum { PREFILL, DECODE };

typedef struct generator {
    const job *j;
    kn_runner *runner;
    float *logits;
    sampler sampler;
} generator;

static void run(generator *g, int entry, const int32_t *tokens, int32_t position, int32_t last) {
    const void *inputs[] = {tokens, &position, &last};
    check(kn_run_entry(g->runner, entry, inputs, (void *[]){g->logits}, &last_error));
}

/* The last block is padded. What that leaves in the cache lies in the future, and is overwritten before it is seen. */
static void read_prompt(generator *g, const int32_t *prompt, int length) {
    int block = g->j->block;
    int32_t *padded = memcpy(allocate(length + block, sizeof *padded), prompt, length * sizeof *padded);
    for (int position = 0; position < length; position += block) {
        int count = length - position < block ? length - position : block;
        run(g, PREFILL, padded + position, position, count - 1);
    }
    free(padded);
}

/* Returns the number of steps that were run. */
static int continue_from(generator *g, int length) {
    const job *j = g->j;
    int steps = 0;
    bool is_full = false;
    for (;; steps++) {
        int32_t token = sample(&g->sampler, g->logits, j->model.vocabulary);
        bool ends = !j->s->endless && llama_is_end(&j->model, token);
        if (j->s->ids)
            printf("%d ", token);
        else if (!ends)
            tokenizer_write(j->tokenizer, token, stdout);
        fflush(stdout);

        if (ends || steps + 1 == j->s->tokens || (is_full = length + steps == j->context)) break;
        run(g, DECODE, &token, length + steps, 0);
    }

    putchar('\n');
    fflush(stdout);
    if (is_full) fprintf(stderr, "stopped: the context of %d tokens is full\n", j->context);
    return steps;
}

static void report(const char *phase, int tokens, double time) {
    if (tokens) fprintf(stderr, "%s: %d tokens, %.1f tokens a second\n", phase, tokens, tokens / time);
}

void generate(const job *j, const int32_t *prompt, int length) {
    const settings *s = j->s;
    if (!length) fail("the prompt is empty");
    if (length > j->context) fail("the prompt has %d tokens, but the context is %d", length, j->context);
    job_check_tokens(j, prompt, length);

    kn_entry entries[] = {[PREFILL] = {.name = "prefill", .graph = llama_predict(&j->model, &j->plan, j->block)},
                          [DECODE] = {.name = "decode", .graph = llama_predict(&j->model, &j->plan, 1)}};
    generator g = {j, job_start(j, COUNT(entries), entries), allocate(j->model.vocabulary, sizeof(float)),
                   (sampler){s->temperature, s->top_p, s->seed}};

    for (int turn = 0; turn < s->repeat; turn++) {
        double began = seconds();
        read_prompt(&g, prompt, length);
        double prefilled = seconds();
        int steps = continue_from(&g, length);
        double ended = seconds();
        report("prefill", length, prefilled - began);
        report("decode", steps, ended - prefilled);
    }

    kn_tensor result = {"logits", KN_F32, KN_SHAPE(j->model.vocabulary), g.logits};
    if (s->logits) check(kn_tensors_save(1, &result, s->logits, &last_error));
    free(g.logits);
    kn_runner_free(g.runner);
}
