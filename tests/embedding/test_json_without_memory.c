/* Jansson allocates with malloc, past Kiln's allocator. This program, unlike the library, may replace that. */
#include "tests/files/scratch.h"
#include <errno.h>
#include <jansson.h>

static long until_failure = -1, alive;
static bool for_good, has_failed;

static void *allocate(size_t bytes) {
    if (until_failure-- == 0 || (for_good && has_failed)) {
        has_failed = true;
        errno = ENOMEM;
        return NULL;
    }
    alive++;
    return malloc(bytes);
}

static void release(void *memory) {
    alive -= memory != NULL;
    free(memory);
}

/* No token has 16 bytes: Jansson 2.14 does not notice when its buffer for a longer one fails to grow. */
static kn_weights *sample_set(void) {
    kn_weights *set = kn_weights_new(0);
    for (int i = 0; i < 12; i++) {
        kn_tensor t = {(char[]){(char)('a' + i), '\0'}, KN_F64, KN_SHAPE(2), (double[]){i, 1}};
        EXPECT_OK(kn_weights_set(set, &t, &why));
    }
    EXPECT_OK(kn_weights_set_metadata(set, "key", "value", &why));
    return set;
}

static bool save(const kn_weights *set) {
    if (!kn_weights_save(set, "saved", &why)) return false;
    expect_same_files("saved", "usual");
    return true;
}

static bool load(const kn_weights *set) {
    kn_weights *loaded = kn_weights_new(0);
    bool ok = kn_weights_load(loaded, "usual", &why);
    if (ok) expect_same_sets(loaded, set);
    if (ok) assert_string_equal(kn_weights_metadata(loaded, "key"), "value");
    kn_weights_free(loaded);
    return ok;
}

static void expect_survival(bool (*use)(const kn_weights *)) {
    kn_weights *set = sample_set();
    until_failure = -1;
    has_failed = false;
    EXPECT_OK(kn_weights_save(set, "usual", &why));
    long turn = 0;
    do {
        until_failure = turn / 2;
        for_good = turn++ % 2;
        has_failed = false;
        if (!use(set)) expect_error(false, KN_ERROR_MEMORY, "out of memory");
        assert_int_equal(alive, 0);
    } while (has_failed);
    assert_true(turn > 100);
    kn_weights_free(set);
}

static void saving_reports_it(void **state) {
    (void)state;
    expect_survival(save);
}

static void loading_reports_it(void **state) {
    (void)state;
    expect_survival(load);
}

int main(void) {
    json_set_alloc_funcs(allocate, release);
    const struct CMUnitTest tests[] = {cmocka_unit_test(saving_reports_it), cmocka_unit_test(loading_reports_it)};
    return RUN_IN_SCRATCH(tests);
}
