/* .kiln text as people write it, and its errors. */
#include "runtime/text.h"
#include "tests/files/scratch.h"

#define SAMPLE SOURCE_DIR "/tests/files/sample.kiln"

static kn_graph *parsed(const char *source) { return kn_graph_parse(source, strlen(source), &why); }

static void expect_sample(kn_graph *g) {
    EXPECT_OK(g);
    kn_runner *runner = runner_for(g, REFERENCE, NULL, NULL);
    for (int run = 0; run < 2; run++) {
        float y;
        EXPECT_OK(kn_run(runner, (const void *[]){(float[]){1, 2, 3, 4, 5, 6}}, (void *[]){&y}, &why));
        assert_true(y == -9.5F + (float)run);
    }
    kn_runner_free(runner);
}

static void line_ends_marks_and_comments_change_nothing(void **unused) {
    (void)unused;
    const char *const line_ends[] = {"\n", "\r\n", "\r", " \t# \"%\xc3\xa9\r\n\n\t"};
    file_contents sample = get_file(SAMPLE);
    for (int i = 0; i < COUNT_OF(line_ends); i++) {
        text out = {0};
        text_printf(&out, "%s%s", i % 2 ? "\xef\xbb\xbf" : "", line_ends[i]);
        for (const char *at = sample.data; at < sample.data + sample.size; at++)
            text_append(&out, *at == '\n' ? line_ends[i] : at, *at == '\n' ? strlen(line_ends[i]) : 1);
        expect_sample(parsed(out.data));
        kn_free(out.data);
    }
    expect_sample(kn_graph_parse(sample.data, sample.size - 1, &why));
    file_release(&sample);
}

static void a_line_without_an_origin_is_its_own(void **unused) {
    (void)unused;
    const char *source = "kiln 1\n%ok = constant : bool[] [0]\n%y = check %ok %ok \"never\"\noutput \"y\" %y\nend\n";
    put_file("own.kiln", source, strlen(source));
    expect_run_error(kn_graph_load("own.kiln", &why), "own.kiln:3: check: never");
}

#define X "kiln 1\r\n%x = input \"x\" : f32[2]\n"
#define W X "%w = state \"w\" : f32[2]\n"
#define LOOP X "%c = call %x {0}\nbody\n%a = argument : f32[2]\n"

static void errors_give_line_and_column(void **unused) {
    (void)unused;
    static const char *const cases[][2] = {
        {"", "1:1: expected 'kiln' and a version"},
        {"\xff\xfe"
         "k",
         "1:1: the text is UTF-16"},
        {"\xef\xbb\xbf"
         "kiln one",
         "1:6: 'one' is not an integer"},
        {X, "3:1: expected a definition, 'output', 'update', 'initial', 'stored', 'untrained', 'alias' or 'end', but"},
        {X "%s = state \"s\" : f32[]\nuntrained \"s\"", "4:11: \"s\" is not a parameter"},
        {X "end\nend", "4:1: expected nothing after 'end'"},
        {X "%y = frobnicate %x", "3:6: there is no op 'frobnicate'"},
        {X "%y = add %x %z", "3:13: %z is not defined yet"},
        {X "%y = neg %y", "3:10: %y is not defined yet"},
        {X "  %x = neg %x", "3:3: %x is defined already"},
        {X "%y = add %x", "3:6: add cannot take 1 operands"},
        {X "%y = neg %x : f32[3]", "3:15: the result is f32[2], not f32[3]"},
        {X "%y = neg %x : real[2]", "3:15: there is no type 'real'"},
        {X "%y = neg %x @4", "3:13: @4 is not defined yet"},
        {X "%y = weak %x", "3:6: only a scalar can be weak"},
        {X "%y = reshape %x\n", "3:16: expected ':' and a type, but the line ends"},
        {X "%y = slice %x {1 1} : f32[2]", "3:6: the slice is out of range"},
        {X "%y = input \"x\" : f32[2]", "3:12: \"x\" is declared already"},
        {X "%y = input \"\xc3\xa9\xc3\xa9\" ; f32[2]", "3:17: expected ':' and a type, but found ';'"},
        {X "%y = input \"y : f32[2]", "3:12: the string has no closing quote"},
        {X "%y = input \"y\\n\"", "3:14: the only escapes are"},
        {X "%y = input \"\\x00\"", "3:12: a string may not hold a zero byte"},
        {X "%y = iota : i32[4294967296,4294967296]",
         "3:13: i32[4294967296,4294967296] has a negative dimension or too many"},
        {X "%y = constant : f64[1000000000000] [1]", "3:38: f64[1000000000000] takes 1000000000000 numbers, not 1"},
        {X "%y = constant : f32[1] [1,5]", "3:27: f32[1] takes only 1 numbers"},
        {X "%y = constant : u8[2] [1\n -1]", "4:2: '-1' is not an integer that fits u8"},
        {X "%y = constant : bool[] [2]", "3:25: '2' is not an integer that fits bool"},
        {X "%y = constant : f16[] [1e5]", "3:24: '1e5' is not a number that fits f16"},
        {X "%y = constant : f32[] [nan:0x1]", "3:28: these are not the bits of a NaN"},
        {X "%y = constant : f32[] stored \"c\"", "3:30: tensor \"c\" is stored, but no `tensors` line"},
        {X "%y = extern \"a.b\"", "3:13: the name \"a.b\" is not a C identifier"},
        {X "%y = extern \"cblas_sgemm\"", "3:13: the name \"cblas_sgemm\" belongs to BLAS"},
        {X "output \"y\" %x\noutput \"y\" %x", "4:8: there is already an output \"y\""},
        {X "update \"x\" %x", "3:8: \"x\" is not a parameter or a state"},
        {W "update \"w\" %x\nupdate \"w\" %x", "5:8: \"w\" has an update already"},
        {W "%y = cast %x : f64[2]\nupdate \"w\" %y", "5:12: \"w\" is f32[2], not f64[2]"},
        {W "%y = neg %x\ninitial \"w\" %y", "5:13: an initial value may not depend on \"x\""},
        {LOOP "return %x for %a", "6:1: a body uses the outer input"},
        {LOOP "return %a for %a\noutput \"y\" %a", "7:12: %a depends on an argument"},
        {LOOP "return %a for %a\noutput \"y\" %c", "7:12: %c has several results"},
        {LOOP "end", "6:1: expected a definition or 'return', but found 'end'"},
        {"kiln 1\ntensors \"../t\"", "2:9: the tensor file has to lie beside the graph"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_error(parsed(cases[i][0]), KN_ERROR_FORMAT, cases[i][1]);
        assert_ptr_equal(strstr(why.message, cases[i][1]), why.message);
    }
    expect_error(parsed("kiln 3\n"), KN_ERROR_UNSUPPORTED, "1:6: the format's version is 3");
    expect_error(parsed("kiln 1\ntensors \"t\""), KN_ERROR_INVALID, "needs kn_graph_load");
    put_file("bad.kiln", "kiln 1\n?", 8);
    expect_error(kn_graph_load("bad.kiln", &why), KN_ERROR_FORMAT, "bad.kiln:2:1: ");
}

static void nesting_is_bounded(void **unused) {
    (void)unused;
    text out = {0};
    text_printf(&out, "kiln 1\n");
    for (int i = 0; i < 100000; i++) text_printf(&out, "%%%d = call {0}\nbody\n", i);
    expect_error(parsed(out.data), KN_ERROR_FORMAT, "67:1: bodies nest more than 32 deep");
    kn_free(out.data);
}

static void survives_any_cut_or_changed_byte(void **unused) {
    (void)unused;
    file_contents sample = get_file(SAMPLE);
    for (size_t at = 0; at + 1 < sample.size; at++) {
        tensors cut = {0}; /* so that reading past the end is a crash */
        char *copy = memcpy(add_tensor(&cut, "text", KN_U8, KN_SHAPE((int64_t)at)), sample.data, at);
        expect_error(kn_graph_parse(copy, at, &why), KN_ERROR_FORMAT, ": ");
        free_tensors(&cut);
        char original = sample.data[at];
        for (const char *other = "09-% \n\"\\[{"; *other; other++) {
            sample.data[at] = *other;
            kn_graph *g = kn_graph_parse(sample.data, sample.size, &why);
            assert_true(g || why.status == KN_ERROR_FORMAT || why.status == KN_ERROR_UNSUPPORTED);
            kn_graph_free(g);
        }
        sample.data[at] = original;
    }
    file_release(&sample);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(line_ends_marks_and_comments_change_nothing),
        cmocka_unit_test(a_line_without_an_origin_is_its_own),
        cmocka_unit_test(errors_give_line_and_column),
        cmocka_unit_test(nesting_is_bounded),
        cmocka_unit_test(survives_any_cut_or_changed_byte),
    };
    return RUN_IN_SCRATCH(tests);
}
