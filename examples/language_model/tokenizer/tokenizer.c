/* Text is cut at added tokens, then into words by the pre-tokenizer's patterns. Each word starts as one token for each
 * byte, and neighbours are merged in the order of the file's list. */
#include "tokenizer.h"
#include "folder.h"
#include <stdlib.h>
#include <string.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Unicode's White_Space; PCRE2's \s also has U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
static const char WORDS[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^" SPACE "\\p{L}\\p{N}]+"
                            "|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+";

enum { MAX_PATTERNS = 4, MAX_TOKENS = 1 << 24, LETTERS = 256 + 68 };

typedef struct merge {
    int32_t left, right, result, rank;
} merge;

typedef struct spelling {
    const char *text;
    bool added; /* the text is literal; otherwise each of its letters stands for a byte */
} spelling;

struct tokenizer {
    json_t *file, *vocabulary, *added;
    spelling *spellings;
    size_t token_count, merge_count;
    merge *merges;              /* sorted by their pairs */
    int32_t token_of_byte[256]; /* -1 for a byte that the vocabulary lacks, which is skipped */
    unsigned char byte_of_letter[LETTERS];
    pcre2_code *patterns[MAX_PATTERNS];
    int pattern_count;
};

/* ---- Loading ---- */

static void require(bool supported, const char *what) {
    if (!supported) fail("tokenizer.json: %s is not supported", what);
}

static void add_pattern(tokenizer *t, const char *pattern) {
    require(t->pattern_count < MAX_PATTERNS, "so long a sequence of pre-tokenizers");
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &code, &offset, NULL);
    if (!compiled) fail("PCRE2 could not compile %s (error %d)", pattern, code);
    t->patterns[t->pattern_count++] = compiled;
}

static void require_type(const char *what, const json_t *part, const char *type) {
    const char *found = string_at(part, "type");
    if (strcmp(found, type) != 0)
        fail("tokenizer.json: a %s of type \"%s\" is not supported here, only %s", what, found, type);
}

static void read_pre_tokenizer(tokenizer *t) {
    const json_t *last = json_object_get(t->file, "pre_tokenizer"), *steps = json_object_get(last, "pretokenizers");
    if (steps) {
        require_type("pre_tokenizer", last, "Sequence");
        refuse_others("tokenizer.json: pre_tokenizer.", last, "type pretokenizers");
        last = json_array_get(steps, json_array_size(steps) - 1);
    }

    for (size_t i = 0; i + 1 < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        require_type("pre_tokenizer", step, "Digits");
        refuse_others("tokenizer.json: pre_tokenizer.", step, "type individual_digits");
        add_pattern(t, is_set(step, "individual_digits") ? "\\p{N}" : "\\p{N}+");
    }

    require_type("pre_tokenizer", last, "ByteLevel");
    refuse_others("tokenizer.json: pre_tokenizer.", last, "type use_regex trim_offsets");
    if (!json_is_false(json_object_get(last, "use_regex"))) add_pattern(t, WORDS);
}

/* After the model, ByteLevel's settings only move offsets, which this program does not report. */
static void check_later_step(const tokenizer *t, const char *name) {
    const json_t *step = json_object_get(t->file, name);
    require_type(name, step, "ByteLevel");
    char *where = text_of("tokenizer.json: %s.", name);
    refuse_others(where, step, "type add_prefix_space trim_offsets use_regex");
    free(where);
}

static void check_settings(const tokenizer *t, const json_t *model) {
    refuse_others("tokenizer.json: ", t->file, "version added_tokens pre_tokenizer model post_processor decoder");
    require(!is_set(t->file, "version") || !strcmp(string_at(t->file, "version"), "1.0"), "a version other than 1.0");

    if (is_set(model, "type")) require_type("model", model, "BPE"); /* early files have none */
    require(json_is_array(json_object_get(model, "merges")) && json_is_object(t->vocabulary), "a model other than BPE");
    refuse_others("tokenizer.json: model.", model,
                  "type vocab merges fuse_unk"); /* nothing to fuse without unk_token */

    if (is_set(t->file, "post_processor")) check_later_step(t, "post_processor");
    check_later_step(t, "decoder");
}

static int32_t token_of(const tokenizer *t, const char *text) {
    const json_t *id = json_object_get(t->vocabulary, text);
    return id ? (int32_t)json_integer_value(id) : -1;
}

static void spell(tokenizer *t, const json_t *id, spelling s) {
    if (!json_is_integer(id) || (size_t)json_integer_value(id) >= t->token_count || !*s.text)
        fail("tokenizer.json: the token \"%s\" is empty or has no valid id", s.text);
    t->spellings[json_integer_value(id)] = s;
}

static void read_tokens(tokenizer *t) {
    t->token_count = json_object_size(t->vocabulary) + json_array_size(t->added);
    require(t->token_count < MAX_TOKENS, "so large a vocabulary");
    t->spellings = allocate(t->token_count, sizeof *t->spellings);
    const char *text;
    json_t *value;
    json_object_foreach(t->vocabulary, text, value) spell(t, value, (spelling){text, false});
    for (size_t i = 0; (value = json_array_get(t->added, i)); i++) {
        refuse_others("tokenizer.json: an added token's ", value, "id content special normalized");
        spell(t, json_object_get(value, "id"), (spelling){string_at(value, "content"), true});
    }
}

/* The vocabulary writes a byte as its Latin-1 letter if that is visible, and the 68 others as U+0100 and onwards. */
static void read_bytes(tokenizer *t) {
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        int letter = visible ? byte : spare++;
        char narrow[] = {(char)letter, 0}, wide[] = {(char)(0xc0 | letter >> 6), (char)(0x80 | (letter & 0x3f)), 0};
        t->byte_of_letter[letter] = (unsigned char)byte;
        t->token_of_byte[byte] = token_of(t, letter < 0x80 ? narrow : wide);
    }
}

static int compare_pairs(const void *first, const void *second) {
    const merge *a = first, *b = second;
    return a->left != b->left ? a->left - b->left : a->right - b->right;
}

/* An entry is "LEFT RIGHT" or, in newer files, ["LEFT", "RIGHT"]. */
static merge read_merge(const tokenizer *t, const json_t *entry, int32_t rank) {
    const char *first = json_string_value(json_is_array(entry) ? json_array_get(entry, 0) : entry);
    const char *space = first ? strchr(first, ' ') : NULL;
    const char *right = space ? space + 1 : json_string_value(json_array_get(entry, 1));
    if (!first || !right) fail("tokenizer.json: merge %d is not a pair", rank);
    char *left = text_of("%.*s", (int)strcspn(first, " "), first), *both = text_of("%s%s", left, right);
    merge m = {token_of(t, left), token_of(t, right), token_of(t, both), rank};
    if (m.left < 0 || m.right < 0 || m.result < 0) fail("tokenizer.json: merge %d has an unknown token", rank);
    free(left);
    free(both);
    return m;
}

tokenizer *tokenizer_load(const char *folder) {
    tokenizer *t = allocate(1, sizeof *t);
    t->file = read_json(folder, "tokenizer.json");
    const json_t *model = json_object_get(t->file, "model"), *merges = json_object_get(model, "merges");
    t->vocabulary = json_object_get(model, "vocab");
    t->added = json_object_get(t->file, "added_tokens");
    check_settings(t, model);
    read_pre_tokenizer(t);
    read_tokens(t);
    read_bytes(t);
    t->merge_count = json_array_size(merges);
    t->merges = allocate(t->merge_count, sizeof *t->merges);
    for (size_t i = 0; i < t->merge_count; i++) t->merges[i] = read_merge(t, json_array_get(merges, i), (int32_t)i);
    qsort(t->merges, t->merge_count, sizeof *t->merges, compare_pairs);
    json_object_del(json_object_get(t->file, "model"), "merges"); /* as JSON, they take far more memory */
    return t;
}

void tokenizer_free(tokenizer *t) {
    for (int i = 0; i < t->pattern_count; i++) pcre2_code_free(t->patterns[i]);
    json_decref(t->file);
    free(t->spellings);
    free(t->merges);
    free(t);
}

/* ---- Encoding ---- */

typedef struct encoder {
    const tokenizer *t;
    pcre2_match_data *match;
    int32_t *tokens;
    int count;
} encoder;

static void encode_word(encoder *e, const char *text, size_t length) {
    const tokenizer *t = e->t;
    int32_t *word = e->tokens + e->count;
    int count = 0;
    for (size_t i = 0; i < length; i++) {
        int32_t token = t->token_of_byte[(unsigned char)text[i]];
        if (token >= 0) word[count++] = token;
    }
    for (;; count--) {
        const merge *best = NULL;
        int at = 0;
        for (int i = 0; i + 1 < count; i++) {
            merge pair = {.left = word[i], .right = word[i + 1]};
            const merge *m = bsearch(&pair, t->merges, t->merge_count, sizeof pair, compare_pairs);
            if (m && (!best || m->rank < best->rank)) best = m, at = i;
        }
        if (!best) break;
        word[at] = best->result;
        memmove(word + at + 1, word + at + 2, (size_t)(count - at - 2) * sizeof *word);
    }
    e->count += count;
}

/* Each match of a pattern, and each stretch between two matches, goes to the next pattern as a text of its own. */
static void encode_pieces(encoder *e, int pattern, const char *text, size_t length) {
    if (pattern == e->t->pattern_count) {
        encode_word(e, text, length);
        return;
    }
    for (size_t done = 0; done < length;) {
        int found = pcre2_match(e->t->patterns[pattern], (PCRE2_SPTR)text, length, done, done ? PCRE2_NO_UTF_CHECK : 0,
                                e->match, NULL);
        if (found <= PCRE2_ERROR_UTF8_ERR1 && found >= PCRE2_ERROR_UTF8_ERR21) fail("the prompt is not valid UTF-8");
        if (found < PCRE2_ERROR_NOMATCH) fail("PCRE2 could not split the prompt (error %d)", found);
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(e->match);
        size_t start = found < 0 ? length : span[0], end = found < 0 ? length : span[1];
        encode_pieces(e, pattern + 1, text + done, start - done);
        encode_pieces(e, pattern + 1, text + start, end - start);
        done = end;
    }
}

/* The longest added token of one kind that the text starts with, or -1. */
static int32_t added_at(const tokenizer *t, bool normalized, const char *text, size_t room, size_t *length) {
    int32_t token = -1;
    *length = 0;
    for (size_t i = 0; i < json_array_size(t->added); i++) {
        const json_t *added = json_array_get(t->added, i);
        const char *content = string_at(added, "content");
        size_t own = strlen(content);
        if (own <= *length || own > room || memcmp(text, content, own) != 0) continue;
        if (is_set(added, "normalized") != normalized) continue;
        *length = own;
        token = (int32_t)json_integer_value(json_object_get(added, "id"));
    }
    return token;
}

bool tokenizer_has_added(const tokenizer *t, const char *text) {
    size_t whole = strlen(text), length;
    for (int normalized = 0; normalized < 2; normalized++)
        if (added_at(t, normalized, text, whole, &length) >= 0 && length == whole) return true;
    return false;
}

/* Added tokens that are marked as normalized are only looked for between the others. */
static void encode_added(encoder *e, bool normalized, const char *text, const char *end) {
    while (text < end) {
        const char *at = text;
        size_t length = 0;
        int32_t added = -1;
        while (at < end && (added = added_at(e->t, normalized, at, (size_t)(end - at), &length)) < 0) at++;

        if (normalized)
            encode_pieces(e, 0, text, (size_t)(at - text));
        else
            encode_added(e, true, text, at);
        if (added >= 0) e->tokens[e->count++] = added;
        text = at + length;
    }
}

int32_t *tokenizer_encode(const tokenizer *t, const char *text, int *count) {
    encoder e = {t, pcre2_match_data_create(1, NULL), allocate(strlen(text), sizeof(int32_t)), 0};
    if (!e.match) fail("out of memory");
    encode_added(&e, false, text, text + strlen(text));
    pcre2_match_data_free(e.match);
    *count = e.count;
    return e.tokens;
}

void tokenizer_write(const tokenizer *t, int32_t token, FILE *file) {
    /* A model may have more rows than its tokenizer has tokens. */
    if ((size_t)token >= t->token_count || !t->spellings[token].text) return;
    spelling s = t->spellings[token];
    if (s.added) {
        fputs(s.text, file);
        return;
    }
    for (const unsigned char *c = (const unsigned char *)s.text; *c; c++) {
        int letter = *c;
        if (letter >= 0x80) letter = (letter & 0x3f) << 6 | (*++c & 0x3f);
        if (letter >= LETTERS) fail("tokenizer.json: token %d is not byte-level", token);
        fputc(t->byte_of_letter[letter], file);
    }
}
