#include "wordpiece.h"
#include <ctype.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_WORD = 100 }; /* BERT takes a longer one for unknown */

typedef struct token {
    int64_t number;
    char text[LONGEST_WORD + sizeof "##"];
} token;

struct vocabulary {
    void *tree; /* of tokens */
    int64_t first, last, unknown;
};

static int by_text(const void *a, const void *b) { return strcmp(((const token *)a)->text, ((const token *)b)->text); }

/* -1 if there is no such token. */
static int64_t find(const vocabulary *v, const char *prefix, const char *text, int length) {
    token wanted;
    snprintf(wanted.text, sizeof wanted.text, "%s%.*s", prefix, length, text);
    const token *const *found = (const token *const *)tfind(&wanted, &v->tree, by_text);
    return found ? (*found)->number : -1;
}

static bool add(vocabulary *v, const char *line, int64_t number) {
    token *e = malloc(sizeof *e);
    if (!e) return false;
    e->number = number;
    snprintf(e->text, sizeof e->text, "%.*s", (int)strcspn(line, "\r\n"), line);

    const token *const *placed = (const token *const *)tsearch(e, &v->tree, by_text);
    if (!placed || *placed != e) free(e);
    return placed != NULL;
}

vocabulary *vocabulary_load(const char *path) {
    FILE *file = fopen(path, "r");
    vocabulary *v = calloc(1, sizeof *v);
    bool ok = file && v;
    char *line = NULL;
    size_t room = 0;
    for (int64_t number = 0; ok && getline(&line, &room, file) > 0; number++) ok = add(v, line, number);
    free(line);
    if (file) fclose(file);

    if (ok) *v = (vocabulary){v->tree, find(v, "[CLS]", "", 0), find(v, "[SEP]", "", 0), find(v, "[UNK]", "", 0)};
    if (ok && v->first >= 0 && v->last >= 0 && v->unknown >= 0) return v;
    vocabulary_free(v);
    return NULL;
}

void vocabulary_free(vocabulary *v) {
    if (v) tdestroy(v->tree, free);
    free(v);
}

/* Takes the longest piece that the vocabulary has, again and again. Returns the number of pieces. */
static int split_word(const vocabulary *v, const char *text, size_t length, int64_t *pieces) {
    pieces[0] = v->unknown;
    if (length > LONGEST_WORD) return 1;
    char word[LONGEST_WORD];
    for (size_t i = 0; i < length; i++) word[i] = (char)tolower(text[i]);

    int count = 0;
    for (int start = 0, size; start < (int)length; start += size, count++) {
        size = (int)length - start;
        while (size && (pieces[count] = find(v, start ? "##" : "", word + start, size)) < 0) size--;
        if (!size) {
            pieces[0] = v->unknown;
            return 1;
        }
    }
    return count;
}

int tokenize(const vocabulary *v, const char *text, int64_t *tokens, int most) {
    int count = 0;
    tokens[count++] = v->first;
    for (size_t length; *text; text += length) {
        if (!isascii(*text) || !(isprint(*text) || strchr("\t\r\n", *text))) return 0;
        length = 1;
        while (isalnum(*text) && isalnum((unsigned char)text[length])) length++;
        if (isspace(*text)) continue;

        int64_t pieces[LONGEST_WORD];
        for (int i = 0, found = split_word(v, text, length, pieces); i < found && count < most - 1; i++)
            tokens[count++] = pieces[i];
    }
    tokens[count++] = v->last;
    return count;
}
