/* The commands on ONNX models, which are written here field by field, with the numbers of onnx.proto. */
#include "tests/cli/shell.h"
#include <stdio.h>

enum { FLOAT = 1, INT64 = 7 };

typedef struct message {
    size_t size;
    unsigned char bytes[1024];
} message;

static void put_varint(message *m, uint64_t value) {
    for (; value >= 128; value >>= 7) m->bytes[m->size++] = (unsigned char)(value | 128);
    m->bytes[m->size++] = (unsigned char)value;
}

static message number(int field, int64_t value) {
    message m = {0};
    put_varint(&m, (uint64_t)field << 3);
    put_varint(&m, (uint64_t)value);
    return m;
}

static message bytes(int field, const void *data, size_t size) {
    message m = {0};
    put_varint(&m, (uint64_t)field << 3 | 2);
    put_varint(&m, size);
    memcpy(m.bytes + m.size, data, size);
    m.size += size;
    return m;
}

static message joined(size_t count, const message *parts) {
    message m = {0};
    for (size_t i = 0; i < count; m.size += parts[i++].size) memcpy(m.bytes + m.size, parts[i].bytes, parts[i].size);
    return m;
}

#define ALL(...) joined(sizeof((message[]){__VA_ARGS__}) / sizeof(message), (message[]){__VA_ARGS__})
static message string(int field, const char *text) { return bytes(field, text, strlen(text)); }
static message nested(int field, message m) { return bytes(field, m.bytes, m.size); }
static message fixed(int64_t size) { return nested(1, number(1, size)); }
static message named(const char *name) { return nested(1, string(2, name)); }

static message value(int field, const char *name, int type, message dims) {
    return nested(field, ALL(string(1, name), nested(2, nested(1, ALL(number(1, type), nested(2, dims))))));
}

static message node(const char *op, const char *name, const char *a, const char *b, const char *result) {
    return nested(1, ALL(string(1, a), string(1, b), string(2, result), string(3, name), string(4, op)));
}

static message matrix(const char *name, int64_t rows, const float *data) {
    return ALL(number(1, rows), number(1, 2), number(2, FLOAT), string(8, name), bytes(9, data, (size_t)rows * 8));
}

static void save_message(const char *path, message m) {
    FILE *file = fopen(path, "wb");
    assert_int_equal(fwrite(m.bytes, 1, m.size, file), m.size);
    fclose(file);
}

static void save_model(const char *path, message graph) {
    save_message(path, ALL(number(1, 8), nested(7, graph), nested(8, number(2, 17))));
}

/* y = x W + b, with the names that an exporter leaves. */
static void save_linear(const char *path, message rows) {
    save_model(path, ALL(node("MatMul", "/head/MatMul", "x", "onnx::MatMul_7", "product"),
                         node("Add", "/shift/Add", "product", "b", "y"),
                         nested(5, matrix("onnx::MatMul_7", 2, (float[]){1, 2, 3, 4})),
                         nested(5, matrix("b", 1, (float[]){10, 20})), value(11, "x", FLOAT, ALL(rows, fixed(2))),
                         value(12, "y", FLOAT, ALL(rows, fixed(2)))));
}

static int set_up(void **state) {
    if (enter_folder(state)) return -1;
    save_linear("open.onnx", named("N"));
    save_linear("one.onnx", fixed(1));
    save_linear("two.onnx", fixed(2));
    SAVE("data.safetensors", {"x", KN_F64, KN_SHAPE(3, 2), (double[]){1, 0, 0, 1, 1, 1}},
         {"t", KN_F32, KN_SHAPE(3, 2), (float[]){8, 22, 13, 24, 14, 20}});
    return 0;
}

static void dimensions_come_from_files_or_options(void **state) {
    (void)state;
    shell(0, "kiln run open.onnx -i data.safetensors && kiln run one.onnx -i data.safetensors --dim batch=3");
    assert_string_equal(printed, "y f32[3,2] = [11, 22, 13, 24, 14, 26]\ny f32[3,2] = [11, 22, 13, 24, 14, 26]\n");
    shell(0, "kiln show open.onnx --dim N=5 --parameters");
    expect_text(printed, "f32[5,2]");
    shell(0, "kiln show open.onnx --parameters");
    expect_text(printed, "f32[1,2]");
    expect_text(complained, "--dim N=");
    expect_complaint(1, "kiln bench open.onnx", "--dim");
    expect_complaint(1, "kiln run one.onnx -i data.safetensors", "--dim batch=3");
    expect_complaint(1, "kiln show open.onnx --dim M=5", "\"M\"");
    expect_complaint(1, "kiln run open.onnx --dim N=5 -i data.safetensors", "N");
    shell(0, "kiln export open.onnx -o net.o --entry small=open.onnx,N=1 --entry large=open.onnx,N=7 && cat net.h");
    expect_text(printed, "net_large(");
    expect_tensor("net.weights.safetensors", "b", 0, NUMBERS(10, 20));
}

static void a_range_makes_a_length(void **state) {
    (void)state;
    shell(0, "kiln run open.onnx --dim N=1..8 -i data.safetensors && kiln grad open.onnx --dim N=1..8 --of y --wrt x "
             "-o g.kiln && kiln run g.kiln -i data.safetensors");
    assert_string_equal(printed, "y f32[3,2] = [11, 22, 13, 24, 14, 26]\ny f32[3,2] = [11, 22, 13, 24, 14, 26]\n"
                                 "grad.x f32[3,2] = [3, 7, 3, 7, 3, 7]\n");
    shell(0, "kiln show open.onnx --dim x:0=2..8 --parameters && kiln bench open.onnx --dim N=1..8");
    expect_text(printed, "f32[x:0=2..8,2]");
    shell(0, "kiln export open.onnx -o any.o --entry rows=open.onnx,N=1..7 && cat any.h");
    expect_text(printed, "#define ANY_ROWS_N_MAX 7\n");

    expect_complaint(1, "kiln run open.onnx --dim N=4..8 -i data.safetensors",
                     "\"N\" is 3 in \"x\", outside its range, 4..8");
    expect_complaint(1, "kiln show two.onnx --dim batch=1..8", "takes no range");
    expect_complaint(2, "kiln show open.onnx --dim N=8..1", "LOW..HIGH");
}

static void data_may_decide_a_shape(void **state) {
    (void)state;
    shell(0, "cp " SOURCE_DIR "/tests/session/models/found.onnx " SOURCE_DIR "/tests/session/models/counted.onnx .");
    SAVE("x.npy", {"", KN_I64, KN_SHAPE(3), (int64_t[]){2000, 0, 1}});
    shell(0, "kiln run found.onnx -i x.npy -o places.npy && kiln run counted.onnx -i x.npy --dim n=1..4");
    expect_text(printed, "places i64[1,2] = [0, 2]\ny i64[2001] = [0, 1, 2,");
    expect_complaint(1, "kiln run counted.onnx -i x.npy --dim n=1..4 --dim data.size=100", "data.size");
    expect_complaint(1, "kiln export counted.onnx --dim n=3 -o counted.o", "--dim data.size=N");
}

/* The model of three rows is resized for the last two, and shares no code with a length. */
static void a_short_last_batch_trains_as_its_own_size_would(void **state) {
    (void)state;
    save_linear("three.onnx", fixed(3));
    SAVE("five.safetensors", {"x", KN_F32, KN_SHAPE(5, 2), (float[]){1, 0, 0, 1, 1, 1, 2, 0, -1, 1}},
         {"t", KN_I64, KN_SHAPE(5), (int64_t[]){0, 1, -100, 0, 0}});
    shell(0, "kiln grad open.onnx --dim N=1..4 --of y -o rows.kiln");
    shell(0,
          "for m in three.onnx 'open.onnx --dim N=1..3' open.onnx rows.kiln; do "
          "kiln train $m --of y --loss cross_entropy --label t --data five.safetensors --validate five.safetensors "
          "--batch 3 --epochs 3 --optimizer sgd --rate 0.1 | sed -E 's/ *\\(.*//; s/(\\.[0-9]{3})[0-9]*/\\1/g' >log; "
          "test -e first.log || cp log first.log; grep -q 'epoch 3/3' log && diff log first.log || exit; done");
}

static void an_input_may_decide_a_shape(void **state) {
    (void)state;
    save_model("reshape.onnx",
               ALL(node("Reshape", "r", "x", "shape", "y"), value(11, "x", FLOAT, ALL(fixed(3), fixed(2))),
                   value(11, "shape", INT64, fixed(2)), value(12, "y", FLOAT, ALL(named("a"), named("b")))));
    SAVE("shape.npy", {"", KN_I32, KN_SHAPE(2), (int32_t[]){1, -1}});
    shell(0, "kiln run reshape.onnx -i data.safetensors -i shape.npy");
    assert_string_equal(printed, "y f32[1,6] = [1, 0, 0, 1, 1, 1]\n");
}

static void a_file_overrides_an_inputs_default(void **state) {
    (void)state;
    message row = ALL(fixed(1), fixed(2));
    save_model("default.onnx", ALL(node("Add", "add", "x", "b", "y"), nested(5, matrix("b", 1, (float[]){10, 20})),
                                   value(11, "x", FLOAT, row), value(11, "b", FLOAT, row), value(12, "y", FLOAT, row)));
    SAVE("both.safetensors", {"x", KN_F32, KN_SHAPE(1, 2), (float[]){1, 2}},
         {"b", KN_F32, KN_SHAPE(1, 2), (float[]){3, 4}});
    shell(0, "kiln run default.onnx -i x=both.safetensors && kiln run default.onnx -i both.safetensors");
    assert_string_equal(printed, "y f32[1,2] = [11, 22]\ny f32[1,2] = [4, 6]\n");
}

static void patterns_match_node_names(void **state) {
    (void)state;
    shell(0, "kiln grad open.onnx --dim N=3 --of y --wrt '/head/*' -o g.kiln && kiln run g.kiln -i data.safetensors");
    assert_string_equal(printed,
                        "y f32[3,2] = [11, 22, 13, 24, 14, 26]\ngrad.onnx::MatMul_7 f32[2,2] = [2, 2, 2, 2]\n");
}

/* y - t is (3, 0), (0, 0) and (0, 6), so one step of rate 1 takes (1, 2) and (0, 2) off the rows of W. */
static void fine_tunes_and_writes_the_model_back(void **state) {
    (void)state;
    shell(0,
          "for m in open one two; do kiln train $m.onnx --of y --loss mse --label t --data data.safetensors --batch 3 "
          "--wrt '/head/*' --optimizer sgd --rate 1 -o new-$m.onnx && "
          "kiln run new-$m.onnx -i data.safetensors $(test $m = open || echo --dim batch=3) -o $m.safetensors || exit; "
          "done");
    const char *const results[] = {"open.safetensors", "one.safetensors", "two.safetensors"};
    for (int i = 0; i < 3; i++) expect_tensor(results[i], "y", 1e-5, NUMBERS(10, 20, 13, 22, 13, 22));
    shell(0, "kiln train open.onnx --of y --loss mse --label t --data data.safetensors --batch 2 -o a.safetensors && "
             "kiln train two.onnx --of y --loss mse --label t --data data.safetensors -o b.safetensors && "
             "cmp a.safetensors b.safetensors");
}

static void check_gives_a_line_for_each_case(void **state) {
    (void)state;
    shell(0, "for d in good wrong odd; do mkdir -p $d/test_data_set_0; cp one.onnx $d/model.onnx; done");
    save_model("odd/model.onnx",
               ALL(node("NoSuchOp", "mystery", "x", "x", "y"), value(11, "x", FLOAT, ALL(fixed(1), fixed(2))),
                   value(12, "y", FLOAT, ALL(fixed(1), fixed(2)))));
    save_message("good/test_data_set_0/input_0.pb", matrix("x", 1, (float[]){1, 1}));
    save_message("good/test_data_set_0/output_0.pb", matrix("y", 1, (float[]){14, 26}));
    shell(0, "cp -r good/test_data_set_0 wrong && cp -r good/test_data_set_0 odd");
    save_message("wrong/test_data_set_0/output_0.pb", matrix("y", 1, (float[]){14, 27}));
    shell(0, "kiln check good odd");
    expect_text(printed, "pass good\nunsupported odd: ");
    expect_text(printed, "NoSuchOp");
    shell(1, "kiln check wrong good absent");
    expect_text(printed, "FAIL wrong: ");
    expect_text(printed, "\npass good\nFAIL absent: ");
    expect_complaint(1, "kiln show odd/model.onnx", "mystery");
}

static void quantizes_and_says_what_it_costs(void **state) {
    (void)state;
    shell(0, "cp " SOURCE_DIR "/tests/onnx/floating/convnet.onnx .");
    shell(0, "kiln quantize convnet.onnx --to int4 --keep first --block 16 -o small.onnx");
    expect_text(printed, "Layers: 1 int4, 3 int8 weights, 1 kept\n");
    expect_text(printed, "on made-up inputs");
    expect_text(printed, "%  head (Gemm, int4)\n");
    expect_text(printed, "Kept:\n  first: the pattern names it\n");
    shell(0, "kiln show small.onnx --dim batch=1 --parameters");

    expect_complaint(2, "kiln quantize convnet.onnx --to int8 -o small.onnx", "--to int8 needs --data");
    expect_complaint(1, "kiln quantize convnet.onnx --to int4 -o convnet.onnx", "convnet.onnx");
    expect_complaint(1, "kiln quantize convnet.onnx --to int4 --block 24 -o small.onnx", "a power of two");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dimensions_come_from_files_or_options),
        cmocka_unit_test(a_range_makes_a_length),
        cmocka_unit_test(data_may_decide_a_shape),
        cmocka_unit_test(a_short_last_batch_trains_as_its_own_size_would),
        cmocka_unit_test(an_input_may_decide_a_shape),
        cmocka_unit_test(patterns_match_node_names),
        cmocka_unit_test(fine_tunes_and_writes_the_model_back),
        cmocka_unit_test(quantizes_and_says_what_it_costs),
        cmocka_unit_test(check_gives_a_line_for_each_case),
        cmocka_unit_test(a_file_overrides_an_inputs_default),
    };
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
