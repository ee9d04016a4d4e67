/* A word starts as a symbol for each byte or, in SentencePiece, each character. Then the best pair of neighbours is
 * merged, until none is left. SentencePiece's word is a whole text, so the pairs wait in a heap. */
#include "tokenizer/word.h"
#include "support.h"
#include "tokenizer/vocabulary.h"
#include <stdlib.h>

typedef struct symbol {
    const char *text;
    int length; /* 0 once its left neighbour has taken it */
    int32_t token;
    int before, after; /* or -1 */
} symbol;

typedef struct pair {
    double rank;
    int left, length; /* of both symbols, which shows whether either has changed since */
    int32_t result;
} pair;

typedef struct word {
    const tokenizer *t;
    symbol *symbols;
    pair *heap;
    int symbol_count, pair_count;
} word;

static bool goes_first(pair a, pair b) { return a.rank != b.rank ? a.rank < b.rank : a.left < b.left; }

static void push(word *w, pair p) {
    int at = w->pair_count++;
    for (; at > 0 && goes_first(p, w->heap[(at - 1) / 2]); at = (at - 1) / 2) w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = p;
}

static pair pop(word *w) {
    pair best = w->heap[0], last = w->heap[--w->pair_count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < w->pair_count; at = child) {
        if (child + 1 < w->pair_count && goes_first(w->heap[child + 1], w->heap[child])) child++;
        if (!goes_first(w->heap[child], last)) break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return best;
}

static void offer_pair(word *w, int left) {
    if (left < 0 || w->symbols[left].after < 0) return;
    const symbol *a = &w->symbols[left], *b = &w->symbols[a->after];
    int length = a->length + b->length;

    if (w->t->is_sentencepiece) {
        int32_t result = vocabulary_find(w->t, a->text, length);
        if (result >= 0) push(w, (pair){-w->t->tokens[result].score, left, length, result});
    } else {
        const merge *m = vocabulary_merge(w->t, a->token, b->token);
        if (m) push(w, (pair){m->rank, left, length, m->result});
    }
}

static void merge_if_unchanged(word *w, pair p) {
    symbol *a = &w->symbols[p.left];
    if (!a->length || a->after < 0 || a->length + w->symbols[a->after].length != p.length) return;

    symbol *b = &w->symbols[a->after];
    *a = (symbol){a->text, p.length, p.result, a->before, b->after};
    b->length = 0;
    if (a->after >= 0) w->symbols[a->after].before = p.left;

    offer_pair(w, a->before);
    offer_pair(w, p.left);
}

/* Byte-level encoding skips a byte that the vocabulary lacks. */
static void split(word *w, const char *text, const char *end) {
    const tokenizer *t = w->t;
    for (int length; text < end; text += length) {
        length = 1;
        while (t->is_sentencepiece && text + length < end && (text[length] & 0xc0) == 0x80) length++;
        int32_t token = t->is_sentencepiece ? vocabulary_find(t, text, length) : t->token_of_byte[(unsigned char)*text];
        if (token < 0 && !t->is_sentencepiece) continue;

        int at = w->symbol_count++;
        w->symbols[at] = (symbol){text, length, token, at - 1, -1};
        if (at) w->symbols[at - 1].after = at;
    }
}

/* A character without a token is spelled in spare bytes, or else is unknown. */
static int write_symbol(const tokenizer *t, const symbol *s, int32_t *tokens) {
    if (!s->length) return 0;
    tokens[0] = s->token;
    if (s->token >= 0) return 1;

    for (int i = 0; i < s->length; i++) {
        tokens[i] = t->token_of_byte[(unsigned char)s->text[i]];
        if (tokens[i] >= 0) continue;
        if (t->unknown < 0) fail("the tokenizer has no token for \"%.*s\"", s->length, s->text);
        tokens[0] = t->unknown;
        return 1;
    }
    return s->length;
}

int encode_word(const tokenizer *t, const char *text, size_t length, int32_t *tokens) {
    if (!length) return 0;
    if (t->takes_whole_words && (tokens[0] = vocabulary_find(t, text, length)) >= 0) return 1;

    word w = {t, allocate(length, sizeof(symbol)), allocate(2 * length, sizeof(pair)), 0, 0};
    split(&w, text, text + length);
    for (int i = 0; i < w.symbol_count; i++) offer_pair(&w, i);
    while (w.pair_count) merge_if_unchanged(&w, pop(&w));

    int count = 0;
    for (int i = 0; i < w.symbol_count; i++) count += write_symbol(t, &w.symbols[i], tokens + count);
    free(w.symbols);
    free(w.heap);
    return count;
}
