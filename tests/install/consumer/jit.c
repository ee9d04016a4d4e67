/* Compiles and runs 2x + 1 with the installed library, and saves the graph if given a path. */
#include <kiln/kiln.h>
#include <stdio.h>

int main(int argc, char **argv) {
    kn_graph *g = kn_graph_new();
    kn_value scale = kn_parameter("scale", kn_full(g, KN_F32, KN_SCALAR, 2));
    kn_output("y", kn_add(kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(3)), scale), kn_scalar(g, 1)));

    kn_error error = {0};
    float x[] = {1, 2, 3}, y[3];
    kn_program *program = kn_compile(g, NULL, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    bool ok = runner && kn_run(runner, (const void *[]){x}, (void *[]){y}, &error) &&
              (argc < 2 || kn_graph_save(g, argv[1], &error));
    if (!ok) fprintf(stderr, "%s\n", error.message);
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(g);
    return !(ok && y[0] == 3 && y[1] == 5 && y[2] == 7);
}
