/* The address space. Each device allocation has a range of the host's addresses that the host cannot touch, with a
 * gap on either side. A freed range stays reserved for a while, so that a stale pointer finds nothing. */
#include "ptx/races.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* An allocation is aligned to 256 bytes, as promised, and no better. */
enum { GAP = (1 << 20) + 256, QUARANTINED = 256 };

typedef struct {
    uint64_t address, size;
} range;

static LIST(allocation *) by_address;
static LIST(uint64_t) live_serials; /* rising */
static uint64_t last_serial;
static range freed[QUARANTINED];
static size_t freed_count;

static void *pointer_to(uint64_t address) { return (void *)(uintptr_t)address; } // NOLINT(performance-no-int-to-ptr)
static bool is_near(range r, uint64_t address) { return r.address && address - (r.address - GAP) < r.size + 2 * GAP; }

/* How many allocations start at or below the address. */
static size_t rank(uint64_t address) {
    size_t low = 0, high = by_address.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (by_address.at[middle]->address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

allocation *nth_allocation(size_t n) { return n < by_address.count ? by_address.at[n] : NULL; }

allocation *allocation_at(uint64_t address) {
    allocation *a = nth_allocation(rank(address) - 1);
    return holds(a, address, 1) ? a : NULL;
}

static int compare_serials(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static uint64_t *find_serial(uint64_t serial) {
    return bsearch(&serial, live_serials.at, live_serials.count, sizeof serial, compare_serials);
}

bool allocation_is_live(uint64_t serial) { return find_serial(serial); }

static bool reserve(allocation *a) {
    if (a->kind == PINNED_MEMORY) {
        void *bytes = malloc(a->size);
        a->address = (uintptr_t)(bytes ? memset(bytes, 0xff, a->size) : NULL);
        return bytes;
    }

    if (device.memory_used > device.memory_size || a->size > device.memory_size - device.memory_used) return false;
    a->inverted = calloc(1, a->size);
    void *start = a->inverted ? mmap(NULL, a->size + 2 * GAP, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    if (!start || start == MAP_FAILED) return false;

    a->address = (uintptr_t)start + GAP;
    device.memory_used += a->size;
    return true;
}

allocation *allocate(memory_kind kind, size_t size) {
    allocation *a = zeroed(sizeof *a);
    *a = (allocation){.kind = kind, .size = size, .serial = ++last_serial};
    if (!reserve(a)) {
        free(a->inverted);
        free(a);
        return NULL;
    }

    size_t place = rank(a->address);
    (void)APPEND(by_address);
    memmove(&by_address.at[place + 1], &by_address.at[place], (by_address.count - 1 - place) * sizeof a);
    *APPEND(live_serials) = a->serial;
    return by_address.at[place] = a;
}

void deallocate(allocation *a) {
    size_t place = rank(a->address) - 1, serial_place = find_serial(a->serial) - live_serials.at;
    REMOVE(by_address, place);
    REMOVE(live_serials, serial_place);

    if (a->kind == PINNED_MEMORY) {
        free(pointer_to(a->address));
    } else {
        range *oldest = &freed[freed_count++ % QUARANTINED];
        if (oldest->address) munmap(pointer_to(oldest->address - GAP), oldest->size + 2 * GAP);
        *oldest = (range){a->address, a->size};
        device.memory_used -= a->size;
    }
    free_shadow(a);
    free(a->inverted);
    free(a);
}

void deallocate_all(void) {
    while (by_address.count) deallocate(by_address.at[by_address.count - 1]);
}

/* The device allocation, live or lately freed, whose range or gaps hold the address; or zeros. */
static range range_near(uint64_t address) {
    for (size_t side = 0; side < 2; side++) {
        const allocation *a = nth_allocation(rank(address) - side);
        if (a && a->inverted && is_near((range){a->address, a->size}, address)) return (range){a->address, a->size};
    }
    for (size_t i = 0; i < QUARANTINED; i++)
        if (is_near(freed[i], address)) return freed[i];
    return (range){0};
}

bool is_device_address(uint64_t address) { return range_near(address).address; }

const char *describe_address(uint64_t address) {
    static char text[160];
    range r = range_near(address);
    if (r.address)
        snprintf(text, sizeof text, "%#" PRIx64 " (offset %" PRId64 " of %s allocation of %" PRIu64 " bytes)", address,
                 (int64_t)(address - r.address), allocation_at(r.address) ? "an" : "a freed", r.size);
    else
        snprintf(text, sizeof text, "%#" PRIx64 " (%s)", address,
                 allocation_at(address) ? "pinned host memory" : "host memory, or none at all");
    return text;
}

void copy_inverted(void *to, const void *from, size_t size) {
#pragma omp simd
    for (size_t i = 0; i < size; i++) ((uint8_t *)to)[i] = ~((const uint8_t *)from)[i];
}
