/* What is done with a graph that has loaded. */
#include "frontend/export/exporter.h"
#include "ir/graph/walk.h"
#include "tests/fuzz/fuzz.h"
#include <string.h>

enum { MOST_WORK = 1 << 17 }; /* elements computed by a graph that is run */

#ifdef __x86_64__
#define OLDEST_CPU "x86-64"
#else
#define OLDEST_CPU NULL
#endif

typedef enum change { AS_IT_IS, DIFFERENTIATED, RESIZED } change;

typedef struct way {
    change change;
    setting how;
    bool stops_before_llvm; /* which takes most of the time, and is not instrumented */
    bool checks_finite;
    const char *export_target;
} way;

static const way ways[] = {{.how = {.mode = KN_FUSED}},
                           {.how = {.mode = KN_FUSED, .cpu = OLDEST_CPU, .chaos = 1}},
                           {.how = {.mode = KN_EAGER, .matmul = KN_MATMUL_BLAS}},
                           {.how = {.mode = KN_REFERENCE}},
                           {.export_target = "thumbv7em-none-eabihf"},
                           {.export_target = "wasm32"},
                           {.stops_before_llvm = true},
                           {.stops_before_llvm = true, .checks_finite = true},
                           {.stops_before_llvm = true, .how = {.matmul = KN_MATMUL_BLAS}},
                           {.stops_before_llvm = true, .change = DIFFERENTIATED},
                           {.stops_before_llvm = true, .change = RESIZED}};

bool takes_every_way;

/* At least the elements that the roots take to compute; infinite if that may never end. */
static double work_of(arena *a, int count, ir_node *const *roots, int *nodes_left) {
    ir_list nodes = ir_walk(a, count, roots, NULL);
    double work = 0;
    EACH (n, nodes) {
        if (n->op == IR_WHILE || --*nodes_left < 0) return 1.0 / 0.0;
        work += 1 + (double)n->size * (n->op == IR_CONTRACT ? (double)n->operands[0]->size / 16 + 1 : 1);
        for (int b = 0; b < 2 && n->bodies[b]; b++)
            work += (n->op == IR_SCAN ? 1 + (double)n->attrs[IR_SCAN_LENGTH] : 1) *
                    (1 + work_of(a, n->bodies[b]->result_count, n->bodies[b]->results, nodes_left));
    }
    return work;
}

static bool is_small(const kn_graph *g) {
    arena a = {0};
    ir_list roots = ir_roots(&a, g);
    EACH (input, g->inputs) LIST_PUSH(&a, roots, input);
    EACH (v, g->variables) {
        LIST_PUSH(&a, roots, v->node);
        LIST_PUSH(&a, roots, v->initial);
    }
    bool small = work_of(&a, roots.count, roots.items, &(int){MOST_WORK}) <= MOST_WORK;
    arena_free(&a);
    return small && g->inputs.count < MOST_TENSORS && g->outputs.count + g->variables.count < MOST_TENSORS;
}

/* Generated code is not instrumented, so its buffers get guards. */
static bool run(const kn_graph *g, setting how, kn_error *error) {
    tensors inputs = random_inputs(g, 1), results;
    arenas_allocate_singly = false; /* the guards would be too slow */
    use_guarded_allocator();
    bool ok = run_graph(g, how, &inputs, 1, &results, error);
    kn_set_allocator(NULL);
    arenas_allocate_singly = true;
    free_tensors(&inputs);
    free_tensors(&results);
    return ok;
}

static bool lower(const kn_graph *g, way w, kn_error *error) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.matmul = w.how.matmul;
    options.check_finite = w.checks_finite;
    driver d;
    signature s = {0};
    if (!driver_init(&d, &options, NULL, error)) return false;
    bool ok = driver_run(&d, &s, 1, &(kn_entry){.name = "main", .graph = g}, error);
    driver_free(&d);
    signature_free(&s);
    return ok;
}

static bool export_for(const kn_graph *g, const char *triple, kn_error *error) {
    kn_export_options options = KN_EXPORT_DEFAULTS;
    options.target = triple;
    exporter e;
    bool ok =
        exporter_init(&e, &options, error) && exporter_run(&e, 1, &(kn_entry){.name = "run", .graph = g}, "m.o", error);
    exporter_free(&e);
    return ok;
}

static bool compile(const kn_graph *g, way w, kn_error *error) {
    if (w.stops_before_llvm) return lower(g, w, error);
    if (w.export_target) return export_for(g, w.export_target, error);
    if (is_small(g)) return run(g, w.how, error);
    w.how.chaos = 0;
    kn_program *program = compile_as(g, w.how, error);
    kn_program_free(program);
    return program != NULL;
}

/* Whatever loads has to save as text that loads. */
static kn_graph *saved_and_loaded(const kn_graph *g, kn_error *error) {
    char *saved = kn_graph_text(g, error);
    if (!saved) return NULL;
    kn_graph *again = kn_graph_parse(saved, strlen(saved), error);
    if (!again) finding("the saved graph does not load", error);
    kn_free(saved);
    return again;
}

static kn_graph *differentiated(const kn_graph *given, kn_error *error) {
    kn_graph *g = saved_and_loaded(given, error);
    kn_value xs[MOST_TENSORS], gradients[MOST_TENSORS];
    int count = 0;
    if (!g || !g->outputs.count) return g;
    EACH (input, g->inputs)
        if (dtype_is_inexact(input->dtype) && count < MOST_TENSORS) xs[count++] = input;
    EACH (v, g->variables)
        if (dtype_is_inexact(v->node->dtype) && count < MOST_TENSORS) xs[count++] = v->node;
    kn_grads(kn_sum(g->outputs.items[g->outputs.count - 1].value), count, xs, gradients);
    for (int i = 0; i < count && kn_graph_ok(g, NULL); i++) kn_output((char[]){'?', (char)(1 + i), '\0'}, gradients[i]);
    return g;
}

static void take_way(const kn_graph *g, way w) {
    kn_error error = {0};
    kn_graph *changed = w.change == DIFFERENTIATED ? differentiated(g, &error)
                        : w.change == RESIZED      ? kn_graph_with_batch(g, 5, 0, NULL, &error)
                                                   : NULL;
    if (w.change != AS_IT_IS) g = changed;
    if (!g || !kn_graph_ok(g, &error) || !compile(g, w, &error)) check_refusal(&error);
    kn_graph_free(changed);
}

void use_graph(const kn_graph *g, const uint8_t *data, size_t bytes) {
    uint64_t chosen = hash_bytes(HASH_START, data, bytes) % COUNT_OF(ways);
    for (uint64_t i = 0; i < COUNT_OF(ways); i++)
        if (takes_every_way || i == chosen) take_way(g, ways[i]);
}
