/* What the files of the back end share. */
#pragma once
#include "codegen/codegen.h"
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#define MODULE_NAME "kiln.module" /* an ELF object lists it as a symbol without a section */

/* Around every use of LLVM, which has process-wide locks that a fork must not catch held. */
void llvm_enter(void);
void llvm_leave(void);
/* True if there is no error; else consumes it. */
bool llvm_succeeded(LLVMErrorRef failure, const char *doing, kn_error *error);

/* Defines the functions whose entry in `parts` is `part`, and the data if that is 0. With NULL for `parts` it defines
 * all, and only named functions are visible outside. False if memory ran out. */
bool translate_module(const lir_module *m, const int *parts, int part, LLVMModuleRef into);

/* `feature` is written as in "+avx2". */
bool target_has_feature(const target *t, const char *feature);
/* Defines CPU_CHECK_SYMBOL, if the module calls it. */
void add_cpu_check(const target *t, LLVMModuleRef module);
