/* Functions, control flow and data, from the loop IR to LLVM IR. */
#include "codegen/translator.h"
#include "runtime/cuda/image.h"
#include <stdio.h>
#include <string.h>

/* An open FOR, LOOP or IF. */
typedef struct construct {
    const lir_instruction *opener;
    LLVMBasicBlockRef top, exit; /* for an IF, `top` is the else branch until that has begun */
    LLVMValueRef counter;
} construct;

static void add_attribute(const translator *t, LLVMValueRef function, const char *name, const char *value) {
    unsigned length = (unsigned)strlen(name);
    llvm.AddAttributeAtIndex(
        function, LLVMAttributeFunctionIndex,
        value ? llvm.CreateStringAttribute(t->context, name, length, value, (unsigned)strlen(value))
              : llvm.CreateEnumAttribute(t->context, llvm.GetEnumAttributeKindForName(name, length), 0));
}

static LLVMValueRef declare_function(const translator *t, int number) {
    const lir_function *f = t->source->functions.items[number];
    char private_name[32];
    snprintf(private_name, sizeof private_name, "%s%d", t->source->target->gpu ? KN_CUDA_KERNEL_PREFIX : PRIVATE_PREFIX,
             number);
    const char *name = f->name ? f->name : private_name;
    LLVMValueRef function = llvm.GetNamedFunction(t->module, name);
    if (function) return function;
    LLVMTypeRef parameters[MOST_ARGUMENTS];
    for (int i = 0; i < f->parameter_count; i++) parameters[i] = llvm_type(t, lir_dtype(f, i + 1), 1);
    function = llvm.AddFunction(
        t->module, name,
        llvm.FunctionType(llvm_type(t, f->returns, 1), parameters, (unsigned)f->parameter_count, false));
    if (!f->name && !t->parts) llvm.SetLinkage(function, LLVMInternalLinkage);
    add_attribute(t, function, "nounwind", NULL);
    add_attribute(t, function, "no-builtins", "");
    add_attribute(t, function, "min-legal-vector-width", "512");
    if (t->source->target->gpu && lir_has_op(f, LIR_THREAD)) declare_kernel(t, f, function);
    return function;
}

static LLVMValueRef declare_datum(const translator *t, const char *symbol) {
    LLVMValueRef known = llvm.GetNamedGlobal(t->module, symbol);
    return known ? known : llvm.AddGlobal(t->module, llvm_type(t, LIR_POINTER, 1), symbol);
}

static LLVMValueRef call(const translator *t, const lir_instruction *x) {
    LLVMValueRef arguments[MOST_ARGUMENTS], callee = t->values[x->operands[0]];
    LLVMTypeRef types[MOST_ARGUMENTS];
    for (int i = 0; i < x->list_count; i++)
        types[i] = llvm.TypeOf(arguments[i] = t->values[t->f->lists.items[x->list_start + i]]);
    LLVMTypeRef type = llvm.FunctionType(llvm_type(t, x->dtype, 1), types, (unsigned)x->list_count, false);
    if (x->op == LIR_CALL_SYMBOL) {
        const char *symbol = t->source->symbols.items[x->number.i];
        callee = llvm.GetNamedFunction(t->module, symbol);
        if (!callee) callee = llvm.AddFunction(t->module, symbol, type);
    }
    return llvm.BuildCall2(t->builder, type, callee, arguments, (unsigned)x->list_count, "");
}

static LLVMBasicBlockRef new_block(const translator *t) {
    return llvm.AppendBasicBlockInContext(t->context, llvm.GetBasicBlockParent(llvm.GetInsertBlock(t->builder)), "");
}

static void continue_in(const translator *t, LLVMBasicBlockRef block) {
    llvm.MoveBasicBlockAfter(block, llvm.GetInsertBlock(t->builder));
    llvm.PositionBuilderAtEnd(t->builder, block);
}

static void branch(const translator *t, LLVMValueRef condition, LLVMBasicBlockRef yes, LLVMBasicBlockRef no) {
    llvm.BuildCondBr(t->builder, condition, yes, no);
    continue_in(t, yes);
}

/* Keeps spills and jumps on the side of the branch that is not usually taken. */
static void mark_rarely_true(const translator *t, LLVMValueRef jump) {
    LLVMTypeRef word = llvm_type(t, KN_I32, 1);
    LLVMMetadataRef weights[] = {llvm.MDStringInContext2(t->context, "branch_weights", strlen("branch_weights")),
                                 llvm.ValueAsMetadata(llvm.ConstInt(word, 1, false)),
                                 llvm.ValueAsMetadata(llvm.ConstInt(word, 2000, false))};
    llvm.SetMetadata(jump, llvm.GetMDKindIDInContext(t->context, "prof", strlen("prof")),
                     llvm.MetadataAsValue(t->context, llvm.MDNodeInContext2(t->context, weights, COUNT_OF(weights))));
}

/* A loop tests at its bottom, behind one test at the top. */
static construct open_construct(const translator *t, const lir_instruction *x) {
    construct c = {x, new_block(t), new_block(t), NULL};
    LLVMValueRef first = t->values[x->operands[0]];
    LLVMBasicBlockRef before = llvm.GetInsertBlock(t->builder);
    if (x->op == LIR_IF) {
        branch(t, first, new_block(t), c.top);
        if (x->number.i) mark_rarely_true(t, llvm.GetBasicBlockTerminator(before));
    } else if (x->op == LIR_LOOP) {
        llvm.BuildBr(t->builder, c.top);
        continue_in(t, c.top);
    } else {
        LLVMValueRef runs = x->operands[2]
                                ? t->values[x->operands[2]]
                                : llvm.BuildICmp(t->builder, LLVMIntSLT, first, t->values[x->operands[1]], "");
        branch(t, runs, c.top, c.exit);
        c.counter = llvm.BuildPhi(t->builder, llvm.TypeOf(first), "");
        llvm.AddIncoming(c.counter, &first, &before, 1);
    }
    return c;
}

static void begin_else(const translator *t, construct *c) {
    llvm.BuildBr(t->builder, c->exit);
    continue_in(t, c->top);
    c->top = NULL;
}

static void close_construct(const translator *t, construct *c) {
    if (c->opener->op == LIR_IF && c->top) begin_else(t, c);
    if (c->opener->op == LIR_FOR) {
        LLVMBasicBlockRef bottom = llvm.GetInsertBlock(t->builder);
        LLVMValueRef next = llvm.BuildNSWAdd(t->builder, c->counter,
                                             llvm.ConstInt(llvm.TypeOf(c->counter), c->opener->number.u, true), "");
        llvm.AddIncoming(c->counter, &next, &bottom, 1);
        llvm.BuildCondBr(t->builder,
                         llvm.BuildICmp(t->builder, LLVMIntSLT, next, t->values[c->opener->operands[1]], ""), c->top,
                         c->exit);
    } else {
        llvm.BuildBr(t->builder, c->top ? c->top : c->exit);
    }
    continue_in(t, c->exit);
}

static LLVMValueRef translate_instruction(const translator *t, const lir_instruction *x, construct *open, int *depth) {
    LLVMValueRef first = t->values[x->operands[0]];
    switch (x->op) {
    case LIR_DATA:
        return llvm.ConstGEP2(llvm_type(t, KN_U8, 1), t->data,
                              (LLVMValueRef[]){llvm.ConstInt(llvm_type(t, KN_I64, 1), x->number.u, false)}, 1);
    case LIR_ADDRESS: return declare_function(t, (int)x->number.i);
    case LIR_SYMBOL: return declare_datum(t, t->source->symbols.items[x->number.i]);
    case LIR_THREAD:
    case LIR_BLOCK:
    case LIR_SHARED:
    case LIR_BARRIER:
    case LIR_EXCHANGE: return translate_for_gpu(t, x);
    case LIR_CALL:
    case LIR_CALL_SYMBOL: return call(t, x);
    case LIR_FOR:
    case LIR_LOOP:
    case LIR_IF: return (open[(*depth)++] = open_construct(t, x)).counter;
    case LIR_ELSE: begin_else(t, &open[*depth - 1]); return NULL;
    case LIR_END: close_construct(t, &open[--*depth]); return NULL;
    case LIR_WHILE: {
        int loop = *depth - 1;
        while (open[loop].opener->op != LIR_LOOP) loop--;
        branch(t, first, new_block(t), open[loop].exit);
        return NULL;
    }
    case LIR_RETURN:
        llvm.BuildRet(t->builder, first);
        continue_in(t, new_block(t));
        return NULL;
    default: return translate_operation(t, x);
    }
}

/* Parameters and stack slots, which go first so that LLVM turns the slots into registers. */
static LLVMValueRef translate_ahead(const translator *t, LLVMValueRef function, const lir_instruction *x) {
    if (x->op == LIR_PARAMETER) return llvm.GetParam(function, (unsigned)x->number.i);
    if (x->op == LIR_VARIABLE) return llvm.BuildAlloca(t->builder, llvm_type(t, x->dtype, x->lanes), "");
    if (x->op != LIR_STACK) return NULL;
    LLVMValueRef slot = llvm.BuildAlloca(t->builder, llvm.ArrayType2(llvm_type(t, KN_U8, 1), x->number.u), "");
    llvm.SetAlignment(slot, 8);
    return slot;
}

static bool translate_function(translator *t, const lir_module *m, int number) {
    const lir_function *f = t->f = m->functions.items[number];
    t->source = m->variants.count > 1 ? f->module : m;
    LLVMValueRef function = declare_function(t, number);
    if (t->source != m) compile_for(function, t->source->target->cpu, t->source->target->features);

    construct *open = memory_zeroed((size_t)f->code.count * sizeof *open);
    t->values = (LLVMValueRef *)memory_zeroed((size_t)f->code.count * sizeof(LLVMValueRef));
    bool ok = open && t->values;
    llvm.PositionBuilderAtEnd(t->builder, llvm.AppendBasicBlockInContext(t->context, function, ""));
    for (int v = 1; ok && v < f->code.count; v++) t->values[v] = translate_ahead(t, function, &f->code.items[v]);
    for (int v = 1, depth = 0; ok && v < f->code.count; v++)
        if (!t->values[v]) t->values[v] = translate_instruction(t, &f->code.items[v], open, &depth);
    if (f->returns == LIR_VOID)
        llvm.BuildRetVoid(t->builder);
    else
        llvm.BuildUnreachable(t->builder);
    kn_free(open);
    kn_free((void *)t->values);
    return ok;
}

static bool translate_data(translator *t) {
    size_t size = (size_t)max64(t->source->data_bytes, 1);
    t->data = llvm.AddGlobal(t->module, llvm.ArrayType2(llvm_type(t, KN_U8, 1), size), PRIVATE_PREFIX "data");
    llvm.SetGlobalConstant(t->data, true);
    llvm.SetAlignment(t->data, BUFFER_ALIGNMENT);
    if (!t->parts) llvm.SetLinkage(t->data, LLVMInternalLinkage);
    char *bytes = t->part ? NULL : memory_zeroed(size);
    if (!bytes) return t->part != 0;
    EACH (datum, t->source->data)
        if (datum.size) memcpy(bytes + datum.offset, datum.bytes, (size_t)datum.size);
    llvm.SetInitializer(t->data, llvm.ConstStringInContext2(t->context, bytes, size, true));
    kn_free(bytes);
    return true;
}

bool translate_module(const lir_module *m, const int *parts, int part, LLVMModuleRef into) {
    translator t = {.source = m, .parts = parts, .part = part, .context = llvm.GetModuleContext(into), .module = into};
    t.builder = llvm.CreateBuilderInContext(t.context);
    bool ok = translate_data(&t);
    for (int i = 0; ok && i < m->functions.count; i++)
        if (!parts || parts[i] == part) ok = translate_function(&t, m, i);
    llvm.DisposeBuilder(t.builder);
    return ok;
}
