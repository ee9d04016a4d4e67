#include "ptx/races.h"

#include <stdio.h>
#include <stdlib.h>

enum { PAGE = 4096, WORD_SHIFT = 2 };

typedef struct {
    uint32_t written, read;
} cell;

/* A cell stands for a word, until the first narrower access to the page. */
typedef struct shadow_page {
    unsigned shift;
    cell cells[];
} shadow_page;

allocation shared_memory = {.size = MAX_SHARED_BYTES};

/* The launch's first tick marks a non-coherent read, and a phase's last a read by several threads. */
static struct {
    uint32_t launch, block, phase, several;
    unsigned threads;
} now;

void free_shadow(allocation *a) {
    for (size_t i = 0; a->shadow && i <= a->size / PAGE; i++) free(a->shadow[i]);
    free(a->shadow);
    a->shadow = NULL;
}

void begin_launch(unsigned threads) {
    now.threads = threads;
    now.launch = ++now.several;
}

void begin_phase(void) {
    if (now.several > UINT32_MAX - 4 * MAX_THREADS) { /* the clock has run out: forget everything */
        allocation *a;
        for (size_t i = 0; (a = nth_allocation(i)); i++) free_shadow(a);
        free_shadow(&shared_memory);
        now.launch = now.several = 1;
        now.block = 2;
    }
    now.phase = now.several + 1;
    now.several = now.phase + now.threads;
}

void begin_block(void) {
    begin_phase();
    now.block = now.phase;
}

static shadow_page *page_for(allocation *a, uint64_t offset, unsigned size) {
    if (!a->shadow) a->shadow = zeroed((a->size / PAGE + 1) * sizeof *a->shadow);
    shadow_page **slot = &a->shadow[offset / PAGE], *old = *slot;
    if (old && size >> old->shift) return old;

    unsigned shift = size >> WORD_SHIFT ? WORD_SHIFT : 0;
    *slot = zeroed(sizeof *old + (PAGE >> shift) * sizeof(cell));
    (*slot)->shift = shift;
    for (int i = 0; old && i < PAGE; i++) (*slot)->cells[i] = old->cells[i >> old->shift];
    free(old);
    return *slot;
}

static const char *describe(const char *what, uint32_t tick) {
    static char text[96];
    if (tick == now.launch) return "an ld.global.nc of this launch";
    if (tick < now.block)
        snprintf(text, sizeof text, "a %s by another block", what);
    else if (tick == now.several)
        snprintf(text, sizeof text, "a %s by another thread, with no barrier between", what);
    else
        snprintf(text, sizeof text, "a %s by thread %u, with no barrier between", what, tick - now.phase);
    return text;
}

const char *note_access(allocation *a, uint64_t offset, unsigned size, access_kind kind, unsigned thread) {
    shadow_page *page = page_for(a, offset, size);
    cell *c = &page->cells[offset % PAGE >> page->shift];
    uint32_t own = now.phase + thread, other_blocks = a == &shared_memory ? 0 : now.block - now.launch;

    for (const cell *end = c + (size >> page->shift); c < end; c++) {
        if (kind == NON_COHERENT_READ) {
            if (c->written >= now.launch) return "a write by this launch";
            c->read = now.launch;
            continue;
        }
        if (c->written - now.launch < other_blocks || (c->written >= now.phase && c->written != own))
            return describe("write", c->written);

        bool by_block = c->read - now.launch < other_blocks, by_thread = c->read >= now.phase && c->read != own;
        if (kind == READ) {
            if (!by_block) c->read = by_thread ? now.several : own;
        } else {
            if (by_block || by_thread) return describe("read", c->read);
            c->written = own;
        }
    }
    return NULL;
}
