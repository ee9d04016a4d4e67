/* Runs whole graphs and their control flow. Every value of a body is kept until the body ends. */
#include "ir/graph/walk.h"
#include "ir/reference/reference.h"
#include <string.h>

typedef struct interpreter {
    const ir_graph *graph;
    trap trap;
    arena levels[IR_MAX_NESTING + 1]; /* one for each depth of nesting, emptied whenever a body starts */
} interpreter;

typedef int (*extern_function)(const void *const *inputs, void *const *outputs, void *context);

static void evaluate(interpreter *it, int level, ir_map *values, int count, ir_node *const *roots);

static _Noreturn void fail(interpreter *it, const ir_node *n, const char *what) {
    ir_locate(it->trap.error, KN_ERROR_RUN, n->origin, what);
    longjmp(it->trap.jump, 1);
}

static size_t bytes_to_deliver(const ir_map *values, const ir_node *n) {
    while (n->op == IR_RESHAPE) n = n->operands[0];
    if (n->op != IR_PACK) return ir_bytes(n);
    const void *operands[1 + IR_MAX_RANK];
    for (int i = 0; i < n->operand_count; i++) operands[i] = ir_map_get(values, n->operands[i]);
    return (size_t)reference_dense_bytes(n, operands);
}

/* The destinations may be the arguments, so the results are all copied before any is delivered. */
static void deliver(arena *a, const ir_map *values, int count, ir_node *const *roots, void *const *destinations) {
    void **copies = ARENA_NEW(a, void *, count);
    for (int i = 0; i < count; i++) copies[i] = arena_copy(a, ir_map_get(values, roots[i]), ir_bytes(roots[i]));
    for (int i = 0; i < count; i++)
        if (bytes_to_deliver(values, roots[i])) memcpy(destinations[i], copies[i], bytes_to_deliver(values, roots[i]));
}

static void run_body(interpreter *it, int level, const ir_body *body, void *const *arguments, void *const *results) {
    ir_map values = {.arena = &it->levels[level]};
    arena_reset(values.arena);
    for (int i = 0; i < body->argument_count; i++) ir_map_put(&values, body->arguments[i], arguments[i]);
    evaluate(it, level, &values, body->result_count, body->results);
    deliver(values.arena, &values, body->result_count, body->results, results);
}

static void start_carries(const ir_body *body, int carries, void **arguments, void *const *results) {
    for (int i = 0; i < carries; i++) arguments[i] = memcpy(results[i], arguments[i], ir_bytes(body->results[i]));
}

static void run_scan(interpreter *it, int level, const ir_node *n, void **operands, void *const *results) {
    const ir_body *body = n->bodies[0];
    int carries = (int)n->attrs[IR_SCAN_CARRIES], sequences = (int)n->attrs[IR_SCAN_SEQUENCES];
    int64_t count = min64(scalar_load(KN_I64, operands[0], 0).i, n->attrs[IR_SCAN_LENGTH]);
    void **arguments =
        (void **)arena_copy(&it->levels[level], (void *)(operands + 1), (size_t)body->argument_count * sizeof(void *));
    void **slots = ARENA_NEW(&it->levels[level], void *, body->result_count);
    start_carries(body, carries, arguments, results);
    for (int64_t step = 0; step < count; step++) {
        size_t t = (size_t)(n->attrs[IR_SCAN_REVERSED] ? count - 1 - step : step);
        for (int i = carries; i < carries + sequences; i++)
            arguments[i] = (char *)operands[1 + i] + t * ir_bytes(body->arguments[i]);
        for (int i = 0; i < body->result_count; i++)
            slots[i] = (char *)results[i] + (i < carries ? 0 : t * ir_bytes(body->results[i]));
        run_body(it, level + 1, body, arguments, slots);
    }
}

static void run_extern(interpreter *it, const ir_node *n, void **operands, void *const *results) {
    const ir_extern *given = ir_find_extern(it->graph, n->name);
    if (!given) fail(it, n, "no function was given for the extern op");
    if (((extern_function)given->function)((const void *const *)operands, results, given->context) != 0)
        fail(it, n, "the extern function failed");
}

/* A control op's value is the array of its results' data. */
static void *run_control(interpreter *it, int level, const ir_node *n, void **operands) {
    const ir_body *body = n->bodies[0];
    void **results = ARENA_NEW(&it->levels[level], void *, body->result_count);
    for (int i = 0; i < body->result_count; i++) {
        bool stacked = n->op == IR_SCAN && i >= n->attrs[IR_SCAN_CARRIES];
        size_t bytes = ir_bytes(body->results[i]);
        if (stacked && __builtin_mul_overflow(bytes, n->attrs[IR_SCAN_LENGTH], &bytes)) bytes = SIZE_MAX;
        results[i] = arena_alloc(&it->levels[level], bytes);
    }
    if (n->op == IR_SCAN) {
        run_scan(it, level, n, operands, results);
    } else if (n->op == IR_WHILE) {
        start_carries(body, body->result_count, operands, results);
        while (scalar_load(KN_BOOL, results[0], 0).u) run_body(it, level + 1, body, operands, results);
    } else if (n->op == IR_COND) {
        run_body(it, level + 1, n->bodies[!scalar_load(KN_BOOL, operands[0], 0).u], operands + 1, results);
    } else if (n->op == IR_CALL) {
        run_body(it, level + 1, body, operands, results);
    } else {
        run_extern(it, n, operands, results);
    }
    return (void *)results;
}

static void require_room(interpreter *it, ir_list nodes) {
    int64_t bytes = 0;
    EACH (n, nodes) bytes += min64((int64_t)ir_bytes(n), LARGEST_TENSOR_BYTES);
    if (bytes >= WORTH_ASKING_BYTES && !memory_has_room(bytes, "the reference mode", it->trap.error))
        longjmp(it->trap.jump, 1);
}

static void evaluate(interpreter *it, int level, ir_map *values, int count, ir_node *const *roots) {
    arena *a = &it->levels[level];
    ir_list order = ir_walk(a, count, roots, values);
    require_room(it, order);
    EACH (n, order) {
        void **operands = ARENA_NEW(a, void *, n->operand_count), *value;
        for (int i = 0; i < n->operand_count; i++) operands[i] = ir_map_get(values, n->operands[i]);
        if (n->op == IR_CHECK && !scalar_load(KN_BOOL, operands[1], 0).u) fail(it, n, n->name);
        if (ir_kind(n) == IR_CONTROL) {
            value = run_control(it, level, n, operands);
        } else if (n->op == IR_RESULT) {
            value = ((void **)operands[0])[n->attrs[0]];
        } else if (n->op == IR_RESHAPE) {
            value = operands[0]; /* which may be an input that has only its real size */
        } else {
            value = arena_alloc(a, ir_bytes(n));
            reference_node(n, (const void *const *)operands, value);
        }
        ir_map_put(values, n, value);
    }
}

static void run_graph(interpreter *it, const void *const *inputs, void *const *variables, void *const *outputs) {
    const ir_graph *g = it->graph;
    arena *a = &it->levels[0];
    ir_map values = {.arena = a};
    ir_list roots = ir_roots(a, g);
    void **destinations = ARENA_NEW(a, void *, roots.count);
    int count = 0;
    for (; count < g->outputs.count; count++) destinations[count] = outputs[count];
    for (int i = 0; i < g->inputs.count; i++) /* an empty input may be NULL, which the map would take for absent */
        ir_map_put(&values, g->inputs.items[i], g->inputs.items[i]->size ? (void *)inputs[i] : a);
    for (int i = 0; i < g->variables.count; i++) {
        ir_map_put(&values, g->variables.items[i]->node, variables[i]);
        if (g->variables.items[i]->update) destinations[count++] = variables[i];
    }
    evaluate(it, 0, &values, roots.count, roots.items);
    deliver(a, &values, roots.count, roots.items, destinations);
}

static bool run_guarded(interpreter *it, const void *const *inputs, void *const *variables, void *const *outputs) {
    if (setjmp(it->trap.jump)) return false;
    run_graph(it, inputs, variables, outputs);
    return true;
}

bool reference_run(const ir_graph *g, const void *const *inputs, void *const *variables, void *const *outputs,
                   kn_error *error) {
    interpreter it = {.graph = g, .trap.error = error};
    for (int i = 0; i < COUNT_OF(it.levels); i++) it.levels[i].trap = &it.trap;
    bool ok = run_guarded(&it, inputs, variables, outputs);
    for (int i = 0; i < COUNT_OF(it.levels); i++) arena_free(&it.levels[i]);
    return ok;
}
