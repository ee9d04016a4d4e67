/* BERT's uncased tokenizer, for ASCII text. */
#pragma once
#include <stdint.h>

typedef struct vocabulary vocabulary;

/* From a vocab.txt, which has a token on each line. NULL if it cannot be read, or lacks BERT's special tokens. */
vocabulary *vocabulary_load(const char *path);
void vocabulary_free(vocabulary *v);
/* Writes at most `most` tokens, from [CLS] to [SEP], and returns their number; or 0 if the text is not ASCII. */
int tokenize(const vocabulary *v, const char *text, int64_t *tokens, int most);
