/* What the tests of files share: a folder to work in, and raw access to the files in it. */
#pragma once
#include "runtime/files/formats.h"
#include "tests/support/expect.h"
#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static kn_error why;
static char scratch_folder[] = BUILD_DIR "/scratch-XXXXXX";

#define EXPECT_OK(call)                                                                                                \
    do {                                                                                                               \
        if (!(call)) fail_msg("%s", why.message);                                                                      \
    } while (0)

static inline void expect_error(bool succeeded, kn_status status, const char *part) {
    if (succeeded) fail_msg("no error, instead of \"%s\"", part);
    if (why.status != status || !strstr(why.message, part))
        fail_msg("status %d and \"%s\", instead of %d and \"%s\"", why.status, why.message, status, part);
}

static inline int enter_scratch(void **unused) {
    (void)unused;
    use_guarded_allocator();
    return !mkdtemp(scratch_folder) || chdir(scratch_folder) != 0;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static inline int leave_scratch(void **unused) {
    (void)unused;
    return chdir("..") != 0 || nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0;
}

/* The result of a test program, which fails also if anything leaked. */
#define RUN_IN_SCRATCH(tests) (cmocka_run_group_tests(tests, enter_scratch, leave_scratch) || allocations_alive())

static inline void put_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

static inline file_contents get_file(const char *path) {
    file_contents contents;
    EXPECT_OK(file_read(path, &contents, &why));
    return contents;
}

static inline void expect_same_files(const char *first, const char *second) {
    file_contents a = get_file(first), b = get_file(second);
    assert_int_equal(a.size, b.size);
    assert_memory_equal(a.data, b.data, a.size);
    file_release(&a);
    file_release(&b);
}

static inline int files_in(const char *folder) {
    DIR *listing = opendir(folder);
    int count = -2;
    while (listing && readdir(listing)) count++;
    if (listing) closedir(listing);
    return count;
}

static inline void expect_tensor(const kn_weights *set, kn_tensor want) {
    const kn_tensor *got = kn_weights_find(set, want.name);
    if (!got) fail_msg("\"%s\" is missing", want.name);
    assert_string_equal(TENSOR_TYPE(got), TENSOR_TYPE(&want));
    assert_int_equal((uintptr_t)got->data % kn_dtype_size(dtype_part(got->dtype)), 0);
    if (tensor_bytes(got)) assert_memory_equal(got->data, want.data, tensor_bytes(got));
}

static inline void expect_same_sets(const kn_weights *got, const kn_weights *want) {
    assert_int_equal(kn_weights_count(got), kn_weights_count(want));
    for (int i = 0; i < kn_weights_count(want); i++) expect_tensor(got, *kn_weights_at(want, i));
}

static inline kn_weights *loaded_set(const char *path) {
    kn_weights *set = kn_weights_new(0);
    EXPECT_OK(kn_weights_load(set, path, &why));
    return set;
}

/* The graph is freed. */
static inline kn_runner *runner_for(kn_graph *g, setting how, kn_weights *weights, kn_weights *state) {
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.threads = 1;
    options.state = state;
    kn_program *program = compile_as(g, how, &why);
    kn_runner *runner = kn_runner_new_with(program, weights, &options, &why);
    EXPECT_OK(runner);
    kn_program_free(program);
    kn_graph_free(g);
    return runner;
}
