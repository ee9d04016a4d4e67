/* A module's directives, variables, kernels and functions. A call is read by reading its function's body again. */
#include "ptx/parser.h"

#include <stdlib.h>

enum { MAX_CALL_DEPTH = 16, MAX_ARGUMENTS = 1024, MAX_CONSTANT_BYTES = 64 << 10, MAX_LOCAL_BYTES = 512 << 10 };

typedef struct {
    const char *name;
    type type;
    uint64_t size, alignment;
} declaration;

static void declare(parser *p, symbol s) {
    s.length = strlen(s.name);
    *APPEND(p->symbols) = s;
}

static void declare_variable(parser *p, const declaration *d, space s, uint64_t address) {
    declare(p, (symbol){VARIABLE, d->name, .type = d->type, .count = d->size, .space = s, .value = address});
}

static type read_type(parser *p) {
    const char *name = advance(p);
    type t = *name == '.' ? type_named(name + 1) : NO_TYPE;
    if (t == NO_TYPE) reject(p, "'%s' is no known type", name);
    return t;
}

static const char *read_name(parser *p) {
    bool is_number = at_number(p);
    const char *name = advance(p);
    if (is_number || strpbrk(name, ".,;:(){}[]<>=")) reject(p, "'%s' is no name", name);
    return name;
}

/* What follows the name of a space. */
static declaration read_declaration(parser *p) {
    declaration d = {.alignment = accept(p, ".align") ? read_number(p, U32) : 0};
    d.type = read_type(p);
    d.size = bits_of(d.type) / 8;
    if (!d.alignment) d.alignment = d.size;
    if (!d.size || d.alignment & (d.alignment - 1)) reject(p, "a variable has a wrong type or alignment");

    if (accept(p, ".ptr")) {
        if (!accept(p, ".global") && !accept(p, ".const")) accept(p, ".shared");
        if (accept(p, ".align")) read_number(p, U32);
    }
    d.name = read_name(p);
    while (accept(p, "[")) {
        d.size *= at_number(p) ? read_number(p, U32) : 0;
        expect(p, "]");
    }
    return d;
}

/* Gives the variable its offset among the `used` bytes of a space. */
static uint32_t place(parser *p, const declaration *d, uint32_t *used, uint32_t limit) {
    uint64_t offset = (*used + d->alignment - 1) & -d->alignment;
    if (offset + d->size > limit) reject(p, "%s does not fit in the %u bytes of its space", d->name, limit);
    *used = offset + d->size;
    return offset;
}

static void read_registers(parser *p) {
    type t = read_type(p);
    do {
        symbol s = {REGISTERS, read_name(p), .type = t, .value = p->kernel->registers};
        if (accept(p, "<")) {
            s.count = read_number(p, U32);
            expect(p, ">");
        }
        if (s.count > 1 << 24) reject(p, "there are too many registers");
        p->kernel->registers += s.count ? s.count : 1;
        declare(p, s);
    } while (accept(p, ","));
}

static void read_label(parser *p) {
    const char *name = read_name(p);
    expect(p, ":");
    if (!accept(p, ".branchtargets")) {
        *APPEND(p->labels) = (label){name, p->kernel->code.count};
        return;
    }

    declare(p, (symbol){JUMP_TABLE, name, .value = p->next});
    do read_name(p);
    while (accept(p, ","));
    expect(p, ";");
}

static void read_statement(parser *p);

static void read_scope(parser *p) {
    size_t outer_symbols = p->symbols.count;
    expect(p, "{");
    while (!accept(p, "}")) read_statement(p);
    p->symbols.count = outer_symbols;
}

static void read_statement(parser *p) {
    if (*peek(p) == '{') {
        read_scope(p);
        return;
    }
    if (*peek(p) && *p->tokens.at[p->next + 1].text == ':') {
        read_label(p);
        return;
    }

    if (accept(p, ".reg")) {
        read_registers(p);
    } else if (accept(p, ".local") || accept(p, ".param")) {
        declaration d = read_declaration(p);
        declare_variable(p, &d, LOCAL, SPACE_START + place(p, &d, &p->kernel->local_bytes, MAX_LOCAL_BYTES));
    } else if (accept(p, ".pragma")) {
        advance(p);
    } else {
        read_instruction(p);
    }
    expect(p, ";");
}

static int compare_labels(const void *a, const void *b) {
    return strcmp(((const label *)a)->name, ((const label *)b)->name);
}

static void read_body(parser *p) {
    p->frame.first_label = p->labels.count;
    p->frame.first_jump = p->jumps.count;
    read_scope(p);

    *APPEND(p->labels) = (label){"", p->kernel->code.count};
    label *labels = p->labels.at + p->frame.first_label;
    size_t count = p->labels.count - p->frame.first_label;
    qsort(labels, count, sizeof *labels, compare_labels);
    for (size_t i = 1; i < count; i++)
        if (same(labels[i - 1].name, labels[i].name)) reject(p, "there are two labels %s", labels[i].name);

    for (size_t i = p->frame.first_jump; i < p->jumps.count; i++) {
        const label *jump = &p->jumps.at[i], *found = bsearch(jump, labels, count, sizeof *labels, compare_labels);
        if (!found) reject(p, "there is no label %s", jump->name);
        p->kernel->code.at[jump->place].target = found->place;
    }
    p->labels.count = p->frame.first_label;
    p->jumps.count = p->frame.first_jump;
}

/* Calls `read` for each item of an optional list in parentheses. */
static void read_list(parser *p, void (*read)(parser *, void *), void *context) {
    if (!accept(p, "(") || accept(p, ")")) return;
    do read(p, context);
    while (accept(p, ","));
    expect(p, ")");
}

typedef struct {
    size_t symbols[MAX_ARGUMENTS];
    int count, bound;
} arguments;

static void read_argument(parser *p, void *context) {
    arguments *list = context;
    const char *name = advance(p);
    const symbol *s = find_symbol(p, name);
    if (!s || s->kind != VARIABLE || s->space != LOCAL || list->count == MAX_ARGUMENTS)
        reject(p, "the argument %s is no .param variable", name);
    list->symbols[list->count++] = s - p->symbols.at;
}

static void bind_argument(parser *p, void *context) {
    arguments *list = context;
    expect(p, ".param");
    declaration d = read_declaration(p);
    const symbol *argument = list->bound < list->count ? &p->symbols.at[list->symbols[list->bound++]] : NULL;
    if (!argument || argument->count != d.size) reject(p, "a call's arguments do not match %s", d.name);
    declare_variable(p, &d, LOCAL, argument->value);
}

/* The body of cudaGraphSetConditional, whose parameters are the frame's symbols. */
static void emit_set_condition(parser *p) {
    const symbol *parameters = p->symbols.at + p->frame.first_symbol;
    if (p->symbols.count != p->frame.first_symbol + 2 || parameters[0].count != 8 || parameters[1].count != 4)
        reject(p, "cudaGraphSetConditional takes a handle of 64 bits and a value of 32");

    for (int k = 0; k < 2; k++) {
        instruction *load = emit(p, LOAD, k ? U32 : U64);
        load->space = LOCAL;
        load->count = 1;
        load->address = constant(p, parameters[k].value);
        load->in[0] = TEMPORARY + k;
    }
    instruction *i = emit(p, SET_CONDITION, U32);
    i->in[0] = TEMPORARY;
    i->in[1] = TEMPORARY + 1;
}

void read_call(parser *p) {
    arguments list = {0};
    read_list(p, read_argument, &list);
    accept(p, ",");
    const char *name = advance(p);
    if (accept(p, ",")) read_list(p, read_argument, &list);

    const symbol *callee = find_symbol(p, name);
    bool is_the_drivers = callee && callee->kind == DRIVER_FUNCTION;
    if (!callee || (callee->kind != DEVICE_FUNCTION && !is_the_drivers))
        reject(p, "the function %s is not defined", name);
    if (p->blank.guard || p->frame.depth == MAX_CALL_DEPTH) reject(p, "guarded and recursive calls are not emulated");

    size_t after_call = p->next;
    frame caller = p->frame;
    p->next = callee->value;
    p->frame = (frame){.first_symbol = p->symbols.count, .depth = caller.depth + 1};
    read_list(p, bind_argument, &list);
    advance(p);
    read_list(p, bind_argument, &list);
    if (list.bound < list.count) reject(p, "a call of %s has too many arguments", name);
    accept(p, ".noreturn");
    (is_the_drivers ? emit_set_condition : read_body)(p);

    p->symbols.count = p->frame.first_symbol;
    p->frame = caller;
    p->next = after_call;
    p->part_count = 0;
}

static void read_kernel_parameter(parser *p, void *context) {
    kernel *k = context;
    expect(p, ".param");
    declaration d = read_declaration(p);
    uint32_t offset = place(p, &d, &k->parameter_bytes, MAX_PARAMETER_BYTES);
    *APPEND(k->parameters) = (parameter){offset, d.size};
    declare_variable(p, &d, PARAMETER, SPACE_START + offset);
}

static uint32_t read_thread_count(parser *p) {
    uint64_t count = read_number(p, U32);
    while (accept(p, ",")) count *= read_number(p, U32);
    if (!count || count > MAX_THREADS) reject(p, "no block has that many threads");
    return count;
}

static void read_kernel(parser *p) {
    const char *name = read_name(p);
    for (size_t i = 0; i < p->program->kernels.count; i++)
        if (same(p->program->kernels.at[i].name, name)) reject(p, "there are two kernels %s", name);

    kernel *k = p->kernel = APPEND(p->program->kernels);
    *k = (kernel){p->program, zeroed(strlen(name) + 1), .registers = FIRST_DECLARED, .max_threads = MAX_THREADS};
    memcpy(k->name, name, strlen(name));
    p->frame = (frame){.first_symbol = p->module_symbols};
    read_list(p, read_kernel_parameter, k);

    for (;;) {
        if (accept(p, ".maxntid"))
            k->max_threads = read_thread_count(p);
        else if (accept(p, ".reqntid"))
            k->required_threads = read_thread_count(p);
        else if (accept(p, ".minnctapersm") || accept(p, ".maxnreg"))
            read_number(p, U32);
        else
            break;
    }
    read_body(p);
    *APPEND(k->code) = (instruction){.action = EXIT};
    p->symbols.count = p->module_symbols;
}

/* Moves past a declaration's semicolon or a definition's body, and says whether it was a definition. */
static bool skip_item(parser *p) {
    for (int depth = 0;;) {
        char c = *advance(p);
        depth += (c == '{') - (c == '}');
        if (!depth && (c == ';' || c == '}')) return c == '}';
    }
}

static void note_function(parser *p, bool is_external) {
    size_t start = p->next;
    if (accept(p, "("))
        while (*advance(p) != ')') continue;
    const char *name = read_name(p);
    if (skip_item(p)) declare(p, (symbol){DEVICE_FUNCTION, name, .value = start});
    if (!is_external || !same(name, "cudaGraphSetConditional")) return;

    if (device.driver_version < FIRST_WITH_CONDITIONS) reject(p, "a driver from before CUDA 12.3 has no %s", name);
    declare(p, (symbol){DRIVER_FUNCTION, name, .value = start});
}

/* Elements that the initializer leaves out are 0. */
static void read_variable(parser *p, space s, uint32_t *constant_bytes) {
    declaration d = read_declaration(p);
    if (s == CONSTANT) place(p, &d, constant_bytes, MAX_CONSTANT_BYTES);
    if (!d.size || d.alignment > 256) reject(p, "%s has no size, or too large an alignment", d.name);

    allocation *a = allocate(s == CONSTANT ? MODULE_CONSTANT : MODULE_VARIABLE, d.size);
    if (!a) {
        p->error = CUDA_ERROR_OUT_OF_MEMORY;
        reject(p, "the device has no room for %s", d.name);
    }
    *APPEND(p->program->variables) = a;
    memset(a->inverted, 0xff, d.size);
    declare_variable(p, &d, s, a->address);

    if (accept(p, "=")) {
        bool is_list = accept(p, "{");
        size_t offset = 0, size = bits_of(d.type) / 8;
        do {
            uint64_t value = read_number(p, d.type);
            if (offset == d.size) reject(p, "%s has too many initial values", d.name);
            copy_inverted(a->inverted + offset, &value, size);
            offset += size;
        } while (is_list && accept(p, ","));
        if (is_list) expect(p, "}");
    }
    expect(p, ";");
}

/* The newest PTX that a driver takes, as in 90 for 9.0. */
static int newest_ptx(int driver_version) {
    int major = driver_version / 1000, minor = driver_version % 1000 / 10;
    if (major == 12 && minor >= 6) minor--; /* CUDA 12.6 brought no new PTX */
    return 10 * (major - 4) + minor;
}

static void read_header(parser *p) {
    expect(p, ".version");
    const char *version = advance(p);
    if (strlen(version) != 3 || version[1] != '.') reject(p, "'%s' is no version", version);
    if (10 * (version[0] - '0') + version[2] - '0' > newest_ptx(device.driver_version)) {
        p->error = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
        reject(p, "version %s is newer than the driver", version);
    }

    expect(p, ".target");
    const char *target = advance(p);
    p->target = strncmp(target, "sm_", 3) == 0 ? (int)strtol(target + 3, NULL, 10) : 0;
    if (!p->target || p->target > device.capability) reject(p, "%s is not for this device", target);
    expect(p, ".address_size");
    expect(p, "64");
}

/* Kernels are read last, since they may call functions that are defined after them. */
static void read_module(parser *p) {
    read_header(p);
    size_t start = p->next;
    uint32_t constant_bytes = 0;
    while (*peek(p)) {
        bool is_external = accept(p, ".extern");
        if (!accept(p, ".visible")) accept(p, ".weak");

        const char *directive = advance(p);
        if (same(directive, ".func")) {
            note_function(p, is_external);
        } else if (same(directive, ".entry") || same(directive, ".pragma")) {
            skip_item(p);
        } else if (is_external && same(directive, ".shared")) {
            declaration d = read_declaration(p);
            declare_variable(p, &d, SHARED_SPACE, SPACE_START);
            expect(p, ";");
        } else if (!is_external && (same(directive, ".global") || same(directive, ".const"))) {
            read_variable(p, same(directive, ".const") ? CONSTANT : GLOBAL, &constant_bytes);
        } else {
            reject(p, "'%s' is unknown here, or not emulated", directive);
        }
    }

    p->module_symbols = p->symbols.count;
    for (p->next = start; *peek(p);)
        if (same(advance(p), ".entry")) read_kernel(p);
}

static void spread_constants(parser *p) {
    p->program->constants = new_lanes(p->constants.count);
    for (size_t i = 0; i < p->constants.count; i++)
        for (int l = 0; l < LANES; l++) p->program->constants[i][l] = p->constants.at[i];
}

CUresult parse_program(const char *text, program **result) {
    parser *p = zeroed(sizeof *p);
    p->program = *result = zeroed(sizeof **result);
    tokenize(p, text);
    if (setjmp(p->failed)) {
        free_program(p->program);
    } else {
        read_module(p);
        spread_constants(p);
    }

    CUresult error = p->error;
    void *blocks[] = {p->words,     p->tokens.at, p->symbols.at,     p->constants.at,
                      p->labels.at, p->jumps.at,  p->constant_slots, p};
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    return error;
}

void free_program(program *p) {
    for (size_t i = 0; i < p->kernels.count; i++) {
        free(p->kernels.at[i].name);
        free(p->kernels.at[i].parameters.at);
        free(p->kernels.at[i].code.at);
    }
    for (size_t i = 0; i < p->variables.count; i++) deallocate(p->variables.at[i]);
    free(p->kernels.at);
    free(p->variables.at);
    free(p->constants);
    free(p);
}
