/* A graph's nodes, which ir_add checks and interns, and what it records beside them: its error, origins and names. */
#include "ir/graph/graph.h"
#include "ir/graph/lengths/rules.h"
#include "ir/graph/shapes.h"
#include "runtime/host/locale.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

ir_graph *ir_graph_new(void) {
    static const int64_t no_numbers[2 * IR_MAX_RANK];
    ir_graph *g = memory_zeroed(sizeof *g);
    if (!g) return NULL;
    g->scope = "";
    g->scratch.bounded = true;
    g->poison = (ir_node){.op = IR_ARGUMENT,
                          .dtype = KN_F32,
                          .shape = no_numbers,
                          .attrs = no_numbers,
                          .name = "",
                          .graph = g,
                          .size = 1};
    missing_add_graph(g);
    return g;
}

void ir_graph_free(ir_graph *g) {
    if (!g) return;
    missing_remove_graph(g);
    kn_weights_free(g->stored);
    arena_free(&g->arena);
    arena_free(&g->scratch);
    kn_free(g);
}

static ir_node *fail(ir_graph *g, kn_status status, const char *message) {
    if (!ir_failed(g)) {
        error_set(&g->error, status, "%s", message);
        g->error_origin = g->origin;
    }
    if (g->arena.trap) longjmp(g->arena.trap->jump, 1);
    return &g->poison;
}

ir_node *ir_fail(ir_graph *g, const char *format, ...) {
    char message[sizeof g->error.message];
    va_list arguments;
    va_start(arguments, format);
    plain_format(message, sizeof message, format, arguments);
    va_end(arguments);
    return fail(g, KN_ERROR_INVALID, message);
}

ir_node *ir_fail_memory(ir_graph *g) { return fail(g, KN_ERROR_MEMORY, "out of memory"); }

void ir_locate(kn_error *error, kn_status status, const ir_origin *origin, const char *what) {
    if (!origin) {
        error_set(error, status, "%s", what);
        return;
    }
    char place[512] = "";
    if (origin->file) snprintf(place, sizeof place, "%s:%d: ", origin->file, origin->line);
    bool scoped = origin->scope && *origin->scope;
    error_set(error, status, "%s%s%s%s%s%s: %s", place, origin->backward ? "gradient of " : "", origin->op,
              scoped ? " in \"" : "", scoped ? origin->scope : "", scoped ? "\"" : "", what);
}

bool ir_graph_ok(const ir_graph *g, kn_error *error) {
    if (ir_failed(g)) ir_locate(error, g->error.status, g->error_origin, g->error.message);
    return !ir_failed(g) && missing_nothing(g, error);
}

bool ir_guarded(ir_graph *g, void (*pass)(ir_graph *g, void *context), void *context) {
    if (ir_failed(g)) return false;
    if (g->arena.trap) {
        pass(g, context);
        return true;
    }
    trap t = {.error = &g->error};
    ir_origin *origin = g->origin;
    g->arena.trap = g->scratch.trap = &t;
    if (!setjmp(t.jump)) pass(g, context);
    g->arena.trap = g->scratch.trap = NULL;
    g->origin = origin;
    arena_reset(&g->scratch);
    return !ir_failed(g);
}

static uint64_t hash_of(const ir_node *n) {
    int head[] = {(int)n->op, (int)n->dtype, n->bodies[0] ? n->bodies[0]->id : 0};
    uint64_t hash = hash_bytes(HASH_START, head, sizeof head);
    hash = hash_bytes(hash, n->shape, (size_t)n->rank * sizeof *n->shape);
    hash = hash_bytes(hash, n->attrs, (size_t)n->attr_count * sizeof *n->attrs);
    for (int i = 0; i < n->operand_count; i++) hash = hash_bytes(hash, &n->operands[i]->id, sizeof(int));
    if (n->name) hash = hash_bytes(hash, n->name, strlen(n->name));
    return n->op == IR_CONSTANT ? hash_bytes(hash, n->data, (size_t)min64((int64_t)ir_bytes(n), 4096)) : hash;
}

static bool same_node(const ir_node *a, const ir_node *b) {
    if (a->hash != b->hash || a->op != b->op || !ir_same_type(a, b) || a->operand_count != b->operand_count ||
        !dims_equal(a->attr_count, a->attrs, b->attr_count, b->attrs) || a->bodies[0] != b->bodies[0] ||
        a->bodies[1] != b->bodies[1] || strcmp(a->name ? a->name : "", b->name ? b->name : "") != 0)
        return false;
    for (int i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i]) return false;
    return a->op != IR_CONSTANT || a->size == 0 || memcmp(a->data, b->data, ir_bytes(a)) == 0;
}

static void link_node(ir_graph *g, ir_node *n) {
    ir_node **bucket = &g->buckets[n->hash & (uint64_t)(g->bucket_count - 1)];
    n->next_in_bucket = *bucket;
    *bucket = n;
}

static bool grow_buckets(ir_graph *g) {
    int old_count = g->bucket_count, count = old_count ? 4 * old_count : 256;
    ir_node **old = g->buckets, **buckets = ARENA_NEW(&g->arena, ir_node *, count);
    if (!buckets) return false;
    g->buckets = buckets;
    g->bucket_count = count;
    for (int i = 0; i < old_count; i++)
        for (ir_node *n = old[i], *next; n; n = next) {
            next = n->next_in_bucket;
            link_node(g, n);
        }
    return true;
}

static ir_node *insert(ir_graph *g, const ir_node *checked) {
    if (g->node_count == IR_MAX_NODES) return ir_fail(g, "the graph has more than %d nodes", IR_MAX_NODES);
    arena *a = &g->arena;
    ir_node *n = arena_copy(a, checked, sizeof *n);
    if (!n) return ir_fail_memory(g);
    n->shape = arena_copy(a, n->shape, (size_t)n->rank * sizeof *n->shape);
    n->attrs = arena_copy(a, n->attrs, (size_t)n->attr_count * sizeof *n->attrs);
    n->operands = (ir_node **)arena_copy(a, (const void *)n->operands, (size_t)n->operand_count * sizeof(ir_node *));
    n->name = n->name ? arena_string(a, n->name) : NULL;
    n->data = n->op == IR_CONSTANT ? arena_copy(a, n->data, ir_bytes(n)) : NULL;
    if (!n->shape || !n->attrs || !n->operands || (checked->name && !n->name) || (n->op == IR_CONSTANT && !n->data))
        return ir_fail_memory(g);
    n->graph = g;
    n->id = ++g->node_count;
    g->has_control |= n->op == IR_SCAN || n->op == IR_WHILE || n->op == IR_COND;
    g->has_lengths |= n->lengths || n->op == IR_REPACK;
    n->origin = g->origin;
    link_node(g, n);

    bool is_input = n->op == IR_REPACK && n->operands[0]->op == IR_INPUT;
    if (is_input && !names_put(a, &g->inputs_with_lengths, n->operands[0]->name, n)) return ir_fail_memory(g);
    return n;
}

/* Moving, selecting, adding and scaling complex values is doing so to both parts. */
static ir_node *add_by_parts(ir_graph *g, const ir_node *description) {
    ir_node **operands = ARENA_NEW(&g->arena, ir_node *, description->operand_count), *parts[2];
    if (!operands) return ir_fail_memory(g);
    for (int part = 0; part < 2; part++) {
        for (int i = 0; i < description->operand_count; i++) {
            ir_node *x = description->operands[i];
            ir_node take = {.op = part ? IR_IMAG : IR_REAL, .operand_count = 1, .operands = &x};
            operands[i] = dtype_is_complex(x->dtype) ? ir_add(g, &take) : x;
        }
        ir_node half = *description;
        half.operands = operands;
        half.dtype = dtype_part(half.dtype);
        parts[part] = ir_add(g, &half);
    }
    return ir_add(g, &(ir_node){.op = IR_COMPLEX, .operand_count = 2, .operands = parts});
}

static bool has_weak_operand(const ir_node *n) {
    for (int i = 0; i < n->operand_count; i++)
        if (n->operands[i]->op == IR_WEAK) return true;
    return false;
}

/* Every op reads through WEAK, so no pass meets one. Floating C numbers that are only moved stay weak. */
static ir_node *add_through_weak(ir_graph *g, const ir_node *description) {
    ir_node **operands = ARENA_NEW(&g->arena, ir_node *, description->operand_count);
    if (!operands) return ir_fail_memory(g);
    for (int i = 0; i < description->operand_count; i++) {
        ir_node *x = description->operands[i];
        operands[i] = x->op == IR_WEAK ? x->operands[0] : x;
    }
    ir_node plain = *description;
    plain.operands = operands;
    ir_node *n = ir_add(g, &plain);

    bool moves =
        (ir_kind(description) == IR_VIEW && plain.op != IR_WEAK && plain.op != IR_FRESH) || plain.op == IR_GATHER;
    if (!moves || description->operands[0]->op != IR_WEAK || !dtype_is_inexact(n->dtype)) return n;
    return ir_add(g, &(ir_node){.op = IR_WEAK, .operand_count = 1, .operands = &n});
}

ir_node *ir_add(ir_graph *g, const ir_node *description) {
    if (ir_failed(g)) return &g->poison;
    if (has_weak_operand(description)) return add_through_weak(g, description);
    if (ir_works_by_parts(description)) return add_by_parts(g, description);
    int64_t shape[IR_MAX_RANK];
    ir_node n = *description;
    if (!ir_infer(g, &n, shape)) return &g->poison;
    ir_node *respelled = g->has_lengths || n.op == IR_LIMIT ? respell_for_lengths(g, &n) : NULL;
    if (respelled) return respelled;

    if (g->node_count >= g->bucket_count && !grow_buckets(g)) return ir_fail_memory(g);
    n.hash = (uint32_t)hash_of(&n);
    for (ir_node *old = g->buckets[n.hash & (uint64_t)(g->bucket_count - 1)]; old; old = old->next_in_bucket)
        if (same_node(old, &n)) return old;

    n.lengths = g->has_lengths || ir_op_takes_lengths(n.op) ? infer_lengths(g, &n, NULL) : NULL;
    return ir_failed(g) ? &g->poison : insert(g, &n);
}

const ir_body *ir_add_body(ir_graph *g, int argument_count, ir_node *const *arguments, int result_count,
                           ir_node *const *results) {
    if (ir_failed(g)) return NULL;
    ir_body body = {argument_count, result_count, .id = ++g->serial};
    body.arguments =
        (ir_node **)arena_copy(&g->arena, (const void *)arguments, (size_t)argument_count * sizeof(void *));
    body.results = (ir_node **)arena_copy(&g->arena, (const void *)results, (size_t)result_count * sizeof(void *));
    for (int i = 0; body.results && i < result_count; i++) body.results[i] = ir_without_lengths(results[i]);
    ir_body *stored = body.arguments && body.results ? arena_copy(&g->arena, &body, sizeof body) : NULL;
    if (!stored) ir_fail_memory(g);
    return stored && ir_guarded(g, ir_check_body, stored) ? stored : NULL;
}

static bool share_string(ir_graph *g, const char **string) {
    if (!*string) return true;
    char *shared = names_get(&g->strings, *string);
    if (!shared && (shared = arena_string(&g->arena, *string)) && !names_put(&g->arena, &g->strings, shared, shared))
        shared = NULL;
    *string = shared;
    return shared != NULL;
}

const char *ir_string(ir_graph *g, const char *string) {
    if (!share_string(g, &string)) ir_fail_memory(g);
    return string;
}

ir_origin *ir_add_origin(ir_graph *g, ir_origin origin) {
    origin = (ir_origin){ir_string(g, origin.op),
                         ir_string(g, origin.scope),
                         ir_string(g, origin.file),
                         origin.line,
                         origin.backward,
                         ++g->origin_count,
                         NULL};
    ir_origin *added = ir_failed(g) ? NULL : arena_copy(&g->arena, &origin, sizeof origin);
    if (!added) ir_fail_memory(g);
    return added;
}

ir_origin *ir_gradient_origin(ir_graph *g, ir_origin *forward) {
    if (!forward || forward->gradient) return forward ? forward->gradient : NULL;
    ir_origin backward = *forward;
    backward.backward = true;
    return forward->gradient = ir_add_origin(g, backward);
}

ir_variable *ir_find_variable(const ir_graph *g, const char *name) { return names_get(&g->variables_by_name, name); }

static bool record_source(ir_graph *g, ir_node *n) {
    if (n->op == IR_INPUT)
        return LIST_PUSH(&g->arena, g->inputs, n) && names_put(&g->arena, &g->inputs_by_name, n->name, n);
    ir_variable *v = arena_copy(&g->arena, &(ir_variable){.node = n}, sizeof *v);
    ir_list *of_its_kind = n->op == IR_STATE ? &g->states : &g->parameters;
    return v && LIST_PUSH(&g->arena, *of_its_kind, n) && LIST_PUSH(&g->arena, g->variables, v) &&
           names_put(&g->arena, &g->variables_by_name, n->name, v);
}

static bool can_be_stored(ir_graph *g, const char *name, const ir_node *n) {
    return (int64_t)ir_bytes(n) <= LARGEST_TENSOR_BYTES ||
           IR_REFUSE(g, "\"%s\" is %s, and a tensor may have at most 1 TiB", name, IR_TYPE(n));
}

ir_node *ir_declare(ir_graph *g, ir_op op, const char *name, kn_dtype dtype, int rank, const int64_t *shape) {
    if (!name || !*name) return ir_fail(g, "the %s needs a name", ir_ops[op].name);
    if (rank > KN_MAX_RANK) return ir_fail(g, "\"%s\" has more than %d dimensions", name, KN_MAX_RANK);
    ir_node *n = ir_add(g, &(ir_node){.op = op, .name = name, .dtype = dtype, .rank = rank, .shape = shape});
    if (ir_failed(g) || !can_be_stored(g, name, n)) return &g->poison;
    ir_variable *variable = ir_find_variable(g, name);
    ir_node *old = variable ? variable->node : names_get(&g->inputs_by_name, name);
    if (old && old != n)
        return ir_fail(g, "\"%s\" is already the %s %s, not the %s %s", name, ir_ops[old->op].name, IR_TYPE(old),
                       ir_ops[op].name, IR_TYPE(n));
    if (!old && op == IR_INPUT && g->inputs.count == IR_MAX_ARGUMENTS)
        return ir_fail(g, "the graph has more than %d inputs", IR_MAX_ARGUMENTS);
    return old || record_source(g, n) ? n : ir_fail_memory(g);
}

void ir_add_output(ir_graph *g, const char *name, ir_node *value) {
    if (!name || !*name)
        ir_fail(g, "an output needs a name");
    else if (names_get(&g->outputs_by_name, name))
        ir_fail(g, "there is already an output \"%s\"", name);
    else if (g->outputs.count == IR_MAX_ARGUMENTS)
        ir_fail(g, "the graph has more than %d outputs", IR_MAX_ARGUMENTS);
    else if (value->rank > KN_MAX_RANK)
        ir_fail(g, "output \"%s\" has more than %d dimensions", name, KN_MAX_RANK);
    if (ir_failed(g) || !can_be_stored(g, name, value)) return;
    ir_output output = {arena_string(&g->arena, name), value};
    if (!output.name || !LIST_PUSH(&g->arena, g->outputs, output) ||
        !names_put(&g->arena, &g->outputs_by_name, output.name, value))
        ir_fail_memory(g);
}

const ir_extern *ir_find_extern(const ir_graph *g, const char *name) {
    for (int i = 0; i < g->externs.count; i++)
        if (strcmp(g->externs.items[i].name, name) == 0) return &g->externs.items[i];
    return NULL;
}

void ir_add_extern(ir_graph *g, ir_extern given) {
    const ir_extern *known = ir_find_extern(g, given.name);
    if (known && (known->function != given.function || known->context != given.context))
        ir_fail(g, "\"%s\" already names another function or context", given.name);
    if (known) return;
    given.name = arena_string(&g->arena, given.name);
    if (!given.name || !LIST_PUSH(&g->arena, g->externs, given)) ir_fail_memory(g);
}

kn_tensor ir_describe(const char *name, const ir_node *n) {
    kn_tensor tensor = {.name = name, .dtype = n->dtype, .shape.rank = (int)min64(n->rank, KN_MAX_RANK)};
    for (int d = 0; d < tensor.shape.rank; d++) tensor.shape.dims[d] = n->shape[d];
    return tensor;
}
