/* Greedy decoding. The decoder's inputs are its tokens, its past and what was heard; its outputs are the logits, and
 * the present, which is the next step's past. */
#include "transcribe.h"
#include <math.h>
#include <stdlib.h>

enum { MOST_TOKENS = 224, MOST_PROMPT = 8, MOST_CACHES = 64 };

static void rule_out(float *logits, int64_t count, const json_t *tokens) {
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        json_int_t token = json_integer_value(json_array_get(tokens, i));
        if (token >= 0 && token < count) logits[token] = -INFINITY;
    }
}

/* Of the texts and the token after them, which is the end. */
static int64_t likeliest(const kn_tensor *scores, const json_t *settings, bool is_first) {
    float *logits = (float *)scores->data;
    int64_t count = (int64_t)json_array_size(json_object_get(settings, "texts")) + 1, best = 0;
    if (scores->dtype != KN_F32 || kn_shape_size(scores->shape) < count) fail("the logits do not fit settings.json");

    rule_out(logits, count, json_object_get(settings, "never"));
    if (is_first) rule_out(logits, count, json_object_get(settings, "never_first"));
    for (int64_t token = 1; token < count; token++)
        if (logits[token] > logits[best]) best = token;
    return best;
}

static void print_hexadecimal(const char *digits) {
    for (; digits[0] && digits[1]; digits += 2) putchar((int)strtol((char[]){digits[0], digits[1], 0}, NULL, 16));
    fflush(stdout);
}

/* Without a result of the last step, the past is empty. */
static kn_result *step(kn_session *decoder, const int64_t *tokens, int count, const kn_result *last,
                       const kn_result *heard) {
    int caches = kn_result_count(heard);
    if (caches > MOST_CACHES || kn_session_count(decoder, KN_INPUTS) != 1 + 2 * caches ||
        kn_session_count(decoder, KN_OUTPUTS) != 1 + caches)
        fail("the decoder does not fit the encoder");

    kn_tensor inputs[1 + 2 * MOST_CACHES] = {{"tokens", KN_I64, KN_SHAPE(1, count), tokens}};
    for (int i = 0; i < caches; i++) {
        kn_tensor *past = &inputs[1 + i];
        *past = *(last ? kn_result_at(last, 1 + i) : kn_result_at(heard, i));
        past->name = kn_session_tensor_at(decoder, KN_INPUTS, 1 + i)->name;
        if (!last) past->shape.dims[2] = 0;
        inputs[1 + caches + i] = *kn_result_at(heard, i);
    }
    return run(decoder, 1 + 2 * caches, inputs);
}

void decode(kn_session *decoder, const kn_result *heard, const json_t *settings) {
    const json_t *prompt = json_object_get(settings, "prompt"), *texts = json_object_get(settings, "texts");
    int64_t tokens[MOST_PROMPT];
    int count = (int)json_array_size(prompt);
    if (count < 1 || count > MOST_PROMPT) fail("settings.json needs a prompt of 1 to %d tokens", MOST_PROMPT);
    for (int i = 0; i < count; i++) tokens[i] = json_integer_value(json_array_get(prompt, (size_t)i));

    kn_result *last = NULL;
    for (int made = 0; made < MOST_TOKENS; made++, count = 1) {
        kn_result *next = step(decoder, tokens, count, last, heard);
        kn_result_free(last);
        last = next;

        tokens[0] = likeliest(kn_result_at(last, 0), settings, made == 0);
        const char *text = json_string_value(json_array_get(texts, (size_t)tokens[0]));
        if (!text) break;
        print_hexadecimal(text);
    }
    kn_result_free(last);
}
