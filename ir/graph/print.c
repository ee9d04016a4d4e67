#include "ir/graph/print.h"
#include "ir/graph/walk.h"
#include <inttypes.h>

enum { ELEMENTS_SHOWN = 16 };

typedef struct printer {
    text *out;
    arena *arena;
    int next_number;
} printer;

void ir_print_scalar(text *out, kn_dtype dtype, scalar value) {
    if (dtype_is_float(dtype))
        text_real(out, value.f, dtype == KN_F64);
    else if (dtype_is_signed(dtype))
        text_printf(out, "%" PRId64, value.i);
    else
        text_printf(out, "%" PRIu64, value.u);
}

static void print_name(printer *p, const ir_map *numbers, const ir_node *n) {
    text_printf(p->out, " %%%d", *(int *)ir_map_get(numbers, n));
}

static void print_attributes(printer *p, const ir_node *n) {
    if (n->op == IR_ARGUMENT || n->op == IR_FRESH || n->op == IR_KEY || !n->attr_count) return;
    for (int i = 0; i < n->attr_count; i++) {
        text_printf(p->out, i ? " " : " {");
        if (n->op == IR_REDUCE && i == 0)
            text_printf(p->out, "%s", ir_ops[n->attrs[0]].name);
        else
            text_printf(p->out, "%" PRId64, n->attrs[i]);
    }
    text_printf(p->out, "}");
}

static void print_data(printer *p, const ir_node *n) {
    kn_dtype part = dtype_part(n->dtype);
    int64_t count = n->size * (part == n->dtype ? 1 : 2);
    text_printf(p->out, " [");
    for (int64_t i = 0; i < min64(count, ELEMENTS_SHOWN); i++) {
        if (i) text_printf(p->out, " ");
        ir_print_scalar(p->out, part, scalar_load(part, n->data, i));
    }
    text_printf(p->out, count > ELEMENTS_SHOWN ? " ...]" : "]");
}

static void print_nodes(printer *p, ir_map *numbers, int count, ir_node *const *roots, int indent);

static void print_body(printer *p, const ir_body *body, int indent) {
    ir_map numbers = {.arena = p->arena};
    text_printf(p->out, "%*sbody\n", indent, "");
    print_nodes(p, &numbers, body->argument_count, body->arguments, indent + 2);
    print_nodes(p, &numbers, body->result_count, body->results, indent + 2);
    text_printf(p->out, "%*sreturn", indent, "");
    for (int i = 0; i < body->result_count; i++) print_name(p, &numbers, body->results[i]);
    text_printf(p->out, "\n");
}

static void print_nodes(printer *p, ir_map *numbers, int count, ir_node *const *roots, int indent) {
    ir_list nodes = ir_walk(p->arena, count, roots, numbers);
    EACH (n, nodes) {
        ir_map_put(numbers, n, arena_copy(p->arena, &p->next_number, sizeof(int)));
        text_printf(p->out, "%*s%%%d = %s", indent, "", p->next_number++, ir_ops[n->op].name);
        for (int i = 0; i < n->operand_count; i++) print_name(p, numbers, n->operands[i]);
        print_attributes(p, n);
        if (n->name) {
            text_printf(p->out, " ");
            text_quoted(p->out, n->name);
        }
        if (ir_kind(n) != IR_CONTROL) text_printf(p->out, " : %s", IR_TYPE(n));
        if (n->op == IR_CONSTANT) print_data(p, n);
        text_printf(p->out, "\n");
        for (int b = 0; b < 2 && n->bodies[b]; b++) print_body(p, n->bodies[b], indent + 2);
    }
}

static void print_binding(printer *p, ir_map *numbers, const char *keyword, const char *name, ir_node *value) {
    if (!value) return;
    print_nodes(p, numbers, 1, &value, 0);
    text_printf(p->out, "%s ", keyword);
    text_quoted(p->out, name);
    print_name(p, numbers, value);
    text_printf(p->out, "\n");
}

static void print_graph(printer *p, const ir_graph *g) {
    ir_map numbers = {.arena = p->arena};
    print_nodes(p, &numbers, g->inputs.count, g->inputs.items, 0);
    EACH (v, g->variables) print_nodes(p, &numbers, 1, &v->node, 0);
    EACH (output, g->outputs) print_binding(p, &numbers, "output", output.name, output.value);
    EACH (v, g->variables) print_binding(p, &numbers, "update", v->node->name, v->update);
    EACH (v, g->variables) print_binding(p, &numbers, "initial", v->node->name, v->initial);
}

static void print_guarded(printer *p, const ir_graph *g) {
    if (setjmp(p->arena->trap->jump))
        p->out->failed = true;
    else
        print_graph(p, g);
}

void ir_print(text *out, const ir_graph *g) {
    arena scratch = {.trap = &(trap){.error = NULL}};
    print_guarded(&(printer){.out = out, .arena = &scratch}, g);
    arena_free(&scratch);
}
