/* For gguf_peer.py:  decode_blocks FROM TO  saves a file's tensors as compiled code turns them into f32. */
#include "kiln/kiln.h"
#include <stdio.h>

static kn_error error;

static bool decode(kn_weights *from, const kn_tensor *t, kn_weights *to) {
    kn_graph *g = kn_graph_new();
    kn_block_format format = kn_weights_block_format(from, t->name);
    kn_value stored = kn_loaded_parameter(g, t->name, t->dtype, t->shape);
    kn_shape shape =
        kn_shape_of(kn_output("y", format ? kn_dequantize_blocks(stored, format) : kn_cast(stored, KN_F32)));

    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *runner = kn_runner_new(program, from, &error);
    void *values = runner ? kn_allocate((size_t)kn_shape_size(shape) * sizeof(float), "the values", &error) : NULL;
    bool ok = values && kn_run(runner, NULL, &values, &error) &&
              kn_weights_set(to, &(kn_tensor){t->name, KN_F32, shape, values}, &error);

    kn_free(values);
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(g);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    kn_weights *from = kn_weights_new(0), *to = kn_weights_new(0);
    bool ok = kn_weights_map(from, argv[1], &error);
    for (int i = 0; ok && i < kn_weights_count(from); i++) {
        kn_tensor t;
        ok = kn_weights_describe(from, kn_weights_name(from, i), &t) && decode(from, &t, to);
    }

    ok = ok && kn_weights_save(to, argv[2], &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    kn_weights_free(from);
    kn_weights_free(to);
    return !ok;
}
