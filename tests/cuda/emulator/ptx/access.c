/* Loads and stores, and their checks. The lanes whose addresses lie in one region are handled together. */
#include "ptx/computations.h"
#include "ptx/machine.h"
#include "ptx/races.h"

#include <inttypes.h>
#include <stdio.h>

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

static region region_at(const warp *w, const instruction *i, uint64_t address) {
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

/* The lanes whose access is aligned and wholly in the region. */
static uint32_t lanes_within(const region *r, const uint64_t *addresses, uint64_t size) {
    if (r->size < size) return 0;
    uint64_t mask = 0, start = r->start, last = r->size - size;
#pragma omp simd reduction(| : mask)
    for (uint64_t l = 0; l < LANES; l++)
        mask |= (uint64_t)((addresses[l] - start <= last) & ((addresses[l] & (size - 1)) == 0)) << l;
    return (uint32_t)mask;
}

static void check_races(const warp *w, const instruction *i, const region *r, const uint64_t *addresses,
                        uint32_t mask) {
    access_kind kind = i->action == STORE ? WRITE : i->non_coherent ? NON_COHERENT_READ : READ;
    EACH_LANE (l, mask) {
        const char *other = note_access(r->watched, addresses[l] - r->start, size_of(i), kind, w->first_thread + l);
        if (other) bad_access(w, i, l, addresses[l], CUDA_ERROR_LAUNCH_FAILED, "races with ", other);
    }
}

/* `size` is a constant wherever this is inlined. */
static inline __attribute__((always_inline)) void move(const warp *w, const instruction *i, const region *r,
                                                       const uint64_t *addresses, uint32_t mask, unsigned size) {
    uint64_t start = r->start, stride = r->lane_stride;
    bool extends_sign = is_signed(i->type);
    for (int k = 0; k < i->count; k++) {
        uint8_t *bytes = r->inverted + k * size;
        if (i->action == STORE) {
            const uint64_t *values = source(w, i->in[k]);
            EACH_LANE (l, mask) memcpy(bytes + (addresses[l] - start) + l * stride, &(uint64_t){~values[l]}, size);
            continue;
        }

        uint64_t *values = w->registers[i->in[k]];
        EACH_LANE (l, mask) {
            uint64_t x = 0;
            memcpy(&x, bytes + (addresses[l] - start) + l * stride, size);
            values[l] = extends_sign ? (uint64_t)sign_extended(~x, 8 * size) : zero_extended(~x, 8 * size);
        }
    }
}

void access_memory(const warp *w, const instruction *i, uint32_t active) {
    lanes addresses;
    const uint64_t *bases = source(w, i->address);
    uint64_t offset = i->offset, width = i->narrow_address ? UINT32_MAX : UINT64_MAX;
#pragma omp simd
    for (int l = 0; l < LANES; l++) addresses[l] = (bases[l] + offset) & width;

    while (active) {
        unsigned first = __builtin_ctz(active);
        uint64_t address = addresses[first];
        region r = region_at(w, i, address);
        uint32_t mask = active & lanes_within(&r, addresses, size_of(i));
        if (address & (size_of(i) - 1))
            bad_access(w, i, first, address, CUDA_ERROR_MISALIGNED_ADDRESS, "is misaligned", "");
        if (!(mask >> first & 1))
            bad_access(w, i, first, address, CUDA_ERROR_ILLEGAL_ADDRESS, "is outside what it may reach", "");

        if (r.watched && device.finds_races) check_races(w, i, &r, addresses, mask);
        switch (i->bits) {
        case 8: move(w, i, &r, addresses, mask, 1); break;
        case 16: move(w, i, &r, addresses, mask, 2); break;
        case 32: move(w, i, &r, addresses, mask, 4); break;
        default: move(w, i, &r, addresses, mask, 8);
        }
        active &= ~mask;
    }
}
