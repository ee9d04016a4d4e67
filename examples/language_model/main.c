/* Continues a prompt with a language model from a GGUF file or from Hugging Face, or measures its perplexity. */
#include "chat.h"
#include "folder/folder.h"
#include "gguf/gguf.h"
#include "job.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* One of the two is NULL. */
typedef struct source {
    kn_weights *gguf;
    char *folder;
} source;

static source find_source(const char *name) {
    struct stat status;
    bool exists = stat(name, &status) == 0;
    if (exists ? !S_ISDIR(status.st_mode) : strlen(name) > 5 && !strcmp(name + strlen(name) - 5, ".gguf"))
        return (source){.gguf = open_gguf(name)};
    return (source){.folder = find_folder(name)};
}

/* `end` gets the token that ends a chat's turn. */
static int32_t *encode_prompt(const settings *s, const tokenizer *t, int *count, int32_t *end) {
    char *chat = s->chat ? lay_out_chat(t, s->system, s->prompt, end) : NULL;
    int32_t *tokens = tokenizer_encode(t, chat ? chat : s->prompt, true, count);
    free(chat);
    return tokens;
}

static void print_tokens(const settings *s, const tokenizer *t) {
    int length;
    int32_t end, *prompt = encode_prompt(s, t, &length, &end);
    for (int i = 0; i < length; i++) printf("%d ", prompt[i]);
    putchar('\n');
    free(prompt);
}

static void print_kernels(const job *j) {
    kn_graph *decode = llama_predict(&j->model, &j->plan, 1);
    char *text = kn_show(decode, KN_STAGE_KERNELS, &j->compiling, &last_error);
    check(text != NULL);
    fputs(text, stdout);
    kn_free(text);
    kn_graph_free(decode);
}

static void answer(job *j) {
    int length;
    int32_t end = -1, *prompt = encode_prompt(j->s, j->tokenizer, &length, &end);
    if (end >= 0) llama_add_end(&j->model, end);
    job_choose_block(j, length);
    generate(j, prompt, length);
    free(prompt);
}

static void use_model(const settings *s, source from, const tokenizer *t) {
    job j = job_for(s, t, from.gguf ? llama_from_gguf(from.gguf) : llama_from_folder(from.folder), from.gguf != NULL);
    if (s->kernels)
        print_kernels(&j);
    else if (s->perplexity)
        print_perplexity(&j, s->perplexity);
    else
        answer(&j);
    if (from.folder) kn_weights_free(j.model.weights);
}

int main(int argc, char **argv) {
    settings s = read_arguments(argc, argv);
    source from = find_source(s.model);
    tokenizer *t = s.kernels ? NULL : from.gguf ? tokenizer_from_gguf(from.gguf) : tokenizer_from_folder(from.folder);
    trim_memory();

    if (s.tokenize)
        print_tokens(&s, t);
    else
        use_model(&s, from, t);

    if (t) tokenizer_free(t);
    kn_weights_free(from.gguf);
    free(from.folder);
    if (fflush(stdout) || ferror(stdout)) fail("the output could not be written");
    return 0;
}
