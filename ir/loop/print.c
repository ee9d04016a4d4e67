/* The loop IR as indented text, with constants written where they are used. */
#include "ir/text/print.h"
#include "ir/loop/loop.h"
#include <inttypes.h>

#define NAME(id, name) name,
static const char *const op_names[] = {LIR_OPS(NAME)};

static void print_value(text *out, const lir_function *f, lir_value v) {
    const lir_instruction *x = &f->code.items[v];
    text_printf(out, " ");
    if (x->op == LIR_CONSTANT)
        ir_print_scalar(out, x->dtype, x->number);
    else
        text_printf(out, "%%%d", v);
}

static void print_instruction(text *out, const lir_function *f, lir_value v) {
    static const char *const loop_kinds[] = {"parallel", "reduction", "vector", "serial"};
    const lir_instruction *x = &f->code.items[v];
    if (x->dtype != LIR_VOID)
        text_printf(out, "%%%d: %s", v, x->dtype == LIR_POINTER ? "ptr" : kn_dtype_name(x->dtype));
    if (x->lanes > 1) text_printf(out, "x%d", x->lanes);
    text_printf(out, "%s%s", x->dtype == LIR_VOID ? "" : " = ", op_names[x->op]);
    for (int i = 0; i < 3; i++)
        if (x->operands[i]) print_value(out, f, x->operands[i]);
    if (x->op == LIR_CALL_SYMBOL || x->op == LIR_SYMBOL)
        text_printf(out, " %s", f->module->symbols.items[x->number.i]);
    else if (x->number.i || x->op == LIR_ADDRESS)
        text_printf(out, " #%" PRId64, x->number.i);
    for (int i = 0; i < x->list_count; i++) {
        int item = f->lists.items[x->list_start + i];
        if (x->op == LIR_FOR) text_printf(out, " %s", loop_kinds[item]);
        if (x->op == LIR_SHUFFLE) text_printf(out, " %d", item);
        if (x->op == LIR_CALL || x->op == LIR_CALL_SYMBOL) print_value(out, f, item);
    }
    text_printf(out, "\n");
}

void lir_print(text *out, const lir_module *m) {
    EACH (f, m->functions) {
        text_printf(out, "function #%d %s\n", f_at, f->name ? f->name : "");
        for (int v = 1, depth = 1; v < f->code.count; v++) {
            lir_op op = f->code.items[v].op;
            if (op == LIR_CONSTANT) continue;
            depth -= op == LIR_END || op == LIR_ELSE;
            text_printf(out, "%*s", 2 * depth, "");
            print_instruction(out, f, v);
            depth += op == LIR_FOR || op == LIR_LOOP || op == LIR_IF || op == LIR_ELSE;
        }
    }
}
