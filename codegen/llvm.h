/* What the files of the back end share. */
#pragma once
#include "codegen/codegen.h"
#include "codegen/library.h"

/* Around making code, in place of llvm_enter and llvm_leave, and on behalf of any threads that help. */
void compilation_begin(const target *t);
void compilation_end(void);

/* Not thread-safe: each thread that compiles has its own. NULL, with an error, if this LLVM lacks the target. */
LLVMTargetMachineRef machine_for(const target *t, kn_error *error);
/* Compiles one part of a module, as translate_module takes it. */
bool emit_part(LLVMTargetMachineRef machine, const lir_module *m, const int *parts, int part, code_format format,
               code *out, kn_error *error);
/* About how much work a function is for LLVM, in instructions. */
int64_t effort_of(const lir_function *f);
/* How much memory LLVM may take for the module. It aborts if an allocation fails. */
int64_t llvm_bytes(const lir_module *m, int threads);

#define PRIVATE_PREFIX "kiln."    /* and a function's number */
#define MODULE_NAME "kiln.module" /* an ELF object lists it as a symbol without a section */

/* Defines the functions whose entry in `parts` is `part`, and the data if that is 0. With NULL for `parts` it defines
 * all, and only named functions are visible outside. False if memory ran out. */
bool translate_module(const lir_module *m, const int *parts, int part, LLVMModuleRef into);

/* Combining instructions and reducing the strength of loops take two fifths of LLVM's time, and only save scalar
 * instructions. An x86-64 core hides those behind the vector work, and its addresses hold any displacement. */
static inline bool needs_scalar_tuning(const target *t) { return t->architecture != ARCH_X86_64; }

typedef struct stack_meter {
    const lir_module *module;
    int64_t *frames; /* in bytes, for each function */
    kn_error error;
} stack_meter;

/* Around LLVM's code generation. The second may be called on a zeroed meter, and passes on any error of LLVM's. */
bool stack_meter_start(stack_meter *meter, const lir_module *m, LLVMModuleRef module, kn_error *error);
bool stack_meter_finish(stack_meter *meter, int64_t *bytes, kn_error *error);

void follow_conventions(const target *t, LLVMModuleRef module);
/* Defines CPU_CHECK_SYMBOL, if the module calls it. */
void add_cpu_check(const lir_module *m, LLVMModuleRef module);
/* Gives one function another CPU than the module's. */
void compile_for(LLVMValueRef function, const char *cpu, const char *features);
