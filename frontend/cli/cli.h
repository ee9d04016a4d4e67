/* What the commands share. The program uses Kiln's public API alone. */
#pragma once
#include "frontend/cli/arguments.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { EXIT_USAGE = 2 };

/* ---- support.c. A command is short-lived: its first failure ends it, and all it makes is freed when it ends. ---- */

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);
void note(const char *format, ...) PRINTF_LIKE(1);
/* From now on, a rank other than 0 prints nothing but its failure, with its number. */
void speak_as_rank(int rank);
/* For library calls to fill in, and for `require` to report. */
extern kn_error last_error;
void require(bool ok);
/* Zeroed, and aligned to a cache line. */
void *allocate(size_t count, size_t size);
#define NEW(type, count) ((type *)allocate((size_t)(count), sizeof(type)))
char *format(const char *format, ...) PRINTF_LIKE(1);
/* Each takes what a library call returned, and fails with `last_error` if that is NULL. */
char *keep_text(char *text);
kn_graph *keep_graph(kn_graph *graph);
kn_onnx *keep_onnx(kn_onnx *onnx);
kn_program *keep_program(kn_program *program);
kn_runner *keep_runner(kn_runner *runner);
kn_weights *keep_weights(kn_weights *weights);
kn_weights *new_weights(uint64_t seed);
void release_all(void);

double seconds_now(void);
/* Ignores case. */
bool ends_with(const char *text, const char *suffix);
/* SplitMix64. */
uint64_t next_random(uint64_t *state);

/* ---- terminal.c. Whatever comes from a model or a file is printed through one of these, as `fail` and `note` do. ----
 */

/* With control characters, and bytes that are not UTF-8, as \xHH. */
const char *printable(const char *text);
/* The same, but with its line ends and tabs. */
const char *printable_lines(const char *text);
/* That as a string from malloc, or NULL, for when nothing may fail. */
char *escape_controls(const char *text, const char *kept);
void print_json_string(const char *text);

/* ---- destinations.c ---- */

typedef enum saved_kind { SAVES_RESULTS, SAVES_GRAPH, SAVES_TRAINED, SAVES_OBJECT, SAVES_ONNX } saved_kind;
/* Every command that saves starts with this. From then on no save replaces one of its inputs. Fails now, and not after
 * the work, if -o or --checkpoint could not be written, or if -o asks for a format that the command does not write. */
void guard_output(const arguments *a, saved_kind kind);
/* Checks them again, once shards, tensor files and external data have been found. */
void recheck_destinations(void);

/* ---- elements.c ---- */

static inline bool is_integer(kn_dtype t) { return t >= KN_I8 && t <= KN_U64; }
static inline bool is_float(kn_dtype t) { return t >= KN_F16 && t <= KN_F64; }
static inline bool is_complex(kn_dtype t) { return t == KN_C64 || t == KN_C128; }
bool same_shape(kn_shape a, kn_shape b);
size_t bytes_of(const kn_tensor *t);
/* "f32[2,3]" */
const char *type_text(kn_dtype dtype, kn_shape shape);
/* A complex element counts as two numbers. */
int64_t number_count(const kn_tensor *t);
long double get_number(const kn_tensor *t, int64_t index);
void set_number(kn_dtype dtype, void *data, int64_t index, long double value);
/* The same values in another type. Floats may round; one that overflows, or that an integer type cannot hold, is an
 * error. */
kn_tensor converted(const kn_tensor *t, kn_dtype dtype);

/* ---- tensors.c ---- */

typedef struct tensors {
    int count;
    kn_tensor *at;
} tensors;

void add_string(strings *list, const char *string);
void add_tensor(tensors *list, kn_tensor t);
const kn_tensor *find_tensor(tensors list, const char *name);
/* From now on tensor files are mapped instead of read. */
void map_tensor_files(void);
void load_tensor_file(kn_weights *set, const char *path);
/* From files given as FILE or NAME=FILE, the tensors that have the wanted names, and any that were given a name. */
tensors load_tensors(strings files, strings wanted);
/* The same; the files' other tensors are added to `others`. */
tensors load_all_tensors(strings files, strings wanted, tensors *others);

/* ---- model.c ---- */

typedef struct model {
    const char *path;
    kn_onnx *onnx;         /* NULL for a .kiln file */
    kn_graph *graph;       /* a .kiln file's, until make_graph gives it out */
    tensors inputs;        /* as declared, without data; an open dimension is -1, and so is an open rank */
    bool rows_have_length; /* in a .kiln file */
} model;

model open_model(const char *path);
strings input_names(const model *m);
/* A new graph, with its open dimensions taken from `dims` (each NAME=N) and from the shapes of `examples`. */
kn_graph *make_graph(model *m, strings dims, tensors examples);
/* The same, but NULL if the import fails. */
kn_graph *try_graph(model *m, strings dims, tensors examples);
/* Whether --dim can set this: a named dimension, or "batch" of a model with a fixed batch size. */
bool takes_dimension(const model *m, const char *name);
bool is_batch_dimension(const model *m, const char *name);
bool has_open_shapes(tensors inputs, tensors examples);
void require_inputs_known(const kn_graph *g, tensors given);
/* For a command that takes MODEL [-i FILE]...; `given` may be NULL. */
kn_graph *graph_from_arguments(const arguments *a, model *m, tensors *given);
/* "a, b and c", cut short if there are many. */
const char *list_text(strings names);
kn_tensor describe(const kn_graph *g, kn_role role, const char *name);
strings graph_names(const kn_graph *g, kn_role role);
kn_compile_options compile_options(const arguments *a);
kn_runner_options runner_options(const arguments *a);
kn_runner *start_runner(const arguments *a, kn_program *program, kn_weights *weights);
/* The given data for an input, converted to its type. */
const void *input_data(const kn_tensor *input, const kn_tensor *given);
/* For a run on these inputs; with NULL, for any. */
kn_shape *output_shapes(const kn_program *program, int entry, const void *const *inputs);
void **output_buffers(const kn_program *program, int entry, const void *const *inputs);

/* ---- lengths.c ---- */

/* Whether this input is the length of another's axis. */
bool is_length_of_input(const kn_graph *g, const char *name);
/* `given`, with a scalar for each such length: from the shapes of those tensors, and else the most that it can be. */
tensors with_lengths(const kn_graph *g, tensors given);
/* Whether no axis has one, but perhaps the first, and that an input's. */
bool only_rows_have_length(kn_value x);
/* An input at its real size. `given` has the lengths. */
kn_tensor sized_input(const kn_graph *g, const char *name, tensors given);
/* "f32[seq=1..512,384]", with "<=512" for a length that the run computes. */
const char *value_type_text(kn_value x);

/* ---- weights.c ---- */

/* What may become of the parameters that have no value from the model or from --weights. */
typedef enum weight_need {
    SOME_WEIGHTS,   /* they start from their initialisers */
    ALL_OR_NONE,    /* the same, but only if there is no --weights */
    TRAINED_WEIGHTS /* and then only from initialisers that are not random, unless --seed is given */
} weight_need;
/* The --weights files as one set, read once. */
kn_weights *given_weights(const arguments *a);
/* That set, if it is one for these graphs. */
kn_weights *load_weights(const arguments *a, int count, kn_graph *const *graphs, weight_need need);
/* Adds to the values that came with the graph. */
void store_weights(kn_graph *g, const kn_weights *weights);
/* With its block format, if it has one. */
void copy_tensor(const kn_weights *from, const char *name, kn_weights *to);
/* Copies the tensors that are named like the graph's states, and says how many there were. */
int copy_states(const kn_graph *g, const kn_weights *from, kn_weights *to);

/* ---- commands/. Each returns the exit status. ---- */

int command_run(const arguments *a);
int command_grad(const arguments *a);
int command_train(const arguments *a);
int command_export(const arguments *a);
int command_quantize(const arguments *a);
int command_bench(const arguments *a);
int command_show(const arguments *a);
int command_check(const arguments *a);
