/* For programs that link exported models. Include it after their headers. */
#pragma once
#include "tests/support/expect.h"

static inline void fill(float *x, size_t count) {
    uint64_t seed = count;
    for (size_t i = 0; i < count; i++) x[i] = (float)next_unit(&seed) - 0.5F;
}

static inline void expect_block_holds(const void *block, const kn_slot *table, const kn_weights *set) {
    int count = 0;
    for (; table[count].name; count++) {
        const kn_tensor *t = kn_weights_find(set, table[count].name);
        assert_non_null(t);
        assert_string_equal(table[count].dtype, kn_dtype_name(t->dtype));
        assert_int_equal(table[count].rank, t->shape.rank);
        assert_memory_equal(table[count].dims, t->shape.dims, (size_t)t->shape.rank * sizeof(int64_t));
        assert_memory_equal((const char *)block + table[count].offset, t->data, table[count].bytes);
    }
    assert_int_equal(count, kn_weights_count(set));
}
