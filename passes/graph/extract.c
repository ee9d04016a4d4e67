/* From the user's graph to a private one that holds only what one entry computes. Nodes and random streams are
 * numbered by a walk from the outputs, so the order in which C evaluated the arguments does not matter. For streams
 * the walk starts from all outputs and updates, so that an entry with only some of them draws the same numbers. */
#include "ir/graph/counts.h"
#include "ir/graph/lengths/lengths.h"
#include "passes/graph/passes.h"
#include <stdlib.h>
#include <string.h>

typedef struct extractor {
    ir_node *key; /* of the run, or of the initialiser */
    int64_t stream_count;
    ir_map streams; /* for each node walked, the number of streams before it */
    bool keeps_taps, avoids_branches;
} extractor;

static ir_node *element(ir_node *x, int index) { return ir_reshape(ir_slice(x, 0, index, 1, 1), IR_NO_DIMS); }

/* Also settles the counts, so that the copy does not go on to what is only counted. */
static void number_streams(ir_rewriter *r, int root_count, ir_node *const *roots) {
    extractor *e = r->context;
    ir_list nodes = ir_walk(e->streams.arena, root_count, roots, &e->streams);
    EACH (n, nodes) {
        if (ir_map_get(&e->streams, n)) continue;
        for (int b = 0; b < 2 && n->bodies[b]; b++)
            number_streams(r, n->bodies[b]->result_count, n->bodies[b]->results);
        if (n->op == IR_COUNT) ir_map_put(&r->map, n, ir_without_count(r->into, n));
        int64_t *number = ARENA_NEW(e->streams.arena, int64_t, 1);
        *number = e->stream_count;
        e->stream_count += n->op == IR_KEY;
        ir_map_put(&e->streams, n, number);
    }
}

static ir_node *key_of_run(ir_graph *g) {
    ir_node *state = ir_declare(g, IR_STATE, RANDOM_STATE_NAME, KN_U64, 1, (int64_t[]){2});
    ir_find_variable(g, RANDOM_STATE_NAME)->update =
        ir_binary(IR_ADD, state, ir_constant(g, KN_U64, IR_DIMS(2), (uint64_t[]){0, 1}));
    ir_node *seed = ir_mix_key(element(state, 0), ir_full(g, KN_U64, IR_NO_DIMS, 0));
    return ir_mix_key(seed, element(state, 1));
}

static bool is_tap(const ir_node *n) {
    if (n->op != IR_EXTERN || strncmp(n->name, TAP_PREFIX, strlen(TAP_PREFIX)) != 0) return false;
    const ir_body *types = n->bodies[0];
    return n->operand_count == 1 && n->operands[0]->rank <= KN_MAX_RANK && types->result_count == 1 &&
           types->results[0]->dtype == KN_BOOL && types->results[0]->rank == 0;
}

static void decode_label(char *label, const char *name) {
    while (*name) {
        bool escaped = name[0] == '_' && name[1] && name[2];
        *label++ = (char)(escaped ? strtol((char[]){name[1], name[2], 0}, NULL, 16) : *name);
        name += escaped ? 3 : 1;
    }
}

const char *tap_label(arena *a, const ir_node *n) {
    const ir_node *verdict = n->op == IR_CHECK ? n->operands[1] : NULL;
    if (!verdict || verdict->op != IR_RESULT || !is_tap(verdict->operands[0])) return NULL;

    const char *name = verdict->operands[0]->name;
    char *label = arena_alloc(a, strlen(name));
    decode_label(label, name + strlen(TAP_PREFIX));
    return label;
}

/* A value with lengths goes densely, and is followed by its shape. */
static ir_node *call_tap(ir_graph *g, const ir_node *tap) {
    ir_node *x = tap->operands[0], *real = x->op == IR_COMPLEX ? x->operands[0] : x;
    real = real->op == IR_LIMIT ? real->operands[0] : real;
    const char *label = tap->name + strlen(TAP_PREFIX);
    size_t bytes = sizeof(tap_record) + strlen(label) + 1;
    tap_record *record = arena_alloc(&g->scratch, bytes);
    *record = (tap_record){.dtype = x->dtype, .rank = x->rank, .has_lengths = real->lengths != NULL};
    for (int i = 0; i < x->rank; i++) record->dims[i] = x->shape[i];
    decode_label((char *)(record + 1), label);

    int count = 2;
    ir_node *operands[3] = {x, ir_constant(g, KN_U8, IR_DIMS((int64_t)bytes), record)}, *arguments[3];
    if (real->lengths) {
        operands[0] = ir_repack(ir_with_lengths_of(x, real), ir_dims_of(x), (ir_lengths){0});
        operands[count++] = ir_real_shape(real);
    }
    for (int i = 0; i < count; i++) arguments[i] = ir_argument_like(operands[i]);
    const ir_body *types = ir_add_body(g, count, arguments, 1, tap->bodies[0]->results);
    return ir_add(
        g, &(ir_node){
               .op = IR_EXTERN, .operand_count = count, .operands = operands, .name = TAP_SYMBOL, .bodies = {types}});
}

static ir_node *copy_node(ir_rewriter *r, const ir_node *old, const ir_node *described) {
    ir_graph *g = r->into;
    extractor *e = r->context;
    if (e->keeps_taps && is_tap(old)) return call_tap(g, described);
    if (!e->keeps_taps && old->op == IR_CHECK && strcmp(old->name, TAP_REFUSAL) == 0) return described->operands[0];
    if (ir_op_is_declared(old->op)) return ir_declare(g, old->op, old->name, old->dtype, old->rank, old->shape);
    if (old->op == IR_SCATTER) return with_bounded_error(described, !e->avoids_branches);
    if (old->op == IR_RANK_MEAN) return described->operands[0];
    if (old->op != IR_KEY) return ir_without_count(g, described);
    if (!e->key) e->key = key_of_run(g);
    const int64_t *number = ir_map_get(&e->streams, old);
    return ir_mix_key(e->key, ir_scalar(g, KN_U64, (scalar){.i = *number}));
}

static void extract_initial(ir_rewriter *r, const ir_variable *v) {
    ir_graph *g = r->into;
    r->drops_origins = true;
    ir_node *seed = ir_declare(g, IR_INPUT, SEED_INPUT_NAME, KN_U64, 0, NULL);
    ir_node *name = ir_declare(g, IR_INPUT, NAME_INPUT_NAME, KN_U64, 0, NULL);
    if (!v->initial) { /* only the random state starts without an initialiser of its own */
        ir_add_output(g, "value", ir_pad_zeros(ir_unsqueeze(seed, 0), 0, 0, 1));
        return;
    }

    ((extractor *)r->context)->key = ir_mix_key(ir_binary(IR_XOR, name, seed), seed);
    number_streams(r, 1, &v->initial);
    ir_add_output(g, "value", ir_rewrite(r, v->initial));
}

/* An input with lengths has only its real size, so anything but its one value would read beyond it. */
static void check_read(ir_graph *g, const ir_graph *source, const ir_node *reader, const ir_node *x) {
    if (x->op != IR_INPUT || !names_get(&source->inputs_with_lengths, x->name)) return;
    if (!reader || reader != names_get(&g->inputs_with_lengths, x->name))
        ir_fail(g, "input \"%s\" has run-time lengths, but is also read without them; declare it outside any function",
                x->name);
}

static void check_extracted(ir_graph *g, const ir_graph *source) {
    ir_list roots = ir_roots(&g->scratch, g), nodes = ir_walk(&g->scratch, roots.count, roots.items, NULL);
    ir_check_full_size(g, nodes);
    EACH (n, nodes) { /* only a body may read an argument */
        g->origin = n->origin;
        if (n->op == IR_ARGUMENT) ir_fail(g, "a value from inside its function is used outside; make it a result");
        for (int i = 0; i < n->operand_count; i++) check_read(g, source, n, n->operands[i]);
    }
    EACH (root, roots) check_read(g, source, NULL, root);
    g->origin = NULL;
}

void extract_graph(ir_graph *g, void *context) {
    const extraction *x = context;
    extractor e = {
        .streams = {.arena = &g->scratch}, .keeps_taps = x->tap != NULL, .avoids_branches = x->avoids_branches};
    ir_rewriter r = ir_rewriter_for(g, copy_node, &e, true);
    EACH (known, x->source->externs) ir_add_extern(g, known);
    if (x->initial_of) {
        extract_initial(&r, x->initial_of);
        check_extracted(g, x->source);
        return;
    }
    ir_list roots = ir_roots(&g->scratch, x->source);
    number_streams(&r, roots.count, roots.items);
    EACH (input, x->source->inputs) ir_rewrite(&r, input); /* in their order */
    EACH (input, x->source->inputs) ir_rewrite(&r, ir_input_value(input));
    if (x->tap) ir_add_extern(g, (ir_extern){TAP_SYMBOL, x->tap, NULL});
    for (int i = 0; x->outputs && i < x->output_count; i++) {
        ir_node *value = x->outputs[i] ? names_get(&x->source->outputs_by_name, x->outputs[i]) : NULL;
        if (!value) ir_fail(g, "the graph has no output \"%s\"", x->outputs[i] ? x->outputs[i] : "(null)");
        ir_add_output(g, x->outputs[i], ir_rewrite(&r, value));
    }
    if (x->outputs) {
        check_extracted(g, x->source);
        return;
    }
    EACH (output, x->source->outputs) ir_add_output(g, output.name, ir_rewrite(&r, output.value));
    EACH (v, x->source->variables) {
        if (!v->update) continue;
        ir_node *update = ir_rewrite(&r, v->update);
        ir_find_variable(g, ir_rewrite(&r, v->node)->name)->update = update;
    }
    check_extracted(g, x->source);
}
