/* A model, and the way that the command line wants it to run. */
#pragma once
#include "arguments.h"
#include "llama.h"
#include "tokenizer/tokenizer.h"

typedef struct job {
    const settings *s;
    const tokenizer *tokenizer;
    llama model;
    int context, block;
    llama_plan plan;
    kn_compile_options compiling;
} job;

job job_for(const settings *s, const tokenizer *t, llama model, bool is_gguf);
/* For a text of that many tokens. A new job expects one that fills the context. */
void job_choose_block(job *j, int tokens);
/* Compiles the entries, or loads their code, and frees their graphs. */
kn_runner *job_start(const job *j, int count, const kn_entry *entries);
/* Ends the program if the model has no row for one of them. */
void job_check_tokens(const job *j, const int32_t *tokens, int count);

void generate(const job *j, const int32_t *prompt, int length);
void print_perplexity(const job *j, const char *path);
