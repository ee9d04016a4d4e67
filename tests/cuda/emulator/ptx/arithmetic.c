/* Reads arithmetic, comparisons and conversions. Modifiers such as .ftz and .sat become steps of their own. */
#include "ptx/computations.h"

#include <fenv.h>

/* One of fenv.h's modes, or -1. */
static int take_rounding(parser *p) {
    static const char *const names[] = {"rn", "rz", "rm", "rp"};
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    int found = take_one_of(p, names, COUNT(names));
    return found < 0 ? -1 : modes[found];
}

static void set_rounding(instruction *i, int rounding) {
    if (rounding < 0 || rounding == FE_TONEAREST) return;
    i->action = COMPUTE_ROUNDED;
    i->rounding = (int16_t)rounding;
}

/* Emits out = f(a), and gives `out`. */
static operand step(parser *p, computation *f, type t, operand out, operand a) {
    emit_computation(p, f, t, out, a, SINK);
    return out;
}

/* A source in the form that it is computed in: flushed if asked, and the given half of a pair as a double. */
static operand prepared(parser *p, operand x, type t, bool flushes, int half, operand temporary) {
    if (flushes) return step(p, flush_f32, F32, temporary, x);
    if (half) emit_computation(p, shift_right_unsigned, B32, temporary, x, constant(p, 16));
    return t == F16 || t == F16X2 ? step(p, f16_to_f64, F16, temporary, half ? temporary : x) : x;
}

static const operation *take_operation(parser *p, const char *stem, type t) {
    char name[sizeof p->parts_text], *end = stpcpy(name, stem);
    for (int i = 0; i < p->part_count; i++) end = stpcpy(stpcpy(end, "."), p->parts[i]);
    p->part_count = 0;

    const operation *tables[] = {is_float(t) ? floating_operations : integer_operations, integer_operations};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const operation *o = tables[i]; o->name; o++)
            if (o->types & TYPE(t) && same(o->name, name)) return o;
    reject(p, "%s is unknown, or not emulated", p->opcode);
}

static type operand_type(char letter, type t) {
    return letter == 't' ? t : letter == 'w' ? t + 1 : letter == 'u' ? U32 : PRED;
}

/* add.cc, sub.cc, addc and subc, from which wider integers are made. */
static void read_carrying(parser *p, bool takes_carry, bool gives_carry) {
    type t = take_type(p);
    bool adds = strncmp(p->parts_text, "add", 3) == 0, subtracts = strncmp(p->parts_text, "sub", 3) == 0;
    if (!(adds || subtracts) || t < U8 || is_float(t) || bits_of(t) < 32) reject(p, "%s is not emulated", p->opcode);

    operand out = read_destination(p, t, EXACT), a = next_source(p, t), b = next_source(p, t);
    operand carry = takes_carry ? CARRY : constant(p, 0);
    emit_computation(p, adds ? add_with_carry : subtract_with_borrow, t, TEMPORARY, a, b)->in[2] = carry;
    if (gives_carry) emit_computation(p, adds ? carry_of_sum : borrow_of_difference, t, CARRY, a, b)->in[2] = carry;
    step(p, copy, t, out, TEMPORARY);
}

void read_arithmetic(parser *p) {
    bool takes_carry = same(p->parts_text, "addc") || same(p->parts_text, "subc"), gives_carry = take(p, "cc");
    if (takes_carry || gives_carry) {
        read_carrying(p, takes_carry, gives_carry);
        return;
    }

    type t = take_type(p);
    int rounding = take_rounding(p);
    bool flushes = t == F32 && take(p, "ftz"), saturates = t == F32 && take(p, "sat"), is_half = t == F16 || t == F16X2;
    const operation *o = take_operation(p, p->parts_text, t);
    if (o->rounds && rounding < 0) reject(p, "%s names no rounding, so ptxas may fuse it", p->opcode);
    if (rounding >= 0 && (!o->rounds || (is_half && rounding != FE_TONEAREST)))
        reject(p, "%s has a wrong rounding", p->opcode);

    operand out = read_destination(p, operand_type(o->operands[0], t), EXACT), sources[4];
    int count = (int)strlen(o->operands) - 1;
    for (int k = 0; k < count; k++) sources[k] = next_source(p, operand_type(o->operands[k + 1], t));

    for (int half = 0; half <= (t == F16X2); half++) {
        operand in[4], result = t == F16X2 ? TEMPORARY + 3 + half : out;
        for (int k = 0; k < 4; k++)
            in[k] = k < count ? prepared(p, sources[k], t, flushes, half, TEMPORARY + k) : constant(p, 0);

        instruction *i = emit_computation(p, o->compute, t, result, SINK, SINK);
        memcpy(i->in, in, sizeof in);
        i->mode = o->mode;
        set_rounding(i, rounding);
        if (is_half) step(p, f64_to_f16, F16, result, result);
    }
    if (t == F16X2) emit_computation(p, pack_pair, B16, out, TEMPORARY + 3, TEMPORARY + 4);
    if (flushes) step(p, flush_f32, F32, out, out);
    if (saturates) step(p, saturate_f32, F32, out, out);
}

/* The orders for which the comparison holds. */
static int take_relation(parser *p, type t) {
    static const char *const names[] = {"lt",  "eq",  "le",  "gt",  "ne",  "ge", "num", "nan", "ltu",
                                        "equ", "leu", "gtu", "neu", "geu", "lo", "ls",  "hi",  "hs"};
    static const int for_unsigned[] = {LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    enum { NUMBERS = LESS | EQUAL | GREATER, FIRST_UNSIGNED = 15 };

    int relation = take_one_of(p, names, COUNT(names)) + 1;
    if (relation >= FIRST_UNSIGNED) relation = t >= U8 && t <= U64 ? for_unsigned[relation - FIRST_UNSIGNED] : 0;
    bool is_equality = relation == EQUAL || relation == (LESS | GREATER);
    if (!relation || (relation >= NUMBERS && !is_float(t)) || (t <= B64 && !is_equality) || bits_of(t) < 16)
        reject(p, "%s is no known comparison", p->opcode);
    return relation;
}

static void emit_comparison(parser *p, type t, int relation, operand out, operand a, operand b) {
    computation *f = t == F32       ? compare_f32
                     : is_float(t)  ? compare_f64
                     : is_signed(t) ? compare_signed
                                    : compare_unsigned;
    emit_computation(p, f, t, out, a, b)->mode = relation;
}

/* setp and set. The second result of setp is the opposite comparison, or that of the upper halves of a pair. */
void read_comparison(parser *p) {
    static const char *const joint_names[] = {"and", "or", "xor"};
    static computation *const joints[] = {bit_and, bit_or, bit_xor};
    type result_type = same(p->parts_text, "set") ? take_type(p) : PRED, t = take_type(p);
    int relation = take_relation(p, t), joint = take_one_of(p, joint_names, COUNT(joint_names));
    bool flushes = t == F32 && take(p, "ftz");
    if (result_type != PRED && (t == F16X2 || (result_type != U32 && result_type != S32 && result_type != F32)))
        reject(p, "%s is not emulated", p->opcode);

    operand out[2] = {read_destination(p, result_type, EXACT), SINK};
    int count = result_type == PRED && accept(p, "|") ? 2 : 1;
    if (count == 2) out[1] = read_destination(p, PRED, EXACT);
    operand a = next_source(p, t), b = next_source(p, t), other = SINK;
    if (joint >= 0) {
        expect(p, ",");
        computation *f = accept(p, "!") ? bit_not : copy;
        other = step(p, f, PRED, TEMPORARY + 2, read_source(p, PRED, EXACT));
    }

    bool is_plain = count == 1 && joint < 0;
    for (int k = 0; k < count; k++) {
        int half = t == F16X2 ? k : 0;
        operand x = prepared(p, a, t, flushes, half, TEMPORARY), y = prepared(p, b, t, flushes, half, TEMPORARY + 1);
        operand truth = is_plain ? out[0] : TEMPORARY + 3 + k;
        emit_comparison(p, t, k && !half ? ~relation & 15 : relation, truth, x, y);
        if (joint >= 0) emit_computation(p, joints[joint], PRED, truth, truth, other);
    }
    for (int k = 0; k < count && !is_plain; k++) step(p, copy, PRED, out[k], TEMPORARY + 3 + k);
    if (result_type == F32) emit_computation(p, bit_and, B32, out[0], out[0], constant(p, 0x3f800000));
}

typedef struct {
    type to, from;
    int rounding;
    computation *round_to_whole;
    bool flushes, saturates;
    operand out, in;
} conversion;

static uint64_t largest_of(type t) { return UINT64_MAX >> (64 - bits_of(t) + is_signed(t)); }

/* The result is extended by its own type, for a register that is wider. */
static void convert_integer(parser *p, const conversion *c) {
    uint64_t high = largest_of(c->to) < largest_of(c->from) ? largest_of(c->to) : largest_of(c->from);
    if (c->saturates && is_signed(c->from)) {
        operand low = constant(p, is_signed(c->to) ? ~largest_of(c->to) : 0), limit = constant(p, high);
        emit_computation(p, clamp_signed, c->from, c->out, c->in, low)->in[2] = limit;
    } else if (c->saturates) {
        emit_computation(p, clamp_unsigned, c->from, c->out, c->in, constant(p, high));
    } else {
        type narrower = bits_of(c->to) <= bits_of(c->from) ? c->to : c->from;
        step(p, is_signed(narrower) ? extend_signed : extend_unsigned, narrower, c->out, c->in);
        if (is_signed(narrower) && !is_signed(c->to) && c->to != U64) step(p, extend_unsigned, c->to, c->out, c->out);
    }
}

/* A double holds every source exactly, but for integers that are too large for a half in any case. */
static void convert_through_double(parser *p, const conversion *c) {
    operand x = c->flushes && c->from == F32 ? step(p, flush_f32, F32, TEMPORARY, c->in) : c->in;
    if (!is_float(c->from)) {
        computation *f = is_signed(c->from) ? signed_to_f64 : unsigned_to_f64;
        set_rounding(emit_computation(p, f, c->from, TEMPORARY, x, SINK), c->rounding);
        x = TEMPORARY;
    } else if (c->from != F64) {
        x = step(p, c->from == F32 ? f32_to_f64 : f16_to_f64, c->from, TEMPORARY, x);
    }
    if (c->round_to_whole) x = step(p, c->round_to_whole, F64, TEMPORARY, x);

    if (is_float(c->to)) {
        if (c->saturates) x = step(p, saturate_f64, F64, TEMPORARY, x);
        computation *f = c->to == F64 ? copy : c->to == F32 ? f64_to_f32 : f64_to_f16;
        set_rounding(emit_computation(p, f, c->to, c->out, x, SINK), c->rounding);
        if (c->flushes && c->to == F32) step(p, flush_f32, F32, c->out, c->out);
        return;
    }

    /* A NaN becomes 0, or the top bit alone if either type has 64 bits. */
    uint64_t top = is_signed(c->to) ? ~largest_of(c->to) : largest_of(c->to) / 2 + 1;
    operand for_nan = constant(p, c->from == F64 || bits_of(c->to) == 64 ? top : 0);
    emit_computation(p, is_signed(c->to) ? f64_to_signed : f64_to_unsigned, c->to, c->out, x, for_nan);
}

static void check_conversion(parser *p, const conversion *c) {
    bool rounds = is_float(c->to) && (!is_float(c->from) || bits_of(c->to) < bits_of(c->from));
    bool needs_whole = is_float(c->from) && !is_float(c->to), allows_whole = is_float(c->from) && c->to == c->from;
    if (c->to < U8 || c->from < U8 || c->to == F16X2 || c->from == F16X2) reject(p, "%s is not emulated", p->opcode);
    if (rounds != (c->rounding >= 0) || (c->round_to_whole ? !needs_whole && !allows_whole : needs_whole))
        reject(p, "%s has a wrong rounding", p->opcode);
}

void read_conversion(parser *p) {
    static const char *const whole_names[] = {"rni", "rzi", "rmi", "rpi"};
    static computation *const wholes[] = {NULL, round_to_even, round_to_zero, round_down, round_up};
    conversion c = {.to = take_type(p)};
    c.from = take_type(p);
    c.rounding = take_rounding(p);
    c.round_to_whole = wholes[take_one_of(p, whole_names, COUNT(whole_names)) + 1];
    c.flushes = (c.to == F32 || c.from == F32) && take(p, "ftz");
    c.saturates = take(p, "sat");
    check_conversion(p, &c);

    c.out = read_destination(p, c.to, OR_WIDER);
    expect(p, ",");
    c.in = read_source(p, c.from, OR_WIDER);

    if (!is_float(c.from) && !is_float(c.to)) {
        convert_integer(p, &c);
    } else if (!is_float(c.from) && c.to == F32) {
        computation *f = is_signed(c.from) ? signed_to_f32 : unsigned_to_f32;
        set_rounding(emit_computation(p, f, c.from, c.out, c.in, SINK), c.rounding);
        if (c.saturates) step(p, saturate_f32, F32, c.out, c.out);
    } else {
        convert_through_double(p, &c);
    }
}
