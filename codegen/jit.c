/* Loads objects with ORC. They are the same objects that an export writes, so the two cannot differ. */
#include "codegen/llvm.h"
#include <llvm-c/LLJIT.h>

static void ignore_error(void *context, LLVMErrorRef failure) { /* the lookup reports it; ORC would print it */
    (void)context;
    LLVMConsumeError(failure);
}

static bool define_symbol(LLVMOrcLLJITRef engine, jit_symbol symbol, kn_error *error) {
    LLVMOrcCSymbolMapPair pair = {LLVMOrcLLJITMangleAndIntern(engine, symbol.name),
                                  {symbol.address, {LLVMJITSymbolGenericFlagsExported, 0}}};
    LLVMOrcMaterializationUnitRef unit = LLVMOrcAbsoluteSymbols(&pair, 1);
    bool ok = llvm_succeeded(LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(engine), unit), symbol.name, error);
    if (!ok) LLVMOrcDisposeMaterializationUnit(unit);
    return ok;
}

static jit *load(const object_set *objects, int symbol_count, const jit_symbol *symbols, kn_error *error) {
    LLVMOrcLLJITRef engine;
    if (!llvm_succeeded(LLVMOrcCreateLLJIT(&engine, NULL), "starting the JIT", error)) return NULL;
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(engine), ignore_error, NULL);
    bool ok = true;
    for (int i = 0; ok && i < symbol_count; i++) ok = define_symbol(engine, symbols[i], error);
    for (int i = 0; ok && i < objects->count; i++) {
        LLVMMemoryBufferRef buffer =
            LLVMCreateMemoryBufferWithMemoryRangeCopy(objects->objects[i].bytes, objects->objects[i].size, "kiln");
        ok = llvm_succeeded(LLVMOrcLLJITAddObjectFile(engine, LLVMOrcLLJITGetMainJITDylib(engine), buffer),
                            "loading code", error);
    }
    if (!ok) jit_free((jit *)engine);
    return ok ? (jit *)engine : NULL;
}

jit *jit_load(const object_set *objects, int symbol_count, const jit_symbol *symbols, kn_error *error) {
    llvm_enter();
    jit *j = load(objects, symbol_count, symbols, error);
    llvm_leave();
    return j;
}

any_function jit_find(jit *j, const char *name, kn_error *error) {
    LLVMOrcExecutorAddress address = 0;
    llvm_enter();
    bool ok = llvm_succeeded(LLVMOrcLLJITLookup((LLVMOrcLLJITRef)j, &address, name), "linking code", error);
    llvm_leave();
    return ok ? (any_function)(uintptr_t)address : NULL; // NOLINT(performance-no-int-to-ptr): ORC gives integers
}

void jit_free(jit *j) {
    if (!j) return;
    llvm_enter();
    llvm_succeeded(LLVMOrcDisposeLLJIT((LLVMOrcLLJITRef)j), "", NULL);
    llvm_leave();
}
