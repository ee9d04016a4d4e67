/* Between text and tokens, by byte-level byte-pair encoding or by SentencePiece's. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct tokenizer tokenizer;

void tokenizer_free(tokenizer *t);
/* The tokens of UTF-8 text, for free, after the start token if the model has one. Added tokens are recognised in it,
 * but those that control the model, such as "<|im_end|>", only `with_control`. */
int32_t *tokenizer_encode(const tokenizer *t, const char *text, bool with_control, int *count);
/* The token that each text starts with, or -1. */
int32_t tokenizer_start(const tokenizer *t);
/* The added token that is spelled so, or -1. */
int32_t tokenizer_added(const tokenizer *t, const char *text);
/* Writes a token's bytes, which may be only part of a character. */
void tokenizer_write(const tokenizer *t, int32_t token, FILE *file);
