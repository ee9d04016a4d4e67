/* If, Loop and Scan. Each is first tried as real control flow. Where shapes would then differ between branches or
 * iterations, it is decided at import instead, if its conditions can be known. */
#include "frontend/onnx/lengths/lengths.h"
#include "ir/graph/closure.h"

enum { MOST_UNROLLED = 1024, LONGEST_BOUND = 1 << 20 };

/* Adds a graph attribute's nodes, and copies its results. */
static void add_body(onnx_op *o, const char *name, int count, const kn_value *arguments, int result_count,
                     kn_value *results) {
    const onnx_graph *body = required_attribute(o, name, ATTRIBUTE_GRAPH)->graph;
    onnx_scope inner = onnx_inner_scope(o);
    onnx_fixed_counts fixed = {.traced = {.arena = &o->g->scratch}};
    inner.fixed = &fixed;
    inner.measured = &(ir_list){0};
    inner.repeats |= same(name, "body") && o->g->body_depth;
    if (inner.depth > ONNX_MOST_NESTING) unsupported(o, "graphs nest more than %d deep", ONNX_MOST_NESTING);
    if (body->inputs.count != count || body->outputs.count != result_count)
        invalid(o, "its %s should have %d inputs and %d outputs", name, count, result_count);
    EACH (input, body->inputs) onnx_bind(&inner, input->declared.name, arguments[input_at]);
    ir_node **made = onnx_add_graph(&inner, body);
    for (int i = 0; i < result_count; i++) {
        if (made[i] == &o->g->poison) unsupported(o, "%s", "");
        results[i] = onnx_with_fixed_counts(&inner, made[i]);
    }
    onnx_check_measured(&inner, result_count, results);
}

static bool works(onnx_op *o, void (*way)(void *op)) { return succeeds(o, way, o); }

/* The last way. Shapes that do not fit may only be wrong for a path that no run takes, so the model is not invalid. */
static void insist(onnx_op *o, void (*way)(void *context), void *context) {
    if (onnx_attempt(o->g, way, context)) return;
    if (o->g->error.status == KN_ERROR_INVALID) o->g->error.status = KN_ERROR_UNSUPPORTED;
    onnx_pass_on(o->g);
}

static int outputs_of(onnx_op *o) {
    if (o->node->outputs.count == 0) invalid(o, "it has no outputs");
    return o->node->outputs.count;
}

/* ---- If ---- */

static void then_branch(const kn_value *in, kn_value *out, void *op) {
    add_body(op, "then_branch", 0, in, outputs_of(op), out);
}
static void else_branch(const kn_value *in, kn_value *out, void *op) {
    add_body(op, "else_branch", 0, in, outputs_of(op), out);
}

/* The branches as they were last built. Where their sizes differ, they give their real ones as further results. */
typedef struct branching {
    onnx_op *op;
    int count, earlier_nodes;
    ir_node **results[2];
    bool are_alike;
} branching;

static bool has_own_size(const branching *b, int index, int axis) {
    const ir_node *yes = b->results[0][index], *no = b->results[1][index];
    return yes->shape[axis] != no->shape[axis] || ir_length_of(yes, axis) || ir_length_of(no, axis);
}

static void note_then(const kn_value *in, kn_value *out, void *context) {
    branching *b = context;
    then_branch(in, out, b->op);
    b->results[0] = (ir_node **)arena_copy(&b->op->g->scratch, (const void *)out, (size_t)b->count * sizeof(ir_node *));
}

static void note_else(const kn_value *in, kn_value *out, void *context) {
    branching *b = context;
    else_branch(in, out, b->op);
    b->results[1] = (ir_node **)arena_copy(&b->op->g->scratch, (const void *)out, (size_t)b->count * sizeof(ir_node *));
    for (int i = 0; i < b->count; i++) b->are_alike &= out[i]->rank == b->results[0][i]->rank;
    for (int i = 0; i < b->count; i++)
        if (out[i]->lengths || b->results[0][i]->lengths) unsupported(b->op, "branches of different ranks");
}

static void branch_as_it_is(void *context) {
    branching *b = context;
    kn_cond(b->op->in[0], note_then, note_else, b, 0, NULL, b->count, b->op->out);
}

static void at_common_bounds(const branching *b, kn_value *out) {
    for (int i = 0; i < b->count; i++) {
        ir_node *sizes[IR_MAX_RANK + 1] = {ir_full(b->op->g, KN_I64, IR_DIMS(1), 0)};
        for (int d = 0; d < out[i]->rank; d++) sizes[1 + d] = ir_unsqueeze(ir_size_of(out[i], d), 0);
        out[b->count + i] = ir_concat(1 + out[i]->rank, sizes, 0);

        for (int d = 0; d < out[i]->rank; d++) {
            int64_t bound = max64(2, max64(b->results[0][i]->shape[d], b->results[1][i]->shape[d]));
            if (has_own_size(b, i, d)) out[i] = with_size(out[i], d, (onnx_size){bound, NULL});
        }
    }
}

static void sized_then(const kn_value *in, kn_value *out, void *context) {
    then_branch(in, out, ((branching *)context)->op);
    at_common_bounds(context, out);
}

static void sized_else(const kn_value *in, kn_value *out, void *context) {
    else_branch(in, out, ((branching *)context)->op);
    at_common_bounds(context, out);
}

static void branch_with_sizes(branching *b) {
    onnx_op *o = b->op;
    ir_node **results = ir_nodes(o->g, 2 * b->count);
    kn_cond(o->in[0], sized_then, sized_else, b, 0, NULL, 2 * b->count, results);
    for (int i = 0; i < b->count; i++) {
        ir_lengths lengths = {0};
        for (int d = 0; d < results[i]->rank; d++) {
            ir_node *yes = ir_length_of(b->results[0][i], d), *no = ir_length_of(b->results[1][i], d);
            if (has_own_size(b, i, d))
                lengths.at[d] = yes && yes == no && yes->id <= b->earlier_nodes
                                    ? yes
                                    : lone(o, ir_slice(results[b->count + i], 0, 1 + d, 1, 1));
        }
        o->out[i] = ir_with_lengths(results[i], lengths);
    }
}

static void branch_at_run_time(void *context) {
    branching *b = context;
    if (onnx_attempt(b->op->g, branch_as_it_is, b)) return;

    bool may_differ = !can_be_known(b->op, b->op->in[0]) && !b->op->scope->repeats;
    if (!b->results[1] || !b->are_alike || !may_differ || b->op->g->error.status == KN_ERROR_MEMORY)
        onnx_pass_on(b->op->g);
    b->op->g->error.status = KN_OK;
    for (int i = 0; i < 2; i++)
        ir_enclose(b->op->g, b->earlier_nodes, &(ir_region){.result_count = b->count, .results = b->results[i]});
    branch_with_sizes(b);
}

static ir_node *branch(onnx_op *o) {
    ir_node *condition = lone(o, o->in[0]);
    branching b = {o, outputs_of(o), o->g->node_count, {NULL, NULL}, true};
    if (!can_be_known(o, condition))
        insist(o, branch_at_run_time, &b);
    else if (constant_data(o, condition) || !succeeds(o, branch_at_run_time, &b))
        (integer_of(o, condition) ? then_branch : else_branch)(o->in, o->out, o);
    return o->out[0];
}

/* ---- Loop. Its body maps (iteration, condition, carries) to (condition, carries, values to stack). ---- */

enum { TRIPS, GOES_ON, CARRIES };

static int carries_of(const onnx_op *o) { return (int)max64(0, o->count - CARRIES); }
static ir_node *truth(onnx_op *o) { return ir_full(o->g, KN_BOOL, IR_NO_DIMS, 1); }

/* A loop would give a fixed carry the length that it had before, where the model means it to grow. */
static void keep_lengths(onnx_op *o, int count, const kn_value *before, const kn_value *after) {
    for (int i = 0; i < count; i++)
        for (int d = 0; d < before[i]->rank; d++)
            if (!ir_same_length(ir_length_of(before[i], d), ir_length_of(after[i], d)))
                unsupported(o, "a carried value whose run-time length changes");
}

/* Writes the carries and the values to stack, and returns whether to go on. */
static ir_node *iterate(onnx_op *o, ir_node *iteration, const kn_value *carries, kn_value *out) {
    const onnx_graph *body = required_attribute(o, "body", ATTRIBUTE_GRAPH)->graph;
    int count = CARRIES + carries_of(o), results = 1 + outputs_of(o);
    ir_node **in = ir_nodes(o->g, count), **made = ir_nodes(o->g, results);
    for (int i = 0; i < count; i++) {
        in[i] = i == TRIPS ? iteration : i == GOES_ON ? truth(o) : carries[i - CARRIES];
        if (i < CARRIES && i < body->inputs.count && body->inputs.items[i]->declared.shape.rank == 1)
            in[i] = ir_unsqueeze(in[i], 0);
    }
    add_body(o, "body", count, in, results, made);
    if (o->g->body_depth) keep_lengths(o, carries_of(o), carries, made + 1);
    for (int i = 1; i < results; i++) out[i - 1] = made[i];
    ir_node *goes_on = ir_cast(lone(o, made[0]), KN_BOOL);
    bool always = constant_data(o, goes_on) && integer_of(o, goes_on);
    /* The specification ignores it then, but implementations do not. */
    if (!o->in[GOES_ON] && !always) unsupported(o, "a body with a condition, in a loop without one");
    return always ? truth(o) : goes_on;
}

static void counted_step(const kn_value *in, kn_value *out, void *op) {
    onnx_op *o = op;
    if (iterate(o, in[carries_of(o)], in, out) != truth(o)) unsupported(o, "the number of iterations depends on data");
}

static void loop_counted(void *op) {
    onnx_op *o = op;
    int carries = carries_of(o);
    int64_t trips =
        o->in[GOES_ON] && !integer_of(o, o->in[GOES_ON]) ? 0 : modest(o, max64(0, integer_of(o, o->in[TRIPS])));
    ir_node *iterations = ir_iota(o->g, KN_I64, IR_DIMS(trips), 0);
    kn_scan_options options = {sizeof options,          carries, o->in + CARRIES, 1,   &iterations,
                               outputs_of(o) - carries, false,   trips,           NULL};
    kn_scan(o->g, counted_step, o, &options, o->out);
}

static void while_condition(const kn_value *in, kn_value *out, void *op) {
    onnx_op *o = op;
    out[0] =
        o->in[TRIPS] ? ir_binary(IR_AND, in[GOES_ON], ir_binary(IR_LT, in[TRIPS], lone(o, o->in[TRIPS]))) : in[GOES_ON];
}

static void while_step(const kn_value *in, kn_value *out, void *op) {
    out[TRIPS] = ir_with(IR_ADD, in[TRIPS], 1);
    out[GOES_ON] = iterate(op, in[TRIPS], in + CARRIES, out + CARRIES);
}

static void loop_while(void *op) {
    onnx_op *o = op;
    int count = CARRIES + carries_of(o);
    ir_node **first = ir_nodes(o->g, count), **last = ir_nodes(o->g, count), *trips = o->in[TRIPS];
    for (int i = CARRIES; i < count; i++) first[i] = o->in[i];
    first[TRIPS] = ir_full(o->g, KN_I64, IR_NO_DIMS, 0);
    first[GOES_ON] = o->in[GOES_ON] ? lone(o, o->in[GOES_ON]) : truth(o);
    bool bounded = trips && constant_data(o, trips) && integer_of(o, trips) <= LONGEST_BOUND;
    kn_while_options options = {sizeof options, count, first, bounded ? max64(0, integer_of(o, trips)) : -1};
    kn_while(o->g, while_condition, while_step, o, &options, last);
    for (int i = CARRIES; i < count; i++) o->out[i - CARRIES] = last[i];
}

static void loop_unrolled(void *op) {
    onnx_op *o = op;
    int carries = carries_of(o), count = outputs_of(o), done = 0;
    int64_t trips = o->in[TRIPS] ? integer_of(o, o->in[TRIPS]) : INT64_MAX;
    ir_list *stacks = SCRATCH(o, ir_list, count);
    for (int i = 0; i < carries; i++) o->out[i] = o->in[CARRIES + i];
    for (ir_node *goes_on = o->in[GOES_ON]; done < trips && (!goes_on || integer_of(o, goes_on)); done++) {
        if (done == MOST_UNROLLED) unsupported(o, "more than %d iterations whose shapes differ", MOST_UNROLLED);
        goes_on = iterate(o, ir_full(o->g, KN_I64, IR_NO_DIMS, done), o->out, o->out);
        for (int i = carries; i < count; i++) LIST_PUSH(&o->g->scratch, stacks[i], o->out[i]);
    }
    if (done == 0 && count > carries) unsupported(o, "the results of no iterations have no shape");
    for (int i = carries; i < count; i++) o->out[i] = kn_stack(done, stacks[i].items, 0);
}

static ir_node *loop(onnx_op *o) {
    ir_node *trips = o->in[TRIPS], *goes_on = o->in[GOES_ON];
    for (int i = CARRIES; i < o->count; i++) required(o, i);
    if (!trips && !goes_on) invalid(o, "it never ends");
    if (outputs_of(o) < carries_of(o)) invalid(o, "it has fewer outputs than carried values");
    bool stacks = outputs_of(o) > carries_of(o);
    bool fixed = trips && constant_data(o, trips) && (!goes_on || constant_data(o, goes_on));
    if (trips && (stacks || fixed) && works(o, loop_counted)) return o->out[0];
    if (stacks || !works(o, loop_while)) insist(o, loop_unrolled, o);
    return o->out[0];
}

/* ---- Scan ---- */

static int64_t listed(onnx_op *o, const char *name, int index) {
    integers list = ints_attribute(o, name);
    if (list.count > 0 && index >= list.count) invalid(o, "%s is too short", name);
    return list.count > 0 ? list.at[index] : 0;
}

static void scan_step(const kn_value *in, kn_value *out, void *op) {
    onnx_op *o = op;
    int count = o->count - (o->opset < 9);
    add_body(o, "body", count, in, outputs_of(o), out);
    keep_lengths(o, count - (int)required_int(o, "num_scan_inputs"), in, out);
}

static void scan_one(onnx_op *o, int count, ir_node **in, ir_node **out) {
    int64_t stated = required_int(o, "num_scan_inputs");
    if (stated < 1 || stated > count || count - stated > outputs_of(o))
        invalid(o, "num_scan_inputs does not fit its inputs and outputs");
    int sequences = (int)stated, carries = count - sequences, stacked = outputs_of(o) - carries;
    for (int i = 0; i < sequences; i++) {
        ir_node *x = in[carries + i];
        x = ir_move_axis(x, axis_in(o, listed(o, "scan_input_axes", i), x->rank), 0);
        in[carries + i] = listed(o, o->opset < 9 ? "directions" : "scan_input_directions", i) ? ir_flip(x, 0) : x;
    }
    for (int i = 0; i < 2 * sequences; i++) meet_along(o, &in[carries], 0, &in[carries + i % sequences], 0);
    kn_scan_options options = {sizeof options, carries, in, sequences, in + carries, stacked, false, -1, NULL};
    kn_scan(o->g, scan_step, o, &options, out);
    for (int i = 0; i < stacked; i++) {
        ir_node *y = listed(o, "scan_output_directions", i) ? ir_flip(out[carries + i], 0) : out[carries + i];
        out[carries + i] = ir_move_axis(y, 0, axis_in(o, listed(o, "scan_output_axes", i), y->rank));
    }
}

static void scan_sample(const kn_value *in, kn_value *out, void *op) {
    onnx_op *o = op;
    scan_one(o, o->count - 1, arena_copy(&o->g->scratch, in, (size_t)(o->count - 1) * sizeof(kn_value)), out);
}

/* In opset 8 the first input is the sequences' lengths, and every value has a batch axis in front. */
static ir_node *scan(onnx_op *o) {
    for (int i = o->opset < 9; i < o->count; i++) required(o, i);
    if (o->opset >= 9) {
        scan_one(o, o->count, o->in, o->out);
        return o->out[0];
    }
    if (o->in[0]) unsupported(o, "sequence_lens");
    kn_scan_options samples = {sizeof samples, 0, NULL, o->count - 1, o->in + 1, outputs_of(o), false, -1, NULL};
    return kn_scan(o->g, scan_sample, o, &samples, o->out);
}

const onnx_rule onnx_control_rules[] = {
    {"If", 1, "S", AS_GIVEN, branch, 0, "then_branch else_branch"},
    {"Loop", 1, "ssx*", AS_GIVEN, loop, 0, "body"},
    {"Scan", 8, "x*", AS_GIVEN, scan, 0,
     "body num_scan_inputs <9 directions? >=9 scan_input_axes scan_input_directions? scan_output_axes "
     "scan_output_directions?"},
    {0}};
