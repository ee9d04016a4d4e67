/* LLVM's switches belong to the process. Code for one target may not depend on what was compiled before or beside it.
 */
#include "codegen/codegen.h"
#include "tests/program/programs.h"
#include <pthread.h>

enum { ROUNDS = 12 };

typedef struct job {
    const char *triple;
    target target;
    arena memory;
    lir_module module;
    code first;
    int differences;
} job;

/* Rows of sums at several strides, which gives the passes that are switched something to do. */
static void add_loops(lir_module *m) {
    lir_function *f = lir_begin(m, m->arena, "sums", LIR_VOID, 2, (kn_dtype[]){LIR_POINTER, LIR_POINTER});
    lir_value zero = lir_index(f, 0), row = lir_for(f, LIR_PARALLEL, zero, lir_index(f, 100), 1);
    lir_value column = lir_for(f, LIR_PARALLEL, zero, lir_index(f, 100), 1), sum = lir_number(f, KN_F32, 1);
    for (int stride = 3; stride < 12; stride += 2) {
        lir_value index = lir_binary(f, LIR_ADD, lir_with(f, LIR_MUL, column, stride), row);
        sum = lir_binary(f, LIR_ADD, sum, lir_load(f, lir_offset(f, 1, index, KN_F32), KN_F32, 1, 0));
    }
    lir_store(f, lir_offset(f, 2, column, KN_F32), sum, 0);
    lir_end(f);
    lir_end(f);
    lir_finish(f);
}

static void *compile_again(void *argument) {
    job *j = argument;
    for (int round = 0; round < ROUNDS; round++) {
        code again;
        bool ok = emit_module(&j->module, CODE_ASSEMBLY, &again, NULL);
        j->differences += !ok || strcmp(again.bytes, j->first.bytes) != 0;
        kn_free(again.bytes);
    }
    return NULL;
}

static void targets_do_not_disturb_each_other(void **state) {
    (void)state;
    job jobs[] = {{.triple = "wasm32"}, {.triple = "aarch64-linux-gnu"}, {.triple = "x86_64-linux-gnu"}};
    for (job *j = jobs; j < jobs + COUNT_OF(jobs); j++) {
        assert_true(target_describe(&j->target, j->triple, NULL, NULL) && target_complete(&j->target, NULL));
        j->module = (lir_module){.arena = &j->memory, .temporary = &j->memory, .target = &j->target};
        add_loops(&j->module);
        assert_true(emit_module(&j->module, CODE_ASSEMBLY, &j->first, NULL));
    }

    pthread_t threads[COUNT_OF(jobs)];
    for (int i = 0; i < COUNT_OF(jobs); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, compile_again, &jobs[i]), 0);
    for (int i = 0; i < COUNT_OF(jobs); i++) pthread_join(threads[i], NULL);

    for (job *j = jobs; j < jobs + COUNT_OF(jobs); j++) {
        assert_int_equal(j->differences, 0);
        kn_free(j->first.bytes);
        arena_free(&j->memory);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(targets_do_not_disturb_each_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
