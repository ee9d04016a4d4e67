/* safetensors and .npy files that claim much, or are cut short, as inputs, weights and checkpoints. */
#include "tests/limits/confined.h"
#include <stdio.h>

static const float data[6] = {1, 2, 3, 4, 5, 6};

static int set_up(void **state) {
    if (enter_confinement(state)) return -1;
    WRITE("m.kiln", "kiln 1\n%%x = input \"x\" : f32[2,3]\n%%w = parameter \"w\" : f32[2,3]\n%%y = mul %%x %%w\n"
                    "%%loss = reduce %%y {add 2}\n%%flat = reshape %%loss : f32[2]\noutput \"y\" %%flat\nend\n");
    SAVE("x.npy", {"x", KN_F32, KN_SHAPE(2, 3), data});
    SAVE("w.safetensors", {"w", KN_F32, KN_SHAPE(2, 3), data});
    return 0;
}

#define AS_WEIGHTS "run m.kiln -i x.npy --weights t"
#define AS_INPUT "run m.kiln -i x=t --weights w.safetensors"
#define AS_CHECKPOINT(path) "train m.kiln --of y --data x.npy --weights w.safetensors --checkpoint " path

static void write_safetensors(uint64_t claimed, text *header) {
    text file = {0};
    text_append(&file, (const char *)(claimed ? &claimed : &header->length), 8);
    text_append(&file, header->data, header->length);
    kn_free(text_finish(header));
    write_file("t", &file);
}

static void expect_header_refused(uint64_t claimed, const char *json, const char *part) {
    text header = {0};
    text_printf(&header, "%s", json);
    write_safetensors(claimed, &header);
    expect_refused(AS_WEIGHTS, part);
}

#define TENSOR(shape, end) "{\"w\":{\"dtype\":\"U8\",\"shape\":[" shape "],\"data_offsets\":[0," end "]}}"

static void whole_files_load(void **unused) {
    (void)unused;
    run_confined(0, "run m.kiln -i x.npy --weights w.safetensors");
    expect_text(printed, "y f32[2] = [14, 77]");
}

static void safetensors_that_lie(void **unused) {
    (void)unused;
    expect_header_refused(UINT64_MAX, "{}", "may have at most 100000000");
    expect_header_refused(99999999, "{}", "cut short: it has 10 bytes, and its header claims 99999999");
    expect_header_refused(0, TENSOR("4000000000", "4000000000"), "cut short: tensor \"w\" ends at byte 4000000000");
    expect_header_refused(0, TENSOR("4000000000", "0"), "does not fit its 0 bytes");
    expect_header_refused(0, TENSOR("4294967296,4294967296", "0"), "impossible shape");
    expect_header_refused(0, TENSOR("0,1,1,1,1,1,1,1,1", "0"), "more than 8 dimensions");
}

static void write_repeated(const char *start, const char *piece, int count) {
    text header = {0};
    text_printf(&header, "%s", start);
    for (int i = 0; i < count; i++) text_append(&header, piece, strlen(piece));
    write_safetensors(0, &header);
}

/* Parsed, the first would take 1.2 GB. */
static void huge_headers(void **unused) {
    (void)unused;
    write_repeated("{\"a\":[", "{},", 5000000);
    expect_refused(AS_WEIGHTS, "the header has more than 2097152 JSON values");
    write_repeated("{\"a\":", "[", 1000000);
    expect_refused(AS_WEIGHTS, "maximum parsing depth");
}

static void many_tensors(void **unused) {
    (void)unused;
    text header = {0};
    for (int i = 0; i < 100000; i++)
        text_printf(&header, "%c\"%d\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]}", i ? ',' : '{', i);
    text_printf(&header, ",\"x\":{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[0,0]}}");
    write_safetensors(0, &header);
    expect_refused(AS_WEIGHTS, "and 99993 more, but the model's parameters are \"w\"");
    expect_refused("run m.kiln -i t", "the input \"x\" is f32[2,3], but its file holds f32[0]");
}

static void expect_npy_refused(uint32_t claimed, const char *shape, const char *part) {
    char header[256];
    uint32_t length =
        (uint32_t)snprintf(header, sizeof header, "{'descr': '>f8', 'fortran_order': True, 'shape': (%s)}", shape);
    text file = {0};
    text_append(&file, "\x93NUMPY\2", 8);
    text_append(&file, (const char *)(claimed ? &claimed : &length), 4);
    text_append(&file, header, length);
    write_file("t", &file);
    expect_refused(AS_INPUT, part);
}

static void npy_files_that_lie(void **unused) {
    (void)unused;
    expect_npy_refused(UINT32_MAX, "2, 3", "its header claims 4294967295");
    expect_npy_refused(0, "100000, 100000", "cut short: f64[100000,100000] takes 80000000000 bytes");
    expect_npy_refused(0, "4294967296, 4294967296", "impossible shape");
    expect_npy_refused(0, "1, 1, 1, 1, 1, 1, 1, 1, 1", "more than 8 dimensions");
    expect_npy_refused(0, "281474976710656, 0", "but its file holds f64[281474976710656,0]");
}

/* Before anything, in the magic or the length, before the header, in it, before the data and in it. */
static void cut_short(void **unused) {
    (void)unused;
    static const long cuts[] = {0, 3, 7, 8, 9, 10, 30, -25, -24, -10, -1};
    for (int i = 0; i < COUNT_OF(cuts); i++) {
        write_start("w.safetensors", cuts[i], "t");
        expect_refused(AS_WEIGHTS, cuts[i] ? "cut short" : "empty");
        write_start("x.npy", cuts[i], "t");
        expect_refused(AS_INPUT, cuts[i] ? "cut short" : "empty");
    }
    run_confined(0, AS_CHECKPOINT("whole"));
    write_start("whole", 100, "t");
    expect_refused(AS_CHECKPOINT("t"), "cut short");
    write_start("whole", -1, "t");
    expect_refused(AS_CHECKPOINT("t"), "cut short");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(whole_files_load),   cmocka_unit_test(safetensors_that_lie),
                                       cmocka_unit_test(huge_headers),       cmocka_unit_test(many_tensors),
                                       cmocka_unit_test(npy_files_that_lie), cmocka_unit_test(cut_short)};
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
