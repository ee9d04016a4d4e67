/* Reads what an object needs from the object itself: only LLVM knows which helpers it has called. */
#include "codegen/llvm.h"
#include <llvm-c/Object.h>
#include <string.h>

/* In WebAssembly no zero ends the name: the kind of the import follows, a byte below 5. */
static const char *copy_name(arena *a, const char *name) {
    size_t length = strcspn(name, "\1\2\3\4");
    char *copy = arena_alloc(a, length + 1);
    return copy ? memcpy(copy, name, length) : NULL;
}

static bool list_imports(LLVMBinaryRef binary, arena *a, symbol_list *imports) {
    LLVMSectionIteratorRef section = LLVMObjectFileCopySectionIterator(binary);
    LLVMSymbolIteratorRef symbol = LLVMObjectFileCopySymbolIterator(binary);
    bool ok = true;
    for (; ok && symbol && !LLVMObjectFileIsSymbolIteratorAtEnd(binary, symbol); LLVMMoveToNextSymbol(symbol)) {
        LLVMMoveToContainingSection(section, symbol);
        const char *name = LLVMGetSymbolName(symbol);
        if (!LLVMObjectFileIsSectionIteratorAtEnd(binary, section) || strcmp(name, MODULE_NAME) == 0) continue;
        const char *kept = copy_name(a, name);
        ok = kept && LIST_PUSH(a, *imports, kept);
    }
    LLVMDisposeSymbolIterator(symbol);
    LLVMDisposeSectionIterator(section);
    return ok;
}

bool object_imports(const code *object, arena *a, symbol_list *imports, kn_error *error) {
    char *message = NULL;
    llvm_enter();
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRange(object->bytes, object->size, MODULE_NAME, false);
    LLVMBinaryRef binary = LLVMCreateBinary(buffer, NULL, &message);
    bool ok = binary ? list_imports(binary, a, imports) || error_no_memory(error)
                     : error_set(error, KN_ERROR_UNSUPPORTED, "LLVM could not read its own object: %s", message);
    LLVMDisposeMessage(message);
    LLVMDisposeBinary(binary);
    LLVMDisposeMemoryBuffer(buffer);
    llvm_leave();
    return ok;
}
