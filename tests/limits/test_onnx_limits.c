/* Small ONNX models that claim much, or are cut short. The numbers are those of onnx.proto's fields and types. */
#include "runtime/file.h"
#include "tests/fuzz/mutators/protobuf.h"
#include "tests/limits/confined.h"
#include <stdio.h>

#define NETWORK SOURCE_DIR "/tests/onnx/models/network/model.onnx"

enum { NODE = 1, INITIALIZER = 5, FUNCTION_NODE = 7, INPUT = 11, OUTPUT = 12 };
enum { UNDECLARED, F32, I64 = 7, BOOL = 9 };

/* The model in the making, and the attributes of its next node. */
static text graph, functions, attributes;

static void put_words(text *out, uint64_t field, const char *words) {
    for (; *words; words += strspn(words, " ")) {
        put_bytes(out, field, words, strcspn(words, " "));
        words += strcspn(words, " ");
    }
}

static void put_node(text *out, uint64_t field, const char *op, const char *inputs, const char *outputs) {
    text node = attributes;
    attributes = (text){0};
    put_words(&node, 1, inputs);
    put_words(&node, 2, outputs);
    put_string(&node, 4, op);
    put_message(out, field, &node);
}

static void node(const char *op, const char *inputs, const char *outputs) {
    put_node(&graph, NODE, op, inputs, outputs);
}

static void attribute(const char *name, text *value) {
    put_string(value, 1, name);
    put_message(&attributes, 5, value);
}

static void int_attribute(const char *name, int64_t number) {
    text value = {0};
    put_integer(&value, 3, number);
    put_integer(&value, 20, 2);
    attribute(name, &value);
}

/* A string (3), a tensor (4) or a graph (5). */
static void message_attribute(const char *name, int type, text *message) {
    text value = {0};
    put_message(&value, (uint64_t)type + 1, message);
    put_integer(&value, 20, type);
    attribute(name, &value);
}

static text tensor(const char *name, int type, kn_shape shape, const void *data, size_t bytes) {
    text t = {0};
    for (int d = 0; d < shape.rank; d++) put_integer(&t, 1, shape.dims[d]);
    put_integer(&t, 2, type);
    put_string(&t, 8, name);
    put_bytes(&t, 9, data, bytes);
    return t;
}

static void initializer(const char *name, int type, kn_shape shape, const void *data, size_t bytes) {
    text t = tensor(name, type, shape, data, bytes);
    put_message(&graph, INITIALIZER, &t);
}

static void integers(const char *name, kn_shape list) {
    initializer(name, I64, KN_SHAPE(list.rank), list.dims, 8 * (size_t)list.rank);
}

static void write_model(void) {
    text model = functions, opset = {0};
    functions = (text){0};
    put_value(&graph, OUTPUT, "y", UNDECLARED, KN_SCALAR);
    put_message(&model, 7, &graph);
    put_integer(&opset, 2, 20);
    put_message(&model, 8, &opset);
    write_file("m.onnx", &model);
}

static void expect_model_refused(const char *part) {
    write_model();
    expect_refused("bench m.onnx", part);
}

static void a_plain_model_runs(void **unused) {
    (void)unused;
    run_confined(0, "check " SOURCE_DIR "/tests/onnx/models/network --matmul blas");
}

static void huge_tensors(void **unused) {
    (void)unused;
    initializer("y", F32, KN_SHAPE(1000000000), "1234", 4);
    expect_model_refused("tensor \"y\" has more or fewer bytes than its shape needs");
    initializer("y", F32, KN_SHAPE(1000000000), NULL, 0);
    expect_model_refused("tensor \"y\" has fewer elements than its shape needs");
    initializer("y", F32, KN_SHAPE(INT64_C(1) << 32, INT64_C(1) << 32), NULL, 0);
    expect_model_refused("too many elements");
    put_value(&graph, INPUT, "y", F32, KN_SHAPE(1 << 20, 1 << 20));
    expect_model_refused("a tensor may have at most 1 TiB");
    put_value(&graph, INPUT, "y", F32, KN_SHAPE(1 << 15, 1 << 15));
    expect_model_refused("a tensor needs 4096 MiB");
    integers("shape", KN_SHAPE(1 << 15, 1 << 15));
    node("ConstantOfShape", "shape", "y");
    expect_model_refused("a tensor needs 4096 MiB");
    integers("shape", KN_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    integers("axes", KN_SHAPE(0));
    node("ConstantOfShape", "shape", "x");
    node("Unsqueeze", "x axes", "y");
    expect_model_refused("more than 8 dimensions");
}

static void external_tensor(const char *name, int64_t bytes) {
    text t = tensor(name, F32, KN_SHAPE(bytes / 4), NULL, 0), entry = {0};
    put_string(&entry, 1, "location");
    put_string(&entry, 2, "data");
    put_message(&t, 13, &entry);
    put_integer(&t, 14, 1);
    put_message(&graph, INITIALIZER, &t);
}

static void external_data(void **unused) {
    (void)unused;
    shell(0, "head -c 1048576 /dev/zero >data");
    external_tensor("y", 4000000000);
    expect_model_refused("the file is too short");
    for (int i = 0; i < 2000; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%d", i);
        external_tensor(name, 1 << 20);
    }
    expect_model_refused("the tensors take the same bytes too often");
}

/* The value "big" has to be known at import. */
static void expect_too_much_folding(void) {
    int_attribute("keepdims", 1);
    node("ReduceMax", "big", "most");
    int_attribute("to", I64);
    node("Cast", "most", "size");
    node("ConstantOfShape", "size", "y");
    expect_model_refused("computed at import");
}

static void folding_is_bounded(void **unused) {
    (void)unused;
    integers("wide", KN_SHAPE(256, 16384));
    integers("tall", KN_SHAPE(16384, 256));
    node("ConstantOfShape", "wide", "a");
    node("ConstantOfShape", "tall", "b");
    node("MatMul", "a b", "big");
    expect_too_much_folding();
    integers("shape", KN_SHAPE(1 << 22));
    node("ConstantOfShape", "shape", "big");
    for (int i = 0; i < 200; i++) node("Neg", "big", "big");
    expect_too_much_folding();
}

static void resizing_is_bounded(void **unused) {
    (void)unused;
    const int64_t sizes[] = {INT32_MAX, 4000001};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        put_value(&graph, INPUT, "x", F32, KN_SHAPE(2));
        initializer("none", F32, KN_SHAPE(0), NULL, 0);
        integers("size", KN_SHAPE(sizes[i]));
        for (int copy = 0; copy < 1000; copy++) node("Resize", "x none none size", "y");
        expect_model_refused("computed at import");
    }
}

/* The function "f0" has these nodes, from x to y, and each further one calls the one before it twice. */
static void doubling_functions(text *nodes, int levels, kn_shape shape) {
    char name[8] = "";
    for (int i = 0; i <= levels; i++) {
        if (i) put_node(nodes, FUNCTION_NODE, name, "x", "half");
        if (i) put_node(nodes, FUNCTION_NODE, name, "half", "y");
        snprintf(name, sizeof name, "f%d", i);
        put_string(nodes, 1, name);
        put_string(nodes, 4, "x");
        put_string(nodes, 5, "y");
        put_message(&functions, 25, nodes);
    }
    put_value(&graph, INPUT, "x", F32, shape);
    node(name, "x", "y");
}

static void functions_that_multiply(void **unused) {
    (void)unused;
    static const float table[1 << 18];
    text nodes = {0}, inputs = {0};
    put_node(&nodes, FUNCTION_NODE, "Sin", "x", "y");
    doubling_functions(&nodes, 22, KN_SHAPE(4));
    expect_model_refused("of more than 1048576 nodes");

    for (int i = 0; i < 10000; i++) text_printf(&inputs, "x ");
    put_node(&nodes, FUNCTION_NODE, "Sum", inputs.data, "y");
    kn_free(inputs.data);
    doubling_functions(&nodes, 18, KN_SHAPE(4));
    expect_model_refused("more than 2097152 nodes");

    text value = tensor("", F32, KN_SHAPE(COUNT_OF(table)), table, sizeof table);
    message_attribute("value", 4, &value);
    put_node(&nodes, FUNCTION_NODE, "Constant", "", "y");
    doubling_functions(&nodes, 18, KN_SHAPE(4));
    expect_model_refused("with its functions and loops written out");

    put_node(&nodes, FUNCTION_NODE, "Sin", "x", "y");
    doubling_functions(&nodes, 30, KN_SHAPE(4));
    expect_model_refused("functions nest more than 24 deep");
}

/* Closing a branch walks all that comes before it. */
static void many_branches(void **unused) {
    (void)unused;
    text nodes = {0}, branches[2] = {0};
    put_node(&nodes, FUNCTION_NODE, "IsNaN", "x", "odd");
    for (int i = 0; i < 2; i++) {
        put_node(&branches[i], NODE, i ? "Sin" : "Cos", "x", "z");
        put_value(&branches[i], OUTPUT, "z", UNDECLARED, KN_SCALAR);
    }
    message_attribute("then_branch", 5, &branches[0]);
    message_attribute("else_branch", 5, &branches[1]);
    put_node(&nodes, FUNCTION_NODE, "If", "odd", "y");
    doubling_functions(&nodes, 16, KN_SCALAR);
    expect_model_refused("memory");
}

/* The carried value grows, so each loop has to be unrolled. */
static void put_growing_loop(text *out, int depth) {
    text body = {0};
    put_value(&body, INPUT, "i", I64, KN_SCALAR);
    put_value(&body, INPUT, "on", BOOL, KN_SCALAR);
    put_value(&body, INPUT, "x", UNDECLARED, KN_SCALAR);
    if (depth) put_growing_loop(&body, depth - 1);
    if (!depth) int_attribute("axis", 0);
    if (!depth) put_node(&body, NODE, "Concat", "x first", "y");
    put_value(&body, OUTPUT, "on", BOOL, KN_SCALAR);
    put_value(&body, OUTPUT, "y", UNDECLARED, KN_SCALAR);
    message_attribute("body", 5, &body);
    put_node(out, NODE, "Loop", "trips yes x", "y");
}

static void expect_loops_refused(int64_t trips, int depth, const char *part) {
    put_value(&graph, INPUT, "x", F32, KN_SHAPE(1));
    initializer("trips", I64, KN_SCALAR, &trips, 8);
    initializer("yes", BOOL, KN_SCALAR, "\1", 1);
    node("Neg", "x", "first");
    put_growing_loop(&graph, depth);
    expect_model_refused(part);
}

static void long_loops(void **unused) {
    (void)unused;
    expect_loops_refused(INT64_MAX, 0, "more than 1024 iterations whose shapes differ");
    expect_loops_refused(1000, 3, "more than 1048576 nodes");
    expect_loops_refused(1, 30, "graphs nest more than 24 deep");
}

/* Before, in and after the tag and the length of each outermost field, and inside it. */
static void cut_short(void **unused) {
    (void)unused;
    file_contents file;
    assert_true(file_read(NETWORK, &file, NULL));
    const uint8_t *start = (const uint8_t *)file.data;
    wire model = {start, start + file.size};
    for (wire_field f; wire_next(NULL, &model, &f);) {
        const uint8_t *cuts[] = {f.whole.at, f.whole.at + 1, f.payload.at, f.payload.at + wire_size(f.payload) / 2,
                                 f.whole.end - 1};
        for (int i = 0; i < COUNT_OF(cuts); i++) {
            if (cuts[i] == f.whole.end || (i && cuts[i] == cuts[i - 1])) continue;
            write_start(NETWORK, cuts[i] - start, "m.onnx");
            /* A model that ends between its last fields is well formed, and only lacks its function. */
            bool lacks_function = i == 0 && f.number >= 8;
            expect_refused("bench m.onnx --dim batch=1", lacks_function ? "kiln: " : "cut short");
        }
    }
    file_release(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_plain_model_runs),
                                       cmocka_unit_test(huge_tensors),
                                       cmocka_unit_test(external_data),
                                       cmocka_unit_test(folding_is_bounded),
                                       cmocka_unit_test(resizing_is_bounded),
                                       cmocka_unit_test(functions_that_multiply),
                                       cmocka_unit_test(many_branches),
                                       cmocka_unit_test(long_loops),
                                       cmocka_unit_test(cut_short)};
    return cmocka_run_group_tests(tests, enter_confinement, leave_folder);
}
