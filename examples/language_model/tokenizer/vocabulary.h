/* The inside of a tokenizer, and how the reader of a file fills it in. */
#pragma once
#include "tokenizer/tokenizer.h"
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Unicode's White_Space; PCRE2's \s also has U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define RUNS_OF_SPACE "[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+"
#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^" SPACE "\\p{L}\\p{N}]+|" RUNS_OF_SPACE

enum { MAX_PATTERNS = 4, MAX_TOKENS = 1 << 24 };

typedef enum token_kind {
    UNUSED,
    MERGED,     /* a byte, a character, or what merging them gives */
    SPARE_BYTE, /* for characters that have no token of their own */
    CONTROL,    /* this and the next are the added tokens, which are cut out of the text first */
    ADDED
} token_kind;

typedef struct token {
    char *bytes; /* as they are in a text */
    size_t length;
    token_kind kind;
    bool is_late; /* an added token that is only looked for between the others */
    float score;  /* for SentencePiece: the highest is merged first */
} token;

typedef struct merge {
    int32_t left, right, result, rank;
} merge;

struct tokenizer {
    bool is_sentencepiece;
    bool adds_space;        /* before the text, and after each added token */
    bool takes_whole_words; /* that are tokens, whatever the merges would make of them */
    int32_t start, unknown; /* or -1 */

    token *tokens;
    int32_t *added;
    int32_t token_count, added_count;
    int32_t token_of_byte[256]; /* -1 for a byte that the vocabulary lacks */
    int32_t *slots;             /* a hash table of tokens by their bytes, with -1 for none */
    size_t slot_count;

    merge *merges; /* sorted by their pairs */
    size_t merge_count;
    pcre2_code *patterns[MAX_PATTERNS];
    int pattern_count;
};

/* A reader calls these in this order. */
tokenizer *vocabulary_new(size_t token_count, bool is_sentencepiece);
void vocabulary_add_pattern(tokenizer *t, const char *pattern);
/* From the way that a file spells it. */
token *vocabulary_set(tokenizer *t, int32_t id, token_kind kind, const char *spelling, size_t length);
void vocabulary_index(tokenizer *t);
/* From a JSON array, whose entries are "LEFT RIGHT" or ["LEFT", "RIGHT"]. */
struct json_t;
void vocabulary_read_merges(tokenizer *t, const struct json_t *merges);

/* The token of these bytes, or -1. */
int32_t vocabulary_find(const tokenizer *t, const char *bytes, size_t length);
/* NULL if the two do not merge. */
const merge *vocabulary_merge(const tokenizer *t, int32_t left, int32_t right);
/* Copies text, with a space for each U+2581, which SentencePiece has in its place. Returns the new length. */
size_t restore_spaces(char *to, const char *text, size_t length);
