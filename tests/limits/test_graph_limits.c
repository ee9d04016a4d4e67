/* Small .kiln files that claim much, or are cut short. */
#include "runtime/file.h"
#include "tests/limits/confined.h"
#include <stdlib.h>

#define GRAPH(lines, ...) WRITE("m.kiln", "kiln 1\n%%one = constant : f32[1] [1]\n" lines "end\n", ##__VA_ARGS__)
#define ONES(count) "%%x = broadcast %%one : f32[" count "]\n"
#define OUTPUT "output \"y\" %%x\n"

static void end_graph(text *t, const char *last_lines) {
    text_printf(t, "%send\n", last_lines);
    write_file("m.kiln", t);
}

/* The product goes to OpenBLAS. A parameter beside it takes so many MiB. */
static void write_product(int mib) {
    GRAPH("%%all = broadcast %%one : f32[262144]\n%%start = reshape %%all : f32[512,512]\n"
          "%%a = state \"a\" : f32[512,512]\n%%p = contract %%a %%a {2 0 2 2 1}\n%%y = reduce %%p {max 3}\n"
          "%%w = parameter \"w\" : f32[%d]\n%%filled = broadcast %%one : f32[%d]\n%%first = slice %%w {0 1} : f32[1]\n"
          "output \"y\" %%y\noutput \"first\" %%first\ninitial \"a\" %%start\ninitial \"w\" %%filled\n",
          mib << 18, mib << 18);
}

static void a_plain_model_runs(void **unused) {
    (void)unused;
    write_product(16);
    run_confined(0, "run m.kiln --matmul blas");
    expect_text(printed, "y f32[1,1] = [512]");
    run_confined(0, "run m.kiln --mode eager --matmul generated");
    expect_text(printed, "y f32[1,1] = [512]");
}

static void openblas_is_not_left_without_its_buffer(void **unused) {
    (void)unused;
    write_product(1024);
    expect_refused("run m.kiln --matmul blas", "the runner needs 10");
    int room = atoi(strstr(complained, "room for ") + strlen("room for "));
    write_product(room - 64); /* less is left than a buffer takes, so it has to be there already */
    run_confined(0, "run m.kiln --matmul blas");
    expect_text(printed, "y f32[1,1] = [512]");
}

static void huge_tensors(void **unused) {
    (void)unused;
    GRAPH("%%x = input \"x\" : f32[16777216,16777217]\n" OUTPUT);
    expect_refused("bench m.kiln", "too many elements");
    GRAPH("%%x = input \"x\" : f32[1048576,1048576]\n" OUTPUT);
    expect_refused("bench m.kiln", "\"x\" is f32[1048576,1048576], and a tensor may have at most 1 TiB");
    GRAPH(ONES("1099511627776") OUTPUT);
    expect_refused("run m.kiln", "\"y\" is f32[1099511627776], and a tensor may have at most 1 TiB");
    GRAPH("%%x = constant : f32[1000000000] [1]\n" OUTPUT);
    expect_refused("run m.kiln", "takes 1000000000 numbers, not 1");
    GRAPH("%%x = input \"x\" : f32[1000000000]\n" OUTPUT);
    expect_refused("bench m.kiln", "a tensor needs 3815 MiB");
    GRAPH(ONES("1000000000") OUTPUT);
    expect_refused("run m.kiln", "a tensor needs 3815 MiB");
    GRAPH("%%x = input \"x\" : f32[1,1,1,1,1,1,1,1,1]\n" OUTPUT);
    expect_refused("run m.kiln", "more than 8 dimensions");
}

#define RUNNING_SUM "%%sums = cumsum %%x {0}\n%%y = slice %%sums {7 1} : f32[1]\noutput \"y\" %%y\n"

static void huge_intermediates(void **unused) {
    (void)unused;
    GRAPH(ONES("1099511627776") RUNNING_SUM);
    expect_refused("run m.kiln", "m.kiln:4: cumsum: a value of more than 1 TiB would have to be stored");
    GRAPH("%%a = reshape %%one : f32[1,1]\n%%b = broadcast %%a : f32[1048576,1048576]\n%%x = contract %%b %%b {2 0 2 2 "
          "1}\n");
    expect_refused("run m.kiln", "the product has more than 2^56 terms");
    GRAPH(ONES("1000000000") RUNNING_SUM);
    expect_refused("run m.kiln", "the runner needs 3815 MiB");
    expect_refused("run m.kiln --mode reference", "the reference mode needs 7630 MiB");
    GRAPH(ONES("1000000000") "%%w = parameter \"w\" : f32[1000000000]\n%%y = reduce %%w {add 1}\noutput \"y\" %%y\n"
                             "initial \"w\" %%x\n");
    expect_refused("run m.kiln", "the runner needs 381");
    expect_refused("export m.kiln --embed-weights -o m.o", "an object holds 2000000000 at most");
}

/* Each level uses the one before it twice. */
static void write_doubling(const char *op, int levels) {
    text t = {0};
    text_printf(&t, "kiln 1\n%%one = constant : f32[] [1]\n%%two = constant : i64[] [2]\n%%x0 = argument : f32[]\n"
                    "%%y0 = sin %%x0\n");
    for (int i = 1; i <= levels; i++) {
        if (i < levels) text_printf(&t, "%%x%d = argument : f32[]\n", i);
        if (i == levels) text_printf(&t, "%%x%d = neg %%one\n", i);
        for (int second = 0; second < 2; second++)
            text_printf(&t, "%%%c%d = %s %%%c%d %s\nbody\nreturn %%y%d for %%x%d\n%%%c%d = result %%%c%d {0}\n",
                        "ab"[second], i, op, "xh"[second], i, *op == 'c' ? "{0}" : "{2 1 0 0}", i - 1, i - 1,
                        "hy"[second], i, "ab"[second], i);
    }
    text_printf(&t, "output \"y\" %%y%d\n", levels);
    end_graph(&t, "");
}

static void bodies_that_multiply(void **unused) {
    (void)unused;
    write_doubling("call", 3);
    run_confined(0, "run m.kiln");
    write_doubling("call", 30);
    expect_refused("run m.kiln", "with its bodies written out, the graph has more than 2097152 nodes");
    write_doubling("scan %two", 30);
    expect_refused("run m.kiln --mode reference", "with its bodies written out, the graph has more than 2097152 nodes");
}

static void deep_nesting(void **unused) {
    (void)unused;
    text t = {0};
    text_printf(&t, "kiln 1\n");
    for (int i = 0; i < 100000; i++) text_printf(&t, "%%c%d = call {0}\nbody\n", i);
    end_graph(&t, "");
    expect_refused("show m.kiln", "bodies nest more than 32 deep");
}

static void put_chain(text *t, const char *first, const char *op, int length) {
    text_printf(t, "kiln 1\n%%0 = %s\n", first);
    for (int i = 1; i <= length; i++) text_printf(t, "%%%d = %s %%%d\n", i, op, i - 1);
}

static void nodes_that_many_share(void **unused) {
    (void)unused;
    enum { MANY = 20000 };
    text t = {0};
    put_chain(&t, "argument : f32[]", "sin", MANY);
    for (int i = 0; i < MANY; i++) text_printf(&t, "%%c%d = call %%0 {0}\nbody\nreturn %%%d for %%0\n", i, MANY);
    end_graph(&t, "");
    expect_refused("show m.kiln", "the bodies have more than 2097152 nodes");
    put_chain(&t, "constant : f32[] [1]", "sin", MANY);
    for (int i = 0; i < MANY; i++)
        text_printf(&t, "%%w%d = state \"w%d\" : f32[]\ninitial \"w%d\" %%%d\nupdate \"w%d\" %%0\n", i, i, i, MANY, i);
    end_graph(&t, "");
    expect_refused("run m.kiln", "the initialisers repeat more than 256 MiB");
}

static void many_inputs_or_outputs(void **unused) {
    (void)unused;
    text t = {0};
    text_printf(&t, "kiln 1\n");
    for (int i = 0; i < 20000; i++) text_printf(&t, "%%%d = input \"%d\" : f32[]\n", i, i);
    end_graph(&t, "");
    expect_refused("bench m.kiln", "more than 16384 inputs");
    put_chain(&t, "input \"x\" : f32[]", "", 0);
    for (int i = 0; i < 20000; i++) text_printf(&t, "output \"%d\" %%0\n", i);
    end_graph(&t, "");
    expect_refused("bench m.kiln", "more than 16384 outputs");
}

/* Each op becomes dozens of instructions, and no two kernels are alike. */
static void llvm_is_not_left_without_memory(void **unused) {
    (void)unused;
    static const char *const ops[] = {"sin", "erf", "log", "tanh"};
    text t = {0};
    uint64_t state = 0;
    put_chain(&t, "input \"x\" : f32[64]", "", 0);
    for (int i = 1; i <= 30000; i++) text_printf(&t, "%%%d = %s %%%d\n", i, ops[next_random(&state) % 4], i - 1);
    end_graph(&t, "output \"y\" %30000\n");
    expect_refused("bench m.kiln", "out of memory: LLVM needs");
}

/* A slice goes down into the piece that holds it, which must not take a stack frame a level. */
static void deep_concatenations(void **unused) {
    (void)unused;
    text t = {0};
    put_chain(&t, "input \"x\" : f32[2]", "", 0);
    for (int i = 1; i <= 30000; i++) text_printf(&t, "%%%d = concat %%%d %%0 {0}\n", i, i - 1);
    end_graph(&t, "%y = slice %30000 {0 1} : f32[1]\noutput \"y\" %y\n");
    run_confined(0, "show m.kiln --stage simplified >/dev/null");
}

/* Folding every node would take 1.9 GB. */
static void folding_stops_in_time(void **unused) {
    (void)unused;
    text t = {0};
    text_printf(&t, "kiln 1\n");
    text_printf(&t, "%%one = constant : i64[1] [1]\n%%ones = broadcast %%one : i64[16384]\n%%s0 = concat %%ones {0}\n");
    for (int i = 1; i <= 5000; i++) text_printf(&t, "%%s%d = add %%s%d %%ones\n", i, i - 1);
    end_graph(&t, "output \"y\" %s5000\n");
    run_confined(0, "run m.kiln");
    expect_text(printed, "min 5001  max 5001");
}

/* Under the limit on address space, allocations fail before this bound is reached. */
static void working_memory_is_bounded(void **unused) {
    (void)unused;
    static kn_error error;
    static trap way_out = {.error = &error};
    static arena notes = {.trap = &way_out, .bounded = true};
    if (!setjmp(way_out.jump)) {
        arena_alloc(&notes, 1 << 20);
        arena_alloc(&notes, LARGEST_WORKING_BYTES - (1 << 19));
    }
    arena_free(&notes);
    expect_text(error.message, "more than 2 GiB of working memory");
}

static void cut_short(void **unused) {
    (void)unused;
    static const char *const after[] = {"kil",   "kiln ",     "kiln 1\n",     "# The",        "%x",
                                        "= inp", "input \"x", ": f3",         "[2,",          "[1, 0.",
                                        "{1 0",  "body\n",    "return %next", "output \"y\"", "%zero\nen"};
    file_contents sample;
    assert_true(file_read(SOURCE_DIR "/tests/files/sample.kiln", &sample, NULL));
    for (int i = 0; i < COUNT_OF(after); i++) {
        const char *at = memmem(sample.data, sample.size, after[i], strlen(after[i]));
        assert_non_null(at);
        WRITE("m.kiln", "%.*s", (int)(at + strlen(after[i]) - sample.data), sample.data);
        expect_refused("show m.kiln", "kiln: m.kiln:");
    }
    file_release(&sample);
    write_start(SOURCE_DIR "/tests/files/sample.kiln", 0, "m.kiln");
    expect_refused("show m.kiln", "it may be cut short");
}

static void a_tensor_file_that_is_cut_short_or_never_ends(void **unused) {
    (void)unused;
    static const float data[100];
    WRITE("m.kiln", "kiln 1\ntensors \"t\"\n%%x = constant : f32[100] stored \"c\"\n" OUTPUT "end\n");
    SAVE("t", {"c", KN_F32, KN_SHAPE(100), data});
    run_confined(0, "run m.kiln");
    write_start("t", -1, "t");
    expect_refused("run m.kiln", "cut short");
    shell(0, "rm t && mkfifo t");
    expect_refused("run m.kiln", "is missing");
    expect_refused("run /dev/zero", "cannot read \"/dev/zero\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_plain_model_runs),
                                       cmocka_unit_test(openblas_is_not_left_without_its_buffer),
                                       cmocka_unit_test(huge_tensors),
                                       cmocka_unit_test(huge_intermediates),
                                       cmocka_unit_test(bodies_that_multiply),
                                       cmocka_unit_test(deep_nesting),
                                       cmocka_unit_test(nodes_that_many_share),
                                       cmocka_unit_test(many_inputs_or_outputs),
                                       cmocka_unit_test(llvm_is_not_left_without_memory),
                                       cmocka_unit_test(deep_concatenations),
                                       cmocka_unit_test(folding_stops_in_time),
                                       cmocka_unit_test(working_memory_is_bounded),
                                       cmocka_unit_test(cut_short),
                                       cmocka_unit_test(a_tensor_file_that_is_cut_short_or_never_ends)};
    return cmocka_run_group_tests(tests, enter_confinement, leave_folder);
}
