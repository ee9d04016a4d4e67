#include "tokenizer/vocabulary.h"
#include "support.h"
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

tokenizer *vocabulary_new(size_t token_count, bool is_sentencepiece) {
    if (token_count > MAX_TOKENS) fail("the tokenizer has over %d tokens", MAX_TOKENS);
    tokenizer *t = allocate(1, sizeof *t);
    *t = (tokenizer){is_sentencepiece, .start = -1, .unknown = -1, .token_count = (int32_t)token_count};
    t->tokens = allocate(token_count, sizeof *t->tokens);
    return t;
}

void tokenizer_free(tokenizer *t) {
    for (int i = 0; i < t->pattern_count; i++) pcre2_code_free(t->patterns[i]);
    for (int32_t id = 0; id < t->token_count; id++) free(t->tokens[id].bytes);
    free(t->tokens);
    free(t->added);
    free(t->slots);
    free(t->merges);
    free(t);
}

void vocabulary_add_pattern(tokenizer *t, const char *pattern) {
    if (t->pattern_count == MAX_PATTERNS) fail("so long a sequence of pre-tokenizers is not supported");
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &code, &offset, NULL);
    if (!compiled) fail("PCRE2 could not compile %s (error %d)", pattern, code);
    t->patterns[t->pattern_count++] = compiled;
}

/* ---- Spellings ---- */

size_t restore_spaces(char *to, const char *text, size_t length) {
    size_t written = 0;
    for (size_t i = 0; i < length; i++) {
        bool is_mark = length - i >= 3 && memcmp(text + i, "\xe2\x96\x81", 3) == 0;
        to[written++] = (char)(is_mark ? ' ' : text[i]);
        if (is_mark) i += 2;
    }
    return written;
}

/* A byte is spelled as its Latin-1 letter if that is visible, and the 68 others as U+0100 and onwards. */
static int byte_of_letter(int letter) {
    if (letter < 0x100) return (letter > ' ' && letter < 0x7f) || (letter > 0xa0 && letter != 0xad) ? letter : -1;
    int spare = letter - 0x100;
    return spare <= ' ' ? spare : spare < 67 ? spare - 33 + 0x7f : spare == 67 ? 0xad : -1;
}

/* Returns the number of bytes, or 0 if the spelling has other letters. */
static size_t restore_bytes(char *to, const char *spelling, size_t length) {
    size_t written = 0;
    for (size_t i = 0; i < length; i++) {
        int letter = (unsigned char)spelling[i];
        if (letter >= 0xe0 || (letter >= 0x80 && ++i == length)) return 0;
        if (letter >= 0x80) letter = (letter & 0x1f) << 6 | (spelling[i] & 0x3f);

        int byte = byte_of_letter(letter);
        if (byte < 0) return 0;
        to[written++] = (char)byte;
    }
    return written;
}

static size_t restore_spare_byte(char *to, const char *spelling, size_t length) {
    if (length != 6 || strncmp(spelling, "<0x", 3) != 0 || strspn(spelling + 3, "0123456789ABCDEF") != 2)
        fail("the tokenizer's byte \"%s\" is not spelled like <0x0A>", spelling);
    *to = (char)strtol(spelling + 3, NULL, 16);
    return 1;
}

token *vocabulary_set(tokenizer *t, int32_t id, token_kind kind, const char *spelling, size_t length) {
    token *made = &t->tokens[id];
    free(made->bytes);
    *made = (token){allocate(length, 1), .kind = kind};

    if (kind == SPARE_BYTE) made->length = restore_spare_byte(made->bytes, spelling, length);
    if (kind == MERGED)
        made->length = (t->is_sentencepiece ? restore_spaces : restore_bytes)(made->bytes, spelling, length);
    if (kind == CONTROL || kind == ADDED) memcpy(made->bytes, spelling, made->length = length);

    if (!made->length) made->kind = UNUSED; /* no text gives it */
    return made;
}

/* ---- Finding tokens ---- */

static int32_t *slot_of(const tokenizer *t, const char *bytes, size_t length) {
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)bytes[i]) * 16777619U;

    for (size_t at = hash % t->slot_count;; at = (at + 1) % t->slot_count) {
        if (t->slots[at] < 0) return &t->slots[at];
        const token *found = &t->tokens[t->slots[at]];
        if (found->length == length && memcmp(found->bytes, bytes, length) == 0) return &t->slots[at];
    }
}

int32_t vocabulary_find(const tokenizer *t, const char *bytes, size_t length) { return *slot_of(t, bytes, length); }

void vocabulary_index(tokenizer *t) {
    t->added = allocate(t->token_count, sizeof *t->added);
    t->slot_count = 3 * (size_t)t->token_count + 1;
    t->slots = memset(allocate(t->slot_count, sizeof *t->slots), -1, t->slot_count * sizeof *t->slots);
    memset(t->token_of_byte, -1, sizeof t->token_of_byte);

    token_kind of_bytes = t->is_sentencepiece ? SPARE_BYTE : MERGED;
    for (int32_t id = 0; id < t->token_count; id++) {
        const token *each = &t->tokens[id];
        if (each->kind == MERGED) *slot_of(t, each->bytes, each->length) = id;
        if (each->kind == of_bytes && each->length == 1) t->token_of_byte[(unsigned char)*each->bytes] = id;
        if (each->kind == CONTROL || each->kind == ADDED) t->added[t->added_count++] = id;
    }

    /* A list of merges may name added tokens too. */
    for (int32_t i = 0; !t->is_sentencepiece && i < t->added_count; i++) {
        const token *each = &t->tokens[t->added[i]];
        int32_t *slot = slot_of(t, each->bytes, each->length);
        if (*slot < 0) *slot = t->added[i];
    }
}

/* ---- Merges ---- */

static int compare_pairs(const void *first, const void *second) {
    const merge *a = first, *b = second;
    return a->left != b->left ? a->left - b->left : a->right - b->right;
}

static merge read_merge(const tokenizer *t, const json_t *entry, int32_t rank) {
    const char *left = json_string_value(json_is_array(entry) ? json_array_get(entry, 0) : entry);
    const char *space = left ? strchr(left, ' ') : NULL;
    const char *right = space ? space + 1 : json_string_value(json_array_get(entry, 1));
    if (!left || !right) fail("the tokenizer's merge %d is not a pair", rank);

    char *both = allocate(strlen(left) + strlen(right), 1);
    size_t first = restore_bytes(both, left, strcspn(left, " "));
    size_t second = restore_bytes(both + first, right, strlen(right));
    merge m = {vocabulary_find(t, both, first), vocabulary_find(t, both + first, second),
               vocabulary_find(t, both, first + second), rank};
    free(both);

    if (m.left < 0 || m.right < 0 || m.result < 0) fail("the tokenizer's merge %d has an unknown token", rank);
    return m;
}

void vocabulary_read_merges(tokenizer *t, const json_t *merges) {
    t->merge_count = json_array_size(merges);
    t->merges = allocate(t->merge_count, sizeof *t->merges);
    for (size_t i = 0; i < t->merge_count; i++) t->merges[i] = read_merge(t, json_array_get(merges, i), (int32_t)i);
    qsort(t->merges, t->merge_count, sizeof *t->merges, compare_pairs);
}

const merge *vocabulary_merge(const tokenizer *t, int32_t left, int32_t right) {
    if (left < 0 || right < 0) return NULL;
    return bsearch(&(merge){.left = left, .right = right}, t->merges, t->merge_count, sizeof(merge), compare_pairs);
}
