/* Reads what an object needs from the object itself: only LLVM knows which helpers it has called. */
#include "codegen/llvm.h"
#include <string.h>

/* In WebAssembly no zero ends the name: the kind of the import follows, a byte below 5. */
static const char *copy_name(arena *a, const char *name) {
    size_t length = strcspn(name, "\1\2\3\4");
    char *copy = arena_alloc(a, length + 1);
    return copy ? memcpy(copy, name, length) : NULL;
}

/* These have no section either: the source file's name, and COFF's notes to the linker. */
static bool is_remark(const char *name) { return strcmp(name, MODULE_NAME) == 0 || *name == '.' || *name == '@'; }

static bool list_imports(const target *t, LLVMBinaryRef binary, arena *a, symbol_list *imports) {
    LLVMSectionIteratorRef section = llvm.ObjectFileCopySectionIterator(binary);
    LLVMSymbolIteratorRef symbol = llvm.ObjectFileCopySymbolIterator(binary);
    bool ok = true;
    for (; ok && symbol && !llvm.ObjectFileIsSymbolIteratorAtEnd(binary, symbol); llvm.MoveToNextSymbol(symbol)) {
        llvm.MoveToContainingSection(section, symbol);
        const char *name = llvm.GetSymbolName(symbol);
        if (!llvm.ObjectFileIsSectionIteratorAtEnd(binary, section) || is_remark(name)) continue;
        const char *kept = copy_name(a, name + (t->system == OS_APPLE && *name == '_'));
        ok = kept && LIST_PUSH(a, *imports, kept);
    }
    llvm.DisposeSymbolIterator(symbol);
    llvm.DisposeSectionIterator(section);
    return ok;
}

bool object_imports(const target *t, const code *object, arena *a, symbol_list *imports, kn_error *error) {
    char *message = NULL;
    llvm_enter();
    LLVMMemoryBufferRef buffer =
        llvm.CreateMemoryBufferWithMemoryRange(object->bytes, object->size, MODULE_NAME, false);
    LLVMBinaryRef binary = llvm.CreateBinary(buffer, NULL, &message);
    bool ok = binary ? list_imports(t, binary, a, imports) || error_no_memory(error)
                     : error_set(error, KN_ERROR_UNSUPPORTED, "LLVM could not read its own object: %s", message);
    llvm.DisposeMessage(message);
    llvm.DisposeBinary(binary);
    llvm.DisposeMemoryBuffer(buffer);
    llvm_leave();
    return ok;
}
