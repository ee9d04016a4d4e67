/* What only a GPU has, from the loop IR to LLVM IR for NVPTX. */
#include "codegen/translator.h"
#include "runtime/cuda/image.h"
#include <llvm/Config/llvm-config.h>
#include <string.h>

enum { SHARED_ADDRESS_SPACE = 3 };

static LLVMValueRef word(const translator *t, int64_t value) {
    return llvm.ConstInt(llvm_type(t, KN_I32, 1), (uint64_t)value, true);
}

/* One array of no size, whose real size each launch gives. */
static LLVMValueRef shared_memory(const translator *t, int64_t offset) {
    static const char name[] = KN_CUDA_KERNEL_PREFIX "shared";
    LLVMTypeRef byte = llvm_type(t, KN_U8, 1);
    LLVMValueRef all = llvm.GetNamedGlobal(t->module, name);
    if (!all) all = llvm.AddGlobalInAddressSpace(t->module, llvm.ArrayType2(byte, 0), name, SHARED_ADDRESS_SPACE);
    llvm.SetAlignment(all, KN_CUDA_ALIGNMENT);

    LLVMValueRef part = llvm.ConstGEP2(byte, all, (LLVMValueRef[]){word(t, offset)}, 1);
    return llvm.BuildCast(t->builder, LLVMAddrSpaceCast, part, llvm_type(t, LIR_POINTER, 1), "");
}

LLVMValueRef translate_for_gpu(const translator *t, const lir_instruction *x) {
    enum { WHOLE_WARP = -1, LAST_LANE = GPU_WARP - 1 };
    switch (x->op) {
    case LIR_THREAD: return intrinsic(t, "llvm.nvvm.read.ptx.sreg.tid.x", 0, NULL, 0, NULL);
    case LIR_BLOCK: return intrinsic(t, "llvm.nvvm.read.ptx.sreg.ctaid.x", 0, NULL, 0, NULL);
    case LIR_SHARED: return shared_memory(t, x->number.i);
    case LIR_BARRIER:
        if (LLVM_VERSION_MAJOR < 21) return intrinsic(t, "llvm.nvvm.barrier0", 0, NULL, 0, NULL);
        return intrinsic(t, "llvm.nvvm.barrier.cta.sync.aligned.all", 0, NULL, 1, (LLVMValueRef[]){word(t, 0)});
    default:
        return intrinsic(
            t, "llvm.nvvm.shfl.sync.bfly.i32", 0, NULL, 4,
            (LLVMValueRef[]){word(t, WHOLE_WARP), t->values[x->operands[0]], word(t, x->number.i), word(t, LAST_LANE)});
    }
}

/* With those two attributes, loads go through the read-only cache and move freely. A buffer that the kernel writes must
 * not have the first, since LLVM would then move its loads across barriers. */
void declare_kernel(const translator *t, const lir_function *f, LLVMValueRef function) {
    static const char *const unchanging[] = {"noalias", "readonly"};
    llvm.SetFunctionCallConv(function, LLVMPTXKernelCallConv);
    llvm.SetLinkage(function, LLVMExternalLinkage);
    for (int i = f->parameter_count - f->read_only_count; i < f->parameter_count; i++)
        for (int a = 0; a < COUNT_OF(unchanging); a++) {
            unsigned kind = llvm.GetEnumAttributeKindForName(unchanging[a], strlen(unchanging[a]));
            llvm.AddAttributeAtIndex(function, (unsigned)i + 1, llvm.CreateEnumAttribute(t->context, kind, 0));
        }
}
