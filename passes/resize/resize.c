/* From a graph to a copy with another batch size. An axis of size 1 cannot be followed through reshapes, so a graph of
 * one row is copied as it is and then batched. */
#include "passes/resize/resize.h"
#include "passes/transform/transform.h"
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
    if (request->rows < 1) ir_fail(g, "a batch needs at least one row, not %lld", (long long)request->rows);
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

/* Gives each row its own random streams too. */
static void batch_roots(resizer *r, ir_list stand_ins, ir_list batches, ir_list roots, int output_count) {
    ir_graph *g = r->into;
    ir_list nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    EACH (n, nodes) {
        if (n->op != IR_KEY) continue;
        push_node(&stand_ins, n);
        push_node(&batches, ir_mix_key(n, ir_iota(g, KN_I64, IR_DIMS(r->to), 0)));
    }
    ir_node **results =
        batch_values(g, r->to, (paired){stand_ins.count, stand_ins.items, batches.items}, roots.count, roots.items);
    for (int i = 0; i < roots.count; i++) {
        ir_node *x = results[i];
        if (!x) continue;
        if (i >= output_count) refuse_resizing(r, "each row would assign its own value to a variable");
        if (x->rank == 1 && dtype_is_float(x->dtype))
            x = ir_cast(ir_squeeze(ir_with(IR_DIV, ir_reduce(IR_ADD, ir_widen(x), 1), (double)r->to), 0), x->dtype);
        else if (x->rank > 1 && x->shape[1] == 1)
            x = ir_squeeze(x, 1);
        if (x->rank > KN_MAX_RANK) refuse_resizing(r, "an output would have too many axes");
        roots.items[i] = x;
    }
}

void resize_batch(ir_graph *g, void *context) {
    resizing *request = context;
    const ir_graph *source = request->source;
    resizer r = {g, request, rows_so_far(g, request), request->rows, NULL, 0};
    r.origins = ARENA_NEW(&g->scratch, ir_origin *, source->origin_count + 1);
    resize_scope s = {.r = &r, .map = {.arena = &g->scratch}};
    ir_list stand_ins = {0}, batches = {0}, roots = ir_roots(&g->scratch, source);
    g->serial = source->serial; /* nodes keep their unique numbers */
    g->training = source->training;
    EACH (known, source->externs) ir_add_extern(g, known);
    EACH (input, source->inputs) {
        resized made = {.digit = {0, r.from != r.to && has_rows(request, input)}};
        made.node =
            ir_declare(g, IR_INPUT, input->name, input->dtype, input->rank, resized_shape(&r, input, made.digit).at);
        if (made.digit.inner && r.from == 1) {
            push_node(&batches, ir_unsqueeze(made.node, 1));
            made = (resized){.node = ir_argument(g, input->dtype, ir_dims_of(input))};
            push_node(&stand_ins, made.node);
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
    if (stand_ins.count) batch_roots(&r, stand_ins, batches, roots, source->outputs.count);
    int next = 0;
    EACH (output, source->outputs) ir_add_output(g, output.name, roots.items[next++]);
    EACH (v, source->variables)
        if (v->update) ir_find_variable(g, v->node->name)->update = roots.items[next++];
}
