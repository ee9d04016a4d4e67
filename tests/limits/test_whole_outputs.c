/* Every file that the program writes, with a write that fails part of the way. A limit on the size of files stands for
 * a full disk. */
#include "runtime/file.h"
#include "tests/limits/confined.h"
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#define MODELS SOURCE_DIR "/tests/onnx/models/"
#define TRAIN(model) "kiln train " model " --of y --data x.npy --loss mse --label t --data t.npy --batch 2 --no-cache "

static int set_up(void **state) {
    static const float data[600] = {1, 0, 2, 0, 1, 0};
    if (enter_folder(state)) return -1;
    kn_graph *g = kn_graph_new();
    kn_value hidden = kn_linear(kn_input(g, "x", KN_F32, KN_SHAPE(2, 3)), "hidden", 2000);
    kn_output("y", kn_linear(kn_tanh(hidden), "head", 1));
    save_graph(g, "m.kiln");
    SAVE("x.npy", {"x", KN_F32, KN_SHAPE(2, 3), data});
    SAVE("t.npy", {"t", KN_F32, KN_SHAPE(2, 1), data});
    SAVE("rows.npy", {"x", KN_F32, KN_SHAPE(200, 3), data});
    shell(0, "cp " MODELS "external.onnx " MODELS "external.bin . && cp " MODELS "network/model.onnx m.onnx");
    return 0;
}

/* The complaint goes through a pipe, which the limit does not apply to. */
static void run_limited(int status, long bytes, const char *command) {
    char line[1024];
    snprintf(line, sizeof line, "bash -o pipefail -c 'prlimit --fsize=%ld %s 2>&1 | cat'", bytes, command);
    shell(status, line);
}

static int sizes_in_folder(long *sizes, int room) {
    int count = 0;
    DIR *folder = opendir("out");
    struct stat status;
    for (const struct dirent *file; count < room && (file = readdir(folder));)
        if (fstatat(dirfd(folder), file->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
            sizes[count++] = status.st_size;
    closedir(folder);
    return count;
}

/* The command writes so many files into out/. Each in turn lacks room for its last byte, with earlier files there;
 * then the first byte fails, with none there. */
static void expect_whole_or_nothing(int files, const char *command) {
    long sizes[8];
    shell(0, "rm -rf out earlier && mkdir out");
    shell(0, command);
    assert_int_equal(sizes_in_folder(sizes, COUNT_OF(sizes)), files);
    shell(0, "for file in out/*; do echo earlier >>$file; done; cp -r out earlier"); /* they keep Kiln's marks */
    for (int i = 0; i < files; i++) {
        run_limited(1, sizes[i] - 1, command);
        expect_text(printed, "File too large");
        shell(0, "diff -r out earlier");
    }
    shell(0, "rm out/*");
    run_limited(1, 0, command);
    shell(0, "rmdir out");
}

static void results(void **unused) {
    (void)unused;
    expect_whole_or_nothing(1, "kiln run m.onnx -i rows.npy -o out/y.safetensors");
    expect_whole_or_nothing(1, "kiln run m.onnx -i rows.npy -o out/y.npy");
}

static void graphs(void **unused) {
    (void)unused;
    expect_whole_or_nothing(1, "kiln grad m.kiln --of y -o out/g.kiln");
    expect_whole_or_nothing(2, "kiln grad m.onnx --dim batch=2 --of y -o out/g.kiln"); /* the text is the larger */
    expect_whole_or_nothing(2, TRAIN("m.kiln") "-o out/g.kiln");                       /* the tensors are */
}

static void weights_and_models(void **unused) {
    (void)unused;
    expect_whole_or_nothing(1, TRAIN("m.onnx") "-o out/w.safetensors");
    expect_whole_or_nothing(1, TRAIN("m.onnx") "-o out/m.onnx");
    expect_whole_or_nothing(2, TRAIN("external.onnx") "-o out/m.onnx");
}

static void checkpoints(void **unused) {
    (void)unused;
    shell(0, "rm -rf out earlier && mkdir out && " TRAIN("m.onnx") "--checkpoint out/run && cp -r out earlier");
    run_limited(1, 500, TRAIN("m.onnx") "--checkpoint out/run --epochs 2");
    expect_text(printed, "File too large");
    shell(0, "diff -r out earlier");
}

static void exports(void **unused) {
    (void)unused;
    expect_whole_or_nothing(2, "kiln export m.kiln -o out/m.o");
    shell(0, TRAIN("m.kiln") "-o trained.kiln");
    expect_whole_or_nothing(3, "kiln export trained.kiln -o out/m.o");
}

static void a_full_cache_costs_nothing_but_time(void **unused) {
    (void)unused;
    shell(0, "rm -rf cache && mkdir -m 700 cache");
    run_limited(0, 100, "kiln run m.onnx -i x.npy");
    expect_text(printed, "y f32[2,1]");
    shell(0, "rmdir cache && kiln run m.onnx -i x.npy && ! rmdir cache");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(results),
                                       cmocka_unit_test(graphs),
                                       cmocka_unit_test(weights_and_models),
                                       cmocka_unit_test(checkpoints),
                                       cmocka_unit_test(exports),
                                       cmocka_unit_test(a_full_cache_costs_nothing_but_time)};
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
