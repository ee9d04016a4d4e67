/* From a graph to a copy with another batch size. An axis of size 1 cannot be followed through reshapes, so a graph of
 * one row is copied as it is and then batched. */
#include "passes/resize/resize.h"
#include "ir/graph/counts.h"
#include "passes/transform/transform.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has_rows(const resizing *request, const ir_node *input) {
    for (int i = 0; request->inputs && i < request->input_count; i++)
        if (strcmp(request->inputs[i], input->name) == 0) return true;
    return !request->inputs && input->rank > 0;
}

static int64_t rows_so_far(ir_graph *g, const resizing *request) {
    const ir_node *first = NULL;
    for (int i = 0; request->inputs && i < request->input_count; i++)
        if (!request->inputs[i] || !names_get(&request->source->inputs_by_name, request->inputs[i]))
            ir_fail(g, "the graph has no input \"%s\"", request->inputs[i] ? request->inputs[i] : "(null)");
    EACH (input, request->source->inputs) {
        if (!has_rows(request, input)) continue;
        if (!input->rank || !input->shape[0])
            ir_fail(g, "the input \"%s\", %s, has no rows", input->name, IR_TYPE(input));
        if (first && first->shape[0] != input->shape[0])
            ir_fail(g, "the inputs \"%s\", %s, and \"%s\", %s, differ in their number of rows", first->name,
                    IR_TYPE(first), input->name, IR_TYPE(input));
        first = input;
    }
    if (!first) ir_fail(g, "the graph has no input with rows");
    return first->shape[0];
}

static ir_node *copy_of(resize_scope *s, ir_node *n) {
    resize_nodes(s, 1, &n);
    return ((const resized *)ir_map_get(&s->map, n))->node;
}

static void copy_variables(resize_scope *s, const ir_graph *source) {
    ir_graph *g = s->r->into;
    EACH (v, source->variables) {
        const ir_node *n = v->node;
        put_resized(s, n, (resized){.node = ir_declare(g, n->op, n->name, n->dtype, n->rank, n->shape)});
        ir_variable *copy = ir_find_variable(g, n->name);
        if (v->initial) copy->initial = copy_of(s, v->initial);
        copy->untrained = v->untrained;
        EACH (alias, v->aliases) LIST_PUSH(&g->arena, copy->aliases, ir_string(g, alias));
    }
}

/* ---- A graph of one row ---- */

typedef struct repetition {
    resize_scope *scope;
    ir_list stand_ins, batches; /* the inputs of one row, and of all */
    row_analysis analysis;
} repetition;

static ir_node *sum_of_rows(ir_node *x) { return ir_squeeze(ir_reduce(IR_ADD, x, 1), 0); }

static ir_node *divided(ir_node *x, ir_node *number) {
    return ir_binary(IR_DIV, x, ir_broadcast(ir_cast(number, x->dtype), ir_dims_of(x)));
}

/* A row whose divisor is 0 has no share, though its own quotient is NaN. */
static ir_node *weighed_mean(ir_node *values, ir_node *divisors, ir_node *totals, bool guarded) {
    ir_dims column = ir_dims_of(values);
    for (int d = 1; d < column.rank; d++) column.at[d] = 1;
    ir_node *weights = ir_broadcast(ir_reshape(ir_cast(divisors, values->dtype), column), ir_dims_of(values));
    ir_node *total = ir_reshape(sum_of_rows(ir_cast(totals, values->dtype)), IR_NO_DIMS);
    if (guarded) total = ir_select(ir_with(IR_EQ, total, 0), ir_like(total, 1), total);
    return divided(sum_of_rows(ir_binary(IR_SCALE, weights, values)), total);
}

/* Each row has counted itself alone. */
static ir_node *with_all_rows_counted(ir_node *x, int power) {
    ir_node *wide = ir_widen(x), *rows = ir_broadcast(ir_count(x, 1, wide->dtype), ir_dims_of(x));
    for (int i = 0; i < abs(power); i++) wide = ir_binary(power > 0 ? IR_MUL : IR_DIV, wide, rows);
    return ir_cast(wide, x->dtype);
}

static _Noreturn void refuse_output(resizer *r, const char *what, row_form form) {
    char why[300];
    snprintf(why, sizeof why, "%s has no value for several rows: %s", what, blame_rows(r->into, form));
    refuse_resizing(r, why);
}

/* `batches` has the output for each row, and then its divisor and total. */
static ir_node *output_of_rows(resizer *r, row_form form, ir_node *const *batches) {
    ir_node *x = batches[0], *wide = ir_widen(x);
    row_combination how = combination_of(form);
    bool is_float = dtype_is_float(x->dtype), guarded = form.divisor != form.total;
    if (how == ROWS_ADDED) return sum_of_rows(x);
    if (how == ROWS_AVERAGED && is_float) return ir_cast(divided(sum_of_rows(wide), ir_count(x, 1, KN_I64)), x->dtype);
    if (how == ROWS_WEIGHED && is_float && !(guarded && form.plus_common))
        return ir_cast(weighed_mean(wide, batches[1], batches[2], guarded), x->dtype);

    if (x->rank == 1 && is_float) refuse_output(r, "a scalar output", form);
    if (form.across) refuse_output(r, "an output that reduces the batch axis", form);

    if (x->rank > 1 && x->shape[1] == 1) {
        x = ir_squeeze(x, 1);
        if (form.kind == ROWS_APART && !form.divisor && is_float) x = with_all_rows_counted(x, form.power);
    }
    if (x->rank > KN_MAX_RANK) refuse_resizing(r, "an output would have too many axes");
    return x;
}

/* Gives each row its own random streams too. */
static void repeat_for_rows(repetition *p, ir_list roots) {
    enum { PARTS = 3 };
    resizer *r = p->scope->r;
    ir_graph *g = r->into;
    ir_list nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    EACH (n, nodes) {
        if (n->op != IR_KEY) continue;
        push_node(&p->stand_ins, n);
        push_node(&p->batches, ir_mix_key(n, ir_iota(g, KN_I64, IR_DIMS(r->to), 0)));
    }

    ir_node **wanted = ir_nodes(g, PARTS * roots.count);
    EACH (root, roots) {
        row_form form = row_form_of(&p->analysis, root);
        wanted[PARTS * root_at] = root;
        wanted[PARTS * root_at + 1] = form.divisor ? form.divisor : root;
        wanted[PARTS * root_at + 2] = form.divisor ? form.total : root;
    }
    paired inputs = {p->stand_ins.count, p->stand_ins.items, p->batches.items};
    ir_node **batches = batch_values(g, r->to, inputs, PARTS * roots.count, wanted);

    EACH (root, roots) {
        row_form form = row_form_of(&p->analysis, root);
        ir_node **own = batches + PARTS * root_at;
        roots.items[root_at] = wanted[PARTS * root_at];
        if (!own[0] && form.kind <= ROWS_COMMON && !form.power) continue;
        if (root_at >= r->request->source->outputs.count)
            refuse_resizing(r, "each row would assign its own value to a variable");
        for (int part = 0; part < PARTS; part++)
            own[part] = or_repeated(own[part], wanted[PARTS * root_at + part], r->to);
        if (form.kind == ROWS_COMMON && form.random && root->rank) form.kind = ROWS_APART;
        roots.items[root_at] = output_of_rows(r, form, own);
    }
}

/* ---- Any graph ---- */

static resizer resizer_for(ir_graph *g, resizing *request) {
    return (resizer){g,
                     request,
                     rows_so_far(g, request),
                     request->rows,
                     ARENA_NEW(&g->scratch, ir_origin *, request->source->origin_count + 1),
                     .depth = 0};
}

row_analysis follow_rows(ir_graph *g, resizing *request, ir_list roots, const char *complaint) {
    resizer r = resizer_for(g, request);
    r.to = r.from;
    r.complaint = complaint;
    r.marks = arena_copy(&g->scratch, &(ir_map){.arena = &g->scratch}, sizeof(ir_map));
    resize_scope s = {.r = &r, .map = {.arena = &g->scratch}};
    row_analysis analysis = {{.arena = &g->scratch}, r.from > 1 ? r.marks : NULL};
    EACH (input, g->inputs) {
        if (!has_rows(request, input)) continue;
        put_resized(&s, input, (resized){.node = input, .digit = {0, 1}});
        set_row_form(&analysis, input, (row_form){.kind = ROWS_APART});
    }
    if (r.from > 1) resize_nodes(&s, roots.count, roots.items);
    return analysis;
}

void resize_batch(ir_graph *g, void *context) {
    resizing *request = context;
    const ir_graph *source = request->source;
    request->refused = source->has_lengths;
    if (source->has_lengths)
        ir_fail(g, "the graph has a run-time length, so its batch cannot be resized; build it with another bound");
    resizer r = resizer_for(g, request);
    if (r.to < 1) ir_fail(g, "a batch needs at least one row, not %lld", (long long)r.to);
    char complaint[100];
    snprintf(complaint, sizeof complaint, "the batch cannot go from %lld to %lld rows", (long long)r.from,
             (long long)r.to);
    r.complaint = complaint;

    resize_scope s = {.r = &r, .map = {.arena = &g->scratch}};
    repetition one_row = {&s, .analysis = {.forms = {.arena = &g->scratch}}};
    ir_list roots = ir_roots(&g->scratch, source);
    g->serial = source->serial; /* nodes keep their unique numbers */
    g->training = source->training;
    EACH (known, source->externs) ir_add_extern(g, known);
    EACH (input, source->inputs) {
        resized made = {.digit = {0, r.from != r.to && has_rows(request, input)}};
        made.node =
            ir_declare(g, IR_INPUT, input->name, input->dtype, input->rank, resized_shape(&r, input, made.digit).at);
        if (made.digit.inner && r.from == 1) {
            push_node(&one_row.batches, ir_unsqueeze(made.node, 1));
            made = (resized){.node = ir_argument(g, input->dtype, ir_dims_of(input))};
            push_node(&one_row.stand_ins, made.node);
            set_row_form(&one_row.analysis, made.node, (row_form){.kind = ROWS_APART});
        }
        put_resized(&s, input, made);
    }
    copy_variables(&s, source);
    for (int i = 0; i < roots.count; i++) {
        ir_node *old = roots.items[i];
        roots.items[i] = copy_of(&s, old);
        if (i >= source->outputs.count && ((const resized *)ir_map_get(&s.map, old))->digit.inner)
            refuse_resizing(&r, "a variable is assigned a part for each row");
    }
    if (one_row.stand_ins.count) repeat_for_rows(&one_row, roots);
    int next = 0;
    EACH (output, source->outputs) ir_add_output(g, output.name, roots.items[next++]);
    EACH (v, source->variables)
        if (v->update) ir_find_variable(g, v->node->name)->update = roots.items[next++];
}
