/* .npz, the index of shards, and .csv. deflated.npz is from numpy.savez_compressed. */
#include "runtime/files/zip.h"
#include "tests/files/scratch.h"

#define DEFLATED SOURCE_DIR "/tests/files/deflated.npz"

static void put_text(const char *path, const char *text) { put_file(path, text, strlen(text)); }

static void expect_rejected(const char *path, kn_status status, const char *part) {
    kn_weights *set = kn_weights_new(0);
    expect_error(kn_weights_load(set, path, &why), status, part);
    assert_int_equal(kn_weights_count(set), 0);
    kn_weights_free(set);
}

static void reads_what_numpy_compressed(void **unused) {
    (void)unused;
    kn_weights *set = loaded_set(DEFLATED);
    assert_int_equal(kn_weights_count(set), 3);
    expect_tensor(set, (kn_tensor){"a", KN_I16, KN_SHAPE(2, 3), (int16_t[]){0, 1, 2, 3, 4, 5}});
    expect_tensor(set, (kn_tensor){"b", KN_BOOL, KN_SCALAR, "\1"});
    expect_tensor(set, (kn_tensor){"f", KN_F32, KN_SHAPE(2, 3), (float[]){0, 1, 2, 3, 4, 5}});
    kn_weights_free(set);
}

/* Names of every length put the arrays at every alignment. */
static void every_type_makes_the_round_trip(void **unused) {
    (void)unused;
    const uint64_t data[6] = {0x010001, 2, 3, 4, 5, 6};
    kn_weights *set = kn_weights_new(0);
    for (kn_dtype type = KN_BOOL; type <= KN_C128; type++) {
        const char *name = &"a/name.of.\xc3\xa9.some.length"[type < KN_F32 ? type : type + 1];
        if (type != KN_BF16) EXPECT_OK(kn_weights_set(set, &(kn_tensor){name, type, KN_SHAPE(3), data}, &why));
    }
    EXPECT_OK(kn_weights_save(set, "all.NPZ", &why));
    kn_weights *back = loaded_set("all.NPZ");
    expect_same_sets(back, set);
    kn_weights_free(back);
    kn_weights_free(set);
}

/* A change that the reader accepts, as of a date, may rename an array but never changes its values. */
static void survives_any_cut_or_changed_byte(void **unused) {
    (void)unused;
    const kn_tensor a = {"a", KN_I16, KN_SHAPE(2, 3), (int16_t[]){0, 1, 2, 3, 4, 5}};
    EXPECT_OK(kn_tensors_save(1, &a, "stored.npz", &why));
    const char *const paths[] = {"stored.npz", DEFLATED};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        file_contents whole = get_file(paths[i]);
        for (size_t at = 1; at < whole.size; at++) {
            put_file("t", whole.data, at);
            expect_rejected("t", KN_ERROR_FORMAT, "cut short");

            whole.data[at] = (char)~whole.data[at];
            put_file("t", whole.data, whole.size);
            whole.data[at] = (char)~whole.data[at];
            kn_weights *set = kn_weights_new(0);
            if (!kn_weights_load(set, "t", &why))
                assert_true(why.status == KN_ERROR_FORMAT || why.status == KN_ERROR_UNSUPPORTED);
            else if (kn_weights_find(set, "a"))
                expect_tensor(set, a);
            kn_weights_free(set);
        }
        file_release(&whole);
    }
}

static void put_with_first_entry(void (*change)(zip_entry *, char *name)) {
    file_contents file = get_file(DEFLATED);
    char *entry = memmem(file.data, file.size, "PK\1\2", 4);
    change((zip_entry *)entry, entry + sizeof(zip_entry));
    put_file("t", file.data, file.size);
    file_release(&file);
}

static void claim_gigabytes(zip_entry *entry, char *name) { (void)name, entry->member.bytes = 1U << 31; }
static void claim_bzip2(zip_entry *entry, char *name) { (void)name, entry->member.method = 12; }
static void call_it_b(zip_entry *entry, char *name) { (void)entry, *name = 'b'; }
static void call_it_pickle(zip_entry *entry, char *name) { (void)entry, name[2] = 'p', name[3] = 'k', name[4] = 'l'; }

static void rejects_other_and_lying_archives(void **unused) {
    (void)unused;
    put_with_first_entry(claim_gigabytes);
    expect_rejected("t", KN_ERROR_FORMAT, "damaged");
    put_with_first_entry(claim_bzip2);
    expect_rejected("t", KN_ERROR_UNSUPPORTED, "deflate");
    put_with_first_entry(call_it_b);
    expect_rejected("t", KN_ERROR_FORMAT, "two arrays are called \"b\"");
    put_with_first_entry(call_it_pickle);
    expect_rejected("t", KN_ERROR_FORMAT, "PyTorch");
}

static void an_index_gathers_its_shards(void **unused) {
    (void)unused;
    const kn_tensor one[] = {{"a", KN_U8, KN_SCALAR, "\1"}, {"b", KN_U8, KN_SCALAR, "\7"}},
                    two = {"b", KN_U8, KN_SCALAR, "\2"};
    assert_int_equal(mkdir("m", 0700), 0);
    EXPECT_OK(kn_tensors_save(2, one, "m/1", &why) && kn_tensors_save(1, &two, "m/2", &why));
    put_text("m/index",
             "\xef\xbb\xbf\r\n{\"metadata\": {\"total_size\": 2}, \"weight_map\": {\"b\": \"2\", \"a\": \"1\"}}");
    kn_weights *set = loaded_set("m/index");
    expect_tensor(set, one[0]);
    expect_tensor(set, two);
    kn_weights_free(set);

    static const struct {
        const char *text, *message;
        kn_status status;
    } cases[] = {{"{\"weight_map\": {\"a\": \"1\", \"b\": \"3\"}}", "\"m/3\" is missing", KN_ERROR_IO},
                 {"{\"weight_map\": {\"a\": \"2\"}}", "lacks tensor \"a\"", KN_ERROR_FORMAT},
                 {"{\"weight_map\": {\"a\": \"../m/1\"}}", "beside the index", KN_ERROR_FORMAT},
                 {"{\"weight_map\": {\"a\": \"index\"}}", "another format", KN_ERROR_FORMAT},
                 {"{\"weight_map\": {\"a\": 1}}", "not a string", KN_ERROR_FORMAT},
                 {"{\"weight_map\": {\"a\": \"1\",}}", "not valid JSON", KN_ERROR_FORMAT},
                 {"{\"hidden_size\": 576}", "no \"weight_map\"", KN_ERROR_FORMAT}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        put_text("m/index", cases[i].text);
        expect_rejected("m/index", cases[i].status, cases[i].message);
    }
}

static void writes_tensors_side_by_side(void **unused) {
    (void)unused;
    kn_tensor columns[] = {{"y", KN_F32, KN_SHAPE(2, 1, 2), (float[]){0.1F, -INFINITY, 1e-30F, 16777216}},
                           {"a,\"b\"", KN_U64, KN_SHAPE(2), (uint64_t[]){UINT64_MAX, 0}},
                           {"i", KN_I8, KN_SHAPE(2, 1), (int8_t[]){-128, 7}}};
    EXPECT_OK(kn_tensors_save(3, columns, "t.csv", &why));
    put_text("right", "y[0][0],y[0][1],\"a,\"\"b\"\"\",i[0]\n0.1,-inf,18446744073709551615,-128\n1e-30,16777216,0,7\n");
    expect_same_files("t.csv", "right");

    columns[1].shape = KN_SCALAR;
    expect_error(kn_tensors_save(2, columns, "no.csv", &why), KN_ERROR_INVALID, "share no rows");
    columns[1].dtype = KN_C64;
    expect_error(kn_tensors_save(1, &columns[1], "no.csv", &why), KN_ERROR_INVALID, "complex");
    assert_int_not_equal(access("no.csv", F_OK), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_what_numpy_compressed),      cmocka_unit_test(every_type_makes_the_round_trip),
        cmocka_unit_test(survives_any_cut_or_changed_byte), cmocka_unit_test(rejects_other_and_lying_archives),
        cmocka_unit_test(an_index_gathers_its_shards),      cmocka_unit_test(writes_tensors_side_by_side),
    };
    return RUN_IN_SCRATCH(tests);
}
