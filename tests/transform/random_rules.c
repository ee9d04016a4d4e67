/* Checks the transformations' rules on random graphs, which reach every op:  random_rules FIRST_SEED COUNT
 * A batch has to equal its samples, and forward and reverse mode have to be each other's transpose. Only the reference
 * runs; random_graphs compares the compiled modes with it. */
#include "passes/transform/transform.h"
#include "tests/random/generator.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 2, MOST_NODES = 1500 };

static ir_node *sample_of(ir_node *batch, int index) { return ir_squeeze(ir_slice(batch, 0, index, 1, 1), 0); }

/* About half of the inputs vary. The second sample has their elements in reverse, which keeps indices in range. */
static void compare_batch(ir_graph *g, void *state) {
    ir_node *y = kn_graph_find(g, KN_OUTPUTS, "last"), *shared = y, **batches = ir_nodes(g, g->inputs.count);
    EACH (x, g->inputs) {
        if (next_random(state) % 2) continue;
        ir_node *other = ir_reshape(ir_flip(ir_reshape(x, IR_DIMS(x->size)), 0), ir_dims_of(x));
        if (x->dtype == KN_BOOL) other = ir_unary(IR_NOT, other);
        if (x->dtype == KN_I32 && !x->rank) other = ir_with(IR_DIV, other, 2);
        batches[x_at] = ir_concat(SAMPLES, (ir_node *[]){ir_unsqueeze(x, 0), ir_unsqueeze(other, 0)}, 0);
    }
    ir_node *batch = batch_values(g, SAMPLES, (paired){g->inputs.count, g->inputs.items, batches}, 1, &shared)[0];
    ir_node *samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        ir_rewriter r = ir_rewriter_for(g, NULL, NULL, false);
        EACH (x, g->inputs)
            if (batches[x_at]) ir_map_put(&r.map, x, sample_of(batches[x_at], i));
        samples[i] = ir_unsqueeze(ir_rewrite(&r, y), 0);
    }
    ir_add_output(g, "batched", or_repeated(batch, shared, SAMPLES));
    ir_add_output(g, "sample by sample", ir_concat(SAMPLES, samples, 0));
}

static void compare_directions(kn_graph *g) {
    kn_value y = kn_graph_find(g, KN_OUTPUTS, "last"), x = g->inputs.items[0], pushed, pulled;
    kn_value tangent = kn_normal(g, KN_F64, kn_shape_of(x), 0, 1),
             cotangent = kn_normal(g, KN_F64, kn_shape_of(y), 0, 1);
    kn_output("forward", kn_sum(kn_mul(kn_jvp(1, &y, 1, &x, &tangent, &pushed), cotangent)));
    kn_output("reverse", kn_sum(kn_mul(kn_vjp(1, &y, &cotangent, 1, &x, &pulled), tangent)));
}

static bool rules_hold(kn_graph *g, uint64_t seed, kn_error *why) {
    int first = g->outputs.count;
    ir_guarded(g, compare_batch, &(uint64_t){seed});
    compare_directions(g);
    tensors inputs = random_inputs(g, seed), results = {0};
    bool ok = run_graph(g, REFERENCE, &inputs, 1, &results, why);
    for (int i = first; ok && i < first + 4; i += 2) {
        tensors got = {1, {results.at[i]}}, want = {1, {results.at[i + 1]}};
        want.at[0].name = got.at[0].name;
        ok = results_agree(&want, &got, 1e-9, why);
    }
    free_tensors(&inputs);
    free_tensors(&results);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s FIRST_SEED COUNT\n", argv[0]);
        return 2;
    }
    int passed = 0, failed = 0;
    for (uint64_t seed = strtoull(argv[1], NULL, 10); passed + failed < strtol(argv[2], NULL, 10); seed++) {
        kn_dtype real;
        kn_error why;
        kn_graph *g = generate_graph(seed, UINT32_MAX, &real);
        if (real == KN_F64 && g->node_count < MOST_NODES) {
            bool ok = rules_hold(g, seed, &why);
            if (!ok) printf("seed %" PRIu64 " fails: %s\n", seed, why.message);
            *(ok ? &passed : &failed) += 1;
        }
        kn_graph_free(g);
    }
    printf("random_rules: %d passed, %d failed\n", passed, failed);
    return failed != 0;
}
