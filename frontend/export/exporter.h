/* An export on its way from graphs to an object and a header in memory. */
#pragma once
#include "frontend/program/driver.h"
#include "kiln/export.h"

/* The fields of NAME_instance, all pointers. The first two are numbered as a signature numbers its variables. */
typedef enum instance_field {
    INSTANCE_WEIGHTS,
    INSTANCE_STATE,
    INSTANCE_PREPARED,
    INSTANCE_WORKSPACE,
    INSTANCE_PARALLEL,
    INSTANCE_FIELDS
} instance_field;

/* What the functions return, beside 0 and the number of a failed check. */
enum {
    STATUS_WRONG_CPU = -1,
    STATUS_BAD_BLOCK = -2,
    STATUS_NULL_BUFFER = -3,
    STATUS_NOT_PREPARED = -4,
    STATUS_NO_STATE = -5
};

/* A block ends with a stamp of u64 words, which tells memory that was set up from garbage. The mark is the model's.
 * The filling changes whenever Kiln fills the weights, and the prepared block repeats the one that it was made from. */
enum { STAMP_MARK, STAMP_FILLING, STAMP_BYTES = 16 };

/* In the first line of every header, which is how an export knows one that it may replace. */
#define HEADER_MARK "\", compiled by Kiln for "

enum { MOST_TYPED_ARGUMENTS = 126 }; /* with the instance, as many as C guarantees */

/* An input or an output. */
typedef struct exported_argument {
    const kn_tensor *tensor;
    const char *name, *count_macro;
    bool is_output;
} exported_argument;

typedef struct exported_entry {
    const program_entry *source;
    const char *typed, *indexed; /* its two functions; the first is NULL if it would have too many arguments */
    LIST(exported_argument) arguments;
} exported_entry;

typedef struct exporter {
    kn_export_options options;
    driver driver; /* its arena and its trap serve the whole export */
    signature signature;
    const char *file_name;    /* of the object, without its folder */
    const char *name, *macro; /* what starts the names of functions and types, and of macros */
    LIST(exported_entry) entries;
    symbol_list externs, imports;
    int64_t block_bytes[INSTANCE_WORKSPACE]; /* what the caller supplies: multiples of the alignment */
    int64_t stamp_at[INSTANCE_WORKSPACE];    /* in each block that is not empty */
    int64_t mark;
    workspace_size workspace;
    bool needs_loading; /* the seed alone does not give the model's weights */
    kn_weights *values; /* of the parameters, if they are embedded or saved */
    code object;
    text header;
} exporter;

/* Checks the options and describes the target. After it, and even if it fails, call exporter_free. */
bool exporter_init(exporter *e, const kn_export_options *options, kn_error *error);
/* Makes the object and the header. Without a name in the options, one is made from the file's. */
bool exporter_run(exporter *e, int count, const kn_entry *entries, const char *file_name, kn_error *error);
void exporter_free(exporter *e);

/* The steps, in order. They leave through the driver's trap. */
void choose_names(exporter *e);
void gather_values(exporter *e);
void add_interface(exporter *e);
void write_header(exporter *e);

/* The length of a path without the extension of its last part. */
size_t stem_length(const char *path);
/* NAME_suffix. */
const char *prefixed(exporter *e, const char *suffix);
/* A copy, in the variable's type, of the tensor with its name in `set`. */
void *converted_value(exporter *e, const kn_tensor *variable, const kn_weights *set);
