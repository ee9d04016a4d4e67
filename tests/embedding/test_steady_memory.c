/* A thousand rounds of compiling, running and freeing leave the process as large as it was. */
#include "tests/embedding/workloads.h"
#include "tests/files/scratch.h"
#include <malloc.h>

enum {
    WARMING_ROUNDS = 101,
    ROUNDS = 1000,
    HEAP_NOISE_BYTES = 24 * ROUNDS /* less than malloc's smallest block in each round */
};

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void); // NOLINT(bugprone-reserved-identifier)
static int64_t heap_bytes(void) { return (int64_t)__sanitizer_get_current_allocated_bytes(); }
#else
static int64_t heap_bytes(void) { return (int64_t)(mallinfo2().uordblks + mallinfo2().hblkhd); }
#endif

/* Generated code, and its constants. */
static int64_t mapped_code_bytes(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    int64_t bytes = 0;
    for (char line[4096]; fgets(line, sizeof line, maps);) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (rest[1] == 'r' && (rest[2] == '-' || rest[3] == 'x')) bytes += (int64_t)(end - start);
    }
    fclose(maps);
    return bytes;
}

/* Each program is new to LLVM. Now and then one goes through the cache, or needs OpenBLAS and several threads. */
static void run_rounds(int first, int count) {
    for (int round = first; round < first + count; round++) {
        kn_compile_options options = KN_COMPILE_DEFAULTS;
        options.mode = round % 2 ? KN_EAGER : KN_FUSED;
        options.matmul = round % 200 ? KN_MATMUL_GENERATED : KN_MATMUL_BLAS;
        options.cache = round % 10 == 1;
        options.cache_folder = "cache";
        options.cache_bytes = 8 << 10;
        kn_graph *g = round % 100 ? tiny_model(round) : wide_layers();
        EXPECT_OK(digest_graph(&(uint64_t){0}, g, &options, &why));
        kn_graph_free(g);
        assert_int_equal(allocations_alive(), 0);
    }
}

static void nothing_grows(void **state) {
    (void)state;
    run_rounds(0, WARMING_ROUNDS);
    int descriptors = files_in("/proc/self/fd"), threads = files_in("/proc/self/task");
    int64_t code = mapped_code_bytes(), heap = heap_bytes();
    run_rounds(WARMING_ROUNDS, ROUNDS);
    int64_t growth = heap_bytes() - heap;
    print_message("the heap changed by %lld bytes\n", (long long)growth);
    assert_true(growth < HEAP_NOISE_BYTES);
    assert_int_equal(mapped_code_bytes(), code);
    assert_int_equal(files_in("/proc/self/fd"), descriptors);
    assert_int_equal(files_in("/proc/self/task"), threads);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(nothing_grows)};
    return RUN_IN_SCRATCH(tests);
}
