/* safetensors and .npy: files put together here byte by byte, round trips, and files that are cut short or lie. */
#include "tests/files/scratch.h"

static void put_safetensors(const char *header, const void *data, size_t bytes) {
    char file[1024];
    uint64_t length = strlen(header);
    memcpy(file, &length, 8);
    memcpy(file + 8, header, length + 1);
    memcpy(file + 8 + length, data, bytes);
    put_file("t", file, 8 + length + bytes);
}

static void put_npy(int version, const char *header, const void *data, size_t bytes) {
    char file[1024] = "\x93NUMPY";
    size_t length = strlen(header), start = version == 1 ? 10 : 12;
    file[6] = (char)version;
    memcpy(file + 8, &length, start - 8);
    memcpy(file + start, header, length + 1);
    memcpy(file + start + length, data, bytes);
    put_file("t.npy", file, start + length + bytes);
}

static void expect_loads(const char *path, kn_tensor want) {
    kn_weights *set = loaded_set(path);
    expect_tensor(set, want);
    kn_weights_free(set);
}

static void expect_rejected(const char *path, kn_status status, const char *part) {
    kn_weights *set = kn_weights_new(0);
    expect_error(kn_weights_load(set, path, &why), status, part);
    assert_non_null(strstr(why.message, path));
    assert_int_equal(kn_weights_count(set), 0);
    kn_weights_free(set);
}

static void reads_misaligned_safetensors(void **unused) {
    (void)unused;
    put_safetensors(
        "{\"w\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[2,10]},\"__metadata__\":{\"k\":\"\\u00e9\"},"
        "\"b\":{\"dtype\":\"BOOL\",\"shape\":[1,2],\"data_offsets\":[0,2]}} ",
        "\x00\x07\x00\x00\x80\x3f\x00\x00\x20\xc0", 10);
    kn_weights *set = loaded_set("t");
    expect_tensor(set, (kn_tensor){"w", KN_F32, KN_SHAPE(2), (float[]){1, -2.5F}});
    expect_tensor(set, (kn_tensor){"b", KN_BOOL, KN_SHAPE(1, 2), (uint8_t[]){0, 1}});
    assert_string_equal(kn_weights_metadata(set, "k"), "\xc3\xa9");
    kn_weights_free(set);
}

static void every_type_makes_the_round_trip(void **unused) {
    (void)unused;
    const kn_shape shapes[] = {KN_SCALAR, KN_SHAPE(3), KN_SHAPE(2, 0), KN_SHAPE(1, 1, 1, 3, 1, 1, 1, 1)};
    kn_weights *set = kn_weights_new(0);
    uint64_t state = 1, data[6];
    for (int i = 0; i < DTYPE_COUNT * COUNT_OF(shapes); i++) {
        char name[32];
        snprintf(name, sizeof name, "t \"%d\" \xc3\xa9\n", i);
        kn_tensor t = {name, (kn_dtype)(i % DTYPE_COUNT), shapes[i / DTYPE_COUNT], data};
        for (int j = 0; j < COUNT_OF(data); j++)
            data[j] = next_random(&state) & (t.dtype == KN_BOOL ? 0x010101 : UINT64_MAX);
        EXPECT_OK(kn_weights_set(set, &t, &why) && kn_tensors_save(1, &t, "one.npy", &why));
        t.name = "one";
        if (t.dtype != KN_BF16) expect_loads("one.npy", t);
    }
    EXPECT_OK(kn_weights_set_metadata(set, "format", "old", &why) &&
              kn_weights_set_metadata(set, "format", "pt", &why));
    EXPECT_OK(kn_weights_save(set, "all.safetensors", &why));
    kn_weights *back = loaded_set("all.safetensors");
    expect_same_sets(back, set);
    assert_string_equal(kn_weights_metadata(back, kn_weights_metadata_key(back, 0)), "pt");
    assert_null(kn_weights_metadata_key(back, 1));
    EXPECT_OK(kn_weights_save(back, "again.safetensors", &why));
    expect_same_files("all.safetensors", "again.safetensors");
    kn_weights_free(set);
    kn_weights_free(back);
    EXPECT_OK(kn_tensors_save(1, &(kn_tensor){"x", KN_BF16, KN_SHAPE(2), (uint16_t[]){0x3fc0, 0x8000}}, "b.npy", &why));
    expect_loads("b.npy", (kn_tensor){"b", KN_F32, KN_SHAPE(2), (float[]){1.5F, -0.0F}});
}

static void reads_each_kind_of_npy(void **unused) {
    (void)unused;
    for (int version = 1; version <= 3; version++) {
        put_npy(version, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n", "\0\1\0\4\0\2\0\5\0\3\1\6",
                12);
        expect_loads("t.npy", (kn_tensor){"t", KN_I16, KN_SHAPE(2, 3), (int16_t[]){1, 2, 3, 4, 5, 262}});
    }
    put_npy(1, "{\"shape\":(2L,2L,2L),\"fortran_order\":True,\"descr\":\"|u1\"}", "\0\4\2\6\1\5\3\7", 8);
    expect_loads("t.npy", (kn_tensor){"t", KN_U8, KN_SHAPE(2, 2, 2), "\0\1\2\3\4\5\6\7"});
    put_npy(1, "{'descr': '>c8', 'fortran_order': False, 'shape': ()}", "\x3f\x80\0\0\xc0\x20\0\0", 8);
    expect_loads("t.npy", (kn_tensor){"t", KN_C64, KN_SCALAR, (float[]){1, -2.5F}});
}

#define TENSOR(name, type, shape, offsets)                                                                             \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void rejects_lying_safetensors(void **unused) {
    (void)unused;
    static const struct {
        const char *header, *message;
        kn_status status;
    } cases[] = {
        {"{" TENSOR("a", "U8", "1099511627776", "0,1099511627776") "}", "cut short: tensor \"a\"", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "F32", "3", "0,8") "}", "f32[3], which does not fit its 8 bytes", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "4294967296,4294967296", "0,0") "}", "impossible shape", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "-8", "0,8") "}", "impossible shape", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "8.5", "0,8") "}", "impossible shape", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "8", "8,0") "}", "malformed data_offsets", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "8", "0,8") "," TENSOR("b", "U8", "4", "4,8") "}", "\"b\" overlaps", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "4", "4,8") "}", "after a gap", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "4", "0,4") "}", "4 bytes follow", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "U8", "4", "0,4") "," TENSOR("a", "U8", "4", "4,8") "}", "duplicate", KN_ERROR_FORMAT},
        {"{" TENSOR("a", "F8_E4M3", "8", "0,8") "}", "\"a\" has the type F8_E4M3", KN_ERROR_UNSUPPORTED},
        {"{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,8", "0,8") "}", "more than 8 dimensions", KN_ERROR_UNSUPPORTED},
        {"{\"__metadata__\":{\"kiln.complex128.a\":\"\"}," TENSOR("a", "F64", "", "0,8") "}", "marked as complex",
         KN_ERROR_FORMAT},
        {"{\"__metadata__\":{\"k\":1}}", "\"k\" is not a string", KN_ERROR_FORMAT},
        {"{\"a\":7}", "no dtype", KN_ERROR_FORMAT},
        {"[]", "not a JSON object", KN_ERROR_FORMAT},
        {"{\"a\":", "not valid JSON", KN_ERROR_FORMAT},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        put_safetensors(cases[i].header, "12345678", 8);
        expect_rejected("t", cases[i].status, cases[i].message);
    }
    put_file("t", "\xff\xff\xff\xff\xff\xff\xff\xff{}", 10);
    expect_rejected("t", KN_ERROR_FORMAT, "may have at most 100000000");
}

static void rejects_lying_npy(void **unused) {
    (void)unused;
    static const struct {
        const char *type, *shape, *message;
        kn_status status;
    } cases[] = {
        {"'<f4'", "(1000000, 1000000)", "cut short: f32[1000000,1000000]", KN_ERROR_FORMAT},
        {"'<f4'", "(1,)", "more than one array", KN_ERROR_FORMAT},
        {"'<f4'", "(99999999999999999999999,)", "impossible shape", KN_ERROR_FORMAT},
        {"'<f4'", "(-2,)", "not a dictionary", KN_ERROR_FORMAT},
        {"'<f4'", "(1 2)", "not a dictionary", KN_ERROR_FORMAT},
        {"'<f4'", "(1,1,1,1,1,1,1,1,2)", "more than 8 dimensions", KN_ERROR_UNSUPPORTED},
        {"'|O'", "(1,)", "type '|O'", KN_ERROR_UNSUPPORTED},
        {"[('a', '<f8')]", "(1,)", "structured", KN_ERROR_UNSUPPORTED},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char header[128];
        snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': True, 'shape': %s}", cases[i].type,
                 cases[i].shape);
        put_npy(1, header, "12345678", 8);
        expect_rejected("t.npy", cases[i].status, cases[i].message);
    }
    put_npy(4, "{}", "", 0);
    expect_rejected("t.npy", KN_ERROR_UNSUPPORTED, "version is 4.0");
}

static void names_other_files(void **unused) {
    (void)unused;
    const char *const files[][2] = {{"", "empty"},
                                    {"PK\3\4 and so on", "zip"},
                                    {"1,2,3\n4,5,6\n", "another format"},
                                    {"version https://git-lfs.github.com/spec/v1", "Git LFS"}};
    for (int i = 0; i < COUNT_OF(files); i++) {
        put_file("t", files[i][0], strlen(files[i][0]));
        expect_rejected("t", KN_ERROR_FORMAT, files[i][1]);
    }
    expect_rejected("absent", KN_ERROR_IO, "No such file");
    expect_rejected(".", KN_ERROR_IO, "directory");
}

static void survives_any_cut_or_changed_byte(void **unused) {
    (void)unused;
    const char *const paths[] = {"whole.safetensors", "whole.npy"};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        EXPECT_OK(
            kn_tensors_save(1, &(kn_tensor){"z", KN_C128, KN_SHAPE(1, 2), (double[]){1, 2, 3, 4}}, paths[i], &why));
        file_contents whole = get_file(paths[i]);
        for (size_t at = 0; at < whole.size; at++) {
            put_file("t", whole.data, at);
            expect_rejected("t", KN_ERROR_FORMAT, at ? "cut short" : "empty");
            kn_weights *set = kn_weights_new(0);
            whole.data[at] ^= 9;
            put_file("t", whole.data, whole.size);
            whole.data[at] ^= 9;
            assert_true(kn_weights_load(set, "t", &why) || why.status == KN_ERROR_FORMAT ||
                        why.status == KN_ERROR_UNSUPPORTED);
            kn_weights_free(set);
        }
        file_release(&whole);
    }
}

static kn_graph *counting_graph(int64_t size) {
    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("w", kn_ones(g, KN_F32, KN_SHAPE(size)));
    kn_assign(w, kn_add(w, kn_parameter("step", kn_ones(g, KN_F32, KN_SCALAR))));
    return g;
}

static void training_leaves_a_mapped_file_alone(void **unused) {
    (void)unused;
    enum { SIZE = 1 << 19 };
    static float zeros[SIZE];
    const kn_tensor w = {"w", KN_F32, KN_SHAPE(SIZE), zeros};
    EXPECT_OK(kn_tensors_save(1, &w, "large.safetensors", &why));
    kn_weights *set = kn_weights_new(0), *earlier = kn_weights_new(0);
    EXPECT_OK(kn_weights_map(set, "large.safetensors", &why) && kn_weights_map(earlier, "large.safetensors", &why));
    assert_true(set->list.items[0]->lender->file.mapped);
    kn_runner *runner = runner_for(counting_graph(SIZE), FUSED, set, NULL);
    EXPECT_OK(kn_run(runner, NULL, NULL, &why));
    assert_true(((const float *)kn_weights_find(set, "w")->data)[SIZE - 1] == 1);
    expect_loads("large.safetensors", w);
    EXPECT_OK(kn_weights_save(set, "large.safetensors", &why));
    expect_tensor(earlier, w);
    kn_runner_free(runner);
    kn_weights_free(set);
    kn_weights_free(earlier);
}

static void loads_into_a_set_in_use(void **unused) {
    (void)unused;
    kn_runner *runner = runner_for(counting_graph(2), REFERENCE, NULL, NULL);
    kn_weights *set = kn_runner_weights(runner);
    kn_tensor file[] = {{"w", KN_BF16, KN_SHAPE(2), (uint16_t[]){0x3fc0, 0x4000}},
                        {"other", KN_I8, KN_SCALAR, "\3"},
                        {"step", KN_F32, KN_SHAPE(1), (float[]){2}}};
    EXPECT_OK(kn_tensors_save(3, file, "t", &why));
    expect_error(kn_weights_load(set, "t", &why), KN_ERROR_INVALID,
                 "t: tensor \"step\" is f32[1], but the program needs f32[]");
    expect_error(kn_weights_load_as(set, "x", "t", &why), KN_ERROR_INVALID, "3 tensors is called \"x\"");
    EXPECT_OK(kn_tensors_save(2, file, "t", &why));
    expect_error(kn_weights_restore(set, "t", &why), KN_ERROR_INVALID, "tensor \"step\" (f32[]) is missing");
    expect_tensor(set, (kn_tensor){"w", KN_F32, KN_SHAPE(2), (float[]){1, 1}});
    file[2].shape = KN_SCALAR;
    EXPECT_OK(kn_tensors_save(3, file, "t", &why) && kn_weights_restore(set, "t", &why) &&
              kn_run(runner, NULL, NULL, &why));
    assert_int_equal(kn_weights_count(set), 2);
    EXPECT_OK(kn_tensors_save(1, &file[1], "t.npy", &why) && kn_weights_load_as(set, "step", "t.npy", &why));
    EXPECT_OK(kn_run(runner, NULL, NULL, &why));
    expect_tensor(set, (kn_tensor){"w", KN_F32, KN_SHAPE(2), (float[]){6.5F, 7}});
    kn_runner_free(runner);
}

static void refuses_what_cannot_be_saved(void **unused) {
    (void)unused;
    kn_tensor two[] = {{"a", KN_U8, KN_SCALAR, "1"}, {"a", KN_U8, KN_SCALAR, "2"}};
    expect_error(kn_tensors_save(2, two, "no", &why), KN_ERROR_INVALID, "two tensors are called \"a\"");
    two[1].name = "\xff";
    expect_error(kn_tensors_save(2, two, "no", &why), KN_ERROR_INVALID, "UTF-8");
    expect_error(kn_tensors_save(2, two, "no.npy", &why), KN_ERROR_INVALID, "one tensor, not 2");
    two[1].name = "__metadata__";
    expect_error(kn_tensors_save(2, two, "no", &why), KN_ERROR_INVALID, "no room");
    expect_error(kn_tensors_save(1, two, "absent/no", &why), KN_ERROR_IO, "cannot write \"absent/no\"");
    assert_int_not_equal(access("no", F_OK), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_misaligned_safetensors),
        cmocka_unit_test(every_type_makes_the_round_trip),
        cmocka_unit_test(reads_each_kind_of_npy),
        cmocka_unit_test(rejects_lying_safetensors),
        cmocka_unit_test(rejects_lying_npy),
        cmocka_unit_test(names_other_files),
        cmocka_unit_test(survives_any_cut_or_changed_byte),
        cmocka_unit_test(training_leaves_a_mapped_file_alone),
        cmocka_unit_test(loads_into_a_set_in_use),
        cmocka_unit_test(refuses_what_cannot_be_saved),
    };
    return RUN_IN_SCRATCH(tests);
}
