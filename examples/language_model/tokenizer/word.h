#pragma once
#include "tokenizer/tokenizer.h"

/* Writes the tokens of one word, no more than it has bytes, and returns their number. */
int encode_word(const tokenizer *t, const char *text, size_t length, int32_t *tokens);
