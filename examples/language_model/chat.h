/* Laying a message out as a turn of a conversation. A model's added tokens show which layout it knows. */
#pragma once
#include "tokenizer/tokenizer.h"

/* The text up to the start of the answer, for free. `system` may be NULL. `end` gets the token that ends a turn. */
char *lay_out_chat(const tokenizer *t, const char *system, const char *message, int32_t *end);
