/* The command line, parsed. */
#pragma once
#include "kiln/kiln.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

typedef struct strings {
    int count;
    const char **at;
} strings;

/* The values of options that are one of some words count from 1 in the order that the help gives; 0 is unset. */
enum { OPTIMIZER_SGD = 1, OPTIMIZER_ADAM, OPTIMIZER_ADAMW };
enum { SCHEDULE_CONSTANT = 1, SCHEDULE_COSINE };
enum { LOSS_CROSS_ENTROPY = 1, LOSS_BCE, LOSS_MSE };

typedef struct integer_option {
    bool is_set;
    int64_t value;
} integer_option;

typedef struct dimension {
    const char *name;
    int64_t low, size; /* the second is a range's upper end */
    bool is_range;
} dimension;

typedef struct arguments {
    const struct command *command;
    strings operands, inputs, weights, dims, entries, wrt, data, validate, keep;
    const char *output, *of, *label, *checkpoint, *eval_model, *name, *target, *cpu;
    int optimizer, loss, stage, device, mode, matmul, precision, copies, to, ranks;
    double rate, momentum, decay, clip;           /* NaN if unset */
    int64_t batch, epochs, steps, threads, block; /* 0 if unset */
    strings lora_on;
    int schedule;
    double lora_alpha;    /* NaN if unset */
    int64_t lora, warmup; /* 0 if unset */
    integer_option class_axis, ignore_label;
    int64_t ram; /* 0 if unset */
    uint64_t seed;
    bool has_seed, partial_weights, map;
    bool embed_weights, data_parallel, profile, json, dot, parameters, no_cache, flush_denormals, check_finite;
} arguments;

/* Ends the process after --help, --version or bad usage. */
arguments parse_arguments(int argc, char **argv);
int run_command(const arguments *a);
/* Those of the command that is running. */
const arguments *command_arguments(void);
/* All the values of a repeated option, or of --wrt, as one pattern; NULL if there are none. */
const char *joined_pattern(strings patterns);
const char *wrt_pattern(const arguments *a);
_Noreturn void fail_usage(const arguments *a, const char *format, ...) PRINTF_LIKE(2);
/* Reads NAME=N. False if the text has another form. */
bool parse_dimension(const char *text, dimension *parsed);
