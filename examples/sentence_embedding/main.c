/* Prints a sentence's embedding for each line of its input:  sentence_embedding MODEL.onnx vocab.txt
 * The model is all-MiniLM-L6-v2, or another BERT of its width. */
#include "wordpiece.h"
#include <kiln/kiln.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TOKENS = 256, WIDTH = 384 };

/* The sum of the tokens' hidden states. Any number of threads may call this at once. */
static bool embed(kn_session *model, const int64_t *tokens, int count, double *sum, kn_error *error) {
    int64_t ones[MOST_TOKENS], zeros[MOST_TOKENS] = {0};
    for (int i = 0; i < count; i++) ones[i] = 1;
    const kn_tensor inputs[] = {{"input_ids", KN_I64, KN_SHAPE(1, count), tokens},
                                {"attention_mask", KN_I64, KN_SHAPE(1, count), ones},
                                {"token_type_ids", KN_I64, KN_SHAPE(1, count), zeros}};

    kn_result *result = kn_session_run(model, 3, inputs, error);
    const kn_tensor *hidden = kn_result_at(result, 0);
    bool ok = hidden && hidden->dtype == KN_F32 && kn_shape_size(hidden->shape) == (int64_t)count * WIDTH;
    for (int i = 0; ok && i < count * WIDTH; i++) sum[i % WIDTH] += ((const float *)hidden->data)[i];
    kn_result_free(result);
    return ok;
}

static void print_unit_vector(const double *vector) {
    double squares = 0;
    for (int i = 0; i < WIDTH; i++) squares += vector[i] * vector[i];
    for (int i = 0; i < WIDTH; i++) printf("%.7f%c", vector[i] / sqrt(squares), i + 1 < WIDTH ? ' ' : '\n');
    fflush(stdout);
}

/* Returns what went wrong, or NULL. */
static const char *answer(kn_session *model, const vocabulary *words, const char *line, kn_error *error) {
    int64_t tokens[MOST_TOKENS];
    double sum[WIDTH] = {0};
    int count = tokenize(words, line, tokens, MOST_TOKENS);
    if (!count) return "this example's tokenizer takes only ASCII text";
    if (!embed(model, tokens, count, sum, error))
        return error->status ? error->message : "the model does not give 384 floats for each token";

    print_unit_vector(sum);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: sentence_embedding MODEL.onnx vocab.txt <SENTENCES\n", stderr);
        return 2;
    }
    kn_error error = {0};
    kn_session *model = kn_session_open(argv[1], NULL, &error);
    vocabulary *words = vocabulary_load(argv[2]);
    const char *problem = !model ? error.message : !words ? "cannot read a BERT vocabulary from that file" : NULL;

    char *line = NULL;
    for (size_t room = 0; !problem && getline(&line, &room, stdin) > 0;) problem = answer(model, words, line, &error);
    if (problem) fprintf(stderr, "%s\n", problem);

    free(line);
    vocabulary_free(words);
    kn_session_free(model);
    return problem != NULL;
}
