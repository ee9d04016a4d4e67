/* A plan as text: kernels with their grids, and each stage as an assignment over its axes. */
#include "ir/text/print.h"
#include "ir/kernel/plan.h"
#include <inttypes.h>

static void print_buffer(text *out, buffer *b) {
    static const char *const prefixes[] = {"input",    "output", "weight", "state", "prepared",
                                           "constant", "t",      "slice",  "local"};
    b = memory_of(b);
    if (b->name)
        text_quoted(out, b->name);
    else
        text_printf(out, "%s%d", prefixes[b->at.storage], b->id);
}

static void print_access(text *out, const stage *s, const stage_access *x) {
    if (x->dense_axes)
        text_printf(out, x->guarded_axes ? "guarded dense " : x->checks_end ? "checked dense " : "dense ");
    if (x->buffer) print_buffer(out, x->buffer);
    const char *separator = "";
    text_printf(out, x->buffer ? "[" : "(");
    for (int a = 0; a < s->axis_count; a++) {
        if (!x->index.stride[a] || s->axes[a].kind == AXIS_LENGTH) continue;
        text_printf(out, "%s", separator);
        if (x->index.stride[a] != 1) text_printf(out, "%" PRId64, x->index.stride[a]);
        text_printf(out, "%c", 'a' + a);
        separator = "+";
    }
    if (x->index.offset || !*separator) text_printf(out, "%s%" PRId64, separator, x->index.offset);
    text_printf(out, x->buffer ? "]" : ")");
}

static void print_operand(text *out, const stage *s, int at) {
    const expr *e = &s->exprs.items[at];
    if (e->kind == EXPR_OP)
        text_printf(out, "$%d", at);
    else if (e->kind == EXPR_SUM)
        text_printf(out, "sum");
    else if (e->kind == EXPR_CONSTANT)
        ir_print_scalar(out, e->dtype, e->value);
    else
        print_access(out, s, &s->accesses.items[e->operands[0]]);
}

static void print_length(text *out, const char *lead, buffer *length) {
    if (!length) return;
    text_printf(out, "%s", lead);
    print_buffer(out, length);
}

static void print_axes(text *out, const stage *s) {
    static const char *const kinds[] = {"",           " reduced", " serial",      " unrolled",
                                        " in a word", " at ",     " if repaired", " unvisited"};
    for (int a = 0; a < s->axis_count; a++) {
        text_printf(out, "%s %c<%" PRId64 "%s", a ? "," : "", 'a' + a, s->axes[a].extent, kinds[s->axes[a].kind]);
        if (s->axes[a].kind == AXIS_DYNAMIC) print_operand(out, s, s->axes[a].expr);
        if (s->start.axis == a) print_length(out, " from ", s->start.at.length);
        print_length(out, " up to ", s->axes[a].limit.length);
        if (is_narrowed(s, a)) text_printf(out, " up to a mask");
        if (s->axes[a].grid >= 0) text_printf(out, " (grid %d)", s->axes[a].grid);
    }
}

static void print_threads(text *out, const stage *s) {
    const block_tile *t = &s->tile;
    if (s->kind == STAGE_CONTRACT && s->prefers_blas) text_printf(out, "; cuBLAS");
    if (s->kind == STAGE_CONTRACT && !s->prefers_blas)
        text_printf(out, "; %d x %d by %d terms, %d x %d a thread", t->sides[0], t->sides[1], t->depth, t->own[0],
                    t->own[1]);
    for (int d = 0, listed = 0; d < s->threads.count; d++)
        if (s->threads.digits[d].threads > 1)
            text_printf(out, "%s%d along %c", listed++ ? ", " : "; threads: ", s->threads.digits[d].threads,
                        'a' + s->threads.digits[d].axis);
    if (s->threads.lanes > 1) text_printf(out, "; %d of %c at once", s->threads.lanes, 'a' + s->threads.digits[0].axis);
}

static void print_vectors(text *out, const stage *s) {
    const register_tile *r = &s->registers;
    if (s->kind == STAGE_CONTRACT && s->prefers_blas)
        text_printf(out, "; BLAS");
    else if (s->kind == STAGE_CONTRACT)
        text_printf(out, "; %d %srows x %d vectors along %c%s", r->rows, r->listed_axes ? "listed " : "", r->vectors,
                    'a' + r->column_axis,
                    r->packs                           ? ", packed"
                    : !s->panel_width                  ? ""
                    : stored_factor(s)->buffer->frozen ? ", prepared"
                                                       : ", in panels");
    else if (s->vectors.axis >= 0)
        text_printf(out, "; vectors along %c", 'a' + s->vectors.axis);
    for (const stage *form = s->other_form; form; form = form->other_form)
        text_printf(out, ", or %d x %d for up to %d of %c", form->registers.rows, form->registers.vectors,
                    form->most_rows, 'a' + form->registers.row_axis);
    if (s->kind == STAGE_MAP && s->vectors.transposed_axis >= 0)
        text_printf(out, ", transposed from %c", 'a' + s->vectors.transposed_axis);
    for (int a = 0; a < s->axis_count; a++)
        if (s->vectors.unroll[a] > 1) text_printf(out, ", %d of %c", s->vectors.unroll[a], 'a' + a);
}

static void print_loops(text *out, const stage *s, int indent) {
    print_axes(out, s);
    (s->kernel->threads ? print_threads : print_vectors)(out, s);
    text_printf(out, "\n%*s", indent, "");
    EACH (e, s->exprs) {
        if (e.kind != EXPR_OP) continue;
        text_printf(out, "$%d=%s(", e_at, e.op == IR_CAST ? kn_dtype_name(e.dtype) : ir_ops[e.op].name);
        for (int k = 0; k < expr_operand_count(&e); k++) {
            if (k) text_printf(out, ", ");
            print_operand(out, s, e.operands[k]);
        }
        text_printf(out, ") ");
    }
    print_access(out, s, &s->accesses.items[0]);
    text_printf(out, " %s= ",
                s->kind == STAGE_MAP || s->kind == STAGE_MIX || s->kind == STAGE_SORT ||
                        (s->kind == STAGE_SCATTER && !s->accumulates)
                    ? ""
                    : ir_ops[s->combine].name);
    print_operand(out, s, s->value);
    for (int i = 0; i < 3 && is_scaled_in_blocks(s); i++) {
        text_printf(out, i ? ", times " : ", from ");
        print_operand(out, s, i ? s->scaling.scales[i - 1] : s->scaling.start);
    }
    if (s->epilogue) text_printf(out, ", then $%d", s->epilogue);
}

static void print_block(text *out, const block *b, int indent);

static void print_stage(text *out, const stage *s, int indent) {
    static const char *const kinds[] = {"map", "reduce", "contract", "mix", "running sum", "sort", "scatter", "guard"};
    text_printf(out, "%*s%s", indent, "", s->control ? ir_ops[s->node->op].name : kinds[s->kind]);
    if (s->node->origin)
        text_printf(out, " [%s%s]", s->node->origin->backward ? "gradient of " : "", s->node->origin->op);
    if (stage_has_loops(s)) print_loops(out, s, indent + 2);
    for (int i = 0; i < s->accesses.count && !stage_has_loops(s); i++) {
        text_printf(out, s->accesses.items[i].writes ? " ->" : " ");
        print_buffer(out, s->accesses.items[i].buffer);
    }
    text_printf(out, "\n");
    for (int b = 0; b < 2 && s->control && s->control->bodies[b]; b++) {
        if (b) text_printf(out, "%*selse\n", indent, "");
        print_block(out, s->control->bodies[b], indent + 2);
    }
}

static void print_block(text *out, const block *b, int indent) {
    EACH (k, b->kernels) {
        if (!stage_has_loops(k->stages.items[0])) {
            print_stage(out, k->stages.items[0], indent);
            continue;
        }
        text_printf(out, "%*skernel %d: %" PRId64 " %s", indent, "", k_at, k->tasks, k->threads ? "blocks" : "tasks");
        if (k->threads) text_printf(out, " of %d threads with %" PRId64 " shared bytes", k->threads, k->shared_bytes);
        for (int g = 0; g < k->grid_rank; g++)
            text_printf(out, "%s%" PRId64 "/%" PRId64 "%s", g ? " x " : ", grid ", k->extent[g], k->tile[g],
                        grid_is_serial(k, g) ? " serial" : "");
        text_printf(out, ", %" PRId64 " bytes of scratch, about %.0f cycles\n", k->scratch_bytes, k->cycles);
        if (k->shares_launch) text_printf(out, "%*s# in one launch with the kernel before\n", indent + 2, "");
        if (k->refusal) text_printf(out, "%*s# not merged with a producer: %s\n", indent + 2, "", k->refusal);
        EACH (s, k->fills) print_stage(out, s, indent + 2);
        EACH (s, k->stages) print_stage(out, s, indent + 2);
    }
}

void print_plan(text *out, const plan *p) {
    print_block(out, &p->main, 0);
    if (p->prepare.kernels.count) text_printf(out, "prepare:\n");
    print_block(out, &p->prepare, 2);
}
