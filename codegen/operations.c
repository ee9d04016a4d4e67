/* Single instructions, from the loop IR to LLVM IR. */
#include "codegen/translator.h"
#include <assert.h>
#include <llvm/Config/llvm-config.h>
#include <string.h>

LLVMTypeRef llvm_type(const translator *t, kn_dtype dtype, int lanes) {
    LLVMContextRef c = t->context;
    if (dtype == LIR_VOID) return llvm.VoidTypeInContext(c);
    LLVMTypeRef element = dtype == LIR_POINTER ? llvm.PointerTypeInContext(c, 0)
                          : dtype == KN_F16    ? llvm.HalfTypeInContext(c)
                          : dtype == KN_F32    ? llvm.FloatTypeInContext(c)
                          : dtype == KN_F64
                              ? llvm.DoubleTypeInContext(c)
                              : llvm.IntTypeInContext(c, dtype == KN_BOOL ? 1 : (unsigned)dtype_bits(dtype));
    return lanes > 1 ? llvm.VectorType(element, (unsigned)lanes) : element;
}

static LLVMValueRef int32(const translator *t, int64_t value) {
    return llvm.ConstInt(llvm_type(t, KN_I32, 1), (uint64_t)value, true);
}
static LLVMValueRef operand(const translator *t, const lir_instruction *x, int i) { return t->values[x->operands[i]]; }
static kn_dtype operand_type(const translator *t, const lir_instruction *x, int i) {
    return lir_dtype(t->f, x->operands[i]);
}

LLVMValueRef intrinsic(const translator *t, const char *name, int type_count, LLVMTypeRef *types, int count,
                       LLVMValueRef *arguments) {
    LLVMValueRef function =
        llvm.GetIntrinsicDeclaration(t->module, llvm.LookupIntrinsicID(name, strlen(name)), types, (size_t)type_count);
    return llvm.BuildCall2(t->builder, llvm.GlobalGetValueType(function), function, arguments, (unsigned)count, "");
}

static LLVMValueRef lanewise_intrinsic(const translator *t, const lir_instruction *x, const char *name) {
    LLVMValueRef arguments[3] = {operand(t, x, 0), operand(t, x, 1), operand(t, x, 2)};
    return intrinsic(t, name, 1, (LLVMTypeRef[]){llvm.TypeOf(arguments[0])}, x->operands[1] ? 3 : 1, arguments);
}

/* value, value + step, ... in `count` lanes; after `period` lanes, all are `rest`. */
static LLVMValueRef counting(LLVMTypeRef type, int count, int period, int rest) {
    LLVMValueRef lanes[MOST_LANES];
    for (int i = 0; i < count; i++) lanes[i] = llvm.ConstInt(type, (uint64_t)(i < period ? i : rest), false);
    return llvm.ConstVector(lanes, (unsigned)count);
}

static LLVMValueRef splat(const translator *t, LLVMValueRef value, int lanes) {
    if (lanes == 1) return value;
    LLVMValueRef none = llvm.GetPoison(llvm.VectorType(llvm.TypeOf(value), (unsigned)lanes));
    return llvm.BuildShuffleVector(t->builder, llvm.BuildInsertElement(t->builder, none, value, int32(t, 0), ""), none,
                                   llvm.ConstNull(llvm_type(t, KN_I32, lanes)), "");
}

static LLVMValueRef constant(const translator *t, const lir_instruction *x) {
    LLVMTypeRef type = llvm_type(t, x->dtype, 1);
    if (x->dtype == LIR_POINTER) return llvm.ConstNull(type);
    return splat(t,
                 dtype_is_float(x->dtype) ? llvm.ConstReal(type, x->number.f)
                                          : llvm.ConstInt(type, x->number.u, dtype_is_signed(x->dtype)),
                 x->lanes);
}

static LLVMValueRef binary(const translator *t, const lir_instruction *x, LLVMOpcode real, LLVMOpcode is_signed,
                           LLVMOpcode other) {
    LLVMOpcode opcode = dtype_is_float(x->dtype) ? real : dtype_is_signed(x->dtype) ? is_signed : other;
    return llvm.BuildBinOp(t->builder, opcode, operand(t, x, 0), operand(t, x, 1), "");
}

static LLVMValueRef compare(const translator *t, const lir_instruction *x, LLVMRealPredicate real,
                            LLVMIntPredicate is_signed, LLVMIntPredicate other) {
    kn_dtype dtype = operand_type(t, x, 0);
    if (dtype_is_float(dtype)) return llvm.BuildFCmp(t->builder, real, operand(t, x, 0), operand(t, x, 1), "");
    return llvm.BuildICmp(t->builder, dtype_is_signed(dtype) ? is_signed : other, operand(t, x, 0), operand(t, x, 1),
                          "");
}

/* The same floats, which the back end does not look behind. It is no instruction. */
static LLVMValueRef fenced(const translator *t, LLVMValueRef value) {
    return intrinsic(t, "llvm.arithmetic.fence", 1, (LLVMTypeRef[]){llvm.TypeOf(value)}, 1, &value);
}

static bool is_nonzero_constant(const translator *t, lir_value v) {
    const lir_instruction *x = &t->f->code.items[v];
    return x->op == LIR_CONSTANT && x->number.f != 0;
}

/* Where a lane of both operands is known to be 0, as beyond a partial load, LLVM takes the quotient's lane for 0 too,
 * and drops the selection that should have replaced the NaN. */
static LLVMValueRef quotient(const translator *t, const lir_instruction *x) {
    if (!dtype_is_float(x->dtype) || x->lanes == 1 || t->source->target->gpu ||
        is_nonzero_constant(t, x->operands[0]) || is_nonzero_constant(t, x->operands[1]))
        return binary(t, x, LLVMFDiv, LLVMSDiv, LLVMUDiv);
    return llvm.BuildBinOp(t->builder, LLVMFDiv, operand(t, x, 0), fenced(t, operand(t, x, 1)), "");
}

/* For Helium, LLVM 19 to 22 merge a conversion with a product by a power of two, and may then encode a register's
 * number in place of the exponent. */
static LLVMValueRef convert(const translator *t, const lir_instruction *x) {
    kn_dtype from = operand_type(t, x, 0);
    LLVMValueRef value = operand(t, x, 0);
    LLVMTypeRef to = llvm_type(t, x->dtype, x->lanes);
    LLVMOpcode opcode = llvm.GetCastOpcode(value, dtype_is_signed(from), to, dtype_is_signed(x->dtype));
    bool is_helium =
        x->lanes > 1 && t->source->target->architecture == ARCH_ARM && t->source->target->is_microcontroller;
    if (is_helium && from == KN_F32) value = fenced(t, value);
    value = llvm.BuildCast(t->builder, opcode, value, to, "");
    return is_helium && x->dtype == KN_F32 ? fenced(t, value) : value;
}

static bool mixes_two_registers(const translator *t, const lir_instruction *x) {
    return x->op == LIR_SHUFFLE && x->operands[0] != x->operands[1] && x->lanes == lir_lanes(t->f, x->operands[0]) &&
           x->lanes == target_lanes(t->source->target, kn_dtype_size(x->dtype));
}

/* The x86 back end tries to merge each shuffle with all those behind it. In a transpose it finds nothing, and doubles
 * the time. A fence stops the search. */
static LLVMValueRef shuffled_operand(const translator *t, const lir_instruction *x, int i) {
    LLVMValueRef value = operand(t, x, i);
    bool is_chain = mixes_two_registers(t, x) && mixes_two_registers(t, &t->f->code.items[x->operands[i]]);
    if (!is_chain || t->source->target->architecture != ARCH_X86_64 || (x->dtype != KN_F32 && x->dtype != KN_F64))
        return value;
    return fenced(t, value);
}

static LLVMValueRef shuffle(const translator *t, const lir_instruction *x) {
    LLVMValueRef picks[MOST_LANES];
    for (int i = 0; i < x->lanes; i++) picks[i] = int32(t, t->f->lists.items[x->list_start + i]);
    if (x->lanes == 1)
        return llvm.BuildExtractElement(t->builder, operand(t, x, 0), int32(t, t->f->lists.items[x->list_start]), "");

    LLVMValueRef first = shuffled_operand(t, x, 0), second = shuffled_operand(t, x, 1);
    return llvm.BuildShuffleVector(t->builder, first, second, llvm.ConstVector(picks, (unsigned)x->lanes), "");
}

static LLVMValueRef lane_mask(const translator *t, const lir_instruction *x, int lanes) {
    if (!x->operands[1]) return llvm.ConstAllOnes(llvm_type(t, KN_BOOL, lanes));
    LLVMTypeRef word = llvm_type(t, KN_I32, 1);
    LLVMValueRef count = splat(t, llvm.BuildIntCast2(t->builder, operand(t, x, 1), word, true, ""), lanes);
    return llvm.BuildICmp(t->builder, LLVMIntSLT, counting(word, lanes, lanes, 0), count, "");
}

/* How many lanes a plain access moves, or 0 if it needs a mask. A short vector does where masks are slow or absent. */
static int plain_lanes(const translator *t, const lir_instruction *x, int lanes, kn_dtype dtype) {
    int64_t count;
    if (x->op == LIR_GATHER || x->op == LIR_SCATTER) return 0;
    if (!x->operands[1]) return lanes;
    if (!lir_is_integer(t->f, x->operands[1], &count)) return 0;
    const target *machine = t->source->target;
    bool has_masks = machine->has_avx512 || (machine->vector_bytes == 32 && kn_dtype_size(dtype) >= 4);
    return has_masks && count > 4 && (count & (count - 1)) ? 0 : (int)count;
}

static unsigned alignment_of(const translator *t, kn_dtype dtype) {
    return dtype == LIR_POINTER ? (unsigned)t->source->target->pointer_bytes : (unsigned)kn_dtype_size(dtype);
}

/* Calls llvm.masked.*. Its alignment is an operand after the pointer up to LLVM 21, and from 22 the pointer's
 * attribute. */
static LLVMValueRef masked(const translator *t, const char *name, LLVMValueRef stored, LLVMValueRef pointer,
                           LLVMValueRef mask, kn_dtype dtype) {
    const bool alignment_is_operand = LLVM_VERSION_MAJOR < 22;
    LLVMTypeRef type = llvm_type(t, dtype, (int)llvm.GetVectorSize(llvm.TypeOf(mask)));
    LLVMValueRef arguments[4];
    int count = 0;
    if (stored) arguments[count++] = stored;
    arguments[count++] = pointer;
    LLVMAttributeIndex pointer_position = (unsigned)count; /* they count from 1 */
    if (alignment_is_operand) arguments[count++] = int32(t, alignment_of(t, dtype));
    arguments[count++] = mask;
    if (!stored) arguments[count++] = llvm.ConstNull(type);

    LLVMValueRef call = intrinsic(t, name, 2, (LLVMTypeRef[]){type, llvm.TypeOf(pointer)}, count, arguments);
    if (alignment_is_operand) return call;
    unsigned align = llvm.GetEnumAttributeKindForName("align", strlen("align"));
    llvm.AddCallSiteAttribute(call, pointer_position,
                              llvm.CreateEnumAttribute(t->context, align, alignment_of(t, dtype)));
    return call;
}

static LLVMValueRef load(const translator *t, const lir_instruction *x) {
    LLVMValueRef pointer = operand(t, x, 0);
    LLVMTypeRef type = llvm_type(t, x->dtype, x->lanes);
    int lanes = plain_lanes(t, x, x->lanes, x->dtype);
    if (!lanes)
        return masked(t, x->op == LIR_GATHER ? "llvm.masked.gather" : "llvm.masked.load", NULL, pointer,
                      lane_mask(t, x, x->lanes), x->dtype);
    LLVMValueRef value = llvm.BuildLoad2(t->builder, llvm_type(t, x->dtype, lanes), pointer, "");
    llvm.SetAlignment(value, x->number.u ? (unsigned)x->number.u : alignment_of(t, x->dtype));
    if (lanes == x->lanes) return value;
    if (lanes == 1) return llvm.BuildInsertElement(t->builder, llvm.ConstNull(type), value, int32(t, 0), "");
    return llvm.BuildShuffleVector(t->builder, value, llvm.ConstNull(llvm.TypeOf(value)),
                                   counting(llvm_type(t, KN_I32, 1), x->lanes, lanes, lanes), "");
}

static LLVMValueRef store(const translator *t, const lir_instruction *x) {
    LLVMValueRef pointer = operand(t, x, 0), value = operand(t, x, 2);
    kn_dtype dtype = operand_type(t, x, 2);
    int all = lir_lanes(t->f, x->operands[2]), lanes = plain_lanes(t, x, all, dtype);
    if (!lanes)
        return masked(t, x->op == LIR_SCATTER ? "llvm.masked.scatter" : "llvm.masked.store", value, pointer,
                      lane_mask(t, x, all), dtype);
    if (lanes < all)
        value = lanes == 1 ? llvm.BuildExtractElement(t->builder, value, int32(t, 0), "")
                           : llvm.BuildShuffleVector(t->builder, value, value,
                                                     counting(llvm_type(t, KN_I32, 1), lanes, lanes, 0), "");
    LLVMValueRef instruction = llvm.BuildStore(t->builder, value, pointer);
    llvm.SetAlignment(instruction, x->number.u ? (unsigned)x->number.u : alignment_of(t, dtype));
    return instruction;
}

/* Without AVX-512, LLVM's quick selector blends two floats as whole vectors, and may then read one straight from
 * memory, with the bytes behind it. It has no such way for integers. */
static LLVMValueRef selection(const translator *t, const lir_instruction *x) {
    const target *machine = t->source->target;
    LLVMValueRef yes = operand(t, x, 1), no = operand(t, x, 2);
    bool is_lone_float = x->lanes == 1 && (x->dtype == KN_F32 || x->dtype == KN_F64);
    if (!is_lone_float || machine->architecture != ARCH_X86_64 || machine->has_avx512)
        return llvm.BuildSelect(t->builder, operand(t, x, 0), yes, no, "");

    LLVMTypeRef bits = llvm_type(t, x->dtype == KN_F32 ? KN_U32 : KN_U64, 1);
    yes = llvm.BuildBitCast(t->builder, yes, bits, "");
    no = llvm.BuildBitCast(t->builder, no, bits, "");
    LLVMValueRef chosen = llvm.BuildSelect(t->builder, operand(t, x, 0), yes, no, "");
    return llvm.BuildBitCast(t->builder, chosen, llvm_type(t, x->dtype, 1), "");
}

/* x86 moves MXCSR through memory, which is what the first operand is for. */
static LLVMValueRef float_mode(const translator *t, const lir_instruction *x) {
    architecture machine = t->source->target->architecture;
    LLVMValueRef spare = operand(t, x, 0), mode;
    LLVMTypeRef word = llvm_type(t, machine == ARCH_AARCH64 ? KN_U64 : KN_U32, 1);
    if (x->op == LIR_SET_FLOAT_MODE) {
        mode = llvm.BuildTruncOrBitCast(t->builder, operand(t, x, 1), word, "");
        if (machine != ARCH_X86_64)
            return intrinsic(t, machine == ARCH_ARM ? "llvm.arm.set.fpscr" : "llvm.aarch64.set.fpcr", 0, NULL, 1,
                             &mode);
        llvm.BuildStore(t->builder, mode, spare);
        return intrinsic(t, "llvm.x86.sse.ldmxcsr", 0, NULL, 1, &spare);
    }
    if (machine == ARCH_X86_64) {
        intrinsic(t, "llvm.x86.sse.stmxcsr", 0, NULL, 1, &spare);
        mode = llvm.BuildLoad2(t->builder, word, spare, "");
    } else {
        mode = intrinsic(t, machine == ARCH_ARM ? "llvm.arm.get.fpscr" : "llvm.aarch64.get.fpcr", 0, NULL, 0, NULL);
    }
    return llvm.BuildZExtOrBitCast(t->builder, mode, llvm_type(t, KN_U64, 1), "");
}

LLVMValueRef translate_operation(const translator *t, const lir_instruction *x) {
    LLVMBuilderRef b = t->builder;
    LLVMValueRef first = operand(t, x, 0), second = operand(t, x, 1);
    switch (x->op) {
    case LIR_CONSTANT: return constant(t, x);
    case LIR_NEG: return llvm.BuildFNeg(b, first, "");
    case LIR_ABS: return lanewise_intrinsic(t, x, "llvm.fabs");
    case LIR_SQRT: return lanewise_intrinsic(t, x, "llvm.sqrt");
    case LIR_FLOOR: return lanewise_intrinsic(t, x, "llvm.floor");
    case LIR_CEIL: return lanewise_intrinsic(t, x, "llvm.ceil");
    case LIR_ROUND: /* on 32-bit ARM, LLVM 19 would call libm for roundeven */
        return lanewise_intrinsic(t, x, t->source->target->architecture == ARCH_ARM ? "llvm.rint" : "llvm.roundeven");
    case LIR_TRUNC: return lanewise_intrinsic(t, x, "llvm.trunc");
    case LIR_FMA: return lanewise_intrinsic(t, x, "llvm.fma");
    case LIR_DOT: return translate_dot(t, x);
    case LIR_ADD: return binary(t, x, LLVMFAdd, LLVMAdd, LLVMAdd);
    case LIR_SUB: return binary(t, x, LLVMFSub, LLVMSub, LLVMSub);
    case LIR_MUL: return binary(t, x, LLVMFMul, LLVMMul, LLVMMul);
    case LIR_DIV: return quotient(t, x);
    case LIR_REM: return binary(t, x, LLVMFRem, LLVMSRem, LLVMURem);
    case LIR_SHR: return binary(t, x, LLVMAShr, LLVMAShr, LLVMLShr);
    case LIR_SHL: return llvm.BuildShl(b, first, second, "");
    case LIR_AND: return llvm.BuildAnd(b, first, second, "");
    case LIR_OR: return llvm.BuildOr(b, first, second, "");
    case LIR_XOR: return llvm.BuildXor(b, first, second, "");
    case LIR_EQ: return compare(t, x, LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ);
    case LIR_NE: return compare(t, x, LLVMRealUNE, LLVMIntNE, LLVMIntNE);
    case LIR_LT: return compare(t, x, LLVMRealOLT, LLVMIntSLT, LLVMIntULT);
    case LIR_LE: return compare(t, x, LLVMRealOLE, LLVMIntSLE, LLVMIntULE);
    case LIR_SELECT: return selection(t, x);
    case LIR_CONVERT: return convert(t, x);
    case LIR_BITCAST: return llvm.BuildBitCast(b, first, llvm_type(t, x->dtype, x->lanes), "");
    case LIR_SPLAT: return splat(t, first, x->lanes);
    case LIR_RAMP: return counting(llvm_type(t, x->dtype, 1), x->lanes, x->lanes, 0);
    case LIR_SHUFFLE: return shuffle(t, x);
    case LIR_PERMUTE:
        return intrinsic(t, "llvm.x86.avx512.vpermi2var.d.512", 0, NULL, 3,
                         (LLVMValueRef[]){first, operand(t, x, 2), second});
    case LIR_ANY: return lanewise_intrinsic(t, x, "llvm.vector.reduce.or");
    case LIR_OFFSET:
        return llvm.BuildGEP2(b, llvm.ArrayType2(llvm_type(t, KN_U8, 1), x->number.u), first, &second, 1, "");
    case LIR_LOAD:
    case LIR_GATHER: return load(t, x);
    case LIR_STORE:
    case LIR_SCATTER: return store(t, x);
    case LIR_PREFETCH:
        return intrinsic(t, "llvm.prefetch", 1, (LLVMTypeRef[]){llvm.TypeOf(first)}, 4,
                         (LLVMValueRef[]){first, int32(t, 0), int32(t, x->number.i), int32(t, 1)});
    case LIR_FLOAT_MODE:
    case LIR_SET_FLOAT_MODE: return float_mode(t, x);
    case LIR_GET: return llvm.BuildLoad2(b, llvm_type(t, x->dtype, x->lanes), first, "");
    case LIR_SET: return llvm.BuildStore(b, second, first);
    default: assert(!"the instruction is part of a function's structure"); return NULL;
    }
}
