/* Names that try to break out of whatever Kiln writes them into, in front of the real readers of each format. */
#include "runtime/memory.h"
#include "tests/export/scratch.h"

#define STRICT " -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror "

static const char *const awkward[] = {"*/ int broken; /*",
                                      "a\"b\\",
                                      "line\none\r",
                                      "\xc3\xa9t\xc3\xa9",
                                      "\xff",
                                      "?\?/",
                                      "%s%n@$",
                                      "//",
                                      "int",
                                      "class",
                                      "errno",
                                      "linux",
                                      "NULL",
                                      "EOF",
                                      "I",
                                      "size_t",
                                      "int32_t",
                                      "instance",
                                      "odd_instance",
                                      "a.b",
                                      "a/b",
                                      "a_b",
                                      "A_B",
                                      "a_b_2",
                                      "0",
                                      "__x__",
                                      "input",
                                      "input_int",
                                      "t",
                                      "\x01\x1b[2J\x7f",
                                      "\xed\xa0\x80",
                                      "\xc0\xaf",
                                      "\xe2\x80\xae",
                                      "\"]; a -> b; c [label=\"",
                                      "<b>&amp;\\N",
                                      "#\nend\n"};

static kn_graph *awkward_graph(void) {
    kn_graph *g = kn_graph_new();
    for (int i = 0; i < COUNT_OF(awkward); i++) {
        kn_value weight = kn_parameter(awkward[i], kn_full(g, KN_F32, KN_SCALAR, i));
        char name[64];
        snprintf(name, sizeof name, "%s ", awkward[i]);
        kn_output(awkward[i], kn_add(kn_input(g, name, KN_F32, KN_SCALAR), weight));
    }
    kn_push_scope(g, awkward[0]); /* it gets into the message of the check */
    kn_value rows = kn_input(g, "rows", KN_C64, KN_SHAPE(2));
    kn_output("picked", kn_gather(rows, kn_input(g, "row", KN_U8, KN_SCALAR), 0));
    kn_pop_scope(g);
    return g;
}

/* The program prints the table's names back, and exits with 0 if the typed function adds each weight to its input. */
static void write_awkward_user(void) {
    FILE *file = fopen("user.c", "w");
    assert_non_null(file);
    fputs(
        "#include <complex.h>\n#include <errno.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
        "#include \"odd.h\"\n#include \"odd.h\"\n"
        "int main(void) {\n"
        "    odd_instance m = odd_instance_in(aligned_alloc(ODD_ALIGNMENT, ODD_TOTAL_BYTES(1)), NULL);\n"
        "    float x[64], y[64], rows[ODD_RUN_ROWS_COUNT] = {1, 2, 3, 4}, picked[ODD_RUN_PICKED_COUNT];\n"
        "    uint8_t row = 1;\n"
        "    int n = 0;\n"
        "    for (; odd_weight_table[n].name; n++) fputs(odd_weight_table[n].name, stdout), x[n] = (float)(100 * n);\n"
        "    if (odd_init(&m, 0) || odd_run(&m",
        file);
    for (int i = 0; i < COUNT_OF(awkward); i++) fprintf(file, ", x + %d", i);
    fputs(", rows, &row", file);
    for (int i = 0; i < COUNT_OF(awkward); i++) fprintf(file, ", y + %d", i);
    fputs(", picked)) return 1;\n"
          "    while (n--) if (y[n] != (float)(101 * n)) return 2;\n"
          "    return picked[1] != 4 || !strstr(odd_status_text(1), odd_weight_table[0].name);\n"
          "}\n",
          file);
    assert_int_equal(fclose(file), 0);
}

static void in_an_exported_header(void **state) {
    (void)state;
    kn_graph *g = awkward_graph();
    const char *const names[] = {"run", "Run", "run_indexed", "init 2", "t", "weight tables", "*/\n"};
    kn_entry entries[COUNT_OF(names)] = {{.name = names[0], .graph = g}};
    const char *const picked[] = {"picked"};
    for (int i = 1; i < COUNT_OF(names); i++) entries[i] = (kn_entry){names[i], g, picked, 1};
    kn_error error;
    if (!kn_export_entries(COUNT_OF(entries), entries, "odd.o", NULL, &error)) fail_msg("%s", error.message);
    kn_graph_free(g);
    char all[1024] = "";
    for (int i = 0; i < COUNT_OF(awkward); i++) snprintf(all + strlen(all), sizeof all - strlen(all), "%s", awkward[i]);
    write_text("names", all);
    write_awkward_user();
    expect_command("! LC_ALL=C grep -q '[^ -~]' odd.h");
    expect_command("cc -std=gnu11 -trigraphs" STRICT "user.c odd.o -o user && ./user >printed && cmp names printed");
    expect_command("c++ -std=c++11" STRICT
                   "-x c++ user.c -x none odd.o -o user && ./user >printed && cmp names printed");
    expect_command("echo '#include \"odd.h\"' | cc -std=c99" STRICT "-fsyntax-only -I. -xc -");
}

/* The names come from this machine's headers. */
static void beside_the_macros_of_the_system(void **state) {
    (void)state;
    expect_command(
        "for h in assert complex ctype dirent dlfcn errno fcntl fenv float glob inttypes iso646 limits locale"
        " math net/if netdb netinet/in poll pthread regex sched setjmp signal stdalign stdbool stdio stdlib"
        " string sys/mman sys/resource sys/socket sys/stat sys/time sys/wait termios time unistd wchar;"
        " do echo \"#include <$h.h>\"; done >system.h");
    expect_command("cc -D_GNU_SOURCE -dM -E system.h | awk '$2 ~ /^[a-z][a-z0-9_]*$/ { print $2 }' >macros");
    enum { MOST_ENTRIES = 16, INPUTS_EACH = 100 };
    kn_entry entries[MOST_ENTRIES];
    char name[256], entry_names[MOST_ENTRIES][2];
    int count = 0, macros = 0;
    kn_graph *g = NULL;
    FILE *file = fopen("macros", "r");
    for (; fscanf(file, "%255s", name) == 1; macros++) {
        if (macros % INPUTS_EACH == 0) {
            assert_true(count < MOST_ENTRIES);
            snprintf(entry_names[count], 2, "%c", 'a' + count);
            entries[count] = (kn_entry){.name = entry_names[count], .graph = g = kn_graph_new()};
            kn_output("Y", kn_ones(g, KN_F32, KN_SCALAR));
            count++;
        }
        kn_input(g, name, KN_F32, KN_SCALAR);
    }
    fclose(file);
    assert_true(macros > 50);
    kn_error error;
    if (!kn_export_entries(count, entries, "macros.o", NULL, &error)) fail_msg("%s", error.message);
    for (int i = 0; i < count; i++) kn_graph_free((kn_graph *)entries[i].graph);
    write_text("user.c", "#include \"system.h\"\n#include \"macros.h\"\n");
    expect_command("grep -q 'const float \\*input_errno' macros.h");
    expect_command("cc -D_GNU_SOURCE" STRICT "-fsyntax-only user.c && c++" STRICT "-fsyntax-only -x c++ user.c");
}

/* The user defines such a symbol, so it cannot be renamed. */
static void an_extern_op_with_a_taken_name_is_refused(void **state) {
    (void)state;
    const char *const taken[] = {"class",
                                 "NULL",
                                 "size_t",
                                 "INT32_MAX",
                                 "UINT8_C",
                                 "SIZE_WIDTH",
                                 "_Bool",
                                 "__attribute__",
                                 "main",
                                 "std",
                                 "NET_ALIGNMENT",
                                 "NET_BAD_BLOCK",
                                 "KN_SLOT_DEFINED",
                                 "kn_free",
                                 "KILN_EXPORTED_net_H",
                                 "net_init",
                                 "a*/b",
                                 "a\nb",
                                 "\xc3\xa9"};
    for (int i = 0; i < COUNT_OF(taken); i++) {
        kn_graph *g = kn_graph_new();
        kn_value x = kn_input(g, "x", KN_F32, KN_SCALAR), y;
        kn_extern_options call = KN_EXTERN_DEFAULTS;
        call.operand_count = 1;
        call.operands = &x;
        kn_output("y", kn_extern(g, taken[i], NULL, NULL, &call, &y));
        kn_error error;
        if (kn_export(g, "net.o", NULL, &error)) fail_msg("\"%s\" was exported", taken[i]);
        assert_int_equal(error.status, KN_ERROR_INVALID);
        assert_non_null(strstr(error.message, taken[i]));
        kn_graph_free(g);
    }
}

/* Each name is also a scope, a source file and the label of a tap, around a check that can fail. */
static kn_graph *awkward_places(void) {
    kn_graph *g = awkward_graph();
    kn_value x = kn_input(g, "table", KN_F32, KN_SHAPE(2)), order = kn_input(g, "order", KN_I32, KN_SHAPE(2));
    for (int i = 0; i < COUNT_OF(awkward); i++) {
        kn_push_scope(g, awkward[i]);
        x = kn_tap(kn_located((kn_gather)(x, order, 0), awkward[i], i + 1), awkward[i]);
        order = kn_flip(kn_abs(order), 0);
        kn_pop_scope(g);
    }
    kn_output("moved", x);
    return g;
}

static bool expect_next_label(const kn_tensor *value, void *seen) {
    return strcmp(value->name, awkward[(*(int *)seen)++]) == 0;
}

static void in_graph_text(void **state) {
    (void)state;
    kn_error error;
    kn_graph *g = awkward_places(), *back = NULL;
    if (!kn_graph_save(g, "odd.kiln", &error) || !(back = kn_graph_load("odd.kiln", &error)) ||
        !kn_graph_save(back, "again.kiln", &error))
        fail_msg("%s", error.message);
    expect_command("! LC_ALL=C grep -q '[^ -~]' odd.kiln && cmp odd.kiln again.kiln");
    for (int i = 0; i < COUNT_OF(awkward); i++) {
        assert_string_equal(kn_graph_name(back, KN_OUTPUTS, i), awkward[i]);
        assert_string_equal(kn_graph_name(back, KN_PARAMETERS, i), awkward[i]);
    }
    int seen = 0;
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.mode = KN_REFERENCE;
    options.tap = expect_next_label;
    options.tap_context = &seen;
    kn_program *program = kn_compile(back, &options, &error);
    kn_runner *runner = kn_runner_new(program, NULL, &error);
    static double zeros[2], results[MOST_TENSORS][2];
    const void *inputs[MOST_TENSORS];
    void *outputs[MOST_TENSORS];
    for (int i = 0; i < MOST_TENSORS; i++) inputs[i] = zeros, outputs[i] = results[i];
    if (!runner || !kn_run(runner, inputs, outputs, &error)) fail_msg("%s", error.message);
    assert_int_equal(seen, COUNT_OF(awkward));
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(back);
    kn_graph_free(g);
}

static void in_the_messages_of_an_export(void **state) {
    (void)state;
    expect_export(awkward_places(), "places.o", NULL);
    expect_command("! LC_ALL=C grep -q '[^ -~]' places.h && test $(grep -c '^    case [1-9]' places.h) -gt 30");
    expect_command("echo '#include \"places.h\"' | cc -trigraphs" STRICT "-fsyntax-only -I. -xc -");
}

/* Inside a label, a backslash only ever breaks the line. Outside, each line has one of the few forms that Kiln writes.
 */
static void in_a_drawing(void **state) {
    (void)state;
    kn_graph *g = awkward_places();
    char *dot = kn_show(g, KN_STAGE_DOT, NULL, NULL);
    assert_non_null(dot);
    write_text("odd.dot", dot);
    kn_free(dot);
    kn_graph_free(g);
    expect_command("! LC_ALL=C grep -q '[^ -~]' odd.dot && grep -q 'int broken' odd.dot");
    expect_command("! sed -E 's/label=\"([^\"\\\\&<>]|\\\\n)*\"/LABEL/' odd.dot | grep -vE"
                   " -e '^(strict digraph kiln|subgraph cluster_[0-9]+) \\{$' -e '^}$' -e '^node \\[[a-z=, ]*\\];$'"
                   " -e '^LABEL; style=[a-z\",]*;( fillcolor=gray92;)?$' -e '^[bs][0-9_]+ \\[[a-z=, ]*LABEL\\];$'"
                   " -e '^[bs][0-9_]+ -> [bs][0-9_]+;$'");
}

static bool is_utf8(const char *name) { return !strpbrk(name, "\xff\xed\xc0"); }

static void in_a_safetensors_header(void **state) {
    (void)state;
    kn_weights *set = kn_weights_new(0);
    kn_error error;
    FILE *file = fopen("names", "w");
    for (int i = 0; i < COUNT_OF(awkward); i++) {
        kn_tensor t = {awkward[i], KN_C128, KN_SCALAR, (double[2]){i}};
        if (!is_utf8(t.name)) {
            assert_false(kn_tensors_save(1, &t, "refused", &error));
            assert_true(error.status == KN_ERROR_INVALID && strstr(error.message, "UTF-8") && access("refused", F_OK));
            continue;
        }
        assert_true(kn_weights_set(set, &t, NULL) && kn_weights_set_metadata(set, t.name, t.name, NULL));
        fwrite(t.name, 1, strlen(t.name) + 1, file);
    }
    fclose(file);
    if (!kn_weights_save(set, "odd.safetensors", &error)) fail_msg("%s", error.message);
    kn_weights_free(set);
    write_text("read.py", "import json\n"
                          "data = open('odd.safetensors', 'rb').read()\n"
                          "header = json.loads(data[8 : 8 + int.from_bytes(data[:8], 'little')].decode())\n"
                          "names = open('names', 'rb').read().decode().split('\\0')[:-1]\n"
                          "assert list(header) == ['__metadata__', *names]\n"
                          "assert all(header['__metadata__'][name] == name for name in names)\n");
    expect_command("python3 read.py");
}

/* A file may give its ops any names. A long one is cut, here inside a character. */
static void in_a_profile(void **state) {
    (void)state;
    write_text(
        "read.py",
        "import json, subprocess, sys\n"
        "names = [b'\"\\\\\\n\\x01\\x7f', '\\u00e9\\u20ac\\U0001f525'.encode(), b'a\\xffb\\xed\\xa0\\x80c\\xc0\\xaf',\n"
        "         b'\\xf4\\x90\\x80\\x80\\xe0\\x80\\x80', '\\u00e9'.encode() * 200]\n"
        "lines = ['kiln 1', '%0 = input \"x\" : f32[4]']\n"
        "for i, name in enumerate(names, 1):\n"
        "    escaped = ''.join(f'\\\\x{byte:02x}' for byte in name)\n"
        "    lines += [f'@{i} = \"{escaped}\"', f'%{i} = sin %{i - 1} : f32[4] @{i}']\n"
        "open('ops.kiln', 'w').write('\\n'.join([*lines, f'output \"y\" %{i}', 'end', '']))\n"
        "printed = subprocess.check_output([sys.argv[1], 'bench', 'ops.kiln', '--json', '--profile'])\n"
        "ops = ', '.join(kernel['ops'] for kernel in json.loads(printed.decode())['profile'])\n"
        "assert all(name.decode(errors='replace') in ops for name in names[:4]), ascii(ops)\n");
    expect_command("python3 read.py " BUILD_DIR "/kiln");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(in_an_exported_header),
                                       cmocka_unit_test(beside_the_macros_of_the_system),
                                       cmocka_unit_test(an_extern_op_with_a_taken_name_is_refused),
                                       cmocka_unit_test(in_graph_text),
                                       cmocka_unit_test(in_the_messages_of_an_export),
                                       cmocka_unit_test(in_a_drawing),
                                       cmocka_unit_test(in_a_safetensors_header),
                                       cmocka_unit_test(in_a_profile)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
