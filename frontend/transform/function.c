/* From a user's function to a control op, and the bracket of an op with several results. */
#include "frontend/transform/function.h"
#include "ir/graph/walk.h"

ir_graph *graph_among(const char *op, int count, const kn_value *values, int other_count, const kn_value *others) {
    for (int i = 0; values && i < count; i++)
        if (values[i]) return values[i]->graph;
    for (int i = 0; others && i < other_count; i++)
        if (others[i]) return others[i]->graph;

    missing_report(op);
    missing_note_no_graph();
    return NULL;
}

bool begin_several(ir_graph *g, const char *name, int count, kn_value *results) {
    if (begin_in(g, name)) {
        if (results && count > 0) return true;
        refuse(&g->poison, "there must be at least one result, and an array for the results");
    }
    for (int i = 0; results && i < count; i++) results[i] = refused_in(g);
    return false;
}

kn_value end_several(ir_graph *g, int count, const kn_value *values, kn_value *results) {
    for (int i = 0; values && i < count && !ir_failed(g); i++)
        if (g->call_depth == 1 && values[i]->rank > KN_MAX_RANK)
            ir_fail(g, "the result %s has more than %d dimensions", IR_TYPE(values[i]), KN_MAX_RANK);
    for (int i = 0; i < count; i++) results[i] = values && !ir_failed(g) ? values[i] : &g->poison;
    return end_op(results[0]);
}

bool check_values(ir_graph *g, const char *what, int count, const kn_value *values) {
    for (int i = 0; i < count && !ir_failed(g); i++)
        if (!values || !values[i] || values[i]->graph != g)
            ir_fail(g, "%s %d is not a value of this graph%s", what, i, missing_hint(g).text);
    if (count < 0) ir_fail(g, "a count of %d is negative", count);
    return !ir_failed(g);
}

ir_node *weak_like(ir_node *x, const ir_node *like) { return is_weak_float(like) ? ir_unary(IR_WEAK, x) : x; }

ir_node *adopted(ir_node *x, ir_node *like) {
    if (x->op != IR_WEAK) return x;
    kn_value both[] = {x, like};
    if (unify(2, both, AS_STORED) != like->dtype) return settled(x);
    require_scalars_fit(1, &x, like->dtype);
    return x->rank ? both[0] : ir_broadcast(both[0], ir_dims_of(like));
}

ir_node *numbered_steps(ir_graph *g, int64_t size, int count, const kn_value *rows) {
    ir_node *length = NULL;
    for (int i = 0; i < count; i++) length = ir_shared_length(length, rows[i] ? ir_length_of(rows[i], 0) : NULL);
    return ir_with_length(ir_iota(g, KN_I64, IR_DIMS(size), 0), 0, length);
}

ir_node *with_lengths_of_a_row(ir_node *x, const ir_node *rows) {
    ir_lengths lengths = {0};
    for (int d = 0; d < x->rank; d++) lengths.at[d] = ir_length_of(rows, d + 1);
    return ir_with_lengths(x, lengths);
}

ir_closure open_closure(const ir_graph *g, int region_count) {
    return (ir_closure){.region_count = region_count, .last_outer_id = g->node_count, .last_outer_stream = g->serial};
}

bool build_region(ir_graph *g, kn_function function, void *context, int operand_count, const kn_value *operands,
                  int result_count, ir_region *region) {
    kn_value *arguments = new_values(g, operand_count), *shown = new_values(g, operand_count);
    kn_value *results = new_values(g, result_count);
    if (!arguments || !shown || !results) return false;
    for (int i = 0; i < operand_count; i++) {
        arguments[i] = ir_argument_like(settled(operands[i]));
        shown[i] = operands[i]->op == IR_WEAK ? operands[i] : ir_with_lengths_of(arguments[i], operands[i]);
    }
    call_user(g, function, context, shown, result_count, results);
    *region = (ir_region){operand_count, result_count, arguments, results, NULL};
    return !ir_failed(g);
}

typedef struct region_result {
    const ir_region *region;
    const ir_node *value;
} region_result;

static void check_lengths(ir_graph *g, void *context) {
    const region_result *r = context;
    int first = INT32_MAX;
    for (int i = 0; i < r->region->argument_count; i++) first = (int)min64(first, r->region->arguments[i]->id);

    for (int d = 0; d < r->value->rank; d++) {
        ir_node *length = ir_length_of(r->value, d);
        ir_list sources = length ? ir_walk_since(&g->scratch, 1, &length, first - 1) : (ir_list){0};
        EACH (n, sources)
            for (int i = 0; n->op == IR_ARGUMENT && i < r->region->argument_count; i++)
                if (n == r->region->arguments[i])
                    ir_fail(g, "the length of axis %d of its result %s is computed inside; return that as a number", d,
                            IR_TYPE(r->value));
    }
}

ir_lengths outer_lengths(const ir_region *region, int result) {
    const ir_node *x = region->results[result];
    if (x->lengths) ir_guarded(x->graph, check_lengths, &(region_result){region, x});
    return ir_lengths_of(x);
}

/* A scan's stacked results have as many rows as its sequences. */
static ir_lengths lengths_of_result(const ir_closure *closure, const ir_node *control, int result) {
    ir_lengths own = outer_lengths(&closure->regions[0], result), stacked = {0};
    if (control->op != IR_SCAN || result < control->attrs[IR_SCAN_CARRIES]) return own;
    for (int d = 1; d < IR_MAX_RANK; d++) stacked.at[d] = own.at[d - 1];
    stacked.at[0] = ir_length_of(control->operands[control->operand_count - 1], 0);
    return stacked;
}

kn_value *add_closed(ir_graph *g, ir_closure *closure, ir_node description) {
    int result_count = closure->regions[0].result_count, own = description.operand_count;
    kn_value *results = new_values(g, result_count);
    ir_lengths *lengths = g->has_lengths ? ARENA_NEW(&g->arena, ir_lengths, result_count) : NULL;
    if (g->has_lengths && !lengths) ir_fail_memory(g);
    if (ir_failed(g)) return NULL;
    for (int i = 0; i < result_count; i++) results[i] = closure->regions[0].results[i];
    for (int i = 0; lengths && i < result_count; i++) lengths[i] = lengths_of_result(closure, &description, i);
    for (int r = 0; r < closure->region_count; r++)
        for (int i = 0; i < result_count; i++)
            closure->regions[r].results[i] = at_full_precision(closure->regions[r].results[i]);

    kn_value *operands = ir_close(g, closure) ? new_values(g, own + closure->captured.count) : NULL;
    if (!operands) return NULL;
    for (int i = 0; i < own; i++) operands[i] = settled(description.operands[i]);
    EACH (outer, closure->captured) operands[own + outer_at] = outer;
    description.operand_count += closure->captured.count;
    description.operands = operands;
    for (int r = 0; r < closure->region_count; r++) description.bodies[r] = closure->regions[r].body;

    ir_node *control = ir_add(g, &description);
    for (int i = 0; i < result_count; i++) {
        ir_node *result = ir_result(control, i);
        results[i] = weak_like(lengths ? ir_with_lengths(result, lengths[i]) : result, results[i]);
    }
    return ir_failed(g) ? NULL : results;
}
