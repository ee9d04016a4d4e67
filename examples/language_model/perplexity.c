/* Perplexity as llama.cpp measures it. The text is cut into chunks that each fill the context, and the rest is left
 * out. A chunk is read by itself, and only the predictions that are made in its second half count. */
#include "job.h"
#include "support.h"
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Without its last line break, for free. */
static char *read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    char *text = NULL;
    size_t room = 0;
    ssize_t length = file ? getdelim(&text, &room, '\0', file) : -1;
    if (!file || ferror(file)) fail("cannot read %s: %s", path, strerror(errno));
    if (length < 1) fail("%s is empty", path);
    if (!text[length - 1]) fail("%s has a zero byte, so it is no text", path);
    fclose(file);

    if (text[length - 1] == '\n') text[length - 1] = '\0';
    return text;
}

static int predictions_in(int chunk) { return chunk - 1 - chunk / 2; }

/* The sum of the logarithms of the probabilities that count. */
static double score_chunk(const job *j, kn_runner *runner, const int32_t *chunk) {
    int32_t *padded = memcpy(allocate(j->plan.slots + 1, sizeof *padded), chunk, j->context * sizeof *padded);
    if (tokenizer_start(j->tokenizer) >= 0) padded[0] = tokenizer_start(j->tokenizer);

    float *scores = allocate(j->plan.slots, sizeof *scores);
    for (int32_t position = 0; position < j->context; position += j->block) {
        const void *inputs[] = {padded + position, &position, padded + position + 1};
        check(kn_run(runner, inputs, (void *[]){scores + position}, &last_error));
    }

    double sum = 0;
    for (int i = 0; i < predictions_in(j->context); i++) sum += scores[j->context / 2 + i];
    free(scores);
    free(padded);
    return sum;
}

void print_perplexity(const job *j, const char *path) {
    char *text = read_text(path);
    int length;
    int32_t *tokens = tokenizer_encode(j->tokenizer, text, false, &length);
    free(text);
    job_check_tokens(j, tokens, length);

    int chunks = length / j->context;
    if (!predictions_in(j->context)) fail("a context of %d tokens leaves nothing to predict", j->context);
    if (!chunks) fail("%s has %d tokens, which do not fill the context of %d", path, length, j->context);

    kn_runner *runner =
        job_start(j, 1, &(kn_entry){.name = "score", .graph = llama_score(&j->model, &j->plan, j->block)});
    double sum = 0, perplexity = 0;
    for (int done = 1; done <= chunks; done++) {
        sum += score_chunk(j, runner, tokens + (size_t)(done - 1) * j->context);
        perplexity = exp(-sum / done / predictions_in(j->context));
        fprintf(stderr, "chunk %d of %d: %.4f\n", done, chunks, perplexity);
    }

    printf("perplexity: %.4f\n", perplexity);
    kn_runner_free(runner);
    free(tokens);
}
