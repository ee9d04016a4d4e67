/* What the files of the back end share. */
#pragma once
#include "codegen/codegen.h"
#include "codegen/library.h"

#define MODULE_NAME "kiln.module" /* an ELF object lists it as a symbol without a section */

/* Defines the functions whose entry in `parts` is `part`, and the data if that is 0. With NULL for `parts` it defines
 * all, and only named functions are visible outside. False if memory ran out. */
bool translate_module(const lir_module *m, const int *parts, int part, LLVMModuleRef into);

/* `feature` is written as in "+avx2". */
bool target_has_feature(const target *t, const char *feature);
/* Defines CPU_CHECK_SYMBOL, if the module calls it. */
void add_cpu_check(const target *t, LLVMModuleRef module);
