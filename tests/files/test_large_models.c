/* An ONNX file that is too large to be read whole: y = x @ first @ second, where `first` is raw data, `second` a list
 * of floats, and a long text and a tensor of a type that Kiln lacks lie between. */
#include "frontend/onnx/model.h"
#include "runtime/text.h"
#include "tests/files/scratch.h"

enum { SIZE = 256, FLOAT = 1, INT4 = 22 };
static float first[SIZE * SIZE], second[SIZE * SIZE];

static void put_varint(text *out, uint64_t value) {
    uint8_t bytes[WIRE_LONGEST_VARINT];
    text_append(out, (const char *)bytes, wire_put_varint(bytes, value));
}

static void put_number(text *out, int field, uint64_t value) {
    put_varint(out, (uint64_t)field << 3);
    put_varint(out, value);
}

static void put_bytes(text *out, int field, const void *data, size_t bytes) {
    put_varint(out, (uint64_t)field << 3 | WIRE_BYTES);
    put_varint(out, bytes);
    text_append(out, data, bytes);
}

static void put_string(text *out, int field, const char *string) { put_bytes(out, field, string, strlen(string)); }

/* Empties `inner`. */
static void put_message(text *out, int field, text *inner) {
    put_bytes(out, field, inner->data, inner->length);
    kn_free(text_finish(inner));
}

static void put_matrix(text *graph, const char *name, int type, int field, const void *data, size_t bytes) {
    text t = {0};
    put_number(&t, TENSOR_DIMS, SIZE);
    put_number(&t, TENSOR_DIMS, SIZE);
    put_number(&t, TENSOR_TYPE, (uint64_t)type);
    put_bytes(&t, field, data, bytes);
    put_string(&t, TENSOR_NAME, name);
    put_message(graph, 5, &t);
}

static void put_product(text *graph, const char *a, const char *b, const char *result) {
    text node = {0};
    put_string(&node, 1, a);
    put_string(&node, 1, b);
    put_string(&node, 2, result);
    put_string(&node, 4, "MatMul");
    put_message(graph, 1, &node);
}

static void put_vector(text *graph, int field, const char *name) {
    text dim = {0}, shape = {0}, tensor = {0}, type = {0}, value = {0};
    put_number(&dim, 1, SIZE);
    put_message(&shape, 1, &dim);
    put_number(&tensor, 1, FLOAT);
    put_message(&tensor, 2, &shape);
    put_message(&type, 1, &tensor);
    put_string(&value, 1, name);
    put_message(&value, 2, &type);
    put_message(graph, field, &value);
}

static void write_model(const char *path) {
    for (int i = 0; i < SIZE * SIZE; i++) first[i] = (float)i, second[i] = (float)-i;
    text graph = {0}, opset = {0}, model = {0};
    put_product(&graph, "x", "first", "h");
    put_product(&graph, "h", "second", "y");
    put_matrix(&graph, "first", FLOAT, TENSOR_RAW, first, sizeof first);
    put_bytes(&graph, 10, second, sizeof second / 4);
    put_matrix(&graph, "unused", INT4, TENSOR_RAW, first, SIZE * SIZE / 2);
    put_matrix(&graph, "second", FLOAT, TENSOR_FLOATS, second, sizeof second);
    put_vector(&graph, 11, "x");
    put_vector(&graph, 12, "y");

    put_message(&model, 7, &graph);
    put_number(&opset, 2, 17);
    put_message(&model, 8, &opset);
    put_file(path, model.data, model.length);
    kn_free(model.data);
}

static kn_tensor matrix(const char *name, const float *data) {
    return (kn_tensor){name, KN_F32, KN_SHAPE(SIZE, SIZE), data};
}

static void expect_matrices(const char *path, const float *a, const float *b) {
    kn_onnx *model = kn_onnx_open(path, &why);
    kn_graph *g = kn_onnx_import(model, NULL, &why);
    EXPECT_OK(g);
    expect_tensor(kn_graph_weights(g), matrix("first", a));
    expect_tensor(kn_graph_weights(g), matrix("second", b));
    kn_graph_free(g);
    kn_onnx_free(model);
}

static void the_file_may_change_once_it_is_open(void **unused) {
    (void)unused;
    write_model("m.onnx");
    write_model("right.onnx");
    expect_matrices("m.onnx", first, second);

    kn_onnx *model = kn_onnx_open("m.onnx", &why);
    put_file("m.onnx", "", 0);
    EXPECT_OK(kn_onnx_save(model, NULL, "saved.onnx", &why));
    expect_same_files("saved.onnx", "right.onnx");

    kn_weights *weights = kn_weights_new(0);
    kn_tensor changed = matrix("first", second);
    EXPECT_OK(kn_weights_set(weights, &changed, &why) && kn_onnx_save(model, weights, "saved.onnx", &why));
    expect_matrices("saved.onnx", second, second);
    kn_weights_free(weights);
    kn_onnx_free(model);
}

static void the_weights_are_held_once(void **unused) {
    (void)unused;
    write_model("m.onnx");
    kn_onnx *model = kn_onnx_open("m.onnx", &why);
    EXPECT_OK(model);
    assert_null(memmem(model->source.at, wire_size(model->source), &first[SIZE * SIZE / 2], 64));
    assert_null(memmem(model->source.at, wire_size(model->source), &second[SIZE * SIZE / 2], 64));
    kn_onnx_free(model);
}

static void a_cut_file_is_refused(void **unused) {
    (void)unused;
    write_model("m.onnx");
    file_contents whole = get_file("m.onnx");
    put_file("cut.onnx", whole.data, whole.size - SIZE * sizeof(float));
    expect_error(kn_onnx_open("cut.onnx", &why), KN_ERROR_FORMAT, "cut.onnx: a field runs past the end");
    file_release(&whole);
}

static void expect_not_saved(int count, const kn_tensor *tensors, const char *part) {
    kn_onnx *model = kn_onnx_open("m.onnx", &why);
    EXPECT_OK(model && kn_tensors_save(count, tensors, "weights", &why));
    kn_weights *weights = loaded_set("weights");
    expect_error(kn_onnx_save(model, weights, "no.onnx", &why), KN_ERROR_INVALID, part);
    assert_int_not_equal(access("no.onnx", F_OK), 0);
    kn_weights_free(weights);
    kn_onnx_free(model);
}

static void only_its_own_finite_weights_are_saved(void **unused) {
    (void)unused;
    write_model("m.onnx");
    expect_not_saved(2, (kn_tensor[]){matrix("net.first", first), matrix("net.second", second)}, "\"net.first\"");
    expect_not_saved(1, (kn_tensor[]){matrix("first", first)}, "\"second\"");
    second[SIZE] = -INFINITY;
    expect_not_saved(2, (kn_tensor[]){matrix("first", first), matrix("second", second)}, "\"second\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_file_may_change_once_it_is_open),
        cmocka_unit_test(the_weights_are_held_once),
        cmocka_unit_test(a_cut_file_is_refused),
        cmocka_unit_test(only_its_own_finite_weights_are_saved),
    };
    return RUN_IN_SCRATCH(tests);
}
