/* The loop IR: functions of typed scalar and vector instructions in structured control flow. Every instruction is one
 * that a machine has; what the tensor ops mean beyond that has been spelled out. It holds no host pointers. */
#pragma once
#include "ir/target.h"
#include "runtime/memory.h"
#include "runtime/text.h"

#define LIR_POINTER ((kn_dtype)DTYPE_COUNT)
#define LIR_VOID ((kn_dtype)(DTYPE_COUNT + 1))

// clang-format off
#define LIR_OPS(X) \
    X(CONSTANT, "constant") /* `number` holds a scalar, the same in every lane */ \
    X(PARAMETER, "parameter") \
    X(NEG, "neg") X(ABS, "abs") X(SQRT, "sqrt") /* floats only */ \
    X(FLOOR, "floor") X(CEIL, "ceil") X(ROUND, "round") X(TRUNC, "trunc") /* if the target has them */ \
    X(ADD, "add") X(SUB, "sub") X(MUL, "mul") X(FMA, "fma") \
    X(DIV, "div") X(REM, "rem") /* for integers, only where the quotient exists; REM only for integers */ \
    X(DOT, "dot") /* sums, plus the products of two vectors of words; `number` is a dot_kind that the target has */ \
    X(AND, "and") X(OR, "or") X(XOR, "xor") X(SHL, "shl") X(SHR, "shr") /* by less than the width */ \
    X(EQ, "eq") X(NE, "ne") X(LT, "lt") X(LE, "le") X(SELECT, "select") \
    X(CONVERT, "convert") /* a float to an integer only within range; f16 if the target has it */ \
    X(BITCAST, "bitcast") \
    X(SPLAT, "splat") X(RAMP, "ramp") /* 0, 1, 2, ... */ \
    X(SHUFFLE, "shuffle") /* the listed lanes of two vectors laid end to end; one lane gives a scalar */ \
    X(PERMUTE, "permute") /* the same for 16 i32s, by the low bits of a third vector; with AVX-512 only */ \
    X(ANY, "any") \
    X(OFFSET, "offset") /* pointer + index * `number` bytes */ \
    X(LOAD, "load") /* pointer, how many lanes (none: all); the other lanes are 0 and touch no memory */ \
    X(STORE, "store") /* pointer, how many lanes, value */ \
    /* if not 0, the `number` of those two is the alignment, which is else that of an element */ \
    X(GATHER, "gather") X(SCATTER, "scatter") /* the same, from a vector of pointers */ \
    X(PREFETCH, "prefetch") /* `number` is LLVM's locality, from 0 to 3 */ \
    X(FLOAT_MODE, "float_mode") X(SET_FLOAT_MODE, "set_float_mode") /* a u64 control register; given 8 spare bytes */ \
    X(STACK, "stack") /* `number` bytes for the length of the call */ \
    X(DATA, "data") /* the module's read-only data, from byte `number` */ \
    X(ADDRESS, "address") /* of function `number` */ \
    X(SYMBOL, "symbol") /* the address of the module's outside symbol `number`, which is data */ \
    X(THREAD, "thread") X(BLOCK, "block") /* on a GPU: i32 numbers; a function with the first is a kernel */ \
    X(SHARED, "shared") /* the block's shared memory, from byte `number` */ \
    X(BARRIER, "barrier") /* for all threads of the block */ \
    X(EXCHANGE, "exchange") /* an i32, from the thread of the warp whose number differs in the bits of `number` */ \
    X(VARIABLE, "variable") X(GET, "get") X(SET, "set") \
    X(FOR, "for") /* its value goes from a start to below an end, in steps of `number`; a third operand says it runs */ \
    X(LOOP, "loop") X(WHILE, "while") /* leaves the innermost LOOP unless true */ \
    X(IF, "if") X(ELSE, "else") X(END, "end") /* an IF's `number` is 1 if it is rarely true */ \
    X(CALL, "call") /* the pointer operand, with the listed arguments */ \
    X(CALL_SYMBOL, "call_symbol") /* the module's outside symbol `number` */ \
    X(RETURN, "return")
// clang-format on

#define LIR_ENUMERATOR(id, name) LIR_##id,
typedef enum lir_op { LIR_OPS(LIR_ENUMERATOR) } lir_op;

/* It tells a reader of the printed IR what a FOR is for, and changes no code. */
typedef enum lir_loop_kind { LIR_PARALLEL, LIR_REDUCTION, LIR_VECTOR, LIR_SERIAL } lir_loop_kind;

typedef int lir_value; /* the position of an instruction; 0 is none */

typedef struct lir_instruction {
    lir_op op;
    kn_dtype dtype; /* KN_BOOL is a bit for each lane, and is never in memory */
    int lanes;
    lir_value operands[3];
    int list_start, list_count; /* a shuffle's lanes or a call's arguments; for a FOR, the first is its kind */
    scalar number;
} lir_instruction;

typedef struct lir_module lir_module;

typedef struct lir_function {
    lir_module *module;
    arena *arena;
    const char *name; /* NULL for one that is private to the module */
    kn_dtype returns;
    kn_dtype index_type; /* the target's, unless the function has chosen a narrower one before its first index */
    int parameter_count; /* instructions 1 to this */
    int read_only_count; /* so many of the last parameters point to memory that does not change during the call */
    LIST(lir_instruction) code;
    LIST(int) lists;
    LIST(bool) open; /* while building: whether each open construct needs an END */
    uint64_t hash;
} lir_function;

struct lir_module {
    arena *arena, *temporary; /* both have a trap set */
    const target *target;
    LIST(lir_function *) functions;
    LIST(const char *) symbols;
    LIST(struct lir_datum {
        const void *bytes;
        int64_t offset;
        int64_t size;
    }) data;
    int64_t data_bytes;
    /* For an export: the CPUs that it has code for, the best last. A function is for the target of its own module. */
    LIST(const target *) variants;
    bool merges_data;       /* equal data are kept once */
    const lir_module *twin; /* a variant that lacks only dot instructions, and whose other functions serve this one */
};

/* Gives `m` the functions, symbols and data of `earlier`, which has to outlive it. */
void lir_inherit(lir_module *m, const lir_module *earlier);
bool lir_has_op(const lir_function *f, lir_op op);

/* A function is built in `a`. Finishing it copies it to the module and returns its number: that of an identical one,
 * if there is any. */
lir_function *lir_begin(lir_module *m, arena *a, const char *name, kn_dtype returns, int count,
                        const kn_dtype *parameters);
int lir_finish(lir_function *f);
/* Returns the offset. The bytes are not copied. */
int64_t lir_add_data(lir_module *m, const void *bytes, int64_t size, int64_t alignment);

static inline kn_dtype lir_dtype(const lir_function *f, lir_value v) { return f->code.items[v].dtype; }
static inline int lir_lanes(const lir_function *f, lir_value v) { return f->code.items[v].lanes; }
static inline kn_dtype lir_index_type(const lir_function *f) { return f->index_type; }
/* Whether lir_multiply_add rounds once for the type of x. */
static inline bool lir_is_fused(const lir_function *f, lir_value x) {
    const target *t = f->module->target;
    return t->has_fma && (lir_dtype(f, x) == KN_F32 || (lir_dtype(f, x) == KN_F64 && t->has_f64));
}
/* Whether v is an integer constant, and which. */
bool lir_is_integer(const lir_function *f, lir_value v, int64_t *value);

lir_value lir_emit(lir_function *f, lir_instruction instruction);
lir_value lir_constant(lir_function *f, kn_dtype dtype, scalar value);
lir_value lir_number(lir_function *f, kn_dtype dtype, double value);
lir_value lir_index(lir_function *f, int64_t value);

/* Scalar operands are spread to the lanes of the others. Index arithmetic on constants is folded. */
lir_value lir_unary(lir_function *f, lir_op op, lir_value x);
lir_value lir_binary(lir_function *f, lir_op op, lir_value a, lir_value b);
lir_value lir_with(lir_function *f, lir_op op, lir_value a, double b);
lir_value lir_with_bits(lir_function *f, lir_op op, lir_value a, int64_t b); /* for integers: exact */
/* Of an index that is not negative, which takes fewer instructions. */
lir_value lir_quotient(lir_function *f, lir_value index, int64_t divisor);
lir_value lir_remainder(lir_function *f, lir_value index, int64_t divisor);
lir_value lir_select(lir_function *f, lir_value condition, lir_value yes, lir_value no);
lir_value lir_min(lir_function *f, lir_value a, lir_value b);                       /* a < b ? a : b */
lir_value lir_max(lir_function *f, lir_value a, lir_value b);                       /* b < a ? a : b */
lir_value lir_multiply_add(lir_function *f, lir_value a, lir_value b, lir_value c); /* fused if the target can */
lir_value lir_convert(lir_function *f, lir_value x, kn_dtype dtype);
lir_value lir_bitcast(lir_function *f, lir_value x, kn_dtype dtype);
/* The same bits, as more or fewer lanes. */
lir_value lir_regroup(lir_function *f, lir_value x, kn_dtype dtype);
lir_value lir_splat(lir_function *f, lir_value x, int lanes);
lir_value lir_ramp(lir_function *f, kn_dtype dtype, int lanes);
lir_value lir_shuffle(lir_function *f, lir_value a, lir_value b, int lanes, const int *picks);
lir_value lir_pick(lir_function *f, lir_value x, int first, int step, int lanes);
lir_value lir_any(lir_function *f, lir_value flags);

/* A vector of indices gives a vector of pointers, which lir_load gathers from and lir_store scatters to. */
lir_value lir_offset(lir_function *f, lir_value pointer, lir_value index, kn_dtype element);
lir_value lir_at(lir_function *f, lir_value pointer, int64_t index, kn_dtype element);
lir_value lir_load(lir_function *f, lir_value pointer, kn_dtype dtype, int lanes, lir_value active);
/* The four bytes at an address that is only aligned for `element`, as an i32. */
lir_value lir_load_word(lir_function *f, lir_value pointer, kn_dtype element);
void lir_store(lir_function *f, lir_value pointer, lir_value value, lir_value active);
/* Says of the load or the store that was just emitted that its address is a multiple of so many bytes. */
void lir_align_last(lir_function *f, int64_t bytes);
void lir_prefetch(lir_function *f, lir_value pointer); /* into L2; any address will do */
lir_value lir_pointer(lir_function *f, lir_op stack_data_or_address, int64_t number);
lir_value lir_symbol(lir_function *f, const char *symbol);

lir_value lir_variable(lir_function *f, lir_value initial);
lir_value lir_get(lir_function *f, lir_value variable);
void lir_set(lir_function *f, lir_value variable, lir_value value);

/* Each of the first five is closed by lir_end. A FOR of one known step is no loop at all. */
lir_value lir_for(lir_function *f, lir_loop_kind kind, lir_value start, lir_value end, int64_t step);
/* For an end that is known to lie beyond the start. It has no test at the top, which is much less for LLVM to do. */
lir_value lir_for_some(lir_function *f, lir_loop_kind kind, lir_value start, lir_value end, int64_t step);
void lir_loop(lir_function *f);
void lir_if(lir_function *f, lir_value condition);
void lir_rarely_if(lir_function *f, lir_value condition);
void lir_while(lir_function *f, lir_value condition);
void lir_else(lir_function *f);
void lir_end(lir_function *f);

lir_value lir_call(lir_function *f, lir_value callee, kn_dtype returns, int count, const lir_value *arguments);
lir_value lir_call_symbol(lir_function *f, const char *symbol, kn_dtype returns, int count, const lir_value *arguments);
void lir_return(lir_function *f, lir_value value);

void lir_print(text *out, const lir_module *m);
