/* GGUF: a file from the gguf package, and files put together here that are split, are cut short or lie. */
#include "tests/files/scratch.h"

#define SAMPLE SOURCE_DIR "/tests/files/sample.gguf"

enum { U8 = 0, U32 = 4, F32 = 6, STRING = 8, ARRAY = 9 }; /* of metadata */

static struct {
    char data[1024];
    size_t size;
} draft;

static void add_number(uint64_t number, size_t bytes) {
    memcpy(draft.data + draft.size, &number, bytes);
    draft.size += bytes;
}

static void add_string(const char *string, size_t length) {
    add_number(length, 8);
    memcpy(draft.data + draft.size, string, length);
    draft.size += length;
}

static void start_file(uint64_t version, uint64_t tensors, uint64_t entries) {
    memset(&draft, 0, sizeof draft);
    add_number(0x46554747, 4);
    add_number(version, 4);
    add_number(tensors, 8);
    add_number(entries, 8);
}

static void add_key(const char *key, uint64_t type) {
    add_string(key, strlen(key));
    add_number(type, 4);
}

static void add_entry(const char *key, uint64_t value) {
    add_key(key, U32);
    add_number(value, 4);
}

typedef struct listed {
    const char *name;
    uint64_t rank, row, rows, type, offset;
} listed;

static void add_listing(listed t) {
    add_string(t.name, strlen(t.name));
    add_number(t.rank, 4);
    add_number(t.row, 8);
    if (t.rank > 1) add_number(t.rows, 8);
    add_number(t.type, 4);
    add_number(t.offset, 8);
}

static void finish_file(const char *path, size_t data_bytes) {
    put_file(path, draft.data, (size_t)round_up((int64_t)draft.size, 32) + data_bytes);
}

static void expect_rejected(const char *path, kn_status status, const char *part) {
    kn_weights *set = kn_weights_new(0);
    expect_error(kn_weights_load(set, path, &why), status, part);
    expect_error(kn_weights_map(set, path, &why), status, part);
    assert_non_null(strstr(why.message, path));
    assert_int_equal(kn_weights_count(set), 0);
    assert_null(kn_weights_metadata_key(set, 0));
    kn_weights_free(set);
}

static void expect_draft_rejected(kn_status status, const char *part) {
    finish_file("t", 0);
    expect_rejected("t", status, part);
}

static void metadata_becomes_text(void **unused) {
    (void)unused;
    static const char *const expected[][2] = {{"general.architecture", "sample"},
                                              {"u8", "255"},
                                              {"i8", "-128"},
                                              {"u16", "65535"},
                                              {"i16", "-32768"},
                                              {"u32", "4294967295"},
                                              {"i32", "-2147483648"},
                                              {"u64", "18446744073709551615"},
                                              {"i64", "-9223372036854775808"},
                                              {"f32", "0.15625"},
                                              {"f64", "0.1"},
                                              {"bool", "true"},
                                              {"string", "é \"\n"},
                                              {"strings", "[\"\\\"\\\\\",\"\\u0000\\u000a\",\"é🙂\",\"\"]"},
                                              {"reals", "[1.5,-Infinity]"},
                                              {"nested", "[[1,-2],[3]]"}};
    kn_weights *set = loaded_set(SAMPLE);
    for (int i = 0; i < COUNT_OF(expected); i++) {
        assert_string_equal(kn_weights_metadata_key(set, i), expected[i][0]);
        assert_string_equal(kn_weights_metadata(set, expected[i][0]), expected[i][1]);
    }
    kn_weights_free(set);
}

static void odd_but_valid_files_load(void **unused) {
    (void)unused;
    start_file(2, 2, 2);
    add_key("empty", STRING);
    add_string("", 0);
    add_key("not UTF-8", ARRAY);
    add_number(STRING, 4);
    add_number(1, 8);
    add_string("\xc0\x80\xed\xa0\x80\xe2\x96", 7);
    add_listing((listed){"later", 2, 3, 2, 1, 32});
    add_listing((listed){"earlier", 1, 1, .type = 26});
    finish_file("t", 32 + 12);

    kn_weights *set = loaded_set("t");
    assert_string_equal(kn_weights_metadata(set, "empty"), "");
    assert_string_equal(kn_weights_metadata(set, "not UTF-8"),
                        "[\"\\udcc0\\udc80\\udced\\udca0\\udc80\\udce2\\udc96\"]");
    expect_tensor(set, (kn_tensor){"later", KN_F16, KN_SHAPE(2, 3), (uint16_t[6]){0}});
    expect_tensor(set, (kn_tensor){"earlier", KN_I32, KN_SHAPE(1), &(int32_t){0}});
    kn_weights_free(set);
}

static void every_shorter_file_is_cut_short(void **unused) {
    (void)unused;
    file_contents whole = get_file(SAMPLE);
    for (size_t size = 4; size <= whole.size - 32; size++) { /* the last padding may be missing */
        put_file("t", whole.data, size);
        expect_rejected("t", KN_ERROR_FORMAT, "the file is cut short");
    }
    file_release(&whole);
}

static void headers_that_lie_are_refused(void **unused) {
    (void)unused;
    static const struct {
        uint64_t version, tensors, entries;
        kn_status status;
        const char *part;
    } cases[] = {{1, 0, 0, KN_ERROR_UNSUPPORTED, "version 1, and Kiln reads 2 and 3"},
                 {4, 0, 0, KN_ERROR_UNSUPPORTED, "version 4"},
                 {3 << 24, 0, 0, KN_ERROR_UNSUPPORTED, "big-endian"},
                 {3, UINT64_MAX, 0, KN_ERROR_FORMAT, "claims 18446744073709551615 tensors"},
                 {3, 0, 1 << 30, KN_ERROR_FORMAT, "claims 1073741824 entries"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        start_file(cases[i].version, cases[i].tensors, cases[i].entries);
        expect_draft_rejected(cases[i].status, cases[i].part);
    }

    put_file("t", "tjgg\3\0\0\0\0\0\0\0", 12);
    expect_rejected("t", KN_ERROR_FORMAT, "GGJT, which came before GGUF");
}

static void metadata_that_lies_is_refused(void **unused) {
    (void)unused;
    static const struct {
        const char *key;
        uint64_t type, first, second;
        kn_status status;
        const char *part;
    } cases[] = {{"k", 13, 0, 0, KN_ERROR_FORMAT, "unknown type 13"},
                 {"k", STRING, 0, 1 << 20, KN_ERROR_FORMAT, "the metadata needs 4503599627370496"},
                 {"k", STRING, 1, 0, KN_ERROR_UNSUPPORTED, "a string with a zero byte"},
                 {"k", ARRAY, 99, 0, KN_ERROR_FORMAT, "unknown type 99"},
                 {"k", ARRAY, F32, UINT64_MAX, KN_ERROR_FORMAT, "elements in an array"},
                 {"", U8, 0, 0, KN_ERROR_FORMAT, "is empty or has a zero byte"},
                 {"first", U8, 0, 0, KN_ERROR_FORMAT, "has \"first\" twice"},
                 {"kiln.checkpoint", U8, 1, 0, KN_ERROR_FORMAT, "only Kiln's own"},
                 {"general.alignment", U32, 0, 0, KN_ERROR_FORMAT, "not a power of two"},
                 {"general.alignment", U32, 24, 0, KN_ERROR_FORMAT, "not a power of two"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        start_file(3, 0, 2);
        add_entry("first", 1);
        add_key(cases[i].key, cases[i].type);
        add_number(cases[i].first, 4);
        add_number(cases[i].second, 8);
        expect_draft_rejected(cases[i].status, cases[i].part);
    }

    start_file(3, 0, 1);
    add_key("k", ARRAY);
    for (int depth = 0; depth < 40; depth++) {
        add_number(ARRAY, 4);
        add_number(1, 8);
    }
    expect_draft_rejected(KN_ERROR_UNSUPPORTED, "more than 32 deep");
}

static void tensors_that_lie_are_refused(void **unused) {
    (void)unused;
    static const struct {
        listed second;
        kn_status status;
        const char *part;
    } cases[] = {{{"b", 1, 256, 0, 10, 64}, KN_ERROR_UNSUPPORTED, "\"b\" has the type Q2_K"},
                 {{"b", 1, 16, 0, 1000, 64}, KN_ERROR_UNSUPPORTED, "unknown type 1000"},
                 {{"b", 9, 16, 1, 0, 64}, KN_ERROR_FORMAT, "claims 9 dimensions"},
                 {{"b", 2, UINT64_MAX, 1, 0, 64}, KN_ERROR_FORMAT, "impossible shape"},
                 {{"b", 2, 1ULL << 32, 1ULL << 32, 0, 64}, KN_ERROR_FORMAT, "impossible shape"},
                 {{"b", 2, 16, 2, KN_Q4_0, 64}, KN_ERROR_FORMAT, "rows of 16 values"},
                 {{"b", 1, 17, 0, 0, 64}, KN_ERROR_FORMAT, "cut short: tensor \"b\" needs 68 bytes"},
                 {{"b", 1, 16, 0, 0, -UINT64_C(32)}, KN_ERROR_FORMAT, "cut short"},
                 {{"b", 1, 16, 0, 0, 32}, KN_ERROR_FORMAT, "\"b\" overlaps \"a\""},
                 {{"b", 1, 8, 0, 0, 68}, KN_ERROR_FORMAT, "multiple of 32"},
                 {{"b", 1, 8, 0, 0, 96}, KN_ERROR_FORMAT, "comes after a gap"},
                 {{"b", 1, 16, 0, 1, 64}, KN_ERROR_FORMAT, "32 bytes follow the last tensor"},
                 {{"a", 1, 16, 0, 0, 64}, KN_ERROR_FORMAT, "two tensors are called \"a\""}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        start_file(3, 2, 0);
        add_listing((listed){"a", 1, .row = 16});
        add_listing(cases[i].second);
        finish_file("t", 128);
        expect_rejected("t", cases[i].status, cases[i].part);
    }
}

#define FIRST "m-00001-of-00002.gguf"
#define SECOND "m-00002-of-00002.gguf"

static void put_part(const char *path, uint64_t number, uint64_t tensors_in_all, const char *name) {
    start_file(3, 1, 3);
    add_entry("split.no", number);
    add_entry("split.count", 2);
    add_entry("split.tensors.count", tensors_in_all);
    add_listing((listed){name, 1, 32, .type = KN_Q4_0});
    finish_file(path, 32);
}

static void the_first_part_brings_the_others(void **unused) {
    (void)unused;
    put_part(FIRST, 0, 2, "a");
    expect_rejected(FIRST, KN_ERROR_IO, "the part \"" SECOND "\" is missing");
    put_part(SECOND, 0, 2, "b");
    expect_rejected(FIRST, KN_ERROR_FORMAT, "does not say that it is part 2 of 2");
    put_part(SECOND, 1, 2, "a");
    expect_rejected(FIRST, KN_ERROR_FORMAT, "two parts have a tensor called \"a\"");

    put_part(SECOND, 1, 2, "b");
    kn_weights *set = loaded_set(FIRST);
    assert_int_equal(kn_weights_count(set), 2);
    assert_int_equal(kn_weights_block_format(set, "b"), KN_Q4_0);
    assert_int_equal(set->shards_in_all, 0); /* or a runner would miss one */
    kn_weights_free(set);

    expect_rejected(SECOND, KN_ERROR_INVALID, "part 2 of 2; load the first");
    put_part("renamed.gguf", 0, 2, "a");
    expect_rejected("renamed.gguf", KN_ERROR_INVALID, "a name that ends in -00001-of-00002.gguf");
    put_part(FIRST, 0, 3, "a");
    expect_rejected(FIRST, KN_ERROR_FORMAT, "the parts have 2 tensors, but split.tensors.count is 3");
}

static void any_allocation_may_fail(void **unused) {
    (void)unused;
    put_part(FIRST, 0, 2, "a");
    put_part(SECOND, 1, 2, "b");
    long allowed = 0;
    for (bool failed = true; failed;) {
        kn_weights *set = kn_weights_new(0);
        fail_allocation_after(allowed++);
        bool ok = kn_weights_load(set, SAMPLE, &why) && kn_weights_load(set, FIRST, &why);
        failed = an_allocation_failed();
        fail_allocation_after(-1);

        if (!ok) expect_error(ok, KN_ERROR_MEMORY, "memory");
        if (ok) assert_int_equal(kn_weights_count(set), 13);
        kn_weights_free(set);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(metadata_becomes_text),
                                       cmocka_unit_test(odd_but_valid_files_load),
                                       cmocka_unit_test(every_shorter_file_is_cut_short),
                                       cmocka_unit_test(headers_that_lie_are_refused),
                                       cmocka_unit_test(metadata_that_lies_is_refused),
                                       cmocka_unit_test(tensors_that_lie_are_refused),
                                       cmocka_unit_test(the_first_part_brings_the_others),
                                       cmocka_unit_test(any_allocation_may_fail)};
    return RUN_IN_SCRATCH(tests);
}
