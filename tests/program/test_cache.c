/* The disk cache: what hits, what misses, and what damage costs. */
#include "tests/program/programs.h"
#include "tests/support/replace.h"
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[64];

static const char *inside(const char *name) {
    static char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static int make_folder(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "/tmp/kiln-cache-XXXXXX");
    return !mkdtemp(folder) || setenv("KILN_CACHE_DIR", folder, 1);
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_folder(void **state) {
    (void)state;
    return nftw(folder, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

static size_t count_files(const char *pattern, char first[256]) {
    glob_t found;
    if (glob(inside(pattern), 0, NULL, &found) != 0) return 0;
    if (first) snprintf(first, 256, "%s", found.gl_pathv[0]);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static kn_compile_options caching(void) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.cache = true;
    return options;
}

enum { WRONG = -1, MISS, HIT };

/* The constant is a tensor, so it changes the module's data and not its code. */
static int compile_and_run(float constant, kn_compile_options options) {
    kn_graph *g = kn_graph_new();
    kn_output("y", kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(2)),
                          kn_constant(g, KN_F32, KN_SHAPE(2), (float[]){constant, 5})));
    kn_program *program = kn_compile(g, &options, NULL);
    kn_runner *runner = kn_runner_new(program, NULL, NULL);
    float y[2];
    bool right =
        kn_run(runner, (const void *[]){(float[]){2, 3}}, (void *[]){y}, NULL) && y[0] == 2 * constant && y[1] == 15;
    int outcome = !right ? WRONG : kn_program_was_cached(program) ? HIT : MISS;
    kn_runner_free(runner);
    kn_program_free(program);
    kn_graph_free(g);
    return outcome;
}

static void only_the_same_program_hits(void **state) {
    (void)state;
    assert_int_equal(compile_and_run(1, OPTIONS), MISS);
    assert_int_equal(count_files("*", NULL), 0);
    assert_int_equal(compile_and_run(1, caching()), MISS);
    assert_int_equal(compile_and_run(1, caching()), HIT);
    assert_int_equal(compile_and_run(2, caching()), MISS);
    kn_compile_options other = caching();
    other.flush_denormals = true;
    assert_int_equal(compile_and_run(1, other), MISS);
#ifdef __x86_64__
    other.cpu = "x86-64";
    assert_int_equal(compile_and_run(1, other), MISS);
#endif
    assert_int_equal(compile_and_run(1, other), HIT);
}

static void damage_costs_one_compilation(void **state) {
    (void)state;
    char path[256];
    file_contents whole;
    compile_and_run(1, caching());
    assert_true(count_files("*", path) == 1 && file_read(path, &whole, NULL));
    const size_t places[] = {0, 32, 39, 40, 47, 100, whole.size / 2, whole.size - 1};
    for (int i = 0; i < 2 * COUNT_OF(places); i++) { /* a flipped bit, then a cut */
        size_t at = places[i / 2];
        whole.data[at] ^= 0x10;
        assert_true(file_replace(path, whole.data, i % 2 ? at : whole.size, NULL));
        whole.data[at] ^= 0x10;
        assert_int_equal(compile_and_run(1, caching()), MISS);
    }
    assert_int_equal(compile_and_run(1, caching()), HIT);
    assert_int_equal(remove(path), 0); /* a whole entry under another's name */
    compile_and_run(2, caching());
    assert_true(count_files("*", path) == 1 && file_replace(path, whole.data, whole.size, NULL));
    assert_int_equal(compile_and_run(2, caching()), MISS);
    file_release(&whole);
}

static void an_unusable_folder_is_left_alone(void **state) {
    (void)state;
    assert_int_equal(chmod(folder, 0777), 0);
    assert_int_equal(compile_and_run(1, caching()), MISS);
    assert_int_equal(count_files("*", NULL), 0);
    assert_true(file_replace(inside("file"), "", 0, NULL));
    kn_compile_options options = caching();
    options.cache_folder = inside("file/cache");
    for (int i = 0; i < 2; i++) assert_int_equal(compile_and_run(1, options), MISS);
}

static void the_default_folder_follows_the_environment(void **state) {
    (void)state;
    unsetenv("KILN_CACHE_DIR");
    setenv("XDG_CACHE_HOME", inside("xdg"), 1);
    setenv("HOME", inside("home"), 1);
    compile_and_run(1, caching());
    assert_int_equal(count_files("xdg/kiln/*", NULL), 1);
    unsetenv("XDG_CACHE_HOME");
    compile_and_run(1, caching());
    assert_int_equal(count_files("home/.cache/kiln/*", NULL), 1);
    unsetenv("HOME");
    assert_int_equal(compile_and_run(1, caching()), MISS);
}

static void make_all_older(void) {
    glob_t found;
    struct stat status;
    assert_int_equal(glob(inside("*"), 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        assert_int_equal(stat(found.gl_pathv[i], &status), 0);
        status.st_mtim.tv_sec -= 100;
        utimensat(AT_FDCWD, found.gl_pathv[i], (struct timespec[]){status.st_mtim, status.st_mtim}, 0);
    }
    globfree(&found);
}

static void the_entry_used_longest_ago_goes(void **state) {
    (void)state;
    char path[256];
    struct stat entry = {0};
    kn_compile_options options = caching();
    compile_and_run(1, options);
    assert_true(count_files("*", path) == 1 && stat(path, &entry) == 0 &&
                file_replace(inside("notes.code"), "x", 1, NULL));
    options.cache_bytes = (size_t)entry.st_size * 5 / 2;
    const int steps[][2] = {{2, MISS}, {1, HIT}, {3, MISS}, {1, HIT}, {2, MISS}};
    for (int i = 0; i < COUNT_OF(steps); i++) {
        make_all_older();
        assert_int_equal(compile_and_run((float)steps[i][0], options), steps[i][1]);
        assert_int_equal(count_files("*", NULL), 3);
    }
    assert_int_equal(count_files("notes.code", NULL), 1);
}

static void processes_share_a_folder(void **state) {
    (void)state;
    enum { PROCESSES = 4, PROGRAMS = 3 };
    for (int i = 0; i < PROCESSES; i++) {
        if (fork()) continue;
        bool right = true;
        for (int k = 0; k < 2 * PROGRAMS; k++) right &= compile_and_run((float)(k % PROGRAMS), caching()) != WRONG;
        _exit(!right);
    }
    for (int i = 0, status; i < PROCESSES; i++) assert_true(wait(&status) > 0 && status == 0);
    assert_int_equal(count_files("*", NULL), PROGRAMS);
    for (int k = 0; k < PROGRAMS; k++) assert_int_equal(compile_and_run((float)k, caching()), HIT);
}

#define IN_A_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
    use_guarded_allocator();
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(only_the_same_program_hits),       IN_A_FOLDER(damage_costs_one_compilation),
        IN_A_FOLDER(an_unusable_folder_is_left_alone), IN_A_FOLDER(the_default_folder_follows_the_environment),
        IN_A_FOLDER(the_entry_used_longest_ago_goes),  IN_A_FOLDER(processes_share_a_folder)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
