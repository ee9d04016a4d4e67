/* Lets an exported x86 object ask CPUID before it runs an instruction that the CPU may lack. */
#include "codegen/llvm.h"
#include "codegen/targets/x86.h"
#include <string.h>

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
static LLVMValueRef query(const checker *c, const char *instruction, cpuid_source from) {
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
    x86_bits needed = x86_bits_needed(t);
    for (int w = 0; w < CPUID_WORDS; w++) {
        if (!needed.words[w]) continue;
        cpuid_source from = cpuid_sources[w];
        require(c, LLVMIntUGE, query(c, "cpuid", (cpuid_source){from.leaf & EXTENDED_LEAVES, 0, EAX}), from.leaf);
        require_bits(c, query(c, "cpuid", from), needed.words[w]);
    }
    if (needed.state) require_bits(c, query(c, "xgetbv", (cpuid_source){0, 0, EAX}), needed.state);
}

static LLVMValueRef relaxed(LLVMValueRef access) {
    llvm.SetOrdering(access, LLVMAtomicOrderingMonotonic);
    llvm.SetAlignment(access, 4);
    return access;
}

/* In a virtual machine CPUID takes microseconds, so a yes is remembered, in the object's only writable word. */
static void define_check(const lir_module *m, LLVMModuleRef module, LLVMValueRef function) {
    LLVMContextRef context = llvm.GetModuleContext(module);
    checker c = {context, llvm.CreateBuilderInContext(context), llvm.Int32TypeInContext(context), function, NULL};
    LLVMValueRef known = llvm.AddGlobal(module, c.int32, "kiln.cpu_is_known");
    llvm.SetLinkage(known, LLVMInternalLinkage);
    llvm.SetInitializer(known, number(&c, 0));

    LLVMBasicBlockRef start = new_block(&c), ask = new_block(&c), remembered = new_block(&c);
    llvm.PositionBuilderAtEnd(c.builder, start);
    LLVMValueRef before = relaxed(llvm.BuildLoad2(c.builder, c.int32, known, ""));
    llvm.BuildCondBr(c.builder, llvm.BuildIsNull(c.builder, before, ""), ask, remembered);
    llvm.PositionBuilderAtEnd(c.builder, remembered);
    llvm.BuildRet(c.builder, before);

    llvm.PositionBuilderAtEnd(c.builder, ask);
    for (int variant = m->variants.count; variant > 0; variant--) {
        c.refuse = new_block(&c);
        require_features(&c, m->variants.items[variant - 1]);
        relaxed(llvm.BuildStore(c.builder, number(&c, (uint32_t)variant), known));
        llvm.BuildRet(c.builder, number(&c, (uint32_t)variant));
        llvm.PositionBuilderAtEnd(c.builder, c.refuse);
    }
    llvm.BuildRet(c.builder, number(&c, 0));
    llvm.DisposeBuilder(c.builder);
}

void compile_for(LLVMValueRef function, const char *cpu, const char *features) {
    llvm.AddTargetDependentFunctionAttr(function, "target-cpu", cpu);
    llvm.AddTargetDependentFunctionAttr(function, "target-features", features);
}

void add_cpu_check(const lir_module *m, LLVMModuleRef module) {
    LLVMValueRef check = llvm.GetNamedFunction(module, CPU_CHECK_SYMBOL);
    if (!check) return;
    define_check(m, module, check);
    for (LLVMValueRef f = llvm.GetFirstFunction(module); f; f = llvm.GetNextFunction(f))
        if (!llvm.IsDeclaration(f) && llvm.GetLinkage(f) == LLVMExternalLinkage) compile_for(f, "x86-64", "+sse2");
    llvm.SetLinkage(check, LLVMInternalLinkage);
}
