/* Lets an exported x86 object ask CPUID before it runs an instruction that the CPU may lack. */
#include "codegen/llvm.h"
#include <string.h>

/* The words of CPUID that matter. */
typedef enum word { BASIC_C, LEAF7_B, LEAF7_C, LEAF7_D, LEAF7_1_A, LEAF7_1_D, EXTENDED_C, WORD_COUNT } word;
enum { EAX, EBX, ECX, EDX };

#define EXTENDED_LEAVES 0x80000000U

static const struct source {
    uint32_t leaf, subleaf, result;
} sources[WORD_COUNT] = {
    {1, 0, ECX}, {7, 0, EBX}, {7, 0, ECX}, {7, 0, EDX}, {7, 1, EAX}, {7, 1, EDX}, {EXTENDED_LEAVES + 1, 0, ECX}};

enum { OSXSAVE_BIT = 27, YMM_STATE = 0x6, ZMM_STATE = 0xe6, APX_STATE = 1 << 19 };

/* The features whose instructions LLVM chooses by itself, with the registers that the system has to save for them. */
static const struct feature {
    const char *name;
    word word;
    int bit;
    uint32_t state;
} features[] = {
    {"+sse3", BASIC_C, 0, 0},
    {"+ssse3", BASIC_C, 9, 0},
    {"+fma", BASIC_C, 12, 0},
    {"+sse4.1", BASIC_C, 19, 0},
    {"+sse4.2", BASIC_C, 20, 0},
    {"+movbe", BASIC_C, 22, 0},
    {"+popcnt", BASIC_C, 23, 0},
    {"+avx", BASIC_C, 28, YMM_STATE},
    {"+f16c", BASIC_C, 29, 0},
    {"+bmi", LEAF7_B, 3, 0},
    {"+avx2", LEAF7_B, 5, 0},
    {"+bmi2", LEAF7_B, 8, 0},
    {"+avx512f", LEAF7_B, 16, ZMM_STATE},
    {"+avx512dq", LEAF7_B, 17, 0},
    {"+avx512ifma", LEAF7_B, 21, 0},
    {"+avx512cd", LEAF7_B, 28, 0},
    {"+avx512bw", LEAF7_B, 30, 0},
    {"+avx512vl", LEAF7_B, 31, 0},
    {"+avx512vbmi", LEAF7_C, 1, 0},
    {"+avx512vbmi2", LEAF7_C, 6, 0},
    {"+gfni", LEAF7_C, 8, 0},
    {"+avx512vnni", LEAF7_C, 11, 0},
    {"+avx512bitalg", LEAF7_C, 12, 0},
    {"+avx512vpopcntdq", LEAF7_C, 14, 0},
    {"+avx512fp16", LEAF7_D, 23, 0},
    {"+avxvnni", LEAF7_1_A, 4, 0},
    {"+avx512bf16", LEAF7_1_A, 5, 0},
    {"+avxifma", LEAF7_1_A, 23, 0},
    {"+avxvnniint8", LEAF7_1_D, 4, 0},
    {"+avxneconvert", LEAF7_1_D, 5, 0},
    {"+egpr", LEAF7_1_D, 21, APX_STATE},
    {"+lzcnt", EXTENDED_C, 5, 0},
    {"+sse4a", EXTENDED_C, 6, 0},
    {"+xop", EXTENDED_C, 11, 0},
    {"+fma4", EXTENDED_C, 16, 0},
    {"+tbm", EXTENDED_C, 21, 0},
};

typedef struct checker {
    LLVMContextRef context;
    LLVMBuilderRef builder;
    LLVMTypeRef int32;
    LLVMValueRef function;
    LLVMBasicBlockRef refuse;
} checker;

static LLVMValueRef number(const checker *c, uint32_t value) { return llvm.ConstInt(c->int32, value, false); }
static LLVMBasicBlockRef new_block(const checker *c) {
    return llvm.AppendBasicBlockInContext(c->context, c->function, "");
}

/* Runs an instruction that reads eax and ecx, and returns one of the four registers. */
static LLVMValueRef query(const checker *c, const char *instruction, struct source from) {
    static const char constraints[] = "={ax},={bx},={cx},={dx},{ax},{cx}";
    LLVMTypeRef words[4] = {c->int32, c->int32, c->int32, c->int32};
    LLVMTypeRef type = llvm.FunctionType(llvm.StructTypeInContext(c->context, words, 4, false), words, 2, false);
    LLVMValueRef callee = llvm.GetInlineAsm(type, instruction, strlen(instruction), constraints, strlen(constraints),
                                            true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef arguments[2] = {number(c, from.leaf), number(c, from.subleaf)};
    return llvm.BuildExtractValue(c->builder, llvm.BuildCall2(c->builder, type, callee, arguments, 2, ""), from.result,
                                  "");
}

static void require(const checker *c, LLVMIntPredicate predicate, LLVMValueRef value, uint32_t other) {
    LLVMBasicBlockRef next = new_block(c);
    llvm.BuildCondBr(c->builder, llvm.BuildICmp(c->builder, predicate, value, number(c, other), ""), next, c->refuse);
    llvm.PositionBuilderAtEnd(c->builder, next);
}

static void require_bits(const checker *c, LLVMValueRef value, uint32_t bits) {
    require(c, LLVMIntEQ, llvm.BuildAnd(c->builder, value, number(c, bits), ""), bits);
}

static void require_features(const checker *c, const target *t) {
    uint32_t needed[WORD_COUNT] = {0}, state = 0;
    for (const struct feature *f = features; f < features + COUNT_OF(features); f++) {
        if (!target_has_feature(t, f->name)) continue;
        needed[f->word] |= 1U << f->bit;
        state |= f->state;
    }
    if (state) needed[BASIC_C] |= 1U << OSXSAVE_BIT; /* without which xgetbv is itself illegal */
    for (int w = 0; w < WORD_COUNT; w++) {
        if (!needed[w]) continue;
        LLVMValueRef last_leaf = query(c, "cpuid", (struct source){sources[w].leaf & EXTENDED_LEAVES, 0, EAX});
        require(c, LLVMIntUGE, last_leaf, sources[w].leaf);
        require_bits(c, query(c, "cpuid", sources[w]), needed[w]);
    }
    if (state) require_bits(c, query(c, "xgetbv", (struct source){0, 0, EAX}), state);
}

static LLVMValueRef relaxed(LLVMValueRef access) {
    llvm.SetOrdering(access, LLVMAtomicOrderingMonotonic);
    llvm.SetAlignment(access, 4);
    return access;
}

/* In a virtual machine CPUID takes microseconds, so a yes is remembered, in the object's only writable word. */
static void define_check(const target *t, LLVMModuleRef module, LLVMValueRef function) {
    LLVMContextRef context = llvm.GetModuleContext(module);
    checker c = {context, llvm.CreateBuilderInContext(context), llvm.Int32TypeInContext(context), function, NULL};
    LLVMValueRef known = llvm.AddGlobal(module, c.int32, "kiln.cpu_is_known");
    llvm.SetLinkage(known, LLVMInternalLinkage);
    llvm.SetInitializer(known, number(&c, 0));
    LLVMBasicBlockRef start = new_block(&c), ask = new_block(&c), accept = new_block(&c);
    c.refuse = new_block(&c);
    llvm.PositionBuilderAtEnd(c.builder, start);
    LLVMValueRef before = relaxed(llvm.BuildLoad2(c.builder, c.int32, known, ""));
    llvm.BuildCondBr(c.builder, llvm.BuildIsNull(c.builder, before, ""), ask, accept);
    llvm.PositionBuilderAtEnd(c.builder, ask);
    require_features(&c, t);
    relaxed(llvm.BuildStore(c.builder, number(&c, 1), known));
    llvm.BuildBr(c.builder, accept);
    llvm.PositionBuilderAtEnd(c.builder, accept);
    llvm.BuildRet(c.builder, number(&c, 1));
    llvm.PositionBuilderAtEnd(c.builder, c.refuse);
    llvm.BuildRet(c.builder, number(&c, 0));
    llvm.DisposeBuilder(c.builder);
}

void add_cpu_check(const target *t, LLVMModuleRef module) {
    LLVMValueRef check = llvm.GetNamedFunction(module, CPU_CHECK_SYMBOL);
    if (!check) return;
    define_check(t, module, check);
    for (LLVMValueRef f = llvm.GetFirstFunction(module); f; f = llvm.GetNextFunction(f)) {
        if (llvm.IsDeclaration(f) || llvm.GetLinkage(f) != LLVMExternalLinkage) continue;
        llvm.AddTargetDependentFunctionAttr(f, "target-cpu", "x86-64");
        llvm.AddTargetDependentFunctionAttr(f, "target-features", "+sse2");
    }
    llvm.SetLinkage(check, LLVMInternalLinkage);
}
