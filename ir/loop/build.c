/* Appends instructions to a function, spreading scalars over lanes and folding index arithmetic on the way. */
#include "ir/loop/loop.h"
#include <assert.h>
#include <string.h>

lir_value lir_emit(lir_function *f, lir_instruction instruction) {
    if (!instruction.lanes) instruction.lanes = 1;
    LIST_PUSH(f->arena, f->code, instruction);
    return f->code.count - 1;
}

static lir_value emit_listed(lir_function *f, lir_instruction instruction, int count, const int *list) {
    instruction.list_start = f->lists.count;
    instruction.list_count = count;
    for (int i = 0; i < count; i++) LIST_PUSH(f->arena, f->lists, list[i]);
    return lir_emit(f, instruction);
}

static void statement(lir_function *f, lir_op op, lir_value a, lir_value b, lir_value c) {
    lir_emit(f, (lir_instruction){.op = op, .dtype = LIR_VOID, .operands = {a, b, c}});
}

lir_function *lir_begin(lir_module *m, arena *a, const char *name, kn_dtype returns, int count,
                        const kn_dtype *parameters) {
    lir_function *f = ARENA_NEW(a, lir_function, 1);
    *f = (lir_function){.module = m, .arena = a, .name = name, .returns = returns, .parameter_count = count};
    f->index_type = target_index_type(m->target);
    statement(f, LIR_CONSTANT, 0, 0, 0);
    for (int i = 0; i < count; i++)
        lir_emit(f, (lir_instruction){.op = LIR_PARAMETER, .dtype = parameters[i], .number.i = i});
    return f;
}

void lir_inherit(lir_module *m, const lir_module *earlier) {
    m->functions = earlier->functions;
    m->symbols = earlier->symbols;
    m->data = earlier->data;
    m->data_bytes = earlier->data_bytes;
}

bool lir_has_op(const lir_function *f, lir_op op) {
    EACH (x, f->code)
        if (x.op == op) return true;
    return false;
}

static bool may_stand_for(const lir_function *old, const lir_function *f) {
    if (old->hash != f->hash || old->name || f->name) return false;
    return old->module == f->module || (old->module == f->module->twin && !lir_has_op(f, LIR_DOT));
}

int lir_finish(lir_function *f) {
    lir_module *m = f->module;
    size_t code_bytes = (size_t)f->code.count * sizeof(lir_instruction),
           list_bytes = (size_t)f->lists.count * sizeof(int);
    assert(f->open.count == 0);
    f->hash = hash_bytes(hash_bytes(HASH_START, f->code.items, code_bytes), f->lists.items, list_bytes);
    EACH (old, m->functions)
        if (may_stand_for(old, f) && old->code.count == f->code.count && old->lists.count == f->lists.count &&
            memcmp(old->code.items, f->code.items, code_bytes) == 0 &&
            (!list_bytes || memcmp(old->lists.items, f->lists.items, list_bytes) == 0))
            return old_at;
    lir_function *kept = arena_copy(m->arena, f, sizeof *f);
    kept->code.items = arena_copy(m->arena, f->code.items, code_bytes);
    kept->lists.items = arena_copy(m->arena, f->lists.items, list_bytes);
    kept->name = f->name ? arena_string(m->arena, f->name) : NULL;
    LIST_PUSH(m->arena, m->functions, kept);
    return m->functions.count - 1;
}

int64_t lir_add_data(lir_module *m, const void *bytes, int64_t size, int64_t alignment) {
    for (int i = 0; size && m->merges_data && i < m->data.count; i++) {
        struct lir_datum old = m->data.items[i];
        if (old.size == size && old.offset % alignment == 0 && memcmp(old.bytes, bytes, (size_t)size) == 0)
            return old.offset;
    }

    int64_t offset = round_up(m->data_bytes, alignment);
    LIST_PUSH(m->arena, m->data, ((struct lir_datum){bytes, offset, size}));
    m->data_bytes = offset + size;
    return offset;
}

bool lir_is_integer(const lir_function *f, lir_value v, int64_t *value) {
    const lir_instruction *x = &f->code.items[v];
    *value = x->number.i;
    return v && x->op == LIR_CONSTANT && !dtype_is_float(x->dtype);
}

lir_value lir_constant(lir_function *f, kn_dtype dtype, scalar value) {
    if (dtype != LIR_POINTER) value = scalar_cast(value, dtype_is_float(dtype) ? KN_F64 : KN_I64, dtype);
    return lir_emit(f, (lir_instruction){.op = LIR_CONSTANT, .dtype = dtype, .number = value});
}

lir_value lir_number(lir_function *f, kn_dtype dtype, double value) {
    return lir_constant(f, dtype, dtype_is_float(dtype) ? (scalar){.f = value} : (scalar){.i = (int64_t)value});
}

lir_value lir_index(lir_function *f, int64_t value) { return lir_constant(f, lir_index_type(f), (scalar){.i = value}); }

lir_value lir_splat(lir_function *f, lir_value x, int lanes) {
    lir_instruction source = f->code.items[x];
    if (source.lanes == lanes) return x;
    assert(source.lanes == 1);
    if (source.op != LIR_CONSTANT) source = (lir_instruction){.op = LIR_SPLAT, .dtype = source.dtype, .operands = {x}};
    source.lanes = lanes;
    return lir_emit(f, source);
}

static lir_value lanewise(lir_function *f, lir_op op, kn_dtype dtype, lir_value a, lir_value b, lir_value c) {
    lir_instruction x = {.op = op, .dtype = dtype, .lanes = 1, .operands = {a, b, c}};
    for (int i = 0; i < 3; i++) x.lanes = (int)max64(x.lanes, lir_lanes(f, x.operands[i]));
    for (int i = 0; i < 3 && x.operands[i]; i++) x.operands[i] = lir_splat(f, x.operands[i], x.lanes);
    return lir_emit(f, x);
}

lir_value lir_unary(lir_function *f, lir_op op, lir_value x) { return lanewise(f, op, lir_dtype(f, x), x, 0, 0); }

static lir_value fold(lir_function *f, lir_op op, lir_value a, lir_value b) {
    kn_dtype dtype = lir_dtype(f, a);
    int64_t x, y;
    if (dtype != lir_index_type(f) || lir_lanes(f, a) > 1 || lir_lanes(f, b) > 1) return 0;
    bool has_x = lir_is_integer(f, a, &x), has_y = lir_is_integer(f, b, &y);
    if (has_y && (op == LIR_ADD || op == LIR_SUB ? y == 0 : (op == LIR_MUL || op == LIR_DIV) && y == 1)) return a;
    if (has_x && x == 0 && (op == LIR_ADD || op == LIR_MUL)) return op == LIR_ADD ? b : a;
    if (has_y && (op == LIR_MUL ? y == 0 : op == LIR_REM && y == 1)) return lir_index(f, 0);
    if (!has_x || !has_y) return 0;
    if (op == LIR_ADD || op == LIR_SUB)
        return lir_index(f, (int64_t)((uint64_t)x + (op == LIR_ADD ? (uint64_t)y : -(uint64_t)y)));
    if (op == LIR_MUL) return lir_index(f, (int64_t)((uint64_t)x * (uint64_t)y));
    if ((op == LIR_DIV || op == LIR_REM) && y > 0) return lir_index(f, op == LIR_DIV ? x / y : x % y);
    return op == LIR_LT || op == LIR_EQ ? lir_number(f, KN_BOOL, op == LIR_LT ? x < y : x == y) : 0;
}

/* LLVM 19 can drop the |.| from 0 < |x|, 0 <= |x| and |x| <= 0, where that chooses between the two and meets another
 * test of x. It finds |x| in many spellings, so any y is compared as y + y: that has y's sign, and hides the pattern.
 */
static lir_value against_zero(lir_function *f, lir_value y, lir_value other) {
    const lir_instruction *zero = &f->code.items[other];
    bool at_risk = dtype_is_float(zero->dtype) && zero->op == LIR_CONSTANT && zero->number.f == 0;
    return at_risk ? lanewise(f, LIR_ADD, lir_dtype(f, y), y, y, 0) : y;
}

lir_value lir_binary(lir_function *f, lir_op op, lir_value a, lir_value b) {
    assert(lir_dtype(f, a) == lir_dtype(f, b));
    if (op == LIR_LE) a = against_zero(f, a, b);
    if (op == LIR_LT || op == LIR_LE) b = against_zero(f, b, a);
    lir_value folded = fold(f, op, a, b);
    return folded ? folded : lanewise(f, op, op >= LIR_EQ && op <= LIR_LE ? KN_BOOL : lir_dtype(f, a), a, b, 0);
}

lir_value lir_with(lir_function *f, lir_op op, lir_value a, double b) {
    return lir_binary(f, op, a, lir_number(f, lir_dtype(f, a), b));
}

lir_value lir_with_bits(lir_function *f, lir_op op, lir_value a, int64_t b) {
    return lir_binary(f, op, a, lir_constant(f, lir_dtype(f, a), (scalar){.i = b}));
}

lir_value lir_select(lir_function *f, lir_value condition, lir_value yes, lir_value no) {
    int64_t known;
    assert(lir_dtype(f, condition) == KN_BOOL && lir_dtype(f, yes) == lir_dtype(f, no));
    if (lir_is_integer(f, condition, &known) && lir_lanes(f, condition) == 1 && lir_lanes(f, yes) == lir_lanes(f, no))
        return known ? yes : no;
    return lanewise(f, LIR_SELECT, lir_dtype(f, yes), condition, yes, no);
}

lir_value lir_min(lir_function *f, lir_value a, lir_value b) {
    return lir_select(f, lir_binary(f, LIR_LT, a, b), a, b);
}
lir_value lir_max(lir_function *f, lir_value a, lir_value b) {
    return lir_select(f, lir_binary(f, LIR_LT, b, a), a, b);
}

lir_value lir_multiply_add(lir_function *f, lir_value a, lir_value b, lir_value c) {
    if (lir_is_fused(f, a)) return lanewise(f, LIR_FMA, lir_dtype(f, a), a, b, c);
    return lir_binary(f, LIR_ADD, lir_binary(f, LIR_MUL, a, b), c);
}

lir_value lir_convert(lir_function *f, lir_value x, kn_dtype dtype) {
    int64_t known;
    if (lir_dtype(f, x) == dtype) return x;
    if (dtype_is_integer(dtype) && lir_lanes(f, x) == 1 && lir_is_integer(f, x, &known))
        return lir_constant(f, dtype, (scalar){.i = known});
    return lanewise(f, LIR_CONVERT, dtype, x, 0, 0);
}

lir_value lir_bitcast(lir_function *f, lir_value x, kn_dtype dtype) {
    return lir_dtype(f, x) == dtype ? x : lanewise(f, LIR_BITCAST, dtype, x, 0, 0);
}

lir_value lir_regroup(lir_function *f, lir_value x, kn_dtype dtype) {
    int lanes = lir_lanes(f, x) * dtype_bits(lir_dtype(f, x)) / dtype_bits(dtype);
    return lir_emit(f, (lir_instruction){.op = LIR_BITCAST, .dtype = dtype, .lanes = lanes, .operands = {x}});
}

lir_value lir_ramp(lir_function *f, kn_dtype dtype, int lanes) {
    return lir_emit(f, (lir_instruction){.op = LIR_RAMP, .dtype = dtype, .lanes = lanes});
}

lir_value lir_shuffle(lir_function *f, lir_value a, lir_value b, int lanes, const int *picks) {
    return emit_listed(
        f, (lir_instruction){.op = LIR_SHUFFLE, .dtype = lir_dtype(f, a), .lanes = lanes, .operands = {a, b}}, lanes,
        picks);
}

lir_value lir_pick(lir_function *f, lir_value x, int first, int step, int lanes) {
    if (lir_lanes(f, x) == 1) return lir_splat(f, x, lanes);
    int *picks = ARENA_NEW(f->arena, int, lanes);
    for (int i = 0; i < lanes; i++) picks[i] = first + i * step;
    return lir_shuffle(f, x, x, lanes, picks);
}

lir_value lir_any(lir_function *f, lir_value flags) {
    return lir_lanes(f, flags) == 1
               ? flags
               : lir_emit(f, (lir_instruction){.op = LIR_ANY, .dtype = KN_BOOL, .operands = {flags}});
}

static lir_value divided(lir_function *f, lir_op op, lir_value index, int64_t divisor) {
    if (divisor == 1 || lir_is_integer(f, index, &(int64_t){0})) return lir_with_bits(f, op, index, divisor);
    kn_dtype type = lir_dtype(f, index);
    return lir_convert(f, lir_with_bits(f, op, lir_convert(f, index, type == KN_I64 ? KN_U64 : KN_U32), divisor), type);
}

lir_value lir_quotient(lir_function *f, lir_value index, int64_t divisor) {
    return divided(f, LIR_DIV, index, divisor);
}
lir_value lir_remainder(lir_function *f, lir_value index, int64_t divisor) {
    return divided(f, LIR_REM, index, divisor);
}

lir_value lir_offset(lir_function *f, lir_value pointer, lir_value index, kn_dtype element) {
    int64_t known, bytes = element == LIR_POINTER ? f->module->target->pointer_bytes : (int64_t)kn_dtype_size(element);
    if (lir_is_integer(f, index, &known) && known == 0 && lir_lanes(f, index) == 1) return pointer;
    return lir_emit(f, (lir_instruction){.op = LIR_OFFSET,
                                         .dtype = LIR_POINTER,
                                         .lanes = lir_lanes(f, index),
                                         .operands = {pointer, index},
                                         .number.i = bytes});
}

lir_value lir_at(lir_function *f, lir_value pointer, int64_t index, kn_dtype element) {
    return index ? lir_offset(f, pointer, lir_index(f, index), element) : pointer;
}

static lir_value if_partial(const lir_function *f, lir_value active, int lanes) {
    int64_t known;
    return lanes == 1 || (lir_is_integer(f, active, &known) && known >= lanes) ? 0 : active;
}

lir_value lir_load(lir_function *f, lir_value pointer, kn_dtype dtype, int lanes, lir_value active) {
    if (dtype == KN_BOOL) return lir_with(f, LIR_NE, lir_load(f, pointer, KN_U8, lanes, active), 0);
    return lir_emit(f, (lir_instruction){.op = lir_lanes(f, pointer) > 1 ? LIR_GATHER : LIR_LOAD,
                                         .dtype = dtype,
                                         .lanes = lanes,
                                         .operands = {pointer, if_partial(f, active, lanes)}});
}

lir_value lir_load_word(lir_function *f, lir_value pointer, kn_dtype element) {
    lir_value word = lir_load(f, pointer, KN_I32, 1, 0);
    lir_align_last(f, (int64_t)kn_dtype_size(element));
    return word;
}

void lir_align_last(lir_function *f, int64_t bytes) {
    lir_instruction *x = &f->code.items[f->code.count - 1];
    while (x->op != LIR_LOAD && x->op != LIR_STORE) x--; /* a load of bools goes on to compare */
    x->number.i = bytes;
}

void lir_store(lir_function *f, lir_value pointer, lir_value value, lir_value active) {
    if (lir_dtype(f, value) == KN_BOOL) value = lir_convert(f, value, KN_U8);
    statement(f, lir_lanes(f, pointer) > 1 ? LIR_SCATTER : LIR_STORE, pointer,
              if_partial(f, active, lir_lanes(f, value)), value);
}

void lir_prefetch(lir_function *f, lir_value pointer) {
    lir_emit(f, (lir_instruction){.op = LIR_PREFETCH, .dtype = LIR_VOID, .operands = {pointer}, .number.i = 2});
}

lir_value lir_pointer(lir_function *f, lir_op op, int64_t number) {
    return lir_emit(f, (lir_instruction){.op = op, .dtype = LIR_POINTER, .number.i = number});
}

lir_value lir_variable(lir_function *f, lir_value initial) {
    lir_value variable = lir_emit(
        f, (lir_instruction){.op = LIR_VARIABLE, .dtype = lir_dtype(f, initial), .lanes = lir_lanes(f, initial)});
    lir_set(f, variable, initial);
    return variable;
}

lir_value lir_get(lir_function *f, lir_value variable) { return lir_unary(f, LIR_GET, variable); }

void lir_set(lir_function *f, lir_value variable, lir_value value) {
    assert(lir_dtype(f, variable) == lir_dtype(f, value));
    statement(f, LIR_SET, variable, lir_splat(f, value, lir_lanes(f, variable)), 0);
}

static lir_value open_for(lir_function *f, lir_loop_kind kind, lir_value start, lir_value end, int64_t step,
                          lir_value runs) {
    int64_t first, limit;
    bool once =
        lir_is_integer(f, start, &first) && lir_is_integer(f, end, &limit) && first < limit && limit - first <= step;
    LIST_PUSH(f->arena, f->open, !once);
    if (once) return start;
    return emit_listed(
        f,
        (lir_instruction){
            .op = LIR_FOR, .dtype = lir_dtype(f, start), .operands = {start, end, runs}, .number.i = step},
        1, (int[]){(int)kind});
}

lir_value lir_for(lir_function *f, lir_loop_kind kind, lir_value start, lir_value end, int64_t step) {
    return open_for(f, kind, start, end, step, 0);
}

lir_value lir_for_some(lir_function *f, lir_loop_kind kind, lir_value start, lir_value end, int64_t step) {
    return open_for(f, kind, start, end, step, lir_number(f, KN_BOOL, 1));
}

static void open_construct(lir_function *f, lir_op op, lir_value operand) {
    LIST_PUSH(f->arena, f->open, true);
    statement(f, op, operand, 0, 0);
}

void lir_loop(lir_function *f) { open_construct(f, LIR_LOOP, 0); }
void lir_if(lir_function *f, lir_value condition) { open_construct(f, LIR_IF, condition); }
void lir_while(lir_function *f, lir_value condition) { statement(f, LIR_WHILE, condition, 0, 0); }
void lir_else(lir_function *f) { statement(f, LIR_ELSE, 0, 0, 0); }
void lir_return(lir_function *f, lir_value value) { statement(f, LIR_RETURN, value, 0, 0); }

void lir_rarely_if(lir_function *f, lir_value condition) {
    lir_if(f, condition);
    f->code.items[f->code.count - 1].number.i = 1;
}

void lir_end(lir_function *f) {
    if (f->open.items[--f->open.count]) statement(f, LIR_END, 0, 0, 0);
}

lir_value lir_call(lir_function *f, lir_value callee, kn_dtype returns, int count, const lir_value *arguments) {
    return emit_listed(f, (lir_instruction){.op = LIR_CALL, .dtype = returns, .operands = {callee}}, count, arguments);
}

static int symbol_number(lir_module *m, const char *symbol) {
    int at = 0;
    while (at < m->symbols.count && strcmp(m->symbols.items[at], symbol) != 0) at++;
    if (at == m->symbols.count) LIST_PUSH(m->arena, m->symbols, arena_string(m->arena, symbol));
    return at;
}

lir_value lir_symbol(lir_function *f, const char *symbol) {
    return lir_pointer(f, LIR_SYMBOL, symbol_number(f->module, symbol));
}

lir_value lir_call_symbol(lir_function *f, const char *symbol, kn_dtype returns, int count,
                          const lir_value *arguments) {
    int at = symbol_number(f->module, symbol);
    return emit_listed(f, (lir_instruction){.op = LIR_CALL_SYMBOL, .dtype = returns, .number.i = at}, count, arguments);
}
