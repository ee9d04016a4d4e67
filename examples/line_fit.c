#include <kiln/kiln.h>
#include <stdio.h>

int main(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(4, 1)), y = kn_input(g, "y", KN_F32, KN_SHAPE(4, 1));
    kn_value loss = kn_output("loss", kn_mean(kn_mse(kn_linear(x, "line", 1), y)));
    kn_adam(loss, kn_scalar(g, 0.1), NULL); /* adds the backward graph and the updates */

    kn_error error = {KN_OK, ""};
    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *step = kn_runner_new(program, NULL, &error);
    float xs[] = {0, 1, 2, 3}, ys[] = {1, 3, 5, 7}, result = 0;
    void *inputs[] = {xs, ys}, *outputs[] = {&result};
    for (int i = 0; i < 500; i++) kn_run(step, (const void **)inputs, outputs, &error);
    if (error.status) puts(error.message); /* the one place to check; it names the file and line */
    if (!error.status) printf("loss %.4f\n", result);

    kn_runner_free(step);
    kn_program_free(program);
    kn_graph_free(g);
    return error.status != KN_OK;
}
