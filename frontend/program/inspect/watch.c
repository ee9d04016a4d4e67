/* What generated code calls while it is profiled or tapped, and the tap op. */
#include "frontend/ops/call.h"
#include "frontend/program/inspect/inspect.h"
#include "frontend/program/program.h"
#include "passes/graph/passes.h"
#include <stdio.h>
#include <time.h>

static _Thread_local kn_runner *watched;

kn_runner *watch_runner(kn_runner *runner) {
    kn_runner *outer = watched;
    watched = runner;
    return outer;
}

void clock_kernel(int ended) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    int64_t now = (int64_t)clock.tv_sec * 1000000000 + clock.tv_nsec;
    if (ended >= 0) {
        watched->profile[ended].calls++;
        watched->profile[ended].seconds += (double)(now - watched->kernel_began) * 1e-9;
    }
    watched->kernel_began = now;
}

int deliver_tap(const void *const *inputs, void *const *outputs, void *context) {
    (void)context;
    tap_record record;
    memcpy(&record, inputs[1], sizeof record);
    kn_tensor value = {
        (const char *)inputs[1] + sizeof record, (kn_dtype)record.dtype, {.rank = (int)record.rank}, inputs[0]};
    memcpy(value.shape.dims, record.dims, sizeof record.dims);
    if (record.has_lengths) memcpy(value.shape.dims, inputs[2], (size_t)record.rank * sizeof(int64_t));
    *(bool *)outputs[0] = watched->program->tap(&value, watched->program->tap_context);
    return 0;
}

static void encode_label(char *name, const char *label) {
    for (unsigned char c; (c = (unsigned char)*label); label++) {
        bool plain = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
        name += plain ? snprintf(name, 2, "%c", c) : snprintf(name, 4, "_%02X", c);
    }
}

kn_value kn_tap(kn_value x, const char *label) {
    if (!BEGIN("tap", x)) return refused(x);
    if (!label) return refuse(x, "the label is NULL");
    ir_graph *g = x->graph;
    char *name = arena_alloc(&g->arena, sizeof TAP_PREFIX + 3 * strlen(label));
    if (!name) return end_op(ir_fail_memory(g));
    encode_label(stpcpy(name, TAP_PREFIX), label);
    ir_node *value = ir_unary(IR_DETACH, settled(x)), *argument = ir_argument_like(value),
            *verdict = ir_full(g, KN_BOOL, IR_NO_DIMS, 1);
    const ir_body *types = ir_add_body(g, 1, &argument, 1, &verdict);
    ir_node *call =
        ir_add(g, &(ir_node){.op = IR_EXTERN, .operand_count = 1, .operands = &value, .name = name, .bodies = {types}});
    return end_op(ir_check(x, ir_result(call, 0), TAP_REFUSAL));
}
