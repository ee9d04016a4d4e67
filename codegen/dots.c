/* Each target's dot instructions. */
#include "codegen/translator.h"
#include <assert.h>
#include <string.h>

typedef enum dot_form {
    ACCUMULATES,
    OVERLOADED, /* accumulates too, and is named for the types of the sums and the factors */
    LEAVES_THE_SUM
} dot_form;

static const struct instruction {
    architecture architecture;
    dot_kind kind;
    int lanes;
    dot_form form;
    const char *name;
} instructions[] = {
    {ARCH_X86_64, DOT_MIXED_BYTES, 4, ACCUMULATES, "llvm.x86.avx512.vpdpbusd.128"},
    {ARCH_X86_64, DOT_MIXED_BYTES, 8, ACCUMULATES, "llvm.x86.avx512.vpdpbusd.256"},
    {ARCH_X86_64, DOT_MIXED_BYTES, 16, ACCUMULATES, "llvm.x86.avx512.vpdpbusd.512"},
    {ARCH_X86_64, DOT_SHORTS, 4, LEAVES_THE_SUM, "llvm.x86.sse2.pmadd.wd"},
    {ARCH_X86_64, DOT_SHORTS, 8, LEAVES_THE_SUM, "llvm.x86.avx2.pmadd.wd"},
    {ARCH_X86_64, DOT_SHORTS, 16, LEAVES_THE_SUM, "llvm.x86.avx512.pmaddw.d.512"},
    {ARCH_X86_64, DOT_BF16, 4, ACCUMULATES, "llvm.x86.avx512bf16.dpbf16ps.128"},
    {ARCH_X86_64, DOT_BF16, 8, ACCUMULATES, "llvm.x86.avx512bf16.dpbf16ps.256"},
    {ARCH_X86_64, DOT_BF16, 16, ACCUMULATES, "llvm.x86.avx512bf16.dpbf16ps.512"},
    {ARCH_AARCH64, DOT_SIGNED_BYTES, 4, OVERLOADED, "llvm.aarch64.neon.sdot"},
    {ARCH_AARCH64, DOT_BF16, 4, OVERLOADED, "llvm.aarch64.neon.bfdot"},
    {ARCH_WASM32, DOT_SHORTS, 4, LEAVES_THE_SUM, "llvm.wasm.dot"},
};

static const struct instruction *instruction_for(const translator *t, const lir_instruction *x) {
    for (const struct instruction *i = instructions; i < instructions + COUNT_OF(instructions); i++)
        if (i->architecture == t->source->target->architecture && i->kind == x->number.u && i->lanes == x->lanes)
            return i;
    assert(!"the target has the instruction");
    return NULL;
}

/* The DSP extension widens a word's even bytes, and then its odd ones, to pairs of halves. */
static LLVMValueRef dot_by_halves(const translator *t, const lir_instruction *x) {
    LLVMTypeRef word = llvm_type(t, KN_I32, 1);
    LLVMValueRef sum = t->values[x->operands[0]];
    for (unsigned rotation = 0; rotation <= 8; rotation += 8) {
        LLVMValueRef arguments[3] = {NULL, NULL, sum};
        for (int i = 0; i < 2; i++) {
            LLVMValueRef bytes = llvm.BuildBitCast(t->builder, t->values[x->operands[1 + i]], word, "");
            bytes = intrinsic(t, "llvm.fshr", 1, &word, 3,
                              (LLVMValueRef[]){bytes, bytes, llvm.ConstInt(word, rotation, false)});
            arguments[i] = intrinsic(t, "llvm.arm.sxtb16", 0, NULL, 1, &bytes);
        }
        sum = intrinsic(t, "llvm.arm.smlad", 0, NULL, 3, arguments);
    }
    return sum;
}

/* Helium's VMLADAVA. Its first three operands say that it is signed, adds, and does not swap neighbours. */
static LLVMValueRef dot_of_whole_vectors(const translator *t, const lir_instruction *x) {
    LLVMValueRef no = llvm.ConstNull(llvm_type(t, KN_I32, 1));
    LLVMValueRef arguments[] = {
        no, no, no, t->values[x->operands[0]], t->values[x->operands[1]], t->values[x->operands[2]]};
    return intrinsic(t, "llvm.arm.mve.vmldava", 1, (LLVMTypeRef[]){llvm.TypeOf(arguments[4])}, COUNT_OF(arguments),
                     arguments);
}

LLVMValueRef translate_dot(const translator *t, const lir_instruction *x) {
    if (x->number.u == DOT_WHOLE_VECTORS) return dot_of_whole_vectors(t, x);
    if (t->source->target->architecture == ARCH_ARM) return dot_by_halves(t, x);

    const struct instruction *dot = instruction_for(t, x);
    LLVMValueRef arguments[3] = {t->values[x->operands[0]], t->values[x->operands[1]], t->values[x->operands[2]]};
    LLVMTypeRef types[2] = {llvm.TypeOf(arguments[0]),
                            dot->kind == DOT_BF16
                                ? llvm.VectorType(llvm.BFloatTypeInContext(t->context), 2 * (unsigned)x->lanes)
                                : llvm_type(t, KN_I8, 4 * x->lanes)};
    int overloads = dot->form == OVERLOADED ? 2 : 0, first = dot->form == LEAVES_THE_SUM;

    /* Whether the factors are vectors of words or of their elements depends on the version of LLVM. */
    unsigned id = llvm.LookupIntrinsicID(dot->name, strlen(dot->name));
    LLVMValueRef function = llvm.GetIntrinsicDeclaration(t->module, id, types, (size_t)overloads);
    for (int i = 1; i < 3; i++) {
        LLVMTypeRef type = llvm.TypeOf(llvm.GetParam(function, (unsigned)(i - first)));
        arguments[i] = llvm.BuildBitCast(t->builder, arguments[i], type, "");
    }

    LLVMValueRef result = intrinsic(t, dot->name, overloads, types, 3 - first, arguments + first);
    return first ? llvm.BuildBinOp(t->builder, LLVMAdd, arguments[0], result, "") : result;
}
