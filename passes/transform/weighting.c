/* How much a rank's gradients count, so that their sum over the ranks is the gradient of one process with all the rows.
 * The form of the loss decides (passes/resize/totals.h), and a loss for which no weight does that is refused. */
#include "passes/graph/bodies.h"
#include "passes/resize/resize.h"
#include "passes/transform/split_step.h"

#define COMPLAINT "several ranks would not give one process's result"
#define ADVICE "; to train all the same, say how the ranks combine (--ranks, or the option `combine`)"

static _Noreturn void refuse_ranks(ir_graph *g, step_half *half, const char *what, const char *why) {
    half->refused = true;
    ir_fail(g, COMPLAINT " for %s: %s" ADVICE, what, why);
    __builtin_unreachable();
}

static void add_once(ir_list *list, ir_node *x) {
    EACH (known, *list)
        if (known == x) return;
    push_node(list, x);
}

static ir_node *named_loss(ir_graph *g, const char *name) {
    ir_node *loss = names_get(&g->outputs_by_name, name);
    if (!loss) ir_fail(g, "the graph has no output \"%s\"", name);
    if (loss->size != 1) ir_fail(g, "the loss \"%s\" is %s, not one number", name, IR_TYPE(loss));
    return loss;
}

/* Those of the optimizers. The one that the user names stands in for any that is not known. */
static ir_list losses_of(ir_graph *g, step_half *half, const exchange *e) {
    ir_list losses = {0};
    EACH (mean, e->means) {
        ir_node *loss = mean->operands[1];
        if (loss->dtype == KN_BOOL && !half->loss)
            refuse_ranks(g, half, "this step",
                         "it does not say which loss its gradients are of, so name that (--of, or the option `loss`)");
        if (loss->dtype != KN_BOOL && loss != mean->operands[0]) add_once(&losses, loss);
    }
    if (half->loss) add_once(&losses, named_loss(g, half->loss));
    return losses;
}

/* Unless the user names them: all but the single numbers, such as a rate, or else those that have an axis. */
static resizing inputs_with_rows(ir_graph *g, const step_half *half) {
    if (half->inputs) return (resizing){g, .input_count = half->input_count, .inputs = half->inputs};
    LIST(const char *) names = {0};
    for (int least = 2; least >= 1 && !names.count; least--)
        EACH (input, g->inputs)
            if (input->rank && input->size >= least) LIST_PUSH(&g->scratch, names, input->name);
    int64_t rows = names.count ? ((ir_node *)names_get(&g->inputs_by_name, names.items[0]))->shape[0] : 0;
    return (resizing){g, .input_count = names.count, .inputs = rows == 1 ? NULL : names.items};
}

static bool has_rows(const row_analysis *a, const ir_node *n) {
    const int *marks = a->marks ? ir_map_get(a->marks, n) : NULL;
    return marks && *marks & HAS_ROWS;
}

static row_analysis analyse(ir_graph *g, step_half *half, const exchange *e, ir_list losses) {
    resizing request = inputs_with_rows(g, half);
    ir_list roots = {0};
    EACH (loss, losses) push_node(&roots, loss);
    EACH (v, e->statistics) push_node(&roots, v->update);
    if (!request.input_count || !roots.count) return (row_analysis){.forms = {.arena = &g->scratch}};

    half->refused = true;
    row_analysis a =
        follow_rows(g, &request, roots, COMPLAINT ", unless told how they combine (--ranks, or the option `combine`)");
    half->refused = false;

    EACH (v, e->own_states) {
        bool by_rows = a.marks ? has_rows(&a, v->node) : v->node->rank && v->node->shape[0] == 1;
        row_form own = {
            .kind = ROWS_TANGLED, .at = v->update, .why = "it reads a state that each rank sets from its own rows"};
        set_row_form(&a, v->node, by_rows ? (row_form){.kind = ROWS_APART} : own);
    }
    return a;
}

/* Batch norm's are of the rows that it sees, and so count as apart. */
static void check_statistics(ir_graph *g, step_half *half, const exchange *e, row_analysis *a) {
    EACH (v, e->statistics) {
        row_form form = row_form_of(a, v->update);
        if (combination_of(form) == ROWS_AVERAGED || (form.kind == ROWS_APART && !has_rows(a, v->update))) continue;
        refuse_ranks(g, half, v->node->name, "it is assigned a value that is no mean over the rows");
    }
}

static row_form common_form(ir_graph *g, step_half *half, row_analysis *a, ir_list losses) {
    row_form common = {.kind = ROWS_COMMON};
    EACH (loss, losses) {
        row_form form = row_form_of(a, loss);
        if (combination_of(form) == ROWS_INSEPARABLE) refuse_ranks(g, half, "the loss", blame_rows(g, form));
        if (loss_at && (combination_of(form) != combination_of(common) || form.divisor != common.divisor))
            refuse_ranks(g, half, "the losses", "they are not all sums, all means, or all divided by the same sum");
        form.plus_common |= common.plus_common;
        common = form;
    }
    return common;
}

/* The context is the divisor and what replaces it. */
static ir_node *divide_safely(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    ir_node *const *swap = r->context;
    if (old->op != IR_DIV || without_views(old->operands[1]) != swap[0]) return NULL;
    return ir_binary(IR_DIV, described->operands[0], ir_broadcast(ir_cast(swap[1], old->dtype), ir_dims_of(old)));
}

/* A rank whose total is 0 still has to deliver its sum, so it divides by a stand-in, which the factor cancels. A term
 * outside the quotient is only multiplied by the stand-in, and then has to vanish. */
static weighting weigh_by_total(ir_graph *g, exchange *e, row_form form, ir_node *given) {
    ir_node *divisor = ir_cast(ir_reshape(form.divisor, IR_NO_DIMS), e->dtype);
    ir_node *total = ir_cast(ir_reshape(form.total, IR_NO_DIMS), e->dtype);
    ir_node *safe = ir_select(ir_with(IR_EQ, total, 0), ir_like(total, form.plus_common ? 0x1p-40 : 1), divisor);

    ir_rewriter r = ir_rewriter_for(g, divide_safely, (ir_node *[]){form.divisor, safe}, false);
    for (int i = 0; i < e->means.count; i++) e->means.items[i] = ir_rewrite(&r, e->means.items[i]);

    ir_node *rows = ir_with(IR_POW, given, -form.total_power);
    return (weighting){ir_binary(IR_MUL, safe, rows), ir_binary(IR_MUL, total, rows)};
}

weighting weigh_rank(ir_graph *g, step_half *half, exchange *e) {
    ir_node *given = ir_full(g, e->dtype, IR_NO_DIMS, half->weight);
    weighting averaged = {given, given}, added = {ir_like(given, 1), ir_like(given, 0)};
    if (half->loss) named_loss(g, half->loss);
    if (half->rule != RANKS_AS_THE_LOSS_SAYS) return half->rule == RANKS_ADDED ? added : averaged;

    ir_list losses = losses_of(g, half, e);
    row_analysis a = analyse(g, half, e, losses);
    row_form form = common_form(g, half, &a, losses);
    check_statistics(g, half, e, &a);
    if (combination_of(form) == ROWS_WEIGHED) return weigh_by_total(g, e, form, given);
    return combination_of(form) == ROWS_ADDED ? added : averaged;
}
