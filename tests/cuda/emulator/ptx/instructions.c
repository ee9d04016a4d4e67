/* Reads one instruction: its guard and dotted parts, and here those that move data or control. */
#include "ptx/computations.h"

instruction *emit(parser *p, action a, type t) {
    instruction *i = APPEND(p->kernel->code);
    *i = p->blank;
    i->action = a;
    i->type = t;
    i->bits = bits_of(t);
    return i;
}

instruction *emit_computation(parser *p, computation *f, type t, operand out, operand a, operand b) {
    instruction *i = emit(p, COMPUTE, t);
    i->compute = f;
    i->out[0] = out;
    i->in[0] = a;
    i->in[1] = b;
    return i;
}

static void drop_part(parser *p, int k) {
    memmove(&p->parts[k], &p->parts[k + 1], (--p->part_count - k) * sizeof *p->parts);
}

int take_one_of(parser *p, const char *const *parts, int count) {
    for (int k = 0; k < p->part_count; k++)
        for (int found = 0; found < count; found++)
            if (same(p->parts[k], parts[found])) {
                drop_part(p, k);
                return found;
            }
    return -1;
}

bool take(parser *p, const char *part) { return take_one_of(p, &part, 1) == 0; }

type take_type(parser *p) {
    for (int k = 0; k < p->part_count; k++) {
        type t = type_named(p->parts[k]);
        if (t == NO_TYPE) continue;
        drop_part(p, k);
        return t;
    }
    reject(p, "%s is unknown, or not emulated", p->opcode);
}

static space take_space(parser *p) {
    static const char *const names[] = {"global", "const", "shared", "local", "param"};
    return take_one_of(p, names, COUNT(names)) + GLOBAL;
}

/* The type of each part of the list in braces that comes next, which together make a `whole`. */
static type part_type(parser *p, type whole) {
    int count = 1;
    for (const token *t = &p->tokens.at[p->next]; *t->text && *t->text != '}'; t++) count += *t->text == ',';
    if (whole < B16 || whole > B64 || (count != 2 && count != 4) || bits_of(whole) / count < 8)
        reject(p, "%s cannot have %d parts", p->opcode, count);
    return whole - count / 2;
}

static void read_unpacking(parser *p, type t) {
    type part = part_type(p, t);
    int count = bits_of(t) / bits_of(part);
    operand parts[4];
    for (int k = 0; k < count; k++) {
        expect(p, k ? "," : "{");
        parts[k] = read_destination(p, part, EXACT);
    }
    expect(p, "}");

    operand whole = next_source(p, t);
    for (int k = 0; k < count; k++)
        emit_computation(p, shift_right_unsigned, t, parts[k], whole, constant(p, k * bits_of(part)));
}

static void read_packing(parser *p, type t, operand out) {
    type part = part_type(p, t);
    expect(p, "{");
    operand low = read_source(p, part, EXACT);
    for (int bits = bits_of(part); bits < bits_of(t); bits += bits_of(part), low = out)
        emit_computation(p, pack_pair, part, out, low, next_source(p, part))->bits = bits;
    expect(p, "}");
}

static void read_move(parser *p) {
    type t = take_type(p);
    if (*peek(p) == '{') {
        read_unpacking(p, t);
        return;
    }

    operand out = read_destination(p, t, EXACT);
    expect(p, ",");
    if (*peek(p) == '{')
        read_packing(p, t, out);
    else
        emit_computation(p, copy, t, out, read_source(p, t, EXACT), SINK);
}

static void read_address_conversion(parser *p) {
    bool to_space = take(p, "to");
    space s = take_space(p);
    if (s == GENERIC || !take(p, "u64")) reject(p, "%s is unknown, or not emulated", p->opcode);

    operand out = read_destination(p, U64, EXACT), in = next_source(p, U64);
    emit_computation(p, add, U64, out, in, constant(p, to_space ? -WINDOW(s) : WINDOW(s)));
}

static void read_values(parser *p, instruction *i) {
    bool braced = accept(p, "{");
    if (!braced && i->count > 1) reject(p, "%s needs a list in braces", p->opcode);
    for (int k = 0; k < i->count; k++) {
        if (k) expect(p, ",");
        i->in[k] = (i->action == LOAD ? read_destination : read_source)(p, i->type, OR_WIDER);
    }
    if (braced) expect(p, "}");
}

static void read_access(parser *p) {
    static const char *const hints[] = {"volatile", "weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt"};
    instruction *i = emit(p, same(p->parts_text, "st") ? STORE : LOAD, take_type(p));
    i->space = take_space(p);
    i->count = take(p, "v2") ? 2 : take(p, "v4") ? 4 : 1;
    i->non_coherent = i->action == LOAD && i->space == GLOBAL && (take(p, "nc") || same(p->parts_text, "ldu"));
    take_one_of(p, hints, COUNT(hints));
    if (i->type == PRED || i->type == F16 || i->type == F16X2 || i->count * i->bits > 128)
        reject(p, "%s has a wrong type", p->opcode);

    if (i->action == LOAD) read_values(p, i);
    if (i->action == LOAD) expect(p, ",");
    read_address(p, i);
    if (i->action == STORE) expect(p, ",");
    if (i->action == STORE) read_values(p, i);
    if (i->action == STORE && (i->space == CONSTANT || i->space == PARAMETER))
        reject(p, "%s writes to a space that is read-only", p->opcode);
}

static instruction *emit_jump(parser *p, const char *name) {
    *APPEND(p->jumps) = (label){name, p->kernel->code.count};
    instruction *i = emit(p, BRANCH, PRED);
    i->uniform = take(p, "uni");
    return i;
}

static void read_branch(parser *p) { emit_jump(p, advance(p)); }
static void read_return(parser *p) { emit_jump(p, ""); }
static void read_exit(parser *p) { emit(p, EXIT, PRED); }
static void read_trap(parser *p) { emit(p, TRAP, PRED); }

/* A comparison and a branch for each entry of the table. An index beyond it traps. */
static void read_indexed_branch(parser *p) {
    if (!take(p, "idx") || p->blank.guard) reject(p, "%s is unknown, or not emulated with a guard", p->opcode);
    take(p, "uni");
    operand index = read_source(p, U32, EXACT);
    expect(p, ",");
    const symbol *table = find_symbol(p, advance(p));
    if (!table || table->kind != JUMP_TABLE) reject(p, "%s needs a list of targets", p->opcode);

    const token *target = &p->tokens.at[table->value];
    for (uint64_t n = 0; !n || *target[-1].text == ','; n++, target += 2) {
        emit_computation(p, compare_unsigned, U32, TEMPORARY, index, constant(p, n))->mode = EQUAL;
        emit_jump(p, target->text)->guard = TEMPORARY;
    }
    emit(p, TRAP, PRED);
}

static void read_call_instruction(parser *p) {
    take(p, "uni");
    if (!p->part_count) read_call(p);
}

static void read_barrier(parser *p) {
    take(p, "cta");
    take(p, "aligned");
    if (!take(p, "sync")) reject(p, "%s is not emulated", p->opcode);

    if (take(p, "warp")) {
        instruction *i = emit(p, VOTE, PRED);
        i->mode = VOTE_NOTHING;
        i->in[3] = read_source(p, B32, EXACT);
        return;
    }
    if (read_number(p, U32) > 15 || *peek(p) == ',') reject(p, "only barriers 0 to 15, of a whole block, are emulated");
    emit(p, BARRIER, PRED);
}

/* The mask of lanes is the last of an instruction's sources, for a vote too. */
static void read_shuffle(parser *p) {
    static const char *const modes[] = {"up", "down", "bfly", "idx"};
    int mode = take_one_of(p, modes, COUNT(modes));
    if (mode < 0 || !take(p, "sync") || !take(p, "b32")) reject(p, "%s is unknown, or not emulated", p->opcode);

    instruction *i = emit(p, SHUFFLE, B32);
    i->mode = mode;
    i->out[0] = read_destination(p, B32, EXACT);
    if (accept(p, "|")) i->out[1] = read_destination(p, PRED, EXACT);
    for (int k = 0; k < 4; k++) i->in[k] = next_source(p, B32);
}

static void read_vote(parser *p) {
    static const char *const modes[] = {"all", "any", "uni", "ballot"};
    int mode = take_one_of(p, modes, COUNT(modes));
    type t = take_type(p);
    if (mode < 0 || !take(p, "sync") || t != (mode == VOTE_BALLOT ? B32 : PRED))
        reject(p, "%s is unknown, or not emulated", p->opcode);

    operand out = read_destination(p, t, EXACT);
    expect(p, ",");
    computation *f = accept(p, "!") ? bit_not : copy;
    emit_computation(p, f, PRED, TEMPORARY, read_source(p, PRED, EXACT), SINK);

    instruction *i = emit(p, VOTE, t);
    i->mode = mode;
    i->out[0] = out;
    i->in[0] = TEMPORARY;
    i->in[3] = next_source(p, B32);
}

/* Leaves the stem alone in `parts_text`. */
static void split_opcode(parser *p) {
    p->opcode = advance(p);
    if (strlen(p->opcode) >= sizeof p->parts_text || *p->opcode == '.')
        reject(p, "'%s' is unknown here, or not emulated", p->opcode);
    memcpy(p->parts_text, p->opcode, strlen(p->opcode) + 1);

    p->part_count = 0;
    for (char *dot = p->parts_text; (dot = strchr(dot, '.'));) {
        if (p->part_count == COUNT(p->parts)) reject(p, "%s has too many parts", p->opcode);
        *dot++ = 0;
        p->parts[p->part_count++] = dot;
    }
}

void read_instruction(parser *p) {
    static const struct {
        const char *stem;
        void (*read)(parser *);
    } readers[] = {
        {"ld", read_access},       {"st", read_access},       {"ldu", read_access},
        {"mov", read_move},        {"cvt", read_conversion},  {"cvta", read_address_conversion},
        {"setp", read_comparison}, {"set", read_comparison},  {"bra", read_branch},
        {"ret", read_return},      {"exit", read_exit},       {"trap", read_trap},
        {"bar", read_barrier},     {"barrier", read_barrier}, {"call", read_call_instruction},
        {"shfl", read_shuffle},    {"vote", read_vote},       {"brx", read_indexed_branch},
    };

    p->blank = (instruction){.line = p->tokens.at[p->next].line};
    p->opcode = "a guard";
    if (accept(p, "@")) {
        p->blank.guard_is_negated = accept(p, "!");
        p->blank.guard = read_destination(p, PRED, EXACT);
    }
    split_opcode(p);
    if (take(p, "approx") || take(p, "full")) reject(p, "%s is approximate", p->opcode);

    size_t found = 0;
    while (found < COUNT(readers) && !same(readers[found].stem, p->parts_text)) found++;
    (found < COUNT(readers) ? readers[found].read : read_arithmetic)(p);
    if (p->part_count) reject(p, "the .%s of %s is unknown, or not emulated", p->parts[0], p->opcode);
}
