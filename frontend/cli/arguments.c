/* The commands and their options. Parsing, --help, the man page and completion all read these tables. */
#include "frontend/cli/cli.h"
#include "frontend/cli/tables.h"
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>

enum { RUN = 1, GRAD = 2, TRAIN = 4, EXPORT = 8, BENCH = 16, SHOW = 32, CHECK = 64, ALL = 127 };
enum { QUANTIZE = 128 }; /* which takes few of the options that ALL others share */

static const command commands[] = {
    {"run", RUN, command_run, "MODEL [-i FILE | -i NAME=FILE]... [-o OUT.safetensors]",
     "Run a model once, and print a summary of each output"},
    {"grad", GRAD, command_grad, "MODEL --of OUTPUT [--wrt PATTERN,...] -o NEW.kiln",
     "Add outputs grad.NAME to a model, or with --optimizer make it a training step"},
    {"train", TRAIN, command_train, "MODEL --of OUTPUT --data FILE [--loss KIND --label NAME] [-o WEIGHTS]",
     "Train a model on the rows of a tensor file"},
    {"export", EXPORT, command_export, "MODEL -o NAME.o [--entry NAME=MODEL[,DIM=N]...]...",
     "Compile a model to NAME.o and NAME.h, which need no Kiln where they run"},
    {"quantize", QUANTIZE, command_quantize, "MODEL --to int8|int8-dynamic|int4 [--data FILE] -o NEW.onnx",
     "Write an ONNX model with quantised layers, and print its size and errors"},
    {"bench", BENCH, command_bench, "MODEL [-i ...] [--profile] [--json]",
     "Time a model, fused and eager; inputs that are not given are made up"},
    {"show", SHOW, command_show, "MODEL [--stage STAGE] [--dot] [--parameters]",
     "Print a model at some stage of compilation"},
    {"check", CHECK, command_check, "DIR...", "Run ONNX test-case folders, and print a verdict for each"},
};

#define AT(field) offsetof(arguments, field)
static const option options[] = {
    {"input", 'i', RUN | BENCH, LIST, AT(inputs), "[NAME=]FILE", "inputs: safetensors by name, or .npy"},
    {"input", 'i', GRAD | EXPORT | SHOW, LIST, AT(inputs), "[NAME=]FILE", "example inputs, which settle open shapes"},
    {"input", 'i', TRAIN, LIST, AT(inputs), "[NAME=]FILE", "inputs that are the same for every batch"},
    {"output", 'o', RUN, TEXT, AT(output), "FILE", "save the outputs as safetensors, or a single one as .npy"},
    {"output", 'o', GRAD, TEXT, AT(output), "NEW.kiln", "the new model"},
    {"output", 'o', TRAIN, TEXT, AT(output), "FILE",
     "the weights (.safetensors), or the model with them (.onnx, .kiln)"},
    {"output", 'o', EXPORT, TEXT, AT(output), "NAME.o", "the object; the header is NAME.h"},
    {"output", 'o', QUANTIZE, TEXT, AT(output), "NEW.onnx", "the new model"},
    {"to", 0, QUANTIZE, WORD, AT(to), "int8|int8-dynamic|int4", "int8 needs --data; int4 rounds only the weights"},
    {"data", 0, QUANTIZE, LIST, AT(data), "[NAME=]FILE", "samples of the inputs, to calibrate and measure on"},
    {"keep", 0, QUANTIZE, LIST, AT(keep), "PATTERN,...", "layers to leave as they are, by their nodes or weights"},
    {"block", 0, QUANTIZE, POSITIVE, AT(block), "N", "for int4: the weights that share a scale (default: 32)"},
    {"of", 0, GRAD | TRAIN, TEXT, AT(of), "OUTPUT", "the loss; with --loss, the prediction"},
    {"of", 0, EXPORT, TEXT, AT(of), "OUTPUT", "with --data-parallel: the loss, whose form says how ranks combine"},
    {"data", 0, TRAIN, LIST, AT(data), "[NAME=]FILE", "the inputs and labels, one row for each sample"},
    {"loss", 0, GRAD | TRAIN, WORD, AT(loss), "cross_entropy|bce|mse", "add this loss, as a mean over the batch"},
    {"label", 0, GRAD | TRAIN, TEXT, AT(label), "NAME", "what the prediction is compared with"},
    {"class-axis", 0, GRAD | TRAIN, INTEGER, AT(class_axis), "N", "for cross_entropy (default: the one that fits)"},
    {"ignore-label", 0, GRAD | TRAIN, INTEGER, AT(ignore_label), "N",
     "a class number that does not count (default: -100)"},
    {"copies", 0, GRAD | TRAIN, WORD, AT(copies), "tied|apart", "whether an ONNX model's equal weights are one"},
    {"wrt", 0, GRAD, LIST, AT(wrt), "PATTERN,...",
     "inputs and parameters, as globs (default: every trained parameter)"},
    {"wrt", 0, TRAIN, LIST, AT(wrt), "PATTERN,...", "the tensors to train, as globs (default: all weights)"},
    {"optimizer", 0, GRAD, WORD, AT(optimizer), "sgd|adam|adamw", "add its updates instead of the gradients"},
    {"optimizer", 0, TRAIN, WORD, AT(optimizer), "sgd|adam|adamw", "(default: adam)"},
    {"rate", 0, GRAD | TRAIN, NUMBER, AT(rate), "X", "the learning rate (default: 0.01 for sgd, else 0.001)"},
    {"momentum", 0, GRAD | TRAIN, NUMBER, AT(momentum), "X", "for sgd (default: 0)"},
    {"decay", 0, GRAD | TRAIN, NUMBER, AT(decay), "X", "weight decay (default: 0.01 for adamw, else 0)"},
    {"clip", 0, GRAD | TRAIN, NUMBER, AT(clip), "X", "the largest norm of all gradients together"},
    {"warmup", 0, TRAIN, POSITIVE, AT(warmup), "N", "steps in which the rate rises from 0"},
    {"schedule", 0, TRAIN, WORD, AT(schedule), "constant|cosine", "cosine lowers the rate to 0 by the last step"},
    {"lora", 0, TRAIN, POSITIVE, AT(lora), "RANK", "freeze all but --wrt, and train adapters of this rank"},
    {"lora-on", 0, TRAIN, LIST, AT(lora_on), "PATTERN,...", "the weights to adapt (default: the matrices of products)"},
    {"lora-alpha", 0, TRAIN, NUMBER, AT(lora_alpha), "X", "adapters count X / RANK times (default: RANK)"},
    {"batch", 0, TRAIN, POSITIVE, AT(batch), "N", "rows a step (default: the model's own if above 1, else 32)"},
    {"epochs", 0, TRAIN, POSITIVE, AT(epochs), "N", "in all, counting those of the checkpoint (default: 1)"},
    {"steps", 0, TRAIN, POSITIVE, AT(steps), "N", "stop after so many steps in all"},
    {"validate", 0, TRAIN, LIST, AT(validate), "[NAME=]FILE", "data to measure loss and accuracy on after each epoch"},
    {"eval-model", 0, TRAIN, TEXT, AT(eval_model), "MODEL",
     "validate with this form of the model, say without dropout"},
    {"checkpoint", 0, TRAIN, TEXT, AT(checkpoint), "FILE", "save progress here, and resume from it if it exists"},
    {"ranks", 0, TRAIN | EXPORT, WORD, AT(ranks), "mean|sum",
     "combine ranks' gradients so, even if one process would differ"},
    {"entry", 0, EXPORT, LIST, AT(entries), "NAME=MODEL[,DIM=N]...", "a further function over the same weights"},
    {"name", 0, EXPORT, TEXT, AT(name), "PREFIX", "starts each name in the header (default: from the object's)"},
    {"target", 0, EXPORT, TEXT, AT(target), "TRIPLE", "such as x86_64-windows-msvc, wasm32 or thumbv7em-none-eabihf"},
    {"embed-weights", 0, EXPORT, FLAG, AT(embed_weights), NULL, "put the weights in the object, read-only"},
    {"ram", 0, EXPORT, POSITIVE, AT(ram), "BYTES", "fit into so much, by running convolutions in strips"},
    {"data-parallel", 0, EXPORT, FLAG, AT(data_parallel), NULL,
     "split MODEL, a training step, into gradients and update"},
    {"profile", 0, BENCH, FLAG, AT(profile), NULL, "list each kernel's ops, time, GFLOP/s and GB/s"},
    {"json", 0, BENCH, FLAG, AT(json), NULL, "print one JSON object"},
    {"stage", 0, SHOW, WORD, AT(stage), "graph|simplified|kernels|loops|llvm|asm", "(default: graph)"},
    {"dot", 0, SHOW, FLAG, AT(dot), NULL, "draw the graph with its fusion groups, for Graphviz"},
    {"parameters", 0, SHOW, FLAG, AT(parameters), NULL, "list the inputs, outputs, parameters and states"},
    {"weights", 0, ALL & ~CHECK, LIST, AT(weights), "FILE", "values for the parameters: safetensors or a checkpoint"},
    {"partial-weights", 0, ALL & ~CHECK, FLAG, AT(partial_weights), NULL,
     "parameters that --weights lacks keep the model's values"},
    {"map", 0, ALL & ~CHECK, FLAG, AT(map), NULL,
     "map tensor files instead of reading them; they must not change meanwhile"},
    {"dim", 0, ALL & ~CHECK, LIST, AT(dims), "NAME=N",
     "a named dimension, or its range, as in seq=1..512; of a .kiln model, only \"batch\""},
    {"seed", 0, ALL & ~CHECK, SEED, AT(seed), "N", "for initial values, random ops and shuffling (default: 0)"},
    {"threads", 0, ALL | QUANTIZE, POSITIVE, AT(threads), "N", "(default: the available cores)"},
    {"device", 0, ALL, WORD, AT(device), "cpu|cuda", "cuda is the first GPU in $CUDA_VISIBLE_DEVICES (default: cpu)"},
    {"mode", 0, ALL, WORD, AT(mode), "fused|eager|reference", "(default: fused)"},
    {"matmul", 0, ALL, WORD, AT(matmul), "auto|blas|generated", "(default: auto)"},
    {"precision", 0, ALL, WORD, AT(precision), "f32|bf16|tf32",
     "of products, where the device has the instructions (default: f32)"},
    {"cpu", 0, ALL, TEXT, AT(cpu), "NAME",
     "compile for this CPU, such as x86-64-v3; an export for x86-64 takes a list"},
    {"flush-denormals", 0, ALL, FLAG, AT(flush_denormals), NULL, "treat subnormal floats as 0"},
    {"check-finite", 0, RUN | TRAIN, FLAG, AT(check_finite), NULL, "stop at the first op that gives NaN or infinity"},
    {"no-cache", 0, ALL | QUANTIZE, FLAG, AT(no_cache), NULL, "neither read nor write the cache of compiled code"},
};
enum { OPTION_COUNT = COUNT(options), FIRST_CODE = 256 };

const char general_notes[] =
    "A MODEL is a .kiln or ONNX file. Tensor files are .safetensors, .gguf, .npy or .npz.\n"
    "`kiln COMMAND --help` lists a command's options, and `kiln --version` prints the version.\n"
    "`kiln --manual` prints the man page, and `kiln --completion bash|zsh|fish` a script for that shell.\n"
    "Exit status: 0 success, 1 bad input or a failed check, 2 bad usage.\n";

const command *command_at(int index) { return index < COUNT(commands) ? &commands[index] : NULL; }

const option *option_at(const command *c, int index) {
    for (const option *o = options; o < options + OPTION_COUNT; o++)
        if (o->commands & c->flag && index-- == 0) return o;
    return NULL;
}

static void print_overview(FILE *to) {
    fputs("usage: kiln COMMAND [ARGUMENT...]\n\n", to);
    for (int i = 0; i < COUNT(commands); i++) fprintf(to, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fprintf(to, "\n%s", general_notes);
}

static _Noreturn void print_help(const command *c) {
    enum { COLUMN = 34 };
    if (c) printf("usage: kiln %s %s\n\n%s.\n\n", c->name, c->usage, c->summary);
    if (!c) print_overview(stdout);
    for (const option *o = options; c && o < options + OPTION_COUNT; o++) {
        if (!(o->commands & c->flag)) continue;
        int width = o->letter ? printf("  -%c, ", o->letter) : printf("      ");
        width += printf("--%s %s", o->name, o->value ? o->value : "");
        bool fits = width < COLUMN;
        printf("%s%*s%s\n", fits ? "" : "\n", fits ? COLUMN - width : COLUMN, "", o->help);
    }
    exit(EXIT_SUCCESS);
}

static _Noreturn void print_version(void) {
    printf("kiln %s\n", kn_version());
    exit(EXIT_SUCCESS);
}

void fail_usage(const arguments *a, const char *format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    fprintf(stderr, "kiln: %s", printable_lines(message));

    const command *c = a->command;
    if (c) fprintf(stderr, "\nusage: kiln %s %s\n`kiln %s --help` lists the options.\n", c->name, c->usage, c->name);
    if (!c) {
        fputc('\n', stderr);
        print_overview(stderr);
    }
    exit(EXIT_USAGE);
}

static bool parse_whole(const char *text, uint64_t low, uint64_t high, uint64_t *value) {
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno && *value >= low && *value <= high;
}

bool parse_dimension(const char *text, dimension *parsed) {
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text) return false;
    const char *dots = strstr(equals, ".."),
               *first = dots ? format("%.*s", (int)(dots - equals - 1), equals + 1) : equals + 1;

    uint64_t low, high;
    if (!parse_whole(first, 0, INT64_MAX, &low) || !parse_whole(dots ? dots + 2 : first, low, INT64_MAX, &high))
        return false;
    *parsed = (dimension){format("%.*s", (int)(equals - text), text), (int64_t)low, (int64_t)high, dots != NULL};
    return true;
}

static int word_number(const char *choices, const char *word) {
    for (int number = 1; *choices; number++) {
        size_t length = strcspn(choices, "|");
        if (strlen(word) == length && strncmp(choices, word, length) == 0) return number;
        choices += length + (choices[length] == '|');
    }
    return 0;
}

/* Other tools have more spellings. Those that can only mean one of Kiln's are taken, and the rest are explained. */
static const char *device_word(const arguments *a, const char *text) {
    char *word = format("%s", text);
    for (char *c = word; *c; c++) *c = (char)tolower((unsigned char)*c);

    uint64_t number;
    if (strncmp(word, "cuda:", 5) == 0 && parse_whole(word + 5, 0, INT32_MAX, &number)) {
        if (!number) return "cuda";
        fail_usage(
            a, "Kiln uses the first GPU that it can see; for %s, set CUDA_VISIBLE_DEVICES=%d and give --device cuda",
            text, (int)number);
    }
    if (word_number("cpu|cuda", word)) return word;
    fail_usage(a, "--device takes cpu, or cuda for an NVIDIA GPU, not \"%s\"", text);
}

static void store_option(arguments *a, const option *o, const char *text) {
    void *field = (char *)a + o->offset;
    char *end;
    if (o->kind != FLAG && !*text) fail_usage(a, "the value of --%s is empty", o->name);
    switch (o->kind) {
    case FLAG: *(bool *)field = true; break;
    case TEXT: *(const char **)field = text; break;
    case LIST: add_string(field, text); break;
    case WORD:
        *(int *)field = word_number(o->value, o->offset == AT(device) ? device_word(a, text) : text);
        if (!*(int *)field) fail_usage(a, "--%s takes %s, not \"%s\"", o->name, o->value, text);
        break;
    case POSITIVE:
        if (!parse_whole(text, 1, INT32_MAX, field))
            fail_usage(a, "--%s takes a whole number from 1 to %d, not \"%s\"", o->name, INT32_MAX, text);
        break;
    case INTEGER:
        errno = 0;
        *(integer_option *)field = (integer_option){true, strtoll(text, &end, 10)};
        if (*end || errno) fail_usage(a, "--%s takes a whole number, not \"%s\"", o->name, text);
        break;
    case SEED:
        a->has_seed = true;
        if (!parse_whole(text, 0, UINT64_MAX, field))
            fail_usage(a, "--%s takes a whole number, 0 or more, not \"%s\"", o->name, text);
        break;
    case NUMBER:
        *(double *)field = strtod(text, &end);
        if (*end || !isfinite(*(double *)field) || *(double *)field < 0)
            fail_usage(a, "--%s takes a number, 0 or more, such as 0.01 or 1e-3, not \"%s\"", o->name, text);
        break;
    }
}

static const command *find_command(const char *name) {
    for (int i = 0; i < COUNT(commands); i++)
        if (strcmp(commands[i].name, name) == 0) return &commands[i];
    fail_usage(&(arguments){0}, "there is no command \"%s\"", name);
}

/* getopt_long also takes abbreviations, which a later option could make ambiguous. */
static bool is_spelled_out(const struct option *known, const char *word) {
    if (strncmp(word, "--", 2) != 0) return true;
    size_t length = strcspn(word + 2, "=");
    for (; known->name; known++)
        if (strlen(known->name) == length && strncmp(known->name, word + 2, length) == 0) return true;
    return false;
}

static void parse_options(arguments *a, int argc, char **argv) {
    struct option known[OPTION_COUNT + 3] = {{"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}};
    const option *by_code[FIRST_CODE + OPTION_COUNT] = {0};
    for (int i = 0, count = 2; i < OPTION_COUNT; i++) {
        const option *o = &options[i];
        if (!(o->commands & a->command->flag)) continue;
        int code = o->letter ? o->letter : FIRST_CODE + i;
        known[count++] = (struct option){o->name, o->kind == FLAG ? no_argument : required_argument, NULL, code};
        by_code[code] = o;
    }
    /* The leading "-" hands over operands where they stand, whatever POSIXLY_CORRECT says. */
    for (int code, at = 1; (code = getopt_long(argc, argv, "-:hi:o:", known, NULL)) != -1; at = optind) {
        if (!is_spelled_out(known, argv[at])) fail_usage(a, "%s has no option %s", a->command->name, argv[at]);
        if (code == 'h') print_help(a->command);
        if (code == 'V') print_version();
        if (code == ':') fail_usage(a, "%s needs a value", argv[at]);
        if (code != 1 && !by_code[code]) fail_usage(a, "%s has no option %s", a->command->name, argv[at]);
        if (code == 1)
            add_string(&a->operands, optarg);
        else
            store_option(a, by_code[code], optarg);
    }
    while (optind < argc) add_string(&a->operands, argv[optind++]);
}

static void check_combination(const arguments *a) {
    int flag = a->command->flag;
    if (!a->operands.count && !a->entries.count) fail_usage(a, "%s is missing", flag == CHECK ? "DIR" : "MODEL");
    if (a->operands.count > 1 && flag != CHECK)
        fail_usage(a, "there is one MODEL, but \"%s\" follows \"%s\"", a->operands.at[1], a->operands.at[0]);
    for (int i = 0; i < a->dims.count; i++)
        if (!parse_dimension(a->dims.at[i], &(dimension){0}))
            fail_usage(a, "--dim takes NAME=N or NAME=LOW..HIGH, not \"%s\"", a->dims.at[i]);
    if (flag & (GRAD | TRAIN) && !a->of) fail_usage(a, "--of is missing");
    if (flag & (GRAD | EXPORT | QUANTIZE) && !a->output) fail_usage(a, "-o is missing");
    if (flag == QUANTIZE && !a->to) fail_usage(a, "--to is missing");
    if (a->to == 1 + KN_QUANTIZED_INT8 && !a->data.count)
        fail_usage(a, "--to int8 needs --data; int8-dynamic needs none");
    if (a->block && a->to != 1 + KN_QUANTIZED_INT4) fail_usage(a, "--block needs --to int4");
    if (flag == TRAIN && !a->data.count) fail_usage(a, "--data is missing");
    if (a->data_parallel && !a->operands.count) fail_usage(a, "--data-parallel needs a MODEL");
    if (flag == EXPORT && a->of && !a->data_parallel) fail_usage(a, "--of needs --data-parallel");
    if (flag == EXPORT && a->ranks && !a->data_parallel) fail_usage(a, "--ranks needs --data-parallel");
    if (a->loss && !a->label) fail_usage(a, "--loss needs --label");
    if (a->class_axis.is_set && a->loss != LOSS_CROSS_ENTROPY) fail_usage(a, "--class-axis needs --loss cross_entropy");
    if (a->ignore_label.is_set && a->loss != LOSS_CROSS_ENTROPY)
        fail_usage(a, "--ignore-label needs --loss cross_entropy");
    if (!a->lora && (a->lora_on.count || !isnan(a->lora_alpha)))
        fail_usage(a, "--lora-on and --lora-alpha need --lora");
    if (a->lora_alpha == 0) fail_usage(a, "with a --lora-alpha of 0, nothing would be learnt");
    if (a->eval_model && !a->validate.count) fail_usage(a, "--eval-model needs --validate");
    if (flag == GRAD && a->label && !a->loss) fail_usage(a, "--label needs --loss");
    if (flag == GRAD && !a->optimizer && !(isnan(a->rate) && isnan(a->decay) && isnan(a->clip)))
        fail_usage(a, "--rate, --decay and --clip need --optimizer");
    if (!isnan(a->momentum) && a->optimizer != OPTIMIZER_SGD) fail_usage(a, "--momentum needs --optimizer sgd");
}

static _Noreturn void print_and_end(void (*print)(void)) {
    print();
    if (fflush(stdout) || ferror(stdout)) fail("cannot write to standard output: %s", strerror(errno));
    release_all();
    exit(EXIT_SUCCESS);
}

static _Noreturn void print_completion(const char *shell) {
    if (!word_number("bash|zsh|fish", shell)) fail_usage(&(arguments){0}, "--completion takes bash|zsh|fish");
    print_and_end(word_number("fish", shell) ? print_fish_completion : print_bash_completion);
}

arguments parse_arguments(int argc, char **argv) {
    arguments a = {.rate = NAN, .momentum = NAN, .decay = NAN, .clip = NAN, .lora_alpha = NAN};
    if (argc < 2) fail_usage(&a, "a command is missing");
    if (word_number("--version", argv[1])) print_version();
    if (word_number("--manual", argv[1])) print_and_end(print_manual);
    if (word_number("--completion", argv[1])) print_completion(argc > 2 ? argv[2] : "");
    if (word_number("--help|-h|help", argv[1])) print_help(argc > 2 ? find_command(argv[2]) : NULL);
    a.command = find_command(argv[1]);
    parse_options(&a, argc - 1, argv + 1);
    check_combination(&a);
    return a;
}

static const arguments *running;

int run_command(const arguments *a) {
    running = a;
    if (a->map) map_tensor_files();
    return a->command->run(a);
}

const arguments *command_arguments(void) { return running; }

const char *joined_pattern(strings patterns) {
    const char *all = NULL;
    for (int i = 0; i < patterns.count; i++) all = i ? format("%s,%s", all, patterns.at[i]) : patterns.at[i];
    return all;
}

const char *wrt_pattern(const arguments *a) { return joined_pattern(a->wrt); }
