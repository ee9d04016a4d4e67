/* What the files of the back end share. */
#pragma once
#include "codegen/codegen.h"
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

void llvm_initialize(void);
/* True if there is no error; else consumes it. */
bool llvm_succeeded(LLVMErrorRef failure, const char *doing, kn_error *error);

/* Defines the functions whose entry in `parts` is `part`, and the data if that is 0. With NULL for `parts` it defines
 * all, and only named functions are visible outside. False if memory ran out. */
bool translate_module(const lir_module *m, const int *parts, int part, LLVMModuleRef into);
