/* What an exported object shows to its user, as plain data. Its functions and its C header are both made from this. */
#pragma once
#include "ir/target.h"
#include "runtime/memory.h"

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

/* `int (void)`, for a module for x86 to call: the best of its variants that the CPU can run, counted from 1, or 0. The
 * back end then defines it, and compiles the module's named functions for any x86-64, so that they can ask before they
 * call the others. */
#define CPU_CHECK_SYMBOL "kiln.best_variant"

/* A run needs `fixed` bytes of workspace, and `per_worker` more for each worker. */
typedef struct workspace_size {
    int64_t fixed, per_worker;
} workspace_size;

typedef LIST(const char *) symbol_list;

enum { MOST_TYPED_ARGUMENTS = 126 }; /* with the instance, as many as C guarantees */

/* For an axis, in place of the argument that is its length. */
enum { AXIS_IS_FIXED = -1, AXIS_IS_COMPUTED = -2 };

/* An input or an output. */
typedef struct exported_argument {
    const kn_tensor *tensor;
    const char *name, *count_macro;
    bool is_output;
    int lengths[KN_MAX_RANK];
    bool is_length; /* of another, and then it has a range */
    int64_t range[2];
    const char *range_macros[2];
} exported_argument;

typedef struct exported_entry {
    const char *name;
    bool writes_weights, has_lengths;
    int input_count;
    LIST(exported_argument) arguments; /* the inputs, then the outputs */
    const char *typed, *indexed;       /* its two functions; the first is NULL if it would have too many arguments */
} exported_entry;

typedef struct exported_variable {
    const kn_tensor *tensor;
    int64_t offset;    /* in its block */
    const void *value; /* if the object holds it: an embedded weight, or a state's stored first value */
    bool loaded_only;  /* no function gives it a value */
} exported_variable;

/* The private functions for one CPU, which take a frame. */
enum { FUNCTION_INIT, FUNCTION_PREPARE, FUNCTION_OF_FIRST_ENTRY };
typedef struct exported_variant {
    const target *target;
    LIST(int) functions;
    int earlier_failures; /* so many in the interface's list come before its own */
} exported_variant;

typedef struct interface {
    arena *arena; /* with a trap */
    const target *target;
    const char *file_name, *weights_file; /* without their folders; the second may be NULL */
    const char *name, *macro;             /* what starts the names of functions and types, and of macros */
    LIST(exported_entry) entries;
    LIST(exported_variable) variables[2];
    LIST(exported_variant) variants; /* the best last; `target` is the first one's */
    symbol_list failures, externs, imports;
    int64_t block_bytes[INSTANCE_WORKSPACE]; /* what the caller supplies: multiples of the alignment */
    int64_t stamp_at[INSTANCE_WORKSPACE];    /* in each block that is not empty */
    int64_t mark;
    int64_t loaded_bytes, stack_bytes; /* of the object */
    workspace_size workspace;
    bool embeds_weights;
    bool weights_are_constants; /* they are embedded as the code reads them, and not in a block */
    bool needs_loading;         /* the seed alone does not give the model's weights */
    struct {
        bool is_used, calls_cublas; /* if it is used, `target` is the host, and there are no variants */
        const char *data_function;
        int64_t device_bytes;
    } cuda;
} interface;

/* NAME_suffix. */
const char *interface_name(const interface *e, const char *suffix);
/* NAME_TOTAL_BYTES(1). */
int64_t interface_ram_bytes(const interface *e);
