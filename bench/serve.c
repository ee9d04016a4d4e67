/* Kiln's side of the comparison with its peers; bench/peers/worker.py is theirs, and describes the commands. On "load"
 * it also writes the inputs, the weights and its own results, which the peers start from and are checked against. */
#include "engine.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void put(kn_weights *set, const char *role, kn_tensor tensor, const void *data) {
    char name[256];
    kn_error error;
    snprintf(name, sizeof name, "%s/%s", role, tensor.name);
    require(kn_weights_set(set, &(kn_tensor){name, tensor.dtype, tensor.shape, data}, &error), &error);
}

static void write_case(const engine *e, const char *path) {
    kn_weights *set = kn_weights_new(0), *weights = kn_runner_weights(e->runner);
    kn_error error;
    for (int i = 0; i < kn_program_count(e->program, 0, KN_INPUTS); i++)
        put(set, "input", *kn_program_tensor(e->program, 0, KN_INPUTS, i), e->inputs[i]);
    for (int i = 0; i < kn_weights_count(weights); i++)
        put(set, "weight", *kn_weights_at(weights, i), kn_weights_at(weights, i)->data);
    for (int run = 0; run < 3; run++) engine_run(e); /* so that a training step's loss shows its updates too */
    for (int i = 0; i < kn_program_count(e->program, 0, KN_OUTPUTS); i++)
        put(set, "output", *kn_program_tensor(e->program, 0, KN_OUTPUTS, i), e->outputs[i]);
    require(kn_weights_save(set, path, &error), &error);
    kn_weights_free(set);
}

void serve(void) {
    engine e = {0};
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        const char *command = strtok(line, " \n"), *argument = strtok(NULL, " \n");
        if (strcmp(command, "load") == 0) {
            engine_free(&e);
            e = engine_start(find_workload(argument), (kn_compile_options)KN_COMPILE_DEFAULTS);
            write_case(&e, strtok(NULL, "\n"));
            printf("%.9g\n", e.compile_seconds);
        } else {
            printf("%.9g\n", engine_time(&e, strtod(argument, NULL)));
        }
        fflush(stdout);
    }
    engine_free(&e);
}
