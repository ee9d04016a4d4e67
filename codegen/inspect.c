/* Reads what an object needs, and its size, from the object itself: only LLVM knows which helpers it has called. */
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

/* Code, constants and unwinding tables, as ELF, COFF, Mach-O and WebAssembly begin their names. */
static bool is_loaded(const char *section) {
    static const char *const starts[] = {".text",  ".rodata", ".srodata", ".data",   ".ARM.ex",   ".eh_frame", ".rdata",
                                         ".pdata", ".xdata",  "__text",   "__const", "__literal", "CODE",      "DATA"};
    for (int i = 0; section && i < COUNT_OF(starts); i++)
        if (strncmp(section, starts[i], strlen(starts[i])) == 0) return true;
    return false;
}

static int64_t loaded_bytes(LLVMBinaryRef binary) {
    int64_t bytes = 0;
    LLVMSectionIteratorRef section = llvm.ObjectFileCopySectionIterator(binary);
    for (; section && !llvm.ObjectFileIsSectionIteratorAtEnd(binary, section); llvm.MoveToNextSection(section))
        if (is_loaded(llvm.GetSectionName(section))) bytes += (int64_t)llvm.GetSectionSize(section);
    llvm.DisposeSectionIterator(section);
    return bytes;
}

bool inspect_object(const code *object, interface *e, kn_error *error) {
    char *message = NULL;
    llvm_enter();
    LLVMMemoryBufferRef buffer =
        llvm.CreateMemoryBufferWithMemoryRange(object->bytes, object->size, MODULE_NAME, false);
    LLVMBinaryRef binary = llvm.CreateBinary(buffer, NULL, &message);
    bool ok = binary ? list_imports(e->target, binary, e->arena, &e->imports) || error_no_memory(error)
                     : error_set(error, KN_ERROR_UNSUPPORTED, "LLVM could not read its own object: %s", message);
    if (ok) e->loaded_bytes = loaded_bytes(binary);
    e->stack_bytes = object->stack_bytes;
    llvm.DisposeMessage(message);
    llvm.DisposeBinary(binary);
    llvm.DisposeMemoryBuffer(buffer);
    llvm_leave();
    return ok;
}
