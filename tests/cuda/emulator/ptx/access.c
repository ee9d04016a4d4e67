/* Loads and stores, and their checks. The lanes whose addresses lie in one region are handled together. */
#include "ptx/computations.h"
#include "ptx/machine.h"
#include "ptx/races.h"

#include <inttypes.h>
#include <stdio.h>

/* A lane's local memory, and a launch's parameters, may start anywhere in the host's. */
typedef uint16_t __attribute__((may_alias, aligned(1))) half_word;
typedef uint32_t __attribute__((may_alias, aligned(1))) word;
typedef uint64_t __attribute__((may_alias, aligned(1))) double_word;

typedef struct {
    uint64_t start, size;
    uint8_t *inverted;
    uint64_t lane_stride; /* for local memory */
    allocation *watched;  /* where threads can race */
} region;

static unsigned size_of(const instruction *i) { return i->count * i->bits / 8; }

static space space_of(const instruction *i, uint64_t address) {
    if (i->space != GENERIC) return i->space;
    return address >> 56 >= SHARED_SPACE && address >> 56 <= PARAMETER ? (space)(address >> 56) : GLOBAL;
}

static inline region region_at(const warp *w, const instruction *i, uint64_t address) {
    const launch *l = w->block->launch;
    space s = space_of(i, address);
    uint64_t start = SPACE_START + (i->space == GENERIC ? WINDOW(s) : 0);
    if (s == SHARED_SPACE) return (region){start, l->shared_bytes, shared_memory.inverted, 0, &shared_memory};
    if (s == LOCAL) return (region){start, l->kernel->local_bytes, w->inverted_local, l->kernel->local_bytes, NULL};
    if (s == PARAMETER && i->action == LOAD)
        return (region){start, l->kernel->parameter_bytes, l->inverted_parameters, 0, NULL};

    allocation *a = allocation_at(address);
    if (!a || a->kind == PINNED_MEMORY) return (region){0};
    if (a->kind == MODULE_CONSTANT ? i->action == STORE || i->space == GLOBAL : i->space == CONSTANT)
        return (region){0};
    return (region){a->address, a->size, a->inverted, 0, a};
}

static _Noreturn void bad_access(const warp *w, const instruction *i, unsigned lane, uint64_t address, CUresult error,
                                 const char *problem, const char *detail) {
    static const char *const names[] = {[SHARED_SPACE] = "shared", [LOCAL] = "local", [PARAMETER] = "parameter"};
    char place[160];
    space s = space_of(i, address);
    region r = region_at(w, i, address);
    if (s >= SHARED_SPACE)
        snprintf(place, sizeof place, "offset %" PRId64 " of the %" PRIu64 " bytes of %s memory",
                 (int64_t)(address - r.start), r.size, names[s]);
    fault(w, i, lane, error, "a %s of %u bytes at %s %s%s", i->action == LOAD ? "load" : "store", size_of(i),
          s >= SHARED_SPACE ? place : describe_address(address), problem, detail);
}

/* Finds each lane's offset, and which of the `active` ones are aligned and wholly in the region. */
static void locate(const warp *w, const instruction *i, const region *r, uint32_t active, warp_access *x) {
    const uint64_t *bases = source(w, i->address);
    uint64_t size = x->size, offset = i->offset - r->start, width = i->narrow_address ? UINT32_MAX : UINT64_MAX;
    uint64_t first = (bases[0] + offset) & width, last = r->size - size, strays = 0, gaps = 0;
#pragma omp simd reduction(| : strays, gaps)
    for (uint64_t l = 0; l < LANES; l++) {
        uint64_t at = x->offsets[l] = (bases[l] + offset) & width;
        strays |= ((TRUTH(at > last) | TRUTH(at & (size - 1))) & 1) << l;
        gaps |= at ^ (first + (uint32_t)l * (uint32_t)size);
    }
    x->mask = r->size < size ? 0 : active & ~(uint32_t)strays;
    x->is_dense = x->mask == ALL_LANES && !gaps;
}

/* `size` and `is_store` are constants wherever these are inlined. */
static ALWAYS_INLINE void move_one(uint64_t *value, uint8_t *inverted, unsigned size, bool is_store) {
#define MOVE(type) is_store ? (void)(*(type *)inverted = (type) ~*value) : (void)(*value = (type) ~*(type *)inverted)
    switch (size) {
    case 1: MOVE(uint8_t); break;
    case 2: MOVE(half_word); break;
    case 4: MOVE(word); break;
    default: MOVE(double_word);
    }
}

static ALWAYS_INLINE void move_lanes(uint64_t *values, uint8_t *bytes, uint64_t lane_stride, const warp_access *x,
                                     unsigned size, bool is_store) {
    if (lane_stride || x->mask != ALL_LANES) {
        EACH_LANE (l, x->mask) move_one(&values[l], bytes + x->offsets[l] + l * lane_stride, size, is_store);
    } else if (x->is_dense && x->size == size) {
        bytes += x->offsets[0];
#pragma omp simd
        for (size_t l = 0; l < LANES; l++) move_one(&values[l], bytes + l * size, size, is_store);
    } else {
#pragma GCC unroll 32
        for (size_t l = 0; l < LANES; l++) move_one(&values[l], bytes + x->offsets[l], size, is_store);
    }
}

static ALWAYS_INLINE void move(const warp *w, const instruction *i, const region *r, const warp_access *x,
                               unsigned size) {
    for (int k = 0; k < i->count; k++) {
        uint64_t *values = (uint64_t *)source(w, i->in[k]);
        if (i->action == STORE) {
            move_lanes(values, r->inverted + k * size, r->lane_stride, x, size, true);
            continue;
        }
        move_lanes(values, r->inverted + k * size, r->lane_stride, x, size, false);
        if (is_signed(i->type))
            EACH_LANE (l, x->mask) values[l] = sign_extended(values[l], 8 * size);
    }
}

static uint64_t address_of(const warp *w, const instruction *i, unsigned lane) {
    uint64_t address = source(w, i->address)[lane] + i->offset;
    return i->narrow_address ? (uint32_t)address : address;
}

void access_memory(const warp *w, const instruction *i, uint32_t active) {
    warp_access x;
    x.size = size_of(i);
    x.first_thread = w->first_thread;
    x.kind = i->action == STORE ? WRITE : i->non_coherent ? NON_COHERENT_READ : READ;

    for (; active; active &= ~x.mask) {
        unsigned lane = __builtin_ctz(active);
        uint64_t address = address_of(w, i, lane);
        if (address & (x.size - 1)) bad_access(w, i, lane, address, CUDA_ERROR_MISALIGNED_ADDRESS, "is misaligned", "");

        region r = region_at(w, i, address);
        locate(w, i, &r, active, &x);
        if (!(x.mask >> lane & 1))
            bad_access(w, i, lane, address, CUDA_ERROR_ILLEGAL_ADDRESS, "is outside what it may reach", "");

        const char *other = r.watched && device.finds_races ? note_accesses(r.watched, &x, &lane) : NULL;
        if (other) bad_access(w, i, lane, address_of(w, i, lane), CUDA_ERROR_LAUNCH_FAILED, "races with ", other);

        switch (i->bits) {
        case 8: move(w, i, &r, &x, 1); break;
        case 16: move(w, i, &r, &x, 2); break;
        case 32: move(w, i, &r, &x, 4); break;
        default: move(w, i, &r, &x, 8);
        }
    }
}
