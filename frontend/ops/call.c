/* The bracket around each public op, which gives its nodes and its errors their origin. */
#include "frontend/ops/call.h"
#include <stdio.h>

bool begin_in(ir_graph *g, const char *name) {
    missing_note_work(g);
    if (!g || ir_failed(g)) return false;
    if (!missing_nothing(g, &g->error)) return false;
    if (g->call_depth == 0) g->origin = ir_add_origin(g, (ir_origin){.op = name, .scope = g->scope});
    g->call_depth += !ir_failed(g);
    return !ir_failed(g);
}

bool begin_op(const char *name, int count, const kn_value *operands) {
    ir_graph *g = NULL;
    for (int i = 0; operands && i < count && !g; i++) g = operands[i] ? operands[i]->graph : NULL;
    if (!g) missing_report(name);
    if (!g || !begin_in(g, name)) return false;
    for (int i = 0; i < count; i++) {
        if (!operands[i]) ir_fail(g, "operand %d is NULL%s", i + 1, missing_hint(g).text);
        if (operands[i] && operands[i]->graph != g) ir_fail(g, "the operands belong to different graphs");
    }
    if (ir_failed(g)) end_op(&g->poison);
    return !ir_failed(g);
}

kn_value end_op(ir_node *result) {
    ir_graph *g = result->graph;
    if (g->call_depth == 1 && result->rank > KN_MAX_RANK)
        ir_fail(g, "the result %s has more than %d dimensions", IR_TYPE(result), KN_MAX_RANK);
    if (g->weak_calls & call_bit(g) && dtype_part(result->dtype) == KN_F64) result = ir_unary(IR_WEAK, result);
    g->weak_calls &= ~call_bit(g);
    if (--g->call_depth == 0) g->last_call = g->origin;
    return ir_failed(g) ? &g->poison : result;
}

kn_value end_as(ir_node *result, kn_dtype type) {
    result = ir_cast(result, type & ~WEAK_TYPES);
    return end_op(type & WEAK_TYPES && (result->rank == 0 || dtype_is_inexact(result->dtype))
                      ? ir_unary(IR_WEAK, result)
                      : result);
}

kn_value kn_located(kn_value x, const char *file, int line) {
    if (!x) missing_locate(file, line);
    ir_origin *call = x ? x->graph->last_call : NULL;
    if (!call) return x;
    for (; call; call = call->gradient) {
        call->file = ir_string(x->graph, file);
        call->line = line;
    }
    x->graph->last_call = NULL;
    return x;
}

void call_user(ir_graph *g, kn_function function, void *context, const kn_value *arguments, int result_count,
               kn_value *results) {
    enum { GUARD_SLOTS = 16 }; /* take what a function writes beyond its count */
    ir_origin *origin = g->origin;
    int depth = g->call_depth;
    uint64_t weak_calls = g->weak_calls;
    kn_value *written = new_values(g, (int)min64((int64_t)result_count + GUARD_SLOTS, INT32_MAX));
    if (!function) ir_fail(g, "the function is NULL");
    g->call_depth = 0;
    g->weak_calls = 0;
    g->body_depth++;
    if (g->body_depth > IR_MAX_NESTING) ir_fail(g, "functions nest more than %d deep", IR_MAX_NESTING);
    if (function && !ir_failed(g)) function(arguments, written, context);
    g->body_depth--;
    g->call_depth = depth;
    g->weak_calls = weak_calls;
    g->origin = origin;
    if (!ir_failed(g)) missing_nothing(g, &g->error);
    for (int i = 0; written && i < GUARD_SLOTS; i++)
        if (written[result_count + i])
            ir_fail(g, "the function set result %d, but was declared to have only %d", result_count + i, result_count);
    for (int i = 0; i < result_count; i++) {
        if (!written || !written[i] || written[i]->graph != g)
            ir_fail(g, "the function did not set result %d to a value of this graph%s", i, missing_hint(g).text);
        results[i] = written && !ir_failed(g) ? written[i] : &g->poison;
    }
}

kn_value *new_values(ir_graph *g, int count) {
    if (count < 0) ir_fail(g, "a count of %d is negative", count);
    kn_value *values = ir_failed(g) ? NULL : ARENA_NEW(&g->arena, kn_value, count);
    if (!values) ir_fail_memory(g);
    return values;
}

const char *scoped_name(ir_graph *g, const char *name, const char *suffix) {
    if (!name || !*name) ir_fail(g, "a name is needed");
    size_t size = ir_failed(g) ? 0 : strlen(g->scope) + strlen(name) + (suffix ? strlen(suffix) : 0) + 3;
    char *full = size ? arena_alloc(&g->arena, size) : NULL;
    if (!full) ir_fail_memory(g);
    if (full)
        snprintf(full, size, "%s%s%s%s%s", g->scope, *g->scope ? "." : "", name, suffix ? "." : "",
                 suffix ? suffix : "");
    return full ? full : "";
}
