/* From a graph to .kiln text (see docs/formats.md), or to a shorter form for reading. */
#include "ir/text/print.h"
#include "ir/graph/lengths/lengths.h"
#include "ir/graph/walk.h"
#include "runtime/files/formats.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { NUMBERS_ON_A_LINE = 16, MOST_ELEMENTS_IN_TEXT = 64 };

/* A node is printed once, where it is first needed, even if several bodies share it. */
typedef struct printer {
    text *out;
    arena *arena;
    bool exact;
    kn_weights *aside;
    ir_map numbers;
    int *origin_numbers; /* by id; 0 until printed */
    int node_count, origin_count, constant_count;
} printer;

void ir_print_scalar(text *out, kn_dtype dtype, scalar value) {
    if (dtype_is_float(dtype))
        text_real(out, value.f, dtype == KN_F64);
    else if (dtype_is_signed(dtype))
        text_printf(out, "%" PRId64, value.i);
    else
        text_printf(out, "%" PRIu64, value.u);
}

static void print_values(printer *p, int count, ir_node *const *values) {
    for (int i = 0; i < count; i++) text_printf(p->out, " %%%d", *(int *)ir_map_get(&p->numbers, values[i]));
}

static void print_string(printer *p, const char *before, const char *string) {
    text_printf(p->out, "%s ", before);
    text_quoted(p->out, string);
}

static void print_attributes(printer *p, const ir_node *n) {
    if (ir_op_is_numbered(n->op) || !n->attr_count) return;
    for (int i = 0; i < n->attr_count; i++) {
        text_printf(p->out, i ? " " : " {");
        if (n->op == IR_REDUCE && i == 0)
            text_printf(p->out, "%s", ir_ops[n->attrs[0]].name);
        else
            text_printf(p->out, "%" PRId64, n->attrs[i]);
    }
    text_printf(p->out, "}");
}

static void print_number(printer *p, kn_dtype dtype, const void *data, int64_t index) {
    scalar value = scalar_load(dtype, data, index);
    ir_print_scalar(p->out, dtype, value);
    if (!dtype_is_float(dtype) || !isnan(value.f)) return;
    uint64_t usual = 0, bits = scalar_load(dtype == KN_F64 ? KN_U64 : dtype == KN_F32 ? KN_U32 : KN_U16, data, index).u;
    scalar_store(dtype, &usual, 0, (scalar){.f = NAN});
    if (bits != usual) text_printf(p->out, ":0x%" PRIx64, bits);
}

static void set_aside(printer *p, const kn_tensor *tensor) {
    if (!add_view(p->aside, "", tensor, NULL)) p->out->failed = true;
}

static void print_data_aside(printer *p, const ir_node *n) {
    char name[48];
    do snprintf(name, sizeof name, CONSTANT_PREFIX "%d", p->constant_count++);
    while (ir_find_variable(n->graph, name));
    kn_tensor tensor = ir_describe(name, n);
    if (n->rank > KN_MAX_RANK) tensor.shape = KN_SHAPE(n->size);
    tensor.data = n->data;
    set_aside(p, &tensor);
    print_string(p, " stored", name);
}

static void print_data(printer *p, const ir_node *n, int indent) {
    kn_dtype part = dtype_part(n->dtype);
    int64_t count = n->size * (part == n->dtype ? 1 : 2), shown = p->exact ? count : min64(count, NUMBERS_ON_A_LINE);
    text_printf(p->out, " [");
    for (int64_t i = 0; i < shown && !p->out->failed; i++) {
        if (i && i % NUMBERS_ON_A_LINE == 0) text_printf(p->out, "\n%*s", indent + 3, "");
        if (i) text_printf(p->out, " ");
        print_number(p, part, n->data, i);
    }
    text_printf(p->out, shown < count ? " ...]" : "]");
}

static void print_origin(printer *p, const ir_origin *origin, int indent) {
    text_printf(p->out, "%*s@%d", indent, "", p->origin_numbers[origin->id] = ++p->origin_count);
    print_string(p, origin->backward ? " = gradient" : " =", origin->op ? origin->op : "");
    if (origin->scope && *origin->scope) print_string(p, " in", origin->scope);
    if (origin->file) print_string(p, " at", origin->file);
    if (origin->file) text_printf(p->out, ":%d", origin->line);
    text_printf(p->out, "\n");
}

static void print_nodes(printer *p, int count, ir_node *const *roots, int indent);

static void print_body(printer *p, const ir_body *body, int indent) {
    text_printf(p->out, "%*sbody\n", indent, "");
    print_nodes(p, body->argument_count, body->arguments, indent + 2);
    print_nodes(p, body->result_count, body->results, indent + 2);
    text_printf(p->out, "%*sreturn", indent, "");
    print_values(p, body->result_count, body->results);
    if (body->argument_count) text_printf(p->out, " for");
    print_values(p, body->argument_count, body->arguments);
    text_printf(p->out, "\n");
}

static void print_node(printer *p, const ir_node *n, int indent) {
    if (p->exact && n->origin && !p->origin_numbers[n->origin->id]) print_origin(p, n->origin, indent);
    ir_map_put(&p->numbers, n, arena_copy(p->arena, &p->node_count, sizeof(int)));
    text_printf(p->out, "%*s%%%d = %s", indent, "", p->node_count++, ir_ops[n->op].name);
    print_values(p, n->operand_count, n->operands);
    print_attributes(p, n);
    if (n->name) print_string(p, "", n->name);
    if (ir_kind(n) != IR_CONTROL) text_printf(p->out, " : %s[", kn_dtype_name(n->dtype));
    for (int d = 0; d < n->rank; d++) text_printf(p->out, "%s%" PRId64, d ? "," : "", n->shape[d]);
    if (ir_kind(n) != IR_CONTROL) text_printf(p->out, "]");
    if (n->op == IR_CONSTANT && p->aside && n->size > MOST_ELEMENTS_IN_TEXT)
        print_data_aside(p, n);
    else if (n->op == IR_CONSTANT)
        print_data(p, n, indent);
    if (p->exact) text_printf(p->out, " @%d", n->origin ? p->origin_numbers[n->origin->id] : 0);
    text_printf(p->out, "\n");
    for (int b = 0; b < 2 && n->bodies[b]; b++) print_body(p, n->bodies[b], indent + 2);
}

static void print_nodes(printer *p, int count, ir_node *const *roots, int indent) {
    ir_list nodes = ir_walk(p->arena, count, roots, &p->numbers);
    EACH (n, nodes)
        if (!ir_map_get(&p->numbers, n)) print_node(p, n, indent); /* a body may have needed it meanwhile */
}

static void print_binding(printer *p, const char *keyword, const char *name, ir_node *value) {
    if (!value) return;
    print_nodes(p, 1, &value, 0);
    print_string(p, keyword, name);
    print_values(p, 1, &value);
    text_printf(p->out, "\n");
}

static void print_variable_facts(printer *p, const ir_variable *v) {
    const char *name = v->node->name;
    const kn_tensor *stored = p->aside ? kn_weights_find(v->node->graph->stored, name) : NULL;
    if (stored) {
        set_aside(p, stored);
        print_string(p, "stored", name);
        text_printf(p->out, "\n");
    }
    if (v->untrained) {
        print_string(p, "untrained", name);
        text_printf(p->out, "\n");
    }
    if (!v->aliases.count) return;
    print_string(p, "alias", name);
    EACH (alias, v->aliases) print_string(p, "", alias);
    text_printf(p->out, "\n");
}

static void print_graph(printer *p, const ir_graph *g) {
    p->numbers = (ir_map){.arena = p->arena};
    p->origin_numbers = ARENA_NEW(p->arena, int, g->origin_count + 1);
    print_nodes(p, g->inputs.count, g->inputs.items, 0);
    EACH (v, g->variables) print_nodes(p, 1, &v->node, 0);
    for (int i = 0; p->exact && i < g->inputs.count; i++) /* also one that nothing reads keeps its lengths */
        print_nodes(p, 1, (ir_node *[]){ir_input_value(g->inputs.items[i])}, 0);
    EACH (output, g->outputs) print_binding(p, "output", output.name, output.value);
    EACH (v, g->variables) print_binding(p, "update", v->node->name, v->update);
    EACH (v, g->variables) print_binding(p, "initial", v->node->name, v->initial);
    if (!p->exact) return;
    EACH (v, g->variables) print_variable_facts(p, v);
    const ir_origin *formless = g->formless_layer;
    if (formless && !p->origin_numbers[formless->id]) print_origin(p, formless, 0);
    if (formless) text_printf(p->out, "formless @%d\n", p->origin_numbers[formless->id]);
    text_printf(p->out, "end\n");
}

static void print_guarded(printer *p, const ir_graph *g) {
    if (setjmp(p->arena->trap->jump))
        p->out->failed = true;
    else
        print_graph(p, g);
}

static void print(printer p, const ir_graph *g) {
    arena scratch = {.trap = &(trap){.error = NULL}};
    p.arena = &scratch;
    print_guarded(&p, g);
    arena_free(&scratch);
}

void ir_print(text *out, const ir_graph *g) { print((printer){.out = out}, g); }

void ir_print_exactly(text *out, const ir_graph *g, kn_weights *aside) {
    print((printer){.out = out, .exact = true, .aside = aside}, g);
}

void ir_print_header(text *out, const char *tensor_file, uint64_t digest) {
    text_printf(out, "kiln %d\n", IR_TEXT_VERSION);
    if (!tensor_file) return;
    text_printf(out, "tensors ");
    text_quoted(out, tensor_file);
    text_printf(out, " 0x%016" PRIx64 "\n", digest);
}
