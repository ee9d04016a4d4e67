/* Names, constants and addresses as operands. */
#include "ptx/parser.h"

#include <stdlib.h>

/* Which of the symbol's registers the name is, or -1. */
static int64_t index_in(const symbol *s, const char *name) {
    if (*s->name != *name || strncmp(s->name, name, s->length) != 0) return -1;
    const char *rest = name + s->length;
    if (s->kind != REGISTERS || !s->count) return *rest ? -1 : 0;

    uint64_t index = 0;
    if (!*rest) return -1;
    for (; *rest >= '0' && *rest <= '9' && index < s->count; rest++) index = 10 * index + (*rest - '0');
    return !*rest && index < s->count ? (int64_t)index : -1;
}

const symbol *find_symbol(const parser *p, const char *name) {
    for (size_t i = p->symbols.count; i-- > 0;) {
        bool is_a_callers = i >= p->module_symbols && i < p->frame.first_symbol;
        if (!is_a_callers && index_in(&p->symbols.at[i], name) >= 0) return &p->symbols.at[i];
    }
    return NULL;
}

static uint32_t *slot_of(const parser *p, uint64_t value) {
    for (size_t i = (value * 0x9e3779b97f4a7c15U) >> 40;; i++) {
        uint32_t *slot = &p->constant_slots[i & (p->slot_count - 1)];
        if (!*slot || p->constants.at[*slot - 1] == value) return slot;
    }
}

operand constant(parser *p, uint64_t value) {
    if (2 * p->constants.count >= p->slot_count) {
        free(p->constant_slots);
        p->slot_count = p->slot_count ? 2 * p->slot_count : 256;
        p->constant_slots = zeroed(p->slot_count * sizeof *p->constant_slots);
        for (size_t i = 0; i < p->constants.count; i++) *slot_of(p, p->constants.at[i]) = i + 1;
    }

    uint32_t *slot = slot_of(p, value);
    if (!*slot) {
        *APPEND(p->constants) = value;
        *slot = p->constants.count;
    }
    return ~(operand)(*slot - 1);
}

static const symbol *known_symbol(parser *p, const char *name) {
    const symbol *s = find_symbol(p, name);
    if (!s || s->kind > VARIABLE) reject(p, "'%s' is no known register or variable", name);
    return s;
}

static bool is_untyped(type t) { return t >= B8 && t <= B64; }

static operand checked_register(parser *p, const symbol *s, const char *name, type t, fit f) {
    bool may_be_wider = f == OR_WIDER && t != PRED && (!is_float(t) || is_untyped(s->type));
    bool width_fits = may_be_wider ? bits_of(s->type) >= bits_of(t) : bits_of(s->type) == bits_of(t);
    bool kind_fits = is_untyped(t) || is_untyped(s->type) || is_float(t) == is_float(s->type);
    if (s->kind != REGISTERS || !width_fits || !kind_fits) reject(p, "%s has the wrong type for %s", name, p->opcode);
    return (operand)(s->value + index_in(s, name));
}

operand read_destination(parser *p, type t, fit f) {
    const char *name = advance(p);
    return same(name, "_") ? SINK : checked_register(p, known_symbol(p, name), name, t, f);
}

/* Launches have one dimension. */
static bool accept_special_register(parser *p, operand *result) {
    static const struct {
        const char *name;
        operand x;
        int others;
    } vectors[] = {{"%tid.", TID, 0}, {"%ntid.", NTID, 1}, {"%ctaid.", CTAID, 0}, {"%nctaid.", NCTAID, 1}};

    for (size_t i = 0; i < COUNT(vectors); i++) {
        size_t length = strlen(vectors[i].name);
        if (strncmp(peek(p), vectors[i].name, length) != 0) continue;
        const char *axis = advance(p) + length;
        if (*axis < 'x' || *axis > 'z' || axis[1]) reject(p, "'%s' is no axis", axis);
        *result = *axis == 'x' ? vectors[i].x : constant(p, vectors[i].others);
        return true;
    }
    *result = same(peek(p), "WARP_SZ") ? constant(p, LANES) : LANEID;
    return accept(p, "WARP_SZ") || accept(p, "%laneid");
}

static int64_t read_offset(parser *p) { return accept(p, "+") || *peek(p) == '-' ? (int64_t)read_number(p, S64) : 0; }

operand read_source(parser *p, type t, fit f) {
    if (at_number(p)) return constant(p, read_number(p, t));

    operand special;
    const symbol *s = find_symbol(p, peek(p));
    if (!s && accept_special_register(p, &special)) return special;

    const char *name = advance(p);
    if (!s || s->kind > VARIABLE) s = known_symbol(p, name);
    return s->kind == VARIABLE ? constant(p, s->value + read_offset(p)) : checked_register(p, s, name, t, f);
}

operand next_source(parser *p, type t) {
    expect(p, ",");
    return read_source(p, t, EXACT);
}

/* The parameters of calls live in local memory. */
void read_address(parser *p, instruction *i) {
    expect(p, "[");
    if (at_number(p)) {
        i->address = constant(p, read_number(p, U64));
        expect(p, "]");
        return;
    }

    const char *name = advance(p);
    const symbol *s = known_symbol(p, name);
    if (s->kind == REGISTERS) {
        i->narrow_address = bits_of(s->type) == 32 && i->space >= SHARED_SPACE;
        i->address = checked_register(p, s, name, i->narrow_address ? U32 : U64, EXACT);
        if (i->space == PARAMETER && p->frame.depth) i->space = LOCAL;
    } else {
        bool fits = i->space == GENERIC || i->space == s->space || (i->space == PARAMETER && s->space == LOCAL);
        if (!fits) reject(p, "%s is not in the space of %s", name, p->opcode);
        i->address = constant(p, s->value);
        i->space = s->space;
    }
    i->offset = read_offset(p);
    if (i->offset != (int32_t)i->offset) reject(p, "the offset of an address has more than 32 bits");
    expect(p, "]");
}
