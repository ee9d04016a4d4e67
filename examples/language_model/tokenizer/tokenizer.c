/* Text is cut at added tokens, and then into words by the pre-tokenizer's patterns. */
#include "support.h"
#include "tokenizer/vocabulary.h"
#include "tokenizer/word.h"
#include <stdlib.h>
#include <string.h>

enum { LONGEST_TEXT = 1 << 28 };

typedef struct encoder {
    const tokenizer *t;
    bool with_control;
    pcre2_match_data *match;
    int32_t *tokens;
    int count;
} encoder;

/* Each match of a pattern, and each stretch between two matches, goes to the next pattern as a text of its own. */
static void encode_pieces(encoder *e, int pattern, const char *text, size_t length) {
    if (pattern == e->t->pattern_count) {
        e->count += encode_word(e->t, text, length, e->tokens + e->count);
        return;
    }
    for (size_t done = 0; done < length;) {
        int found = pcre2_match(e->t->patterns[pattern], (PCRE2_SPTR)text, length, done, done ? PCRE2_NO_UTF_CHECK : 0,
                                e->match, NULL);
        if (found <= PCRE2_ERROR_UTF8_ERR1 && found >= PCRE2_ERROR_UTF8_ERR21) fail("the text is not valid UTF-8");
        if (found < PCRE2_ERROR_NOMATCH) fail("PCRE2 could not split the text (error %d)", found);
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(e->match);
        size_t start = found < 0 ? length : span[0], end = found < 0 ? length : span[1];
        encode_pieces(e, pattern + 1, text + done, start - done);
        encode_pieces(e, pattern + 1, text + start, end - start);
        done = end;
    }
}

static void encode_plain(encoder *e, const char *text, size_t length) {
    if (!e->t->is_sentencepiece || !length) {
        encode_pieces(e, 0, text, length);
        return;
    }

    char *spaced = allocate(length + 1, 1);
    spaced[0] = ' ';
    encode_pieces(e, 0, spaced, e->t->adds_space + restore_spaces(spaced + e->t->adds_space, text, length));
    free(spaced);
}

/* The longest added token, late or not, that the text starts with; or -1. */
static int32_t added_at(const encoder *e, bool late, const char *text, size_t room, size_t *length) {
    int32_t best = -1;
    *length = 0;
    for (int32_t i = 0; i < e->t->added_count; i++) {
        const token *added = &e->t->tokens[e->t->added[i]];
        if (*added->bytes != *text || added->is_late != late || (added->kind == CONTROL && !e->with_control)) continue;
        if (added->length <= *length || added->length > room || memcmp(text, added->bytes, added->length) != 0)
            continue;
        *length = added->length;
        best = e->t->added[i];
    }
    return best;
}

static void encode_added(encoder *e, bool late, const char *text, const char *end) {
    while (text < end) {
        const char *at = text;
        size_t length = 0;
        int32_t added = -1;
        while (at < end && (added = added_at(e, late, at, (size_t)(end - at), &length)) < 0) at++;

        if (late)
            encode_plain(e, text, (size_t)(at - text));
        else
            encode_added(e, true, text, at);
        if (added >= 0) e->tokens[e->count++] = added;
        text = at + length;
    }
}

int32_t *tokenizer_encode(const tokenizer *t, const char *text, bool with_control, int *count) {
    size_t length = strlen(text);
    if (length > LONGEST_TEXT) fail("the text has over %d bytes", LONGEST_TEXT);
    encoder e = {t, with_control, pcre2_match_data_create(1, NULL), NULL, 0};
    if (!e.match) fail("out of memory");
    e.tokens = allocate(2 * length + 1, sizeof *e.tokens); /* each byte may get a space before it */

    if (t->start >= 0) e.tokens[e.count++] = t->start;
    encode_added(&e, false, text, text + length);
    pcre2_match_data_free(e.match);
    *count = e.count;
    return e.tokens;
}

int32_t tokenizer_start(const tokenizer *t) { return t->start; }

int32_t tokenizer_added(const tokenizer *t, const char *text) {
    for (int32_t i = 0; i < t->added_count; i++) {
        const token *added = &t->tokens[t->added[i]];
        if (added->length == strlen(text) && memcmp(added->bytes, text, added->length) == 0) return t->added[i];
    }
    return -1;
}

void tokenizer_write(const tokenizer *t, int32_t id, FILE *file) {
    /* A model may have more rows than its tokenizer has tokens. */
    if (id < t->token_count && t->tokens[id].length) fwrite(t->tokens[id].bytes, 1, t->tokens[id].length, file);
}
