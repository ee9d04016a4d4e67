/* Continues a prompt with a language model from Hugging Face, always taking the likeliest token. */
#include "folder.h"
#include "llama.h"
#include "progress.h"
#include "tokenizer.h"
#include <getopt.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] =
    "usage: language_model [OPTION]... PROMPT\n"
    "  --model NAME    a folder, or a model in the local Hugging Face cache (HuggingFaceTB/SmolLM2-135M-Instruct)\n"
    "  --chat          the prompt is a user's message, to be answered\n"
    "  --system TEXT   a system message to go before it; implies --chat\n"
    "  --tokens N      the most tokens to generate (256)\n"
    "  --context N     the most tokens in all, which is the size of the cache (2048)\n"
    "  --threads N     (the available cores)\n"
    "  --ids           print token numbers instead of text\n"
    "  --logits FILE   save the logits of the last step, as .npy or safetensors\n"
    "  --tokenize      only print the prompt's token numbers\n"
    "  --kernels       only print the kernels of a decode step\n";

typedef struct settings {
    const char *model, *system, *prompt, *logits;
    int tokens, context, threads;
    bool chat, ids, tokenize, kernels;
} settings;

enum { PREFILL, DECODE };

static kn_error error;

static void check(bool ok) {
    if (!ok) fail("%s", error.message);
}

static int count_of(const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    if (!*end && count > 0 && count <= INT32_MAX) return (int)count;
    fprintf(stderr, "language_model: \"%s\" is not a positive whole number\n", text);
    exit(2);
}

static settings read_arguments(int argc, char **argv) {
    static const struct option options[] = {
        {"model", 1, NULL, 'm'},    {"chat", 0, NULL, 'c'},    {"system", 1, NULL, 's'}, {"tokens", 1, NULL, 'n'},
        {"context", 1, NULL, 'x'},  {"threads", 1, NULL, 't'}, {"ids", 0, NULL, 'i'},    {"logits", 1, NULL, 'l'},
        {"tokenize", 0, NULL, 'z'}, {"kernels", 0, NULL, 'k'}, {"help", 0, NULL, 'h'},   {0}};
    settings s = {.model = "HuggingFaceTB/SmolLM2-135M-Instruct", .tokens = 256, .context = 2048};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'm': s.model = optarg; break;
        case 'c': s.chat = true; break;
        case 's': s.system = optarg; break;
        case 'n': s.tokens = count_of(optarg); break;
        case 'x': s.context = count_of(optarg); break;
        case 't': s.threads = count_of(optarg); break;
        case 'i': s.ids = true; break;
        case 'l': s.logits = optarg; break;
        case 'z': s.tokenize = true; break;
        case 'k': s.kernels = true; break;
        case 'h': fputs(USAGE, stdout); exit(0);
        default: fputs(USAGE, stderr); exit(2);
        }
    }
    if (argc - optind != (s.kernels ? 0 : 1)) {
        fputs(USAGE, stderr);
        exit(2);
    }
    s.prompt = argv[optind];
    return s;
}

/* A chat is laid out as ChatML. */
static int32_t *encode_prompt(const settings *s, const tokenizer *t, int *count) {
    if (!s->chat && !s->system) return tokenizer_encode(t, s->prompt, count);
    if (!tokenizer_has_added(t, "<|im_start|>")) fail("--chat needs a model with the token <|im_start|>");
    char *preface = s->system ? text_of("<|im_start|>system\n%s<|im_end|>\n", s->system) : NULL;
    char *text =
        text_of("%s<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n", preface ? preface : "", s->prompt);
    int32_t *tokens = tokenizer_encode(t, text, count);
    free(text);
    free(preface);
    return tokens;
}

static kn_runner *start(const settings *s, const llama *model) {
    double began = seconds();
    kn_graph *prefill = llama_graph(model, PREFILL_BLOCK), *decode = llama_graph(model, 1);
    kn_entry entries[] = {
        [PREFILL] = {.name = "prefill", .graph = prefill}, [DECODE] = {.name = "decode", .graph = decode}};
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cache = true;
    kn_program *program = kn_compile_entries(2, entries, &options, &error);
    check(program != NULL);
    kn_runner_options running = KN_RUNNER_DEFAULTS;
    running.threads = s->threads;
    kn_runner *runner = kn_runner_new_with(program, model->weights, &running, &error);
    check(runner != NULL);
    fprintf(stderr, "%s in %.2f s\n", kn_program_was_cached(program) ? "loaded" : "compiled", seconds() - began);
    kn_program_free(program);
    kn_graph_free(prefill);
    kn_graph_free(decode);
#ifdef __GLIBC__
    malloc_trim(0); /* what the compiler has freed */
#endif
    return runner;
}

static void run(kn_runner *runner, int entry, const int32_t *tokens, int32_t position, int32_t last, float *logits) {
    check(kn_run_entry(runner, entry, (const void *[]){tokens, &position, &last}, (void *[]){logits}, &error));
}

/* The last block is padded. What that leaves in the cache lies in the future, and is overwritten before it is seen. */
static void read_prompt(kn_runner *runner, const int32_t *prompt, int length, float *logits) {
    for (int position = 0; position < length; position += PREFILL_BLOCK) {
        int32_t block[PREFILL_BLOCK] = {0};
        int count = length - position < PREFILL_BLOCK ? length - position : PREFILL_BLOCK;
        memcpy(block, prompt + position, count * sizeof *block);
        run(runner, PREFILL, block, position, count - 1, logits);
    }
}

static int32_t likeliest(const float *logits, int count) {
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        if (logits[i] > logits[best]) best = i;
    return best;
}

static bool is_end(const llama *model, int32_t token) {
    for (int i = 0; i < model->end_count; i++)
        if (model->end_tokens[i] == token) return true;
    return false;
}

static void report(const char *phase, int tokens, double time) {
    if (tokens) fprintf(stderr, "%s: %d tokens, %.1f tokens a second\n", phase, tokens, tokens / time);
}

static void generate(const settings *s, const llama *model, const tokenizer *t, const int32_t *prompt, int length) {
    if (!length) fail("the prompt is empty");
    if (length > model->context) fail("the prompt has %d tokens, but the context is %d", length, model->context);
    kn_runner *runner = start(s, model);
    float *logits = allocate(model->vocabulary, sizeof *logits);
    double began = seconds();
    read_prompt(runner, prompt, length, logits);
    double prefilled = seconds();
    int steps = 0;
    bool full = false;
    for (;; steps++) {
        int32_t token = likeliest(logits, model->vocabulary);
        if (s->ids)
            printf("%d ", token);
        else if (!is_end(model, token))
            tokenizer_write(t, token, stdout);
        fflush(stdout);
        if (is_end(model, token) || steps + 1 == s->tokens || (full = length + steps == model->context)) break;
        run(runner, DECODE, &token, length + steps, 0, logits);
    }
    putchar('\n');
    fflush(stdout);
    if (full) fprintf(stderr, "stopped: the context of %d tokens is full\n", model->context);
    report("prefill", length, prefilled - began);
    report("decode", steps, seconds() - prefilled);
    kn_tensor result = {"logits", KN_F32, KN_SHAPE(model->vocabulary), logits};
    if (s->logits) check(kn_tensors_save(1, &result, s->logits, &error));
    free(logits);
    kn_runner_free(runner);
}

static void show_kernels(const settings *s, const char *folder) {
    llama model = llama_load(folder, s->context);
    kn_graph *decode = llama_graph(&model, 1);
    char *text = kn_show(decode, KN_STAGE_KERNELS, NULL, &error);
    check(text != NULL);
    fputs(text, stdout);
    kn_free(text);
    kn_graph_free(decode);
    kn_weights_free(model.weights);
}

static void answer(const settings *s, const char *folder) {
    tokenizer *t = tokenizer_load(folder);
    int length;
    int32_t *prompt = encode_prompt(s, t, &length);
    if (s->tokenize) {
        for (int i = 0; i < length; i++) printf("%d ", prompt[i]);
        putchar('\n');
    } else {
        llama model = llama_load(folder, s->context);
        generate(s, &model, t, prompt, length);
        kn_weights_free(model.weights);
    }
    free(prompt);
    tokenizer_free(t);
}

int main(int argc, char **argv) {
    settings s = read_arguments(argc, argv);
    char *folder = find_folder(s.model);
    if (s.kernels)
        show_kernels(&s, folder);
    else
        answer(&s, folder);
    free(folder);
    if (fflush(stdout) || ferror(stdout)) fail("the output could not be written");
    return 0;
}
