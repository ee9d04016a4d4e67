/* What the files that read PTX share. An error complains and jumps back to parse_program. */
#ifndef EMULATOR_PARSER_H
#define EMULATOR_PARSER_H

#include "ptx/program.h"

#include <setjmp.h>
#include <string.h>

/* A word, with its dots, or one character of punctuation. The last token is empty. */
typedef struct {
    const char *text;
    uint32_t line;
} token;

typedef enum { REGISTERS, VARIABLE, DEVICE_FUNCTION, DRIVER_FUNCTION, JUMP_TABLE } symbol_kind;

typedef struct {
    symbol_kind kind;
    const char *name;
    size_t length;
    type type;
    uint64_t count; /* of registers declared as name<count>, or of a variable's bytes */
    space space;
    uint64_t value; /* the first register, the address, or the token that follows `.func` or `.branchtargets` */
} symbol;

typedef struct {
    const char *name;
    uint32_t place;
} label;

/* The kernel's body, or that of a call within it. */
typedef struct {
    size_t first_symbol, first_label, first_jump;
    int depth;
} frame;

typedef struct {
    jmp_buf failed;
    CUresult error;
    char *words;
    LIST(token) tokens;
    size_t next;

    program *program;
    int target;
    LIST(symbol) symbols; /* the module's, and then those of each open scope */
    size_t module_symbols;
    LIST(uint64_t) constants;
    uint32_t *constant_slots; /* a hash table of their numbers plus one */
    size_t slot_count;

    kernel *kernel;
    frame frame;
    LIST(label) labels;
    LIST(label) jumps; /* branches that wait for a label's place; an empty name is the end of the call */

    /* The instruction being read, and those of its dotted parts that nothing has taken yet. */
    const char *opcode;
    char parts_text[64];
    const char *parts[12];
    int part_count;
    instruction blank; /* with its guard and line */
} parser;

static inline bool same(const char *a, const char *b) { return *a == *b && strcmp(a, b) == 0; }

/* tokens.c */
void tokenize(parser *p, const char *text);
_Noreturn void reject(parser *p, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *peek(const parser *p);
const char *advance(parser *p);
bool accept(parser *p, const char *text);
void expect(parser *p, const char *text);
bool at_number(const parser *p);
uint64_t read_number(parser *p, type t);
type type_named(const char *name);

/* operands.c */
const symbol *find_symbol(const parser *p, const char *name);
operand constant(parser *p, uint64_t value);
/* Only ld, st and cvt may have a register that is wider than their type. */
typedef enum { EXACT, OR_WIDER } fit;
operand read_destination(parser *p, type t, fit f);
operand read_source(parser *p, type t, fit f);
operand next_source(parser *p, type t);
void read_address(parser *p, instruction *i);

/* declarations.c */
void read_call(parser *p);

/* instructions.c */
void read_instruction(parser *p);
instruction *emit(parser *p, action a, type t);
instruction *emit_computation(parser *p, computation *f, type t, operand out, operand a, operand b);
bool take(parser *p, const char *part);
/* The place in `parts` of the one that the instruction has, or -1. */
int take_one_of(parser *p, const char *const *parts, int count);
type take_type(parser *p);

/* arithmetic.c */
void read_arithmetic(parser *p);
void read_comparison(parser *p);
void read_conversion(parser *p);

/* A row of the tables in integers.c and floating.c. `operands` has a letter for the result and each source: t for the
 * instruction's type, w for twice as wide, u for u32 and p for a predicate. */
typedef struct {
    const char *name;
    uint32_t types; /* a bit for each */
    const char *operands;
    computation *compute;
    uint8_t mode;
    bool rounds;
} operation;

extern const operation integer_operations[], floating_operations[]; /* each ends with a NULL name */

#endif
