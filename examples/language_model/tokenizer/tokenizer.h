/* Byte-level byte-pair encoding, as a tokenizer.json describes it. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct tokenizer tokenizer;

tokenizer *tokenizer_load(const char *folder);
void tokenizer_free(tokenizer *t);
/* The tokens of UTF-8 text, for free. Added tokens, such as "<|im_end|>", are recognised in it. */
int32_t *tokenizer_encode(const tokenizer *t, const char *text, int *count);
/* Whether `text` is one of the added tokens. */
bool tokenizer_has_added(const tokenizer *t, const char *text);
/* Writes a token's bytes, which may be only part of a character. */
void tokenizer_write(const tokenizer *t, int32_t token, FILE *file);
