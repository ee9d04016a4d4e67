/* Run by the build: writes curve.o and curve.h, with the two halves of a training step. */
#include <kiln/kiln.h>
#include <stdio.h>

enum { ROWS = 16 };

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s OBJECT\n", argv[0]);
        return 2;
    }
    kn_graph *step = kn_graph_new();
    kn_value x = kn_input(step, "x", KN_F32, KN_SHAPE(ROWS, 1));
    kn_value y = kn_input(step, "y", KN_F32, KN_SHAPE(ROWS, 1));
    kn_value loss = kn_mean(kn_mse(kn_linear(kn_tanh(kn_linear(x, "hidden", 32)), "head", 1), y));
    kn_output("loss", kn_mean_across_ranks(loss, "loss"));
    kn_adam(loss, kn_scalar(step, 0.01), NULL);

    kn_error error = {0};
    kn_graph *gradients = kn_step_gradients(step, NULL, &error), *update = kn_step_update(step, &error);
    kn_entry entries[] = {{.name = "gradients", .graph = gradients}, {.name = "update", .graph = update}};
    bool ok = kn_export_entries(2, entries, argv[1], NULL, &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    kn_graph_free(update);
    kn_graph_free(gradients);
    kn_graph_free(step);
    return !ok;
}
