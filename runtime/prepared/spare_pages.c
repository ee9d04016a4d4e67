#include "runtime/prepared/spare_pages.h"
#include "runtime/host/room.h"
#include "runtime/memory.h"
#include <sys/mman.h>
#include <unistd.h>

enum {
    FEWEST_BYTES_WORTH_MOVING = 128 << 10, /* each move leaves another mapping, of which a process has only so many */
    LEAVE_MAPPED = 4                       /* MREMAP_DONTUNMAP; older systems lack the name, and refuse the number */
};

static struct page_run whole_pages(void *memory, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), before = -(uintptr_t)memory % page;
    return (struct page_run){(char *)memory + before, bytes < before ? 0 : (bytes - before) / page * page};
}

void spare_pages_take(spare_pages *spare, void *memory, size_t bytes) {
    struct page_run run = whole_pages(memory, bytes);
    bool is_wanted =
        run.bytes >= FEWEST_BYTES_WORTH_MOVING && spare->count < MOST_SPARE_RUNS && !mappings_are_limited();
    void *moved = is_wanted ? mremap(run.start, run.bytes, run.bytes, MREMAP_MAYMOVE | LEAVE_MAPPED, NULL) : MAP_FAILED;

    if (moved == MAP_FAILED)
        memory_return_pages(memory, bytes);
    else
        spare->runs[spare->count++] = (struct page_run){moved, run.bytes};
}

/* The system may refuse, which does no harm unless it has unmapped the destination by then. */
static bool move_pages(char *to, char *from, size_t bytes) {
    if (mremap(from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED) return true;

    munmap(from, bytes);
    bool is_mapped = msync(to, bytes, MS_ASYNC) == 0;
    return is_mapped || mmap(to, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == to;
}

static void drop_last_run(spare_pages *spare) {
    struct page_run last = spare->runs[--spare->count];
    if (last.bytes) munmap(last.start, last.bytes);
}

bool spare_pages_give(spare_pages *spare, void *memory, size_t bytes) {
    struct page_run bare = whole_pages(memory, bytes);
    while (spare->count && bare.bytes >= FEWEST_BYTES_WORTH_MOVING && memory_can_return_pages()) {
        struct page_run *last = &spare->runs[spare->count - 1];
        size_t moved = last->bytes < bare.bytes ? last->bytes : bare.bytes;
        last->bytes -= moved;
        bare.bytes -= moved;
        if (!move_pages(bare.start + bare.bytes, last->start + last->bytes, moved)) return false;
        if (last->bytes < FEWEST_BYTES_WORTH_MOVING) drop_last_run(spare);
    }
    return true;
}

void spare_pages_free(spare_pages *spare) {
    while (spare->count) drop_last_run(spare);
}
