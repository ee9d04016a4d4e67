/* One function on its way from the loop IR to LLVM IR. */
#pragma once
#include "codegen/llvm.h"

enum { MOST_LANES = 512, MOST_ARGUMENTS = 512 };

typedef struct translator {
    const lir_module *source;
    const int *parts;
    int part;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMValueRef data;
    const lir_function *f;
    LLVMValueRef *values;
} translator;

LLVMTypeRef llvm_type(const translator *t, kn_dtype dtype, int lanes);
/* `types` are those that the intrinsic is overloaded on. */
LLVMValueRef intrinsic(const translator *t, const char *name, int type_count, LLVMTypeRef *types, int count,
                       LLVMValueRef *arguments);
LLVMValueRef translate_dot(const translator *t, const lir_instruction *x);
LLVMValueRef translate_for_gpu(const translator *t, const lir_instruction *x);
void declare_kernel(const translator *t, const lir_function *f, LLVMValueRef function);
/* Constants, arithmetic, shuffles and memory: all that needs no block or function. */
LLVMValueRef translate_operation(const translator *t, const lir_instruction *x);
