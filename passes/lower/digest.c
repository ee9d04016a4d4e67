/* What a recipe computes, as a number that is the same in any program. It is taken from the loop IR, which leaves
 * nothing unsaid. */
#include "passes/lower/lower.h"
#include <string.h>

static uint64_t with_number(uint64_t digest, int64_t number) { return fingerprint(digest, &number, sizeof number); }

/* The module's numbers for functions, symbols and data give way to what they stand for. */
static uint64_t with_function(uint64_t digest, const lir_module *m, int number) {
    const lir_function *f = m->functions.items[number];
    EACH (x, f->code) {
        if (x.op == LIR_ADDRESS) digest = with_function(digest, m, (int)x.number.i);
        if (x.op == LIR_CALL_SYMBOL)
            digest = fingerprint(digest, m->symbols.items[x.number.i], strlen(m->symbols.items[x.number.i]));
        for (int i = 0; x.op == LIR_DATA && i < m->data.count; i++)
            if (m->data.items[i].offset == x.number.i)
                digest = fingerprint(digest, m->data.items[i].bytes, (size_t)m->data.items[i].size);
        if (x.op == LIR_ADDRESS || x.op == LIR_CALL_SYMBOL || x.op == LIR_DATA) x.number.i = 0;
        digest = fingerprint(digest, &x, sizeof x);
    }
    return fingerprint(digest, f->lists.items, (size_t)f->lists.count * sizeof(int));
}

static int position_in(arena *a, buffer_list *seen, buffer *b) {
    EACH (known, *seen)
        if (known == b) return known_at;
    LIST_PUSH(a, *seen, b);
    return seen->count - 1;
}

uint64_t digest_recipe(lir_module *m, const recipe *r) {
    if (!r->block.kernels.count) return fingerprint(0, r->order, sizeof *r->order);

    uint64_t digest = 0;
    buffer_list seen = {0};
    EACH (b, r->sources) LIST_PUSH(m->arena, seen, b);
    EACH (k, r->block.kernels) {
        buffer_list arguments = {0};
        digest = with_number(with_function(digest, m, lower_kernel(m, k, &arguments)), k->tasks);
        EACH (b, arguments) {
            digest = with_number(with_number(digest, b->at.storage), position_in(m->arena, &seen, b));
            if (b->at.storage == STORAGE_PREPARED) digest = with_number(digest, b->at.offset);
            if (b->at.storage == STORAGE_CONSTANT) digest = fingerprint(digest, b->data, (size_t)buffer_bytes(b));
        }
        arena_reset(m->temporary);
    }
    return digest;
}
