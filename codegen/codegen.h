/* The back end: from the loop IR to object code, and from object code to functions in this process. It translates
 * and decides nothing. */
#pragma once
#include "ir/interface.h"
#include "ir/loop/loop.h"
#include "runtime/blas.h"

/* Describes a target. NULL for `triple` is this machine's; NULL for `cpu` is this CPU or, if a triple is given,
 * its usual one; "native" is always this CPU. Only known names pass, because LLVM ends the process on some others. */
bool target_describe(target *t, const char *triple, const char *cpu, kn_error *error);
/* PTX for any NVIDIA GPU from Volta on, which the driver compiles for the one that it has. */
void target_describe_gpu(target *t);
/* Calls `work`, which needs no LLVM: on another thread if this one has LLVM to load meanwhile. False if it cannot. */
bool load_llvm_during(void *(*work)(void *), void *context, kn_error *error);
/* Loads LLVM, and has it name this CPU and all its features. Planning may come before that, but no code. */
bool target_complete(target *t, kn_error *error);
/* Whether it has another architecture or operating system than this machine. */
bool target_is_foreign(const target *t);
/* For a target of this machine's architecture: false, with an error, if this CPU lacks one of its features. */
bool target_runs_here(const target *t, kn_error *error);

enum { MOST_VARIANTS = 16 };

typedef struct cpu_variant {
    char cpu[64];
    int merit;
    bool is_twin; /* it was not asked for: it is the one before it, with instructions for dot products */
} cpu_variant;

typedef struct cpu_variants {
    int count;
    cpu_variant at[MOST_VARIANTS];
} cpu_variants;

/* The variants for a list of x86 CPUs with commas, the best last; none for anything else. */
bool list_cpu_variants(cpu_variants *list, const char *triple, const char *cpus, kn_error *error);

/* The target's usual C compiler, with the flags that an export has to be linked with. */
void put_compiler_command(text *out, const target *t);
const char *openblas_argument(const target *t);

typedef enum code_format { CODE_OBJECT, CODE_ASSEMBLY, CODE_LLVM } code_format;

/* Followed by a zero byte; freed with kn_free. */
typedef struct code {
    char *bytes;
    size_t size;
    int64_t stack_bytes; /* of an export: the most that its own functions take */
} code;

/* The whole module as one object file, or as text. */
bool emit_module(const lir_module *m, code_format format, code *out, kn_error *error);

/* Gives the interface the symbols that its object leaves undefined, as C names them, and the bytes that it loads. The
 * interface's arena may have no trap set. */
bool inspect_object(const code *object, interface *e, kn_error *error);

enum { MOST_OBJECTS = 64 };

/* A module as objects that refer to each other. They were compiled side by side. */
typedef struct object_set {
    int count;
    code objects[MOST_OBJECTS];
} object_set;

bool emit_objects(const lir_module *m, object_set *out, kn_error *error);
void object_set_free(object_set *set);

typedef struct jit jit;

typedef struct jit_symbol {
    const char *name;
    uintptr_t address;
} jit_symbol;

/* Links the objects against `symbols` and the C library. They may be freed afterwards. */
jit *jit_load(const object_set *objects, int symbol_count, const jit_symbol *symbols, kn_error *error);
any_function jit_find(jit *j, const char *name, kn_error *error);
void jit_free(jit *j);

/* Whether compiling it takes long enough to hide the cost of the next function. */
bool module_is_large(const lir_module *m);
/* Gives back to the system what compiling has left resident: LLVM's own code, and the free parts of the heaps. */
void return_compilers_memory(void);
