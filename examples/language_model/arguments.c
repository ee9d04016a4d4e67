#include "arguments.h"
#include "support.h"
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] =
    "usage: language_model [OPTION]... PROMPT\n"
    "       language_model [OPTION]... --perplexity FILE\n"
    "  --model NAME       a GGUF file, a folder, or a model in the local Hugging Face cache\n"
    "                     (HuggingFaceTB/SmolLM2-135M-Instruct)\n"
    "  --chat             the prompt is a user's message, to be answered\n"
    "  --system TEXT      a system message to go before it; implies --chat\n"
    "  --tokens N         the most tokens to generate (256)\n"
    "  --endless          go on after a token that ends the text\n"
    "  --repeat N         generate so many times (1)\n"
    "  --temperature T    draw tokens at random; 0 always takes the likeliest (0, or 1 with --top-p)\n"
    "  --top-p P          draw only from the likeliest tokens that together have this probability (1)\n"
    "  --seed N           of those draws (0)\n"
    "  --context N        the most tokens in all, which is the size of the cache (2048; 512 with --perplexity)\n"
    "  --precision TYPE   f32 keeps activations exact, and bf16 lets products round them\n"
    "                     (for a GGUF file, as llama.cpp rounds them; for a folder, f32)\n"
    "  --cache TYPE       of the keys and values: f32 or f16 (f32 where activations are exact, else f16)\n"
    "  --block N          the tokens of the prompt that are read at a time (32, or 128 of a long one)\n"
    "  --threads N        (the available cores)\n"
    "  --device NAME      cpu, or cuda for an NVIDIA GPU (cpu)\n"
    "  --cpu NAME         compile for another processor, such as x86-64-v3\n"
    "  --ids              print token numbers instead of text\n"
    "  --logits FILE      save the logits of the last step, as .npy or safetensors\n"
    "  --perplexity FILE  only print the model's perplexity on this text\n"
    "  --tokenize         only print the prompt's token numbers\n"
    "  --kernels          only print the kernels of a decode step\n";

static const struct option options[] = {{"model", 1, NULL, 'm'},
                                        {"chat", 0, NULL, 'c'},
                                        {"system", 1, NULL, 's'},
                                        {"tokens", 1, NULL, 'n'},
                                        {"endless", 0, NULL, 'e'},
                                        {"repeat", 1, NULL, 'r'},
                                        {"temperature", 1, NULL, 'T'},
                                        {"top-p", 1, NULL, 'P'},
                                        {"seed", 1, NULL, 'S'},
                                        {"context", 1, NULL, 'x'},
                                        {"precision", 1, NULL, 'p'},
                                        {"cache", 1, NULL, 'C'},
                                        {"block", 1, NULL, 'b'},
                                        {"threads", 1, NULL, 't'},
                                        {"cpu", 1, NULL, 'u'},
                                        {"ids", 0, NULL, 'i'},
                                        {"logits", 1, NULL, 'l'},
                                        {"perplexity", 1, NULL, 'y'},
                                        {"tokenize", 0, NULL, 'z'},
                                        {"kernels", 0, NULL, 'k'},
                                        {"device", 1, NULL, 'd'},
                                        {"help", 0, NULL, 'h'},
                                        {0}};

static void require(bool ok, const char *text, const char *what) {
    if (ok) return;
    fprintf(stderr, "language_model: \"%s\" is not %s\n", text, what);
    exit(2);
}

static int count_of(const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    require(!*end && count > 0 && count <= INT32_MAX, text, "a positive whole number");
    return (int)count;
}

static uint64_t seed_of(const char *text) {
    char *end;
    errno = 0;
    uint64_t seed = strtoull(text, &end, 10);
    require(*text >= '0' && *text <= '9' && !*end && !errno, text, "a whole number from 0 to 2^64 - 1");
    return seed;
}

static double real_of(const char *text, double most, const char *what) {
    char *end;
    double number = strtod(text, &end);
    require(*text && !*end && number >= 0 && number <= most && isfinite(number), text, what);
    return number;
}

static const char *one_of(const char *text, const char *words, const char *what) {
    require(is_among(words, text), text, what);
    return text;
}

static void read_option(settings *s, int option, const char *text) {
    switch (option) {
    case 'm': s->model = text; break;
    case 'c': s->chat = true; break;
    case 's': s->system = text; break;
    case 'n': s->tokens = count_of(text); break;
    case 'e': s->endless = true; break;
    case 'r': s->repeat = count_of(text); break;
    case 'T': s->temperature = real_of(text, INFINITY, "a temperature of 0 or more"); break;
    case 'P': s->top_p = real_of(text, 1, "a probability"); break;
    case 'S': s->seed = seed_of(text); break;
    case 'x': s->context = count_of(text); break;
    case 'p': s->precision = one_of(text, "f32 bf16", "f32 or bf16"); break;
    case 'C': s->cache = one_of(text, "f32 f16", "f32 or f16"); break;
    case 'b': s->block = count_of(text); break;
    case 't': s->threads = count_of(text); break;
    case 'd': s->on_gpu = strcmp(one_of(text, "cpu cuda", "cpu or cuda"), "cuda") == 0; break;
    case 'u': s->cpu = text; break;
    case 'i': s->ids = true; break;
    case 'l': s->logits = text; break;
    case 'y': s->perplexity = text; break;
    case 'z': s->tokenize = true; break;
    case 'k': s->kernels = true; break;
    case 'h': fputs(USAGE, stdout); exit(0);
    default: fputs(USAGE, stderr); exit(2);
    }
}

settings read_arguments(int argc, char **argv) {
    settings s = {"HuggingFaceTB/SmolLM2-135M-Instruct", .tokens = 256, .repeat = 1, .temperature = NAN, .top_p = NAN};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) read_option(&s, option, optarg);

    int tasks = s.tokenize + s.kernels + (s.perplexity != NULL);
    if (tasks > 1 || argc - optind != (s.kernels || s.perplexity ? 0 : 1)) {
        fputs(USAGE, stderr);
        exit(2);
    }
    s.prompt = argv[optind];

    s.chat |= s.system != NULL;
    if (!s.context) s.context = s.perplexity ? 512 : 2048;
    if (isnan(s.temperature)) s.temperature = isnan(s.top_p) ? 0 : 1;
    if (isnan(s.top_p)) s.top_p = 1;
    return s;
}
