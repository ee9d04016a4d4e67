/* Loads objects with ORC. They are the same objects that an export writes, so the two cannot differ. */
#include "codegen/llvm.h"
#include "runtime/host/room.h"

static void ignore_error(void *context, LLVMErrorRef failure) { /* the lookup reports it; ORC would print it */
    (void)context;
    llvm.ConsumeError(failure);
}

static bool define_symbol(LLVMOrcLLJITRef engine, jit_symbol symbol, kn_error *error) {
    LLVMOrcCSymbolMapPair pair = {llvm.OrcLLJITMangleAndIntern(engine, symbol.name),
                                  {symbol.address, {LLVMJITSymbolGenericFlagsExported, 0}}};
    LLVMOrcMaterializationUnitRef unit = llvm.OrcAbsoluteSymbols(&pair, 1);
    bool ok = llvm_succeeded(llvm.OrcJITDylibDefine(llvm.OrcLLJITGetMainJITDylib(engine), unit), symbol.name, error);
    if (!ok) llvm.OrcDisposeMaterializationUnit(unit);
    return ok;
}

static jit *load(const object_set *objects, int symbol_count, const jit_symbol *symbols, kn_error *error) {
    LLVMOrcLLJITRef engine;
    if (!llvm_succeeded(llvm.OrcCreateLLJIT(&engine, NULL), "starting the JIT", error)) return NULL;
    llvm.OrcExecutionSessionSetErrorReporter(llvm.OrcLLJITGetExecutionSession(engine), ignore_error, NULL);
    bool ok = true;
    for (int i = 0; ok && i < symbol_count; i++) ok = define_symbol(engine, symbols[i], error);
    for (int i = 0; ok && i < objects->count; i++) {
        LLVMMemoryBufferRef buffer =
            llvm.CreateMemoryBufferWithMemoryRangeCopy(objects->objects[i].bytes, objects->objects[i].size, "kiln");
        ok = llvm_succeeded(llvm.OrcLLJITAddObjectFile(engine, llvm.OrcLLJITGetMainJITDylib(engine), buffer),
                            "loading code", error);
    }
    if (!ok) jit_free((jit *)engine);
    return ok ? (jit *)engine : NULL;
}

/* LLVM aborts if an allocation fails, and objects from the cache have passed no other check. */
static bool has_room(const object_set *objects, kn_error *error) {
    enum { FIXED_BYTES = 8 << 20, OBJECT_COPIES = 4 };
    int64_t bytes = FIXED_BYTES;
    for (int i = 0; i < objects->count; i++) bytes += (int64_t)objects->objects[i].size * OBJECT_COPIES;
    return process_has_room(bytes, "LLVM", error);
}

jit *jit_load(const object_set *objects, int symbol_count, const jit_symbol *symbols, kn_error *error) {
    if (!has_room(objects, error)) return NULL;
    llvm_enter();
    jit *j = load(objects, symbol_count, symbols, error);
    llvm_leave();
    return j;
}

any_function jit_find(jit *j, const char *name, kn_error *error) {
    LLVMOrcExecutorAddress address = 0;
    llvm_enter();
    bool ok = llvm_succeeded(llvm.OrcLLJITLookup((LLVMOrcLLJITRef)j, &address, name), "linking code", error);
    llvm_leave();
    return ok ? (any_function)(uintptr_t)address : NULL; // NOLINT(performance-no-int-to-ptr): ORC gives integers
}

void jit_free(jit *j) {
    if (!j) return;
    llvm_enter();
    llvm_succeeded(llvm.OrcDisposeLLJIT((LLVMOrcLLJITRef)j), "", NULL);
    llvm_leave();
}
