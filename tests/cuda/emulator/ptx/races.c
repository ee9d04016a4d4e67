#include "ptx/races.h"

#include <stdio.h>
#include <stdlib.h>

enum { PAGE = 4096, WORD_SHIFT = 2, MOST_POSTPONED = 8192 };

/* A cell stands for a word, until the first narrower access to the page. */
typedef struct shadow_page {
    unsigned shift;
    uint32_t *written, *read;
    uint32_t cells[];
} shadow_page;

/* The launch's first tick marks a non-coherent read, and a phase's last a read by several threads. */
typedef struct {
    uint32_t launch, block, phase, several;
    uint32_t other_blocks; /* how many ticks from the launch's first on are a danger */
} ticks;

/* Reads of shared memory matter only if their phase writes to it too, which most do not. So they wait here. */
typedef struct {
    uint16_t offsets[LANES];
    uint32_t mask;
    uint16_t size, first_thread;
} postponed_read;

allocation shared_memory = {.size = MAX_SHARED_BYTES};

static ticks now;
static unsigned threads_in_block;
static postponed_read postponed[MOST_POSTPONED];
static size_t postponed_count;
static bool phase_writes_shared;

void free_shadow(allocation *a) {
    for (size_t i = 0; a->shadow && i <= a->size / PAGE; i++) free(a->shadow[i]);
    free(a->shadow);
    a->shadow = NULL;
}

void begin_launch(unsigned threads) {
    threads_in_block = threads;
    now.launch = ++now.several;
}

static void restart_clock(void) {
    allocation *a;
    for (size_t i = 0; (a = nth_allocation(i)); i++) free_shadow(a);
    free_shadow(&shared_memory);
    now = (ticks){.launch = 1, .block = 2, .several = 1, .other_blocks = 1};
}

void begin_phase(void) {
    if (now.several > UINT32_MAX - 4 * MAX_THREADS) restart_clock();
    now.phase = now.several + 1;
    now.several = now.phase + threads_in_block;
    postponed_count = 0;
    phase_writes_shared = false;
}

void begin_block(void) {
    begin_phase();
    now.block = now.phase;
    now.other_blocks = now.block - now.launch;
}

static shadow_page *new_page(allocation *a, uint64_t offset, unsigned size) {
    unsigned shift = size >> WORD_SHIFT ? WORD_SHIFT : 0, count = PAGE >> shift;
    shadow_page *old = a->shadow[offset / PAGE], *page = zeroed(sizeof *page + 2 * sizeof(uint32_t) * count);
    *page = (shadow_page){shift, page->cells, page->cells + count};
    for (int i = 0; old && i < PAGE; i++) {
        page->written[i] = old->written[i >> old->shift];
        page->read[i] = old->read[i >> old->shift];
    }
    free(old);
    return a->shadow[offset / PAGE] = page;
}

static inline shadow_page *page_for(allocation *a, uint64_t offset, unsigned size) {
    shadow_page *page = a->shadow[offset / PAGE];
    return page && size >> page->shift ? page : new_page(a, offset, size);
}

/* These give 0 or 1 with no branch, so that loops over cells are vectorised. */
static inline int by_other_block(ticks t, uint32_t tick) { return tick - t.launch < t.other_blocks; }
static inline int by_other_thread(ticks t, uint32_t tick, uint32_t own) { return (tick >= t.phase) & (tick != own); }

static inline int races(ticks t, uint32_t tick, uint32_t own) {
    return by_other_block(t, tick) | by_other_thread(t, tick, own);
}

static inline int cell_races(ticks t, access_kind kind, uint32_t written, uint32_t read, uint32_t own) {
    if (kind == NON_COHERENT_READ) return written >= t.launch;
    return races(t, written, own) | ((kind == WRITE) & races(t, read, own));
}

/* A read that more writers would race with is kept. */
static inline void mark_cell(ticks t, access_kind kind, uint32_t *written, uint32_t *read, uint32_t own) {
    if (kind == WRITE)
        *written = own;
    else if (kind == NON_COHERENT_READ)
        *read = t.launch;
    else
        *read = by_other_block(t, *read) ? *read : by_other_thread(t, *read, own) ? t.several : own;
}

static const char *describe(ticks t, access_kind kind, uint32_t written, uint32_t read, uint32_t own) {
    static char text[96];
    if (kind == NON_COHERENT_READ) return "a write by this launch";

    const char *what = races(t, written, own) ? "write" : "read";
    uint32_t tick = races(t, written, own) ? written : read;
    if (tick == t.launch) return "an ld.global.nc of this launch";
    if (tick < t.block)
        snprintf(text, sizeof text, "a %s by another block", what);
    else if (tick == t.several)
        snprintf(text, sizeof text, "a %s by another thread, with no barrier between", what);
    else
        snprintf(text, sizeof text, "a %s by thread %u, with no barrier between", what, tick - t.phase);
    return text;
}

/* Notes a dense access at vector speed, unless it crosses a page or races. */
static ALWAYS_INLINE bool note_dense(allocation *a, const warp_access *x, ticks t, access_kind kind) {
    uint64_t offset = x->offsets[0];
    if (!x->is_dense || offset % PAGE + LANES * x->size > PAGE) return false;

    const shadow_page *page = page_for(a, offset, x->size);
    uint32_t *written = page->written + (offset % PAGE >> page->shift), *read = page->read + (written - page->written);
    uint32_t lane_shift = __builtin_ctz(x->size) - page->shift, first = t.phase + x->first_thread, found = 0;
    int count = LANES << lane_shift;
#pragma omp simd reduction(| : found)
    for (int i = 0; i < count; i++) found |= cell_races(t, kind, written[i], read[i], first + (i >> lane_shift));
    if (found) return false;

#pragma omp simd
    for (int i = 0; i < count; i++) mark_cell(t, kind, &written[i], &read[i], first + (i >> lane_shift));
    return true;
}

/* `kind` is a constant wherever this is inlined. */
static ALWAYS_INLINE const char *note(allocation *a, const warp_access *x, access_kind kind, unsigned *lane) {
    if (!a->shadow) a->shadow = zeroed((a->size / PAGE + 1) * sizeof *a->shadow);
    ticks t = now;
    if (a == &shared_memory) t.other_blocks = 0;
    if (note_dense(a, x, t, kind)) return NULL;

    uint32_t mask = x->mask, size = x->size, first = t.phase + x->first_thread;
    EACH_LANE (l, mask) {
        /* Between two neighbours that read the same place, a lane adds nothing. */
        uint64_t offset = x->offsets[l];
        bool is_between = l > 0 && l < LANES - 1 && (mask >> (l - 1) & 7) == 7;
        if (kind != WRITE && is_between && x->offsets[l - 1] == offset && x->offsets[l + 1] == offset) continue;

        const shadow_page *page = page_for(a, offset, size);
        for (uint32_t i = offset % PAGE >> page->shift, end = i + (size >> page->shift); i < end; i++) {
            if (cell_races(t, kind, page->written[i], page->read[i], first + l)) {
                *lane = l;
                return describe(t, kind, page->written[i], page->read[i], first + l);
            }
            mark_cell(t, kind, &page->written[i], &page->read[i], first + l);
        }
    }
    return NULL;
}

static const char *note_read(allocation *a, const warp_access *x, unsigned *lane) { return note(a, x, READ, lane); }

/* Nothing has been written yet, so none of them races. */
static void note_postponed_reads(void) {
    for (const postponed_read *r = postponed; r < postponed + postponed_count; r++) {
        warp_access x = {.mask = r->mask, .size = r->size, .first_thread = r->first_thread};
        for (int l = 0; l < LANES; l++) x.offsets[l] = r->offsets[l];
        note_read(&shared_memory, &x, &(unsigned){0});
    }
    postponed_count = 0;
}

static void postpone(const warp_access *x) {
    if (postponed_count == MOST_POSTPONED) note_postponed_reads();
    postponed_read *r = &postponed[postponed_count++];
    r->mask = x->mask;
    r->size = x->size;
    r->first_thread = x->first_thread;
    for (int l = 0; l < LANES; l++) r->offsets[l] = x->offsets[l];
}

const char *note_accesses(allocation *a, const warp_access *x, unsigned *lane) {
    if (a == &shared_memory && !phase_writes_shared) {
        if (x->kind == READ) {
            postpone(x);
            return NULL;
        }
        note_postponed_reads();
        phase_writes_shared = true;
    }

    if (x->kind == READ) return note_read(a, x, lane);
    return x->kind == WRITE ? note(a, x, WRITE, lane) : note(a, x, NON_COHERENT_READ, lane);
}
