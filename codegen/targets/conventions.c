/* What an operating system asks of every function. */
#include "codegen/llvm.h"
#include <string.h>

/* Windows walks the stack by tables, for longjmp and exceptions too; Apple's systems by frame pointers. LLVM adds
 * Windows' stack probes by itself. */
void follow_conventions(const target *t, LLVMModuleRef module) {
    enum { ASYNCHRONOUS = 2 };
    if (t->system != OS_WINDOWS && t->system != OS_APPLE) return;

    unsigned kind = llvm.GetEnumAttributeKindForName("uwtable", strlen("uwtable"));
    LLVMAttributeRef tables = llvm.CreateEnumAttribute(llvm.GetModuleContext(module), kind, ASYNCHRONOUS);
    for (LLVMValueRef f = llvm.GetFirstFunction(module); f; f = llvm.GetNextFunction(f)) {
        if (llvm.IsDeclaration(f)) continue;
        if (t->system == OS_WINDOWS)
            llvm.AddAttributeAtIndex(f, LLVMAttributeFunctionIndex, tables);
        else
            llvm.AddTargetDependentFunctionAttr(f, "frame-pointer", "non-leaf");
    }
}
