/* What a save leaves alone, what another program's changes cannot reach, and which values a conversion refuses. */
#include "tests/files/scratch.h"
#include <sys/wait.h>

#define EXTERNAL_MODEL SOURCE_DIR "/tests/onnx/models/external.onnx"
enum { NOBODY = 65534 };

static const kn_tensor one = {"w", KN_U8, KN_SCALAR, "\1"}, two = {"w", KN_U8, KN_SCALAR, "\2"};

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static void copy(const char *from, const char *to) {
    file_contents contents = get_file(from);
    put_file(to, contents.data, contents.size);
    file_release(&contents);
}

static void expect_file(const char *path, kn_tensor want) {
    kn_weights *set = loaded_set(path);
    expect_tensor(set, want);
    kn_weights_free(set);
}

static void links_are_followed(void **unused) {
    (void)unused;
    assert_true(mkdir("in", 0700) == 0 && symlink("next", "in/link") == 0 && symlink("../target", "in/next") == 0);
    EXPECT_OK(kn_tensors_save(1, &one, "in/link", &why));
    expect_file("target", one);
    EXPECT_OK(kn_tensors_save(1, &two, "in/link", &why));
    expect_file("target", two);

    assert_true(symlink("loop", "loop") == 0 && symlink("absent/file", "astray") == 0);
    expect_error(kn_tensors_save(1, &one, "loop", &why), KN_ERROR_IO, "symbolic links");
    expect_error(kn_check_save("astray", NULL, &why), KN_ERROR_IO, "No such file");
}

static void save_graph_of(const kn_tensor *w, const char *path) {
    kn_graph *g = kn_graph_new();
    kn_weights *set = kn_weights_new(0);
    kn_output("y", kn_loaded_parameter(g, "w", KN_U8, KN_SCALAR));
    EXPECT_OK(kn_weights_set(set, w, &why) && kn_graph_set_weights(g, set, &why) && kn_graph_save(g, path, &why));
    kn_weights_free(set);
    kn_graph_free(g);
}

static void expect_graph_of(const kn_tensor *w, const char *path) {
    kn_graph *g = kn_graph_load(path, &why);
    EXPECT_OK(g);
    expect_tensor(kn_graph_weights(g), *w);
    kn_graph_free(g);
}

/* Only root can give a file away; anyone else checks the mode. */
static void owners_and_modes_stay(void **unused) {
    (void)unused;
    uid_t user = geteuid() ? geteuid() : NOBODY;
    gid_t group = geteuid() ? getegid() : NOBODY - 1;
    const char *const paths[] = {"owned.kiln", "owned.kiln.safetensors"};
    save_graph_of(&one, paths[0]);
    for (int i = 0; i < 2; i++) assert_true(chown(paths[i], user, group) == 0 && chmod(paths[i], 0640) == 0);

    save_graph_of(&two, paths[0]);
    expect_file(paths[1], two);
    for (int i = 0; i < 2; i++) {
        struct stat now;
        assert_int_equal(stat(paths[i], &now), 0);
        assert_true(now.st_uid == user && now.st_gid == group && (now.st_mode & 0777) == 0640);
    }
}

static void a_file_that_would_change_hands_is_refused(void **unused) {
    (void)unused;
    if (geteuid()) skip();
    EXPECT_OK(kn_tensors_save(1, &one, "roots", &why));
    assert_true(chmod(".", 0777) == 0 && chmod("roots", 0666) == 0);
    if (fork() == 0) _exit(setuid(NOBODY) != 0 || kn_tensors_save(1, &two, "roots", &why) || why.status != KN_ERROR_IO);

    int status;
    assert_true(wait(&status) > 0 && status == 0);
    expect_file("roots", one);
}

static void a_graph_takes_no_other_tensor_file(void **unused) {
    (void)unused;
    EXPECT_OK(kn_tensors_save(1, &one, "a.kiln.safetensors", &why));
    save_graph_of(&one, "a.kiln");
    save_graph_of(&two, "a.kiln");
    expect_file("a.kiln.safetensors", one);
    expect_graph_of(&two, "a.kiln");
    assert_false(exists("a.kiln.2.safetensors"));
    assert_int_equal(unlink("a.kiln.1.safetensors"), 0);
    expect_error(kn_graph_load("a.kiln", &why), KN_ERROR_IO, "\"a.kiln.1.safetensors\" is missing");

    save_graph_of(&one, "b.kiln");
    assert_int_equal(rename("b.kiln", "moved.kiln"), 0);
    save_graph_of(&two, "b.kiln");
    expect_graph_of(&one, "moved.kiln");
    expect_graph_of(&two, "b.kiln");

    save_graph_of(&one, "c.kiln");
    copy("c.kiln", "copied.kiln");
    save_graph_of(&two, "c.kiln");
    save_graph_of(&two, "c.kiln");
    assert_false(exists("c.kiln.2.safetensors"));
    expect_graph_of(&one, "copied.kiln");
}

static void save_again(const char *from, const char *to) {
    kn_onnx *model = kn_onnx_open(from, &why);
    EXPECT_OK(kn_onnx_save(model, NULL, to, &why));
    kn_onnx_free(model);
}

static void a_model_takes_no_other_data_file(void **unused) {
    (void)unused;
    put_file("a.onnx.data", "mine", 4);
    put_file("mine", "mine", 4);
    save_again(EXTERNAL_MODEL, "a.onnx");
    save_again(EXTERNAL_MODEL, "a.onnx");
    save_again("a.onnx", "a.onnx");
    expect_same_files("a.onnx.data", "mine");
    assert_true(exists("a.onnx.1.data") && !exists("a.onnx.2.data"));

    save_again(EXTERNAL_MODEL, "b.onnx");
    assert_int_equal(rename("b.onnx", "moved.onnx"), 0);
    save_again(EXTERNAL_MODEL, "b.onnx");
    assert_true(exists("b.onnx.1.data"));

    save_again(EXTERNAL_MODEL, "c.onnx");
    copy("c.onnx", "copied.onnx");
    save_again("copied.onnx", "c.onnx");
    assert_true(exists("c.onnx.1.data"));

    save_again(EXTERNAL_MODEL, "d.onnx");
    copy("d.onnx", "never_loaded.onnx");
    save_again(EXTERNAL_MODEL, "d.onnx");
    assert_true(exists("d.onnx.1.data"));
}

static void inputs_can_be_protected(void **unused) {
    (void)unused;
    save_graph_of(&one, "input.kiln");
    assert_true(link("input.kiln", "hard") == 0 && symlink("input.kiln", "soft") == 0);
    EXPECT_OK(kn_protect_file("input.kiln", &why));
    expect_graph_of(&one, "soft");

    const char *const names[] = {"./input.kiln", "hard", "soft", "input.kiln.safetensors"};
    for (int i = 0; i < COUNT_OF(names); i++)
        expect_error(kn_tensors_save(1, &two, names[i], &why), KN_ERROR_INVALID, "one of the inputs");
    expect_graph_of(&one, "input.kiln");

    put_file("marked", "/* by us */", 11);
    EXPECT_OK(kn_check_save("marked", "by us", &why) && kn_check_save("new", "by us", &why));
    expect_error(kn_check_save("marked", "by them", &why), KN_ERROR_INVALID, "in the way");
    assert_false(exists("new"));
}

static void a_loaded_file_may_change(void **unused) {
    (void)unused;
    static float ones[1 << 20];
    for (int i = 0; i < COUNT_OF(ones); i++) ones[i] = 1;
    const kn_tensor w = {"w", KN_F32, KN_SHAPE(COUNT_OF(ones)), ones};
    const char *const paths[] = {"w.safetensors", "w.npy", "w.npz"};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        EXPECT_OK(kn_tensors_save(1, &w, paths[i], &why));
        kn_weights *set = loaded_set(paths[i]);
        put_file(paths[i], "", 0);
        expect_tensor(set, w);
        kn_weights_free(set);
    }

    file_reader reader;
    put_file("moving", "12345678", 8);
    EXPECT_OK(file_open(&reader, "moving", &why));
    put_file("moving", "1234", 4);
    expect_error(file_read_all(&reader, &(file_contents){0}, &why), KN_ERROR_IO, "changed while it was read");
    file_close(&reader);
}

static void conversions_keep_values(void **unused) {
    (void)unused;
    const struct {
        kn_dtype from, to;
        const void *value;
        bool fits;
    } cases[] = {
        {KN_U8, KN_I8, &(uint8_t){127}, true},         {KN_U8, KN_I8, &(uint8_t){200}, false},
        {KN_I8, KN_U64, &(int8_t){-1}, false},         {KN_U64, KN_I64, &(uint64_t){UINT64_MAX}, false},
        {KN_I64, KN_I8, &(int64_t){-128}, true},       {KN_I32, KN_BOOL, &(int32_t){2}, false},
        {KN_BOOL, KN_F16, &(bool){true}, true},        {KN_I32, KN_F32, &(int32_t){-(1 << 24)}, true},
        {KN_I32, KN_F32, &(int32_t){16777217}, false}, {KN_I64, KN_F64, &(int64_t){INT64_MAX}, false},
        {KN_I64, KN_F64, &(int64_t){INT64_MIN}, true}, {KN_U64, KN_F64, &(uint64_t){UINT64_MAX}, false},
        {KN_I32, KN_F16, &(int32_t){-70000}, false},   {KN_F32, KN_F16, &(float){65519}, true},
        {KN_F32, KN_F16, &(float){65520}, false},      {KN_F32, KN_F16, &(float){-INFINITY}, true},
        {KN_BF16, KN_F16, &(uint16_t){0x4800}, false}, {KN_C128, KN_C64, (double[]){0, 1e39}, false},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        kn_tensor given = {"w", cases[i].from, KN_SCALAR, cases[i].value}, wanted = {"w", cases[i].to, KN_SCALAR, NULL};
        if (tensor_fits(&given, &wanted, &why) != cases[i].fits) fail_msg("case %d", i);
    }

    kn_graph *g = kn_graph_new();
    kn_output("y", kn_parameter("w", kn_ones(g, KN_I8, KN_SCALAR)));
    kn_runner *runner = runner_for(g, REFERENCE, NULL, NULL);
    expect_error(kn_weights_set(kn_runner_weights(runner), &(kn_tensor){"w", KN_U8, KN_SCALAR, "\310"}, &why),
                 KN_ERROR_INVALID, "cannot hold its u8 element 0, 200");
    kn_runner_free(runner);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(links_are_followed),
        cmocka_unit_test(owners_and_modes_stay),
        cmocka_unit_test(a_file_that_would_change_hands_is_refused),
        cmocka_unit_test(a_graph_takes_no_other_tensor_file),
        cmocka_unit_test(a_model_takes_no_other_data_file),
        cmocka_unit_test(inputs_can_be_protected),
        cmocka_unit_test(a_loaded_file_may_change),
        cmocka_unit_test(conversions_keep_values),
    };
    return RUN_IN_SCRATCH(tests);
}
