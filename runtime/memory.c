#include "runtime/memory.h"
#include "runtime/host/room.h"
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static kn_allocator custom;

void kn_set_allocator(const kn_allocator *allocator) { custom = allocator ? *allocator : (kn_allocator){0}; }

/* In a container malloc never fails: the kernel kills the process when it touches a page too many. So this asks again
 * whenever a small share of the room has been given out, and touches a large block for the next answer to count it. */
static void *allocate_within_container(size_t bytes) {
    enum { FIRST_ALLOWANCE = 1 << 20, NEGLIGIBLE_SHARE = 64, PAGE_BYTES = 4096 };
    static _Atomic int64_t allowance = FIRST_ALLOWANCE;
    int64_t room = INT64_MAX;
    if (atomic_fetch_sub_explicit(&allowance, (int64_t)bytes, memory_order_relaxed) < (int64_t)bytes) {
        room = container_room();
        int64_t left = room - (int64_t)bytes;
        atomic_store_explicit(&allowance, max64(left, 0) / NEGLIGIBLE_SHARE, memory_order_relaxed);
        if (left < 0) return NULL;
    }

    void *memory = NULL;
    if (posix_memalign(&memory, BUFFER_ALIGNMENT, bytes) != 0) return NULL;
    if ((int64_t)bytes > room / NEGLIGIBLE_SHARE)
        for (size_t at = 0; at < bytes; at += PAGE_BYTES) ((volatile char *)memory)[at] = 0;
    return memory;
}

void *memory_alloc(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return NULL;
    if (bytes == 0) bytes = 1;
    return custom.allocate ? custom.allocate(custom.context, bytes, BUFFER_ALIGNMENT)
                           : allocate_within_container(bytes);
}

void *memory_zeroed(size_t bytes) {
    void *memory = memory_alloc(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

bool memory_has_room(int64_t bytes, const char *what, kn_error *error) {
    return custom.allocate || process_has_room(bytes, what, error);
}

bool memory_can_return_pages(void) { return !custom.allocate; }

void memory_return_pages(void *memory, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), before = -(uintptr_t)memory % page;
    if (bytes >= before + page) madvise((char *)memory + before, (bytes - before) / page * page, MADV_DONTNEED);
}

void memory_make_resident(void *memory, size_t bytes) {
    enum { FEWEST_BYTES = 64 << 10, POPULATE_WRITE = 23 /* older systems lack the name, and refuse the number */ };
    if (bytes < FEWEST_BYTES) return;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), before = (uintptr_t)memory % page;
    madvise((char *)memory - before, before + bytes, POPULATE_WRITE);
}

void *kn_allocate(size_t bytes, const char *what, kn_error *error) {
    int64_t asked = bytes > INT64_MAX / 2 ? INT64_MAX / 2 : (int64_t)bytes;
    if (asked > WORTH_ASKING_BYTES && !memory_has_room(asked, what ? what : "one allocation", error)) return NULL;
    void *memory = memory_zeroed(bytes);
    if (!memory) error_no_memory(error);
    return memory;
}

void kn_free(void *memory) {
    if (!memory) return;
    if (custom.release) custom.release(custom.context, memory);
    if (!custom.allocate) free(memory);
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes) {
    const unsigned char *at = data;
    for (size_t done = 0; done < bytes; done += 8) {
        uint64_t word = 0;
        memcpy(&word, at + done, bytes - done < 8 ? bytes - done : 8);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 29;
    }
    return hash;
}

static uint64_t avalanche(uint64_t x) {
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

uint64_t fingerprint(uint64_t digest, const void *data, size_t bytes) {
    digest = avalanche(digest + HASH_START + bytes);
    for (size_t done = 0; done < bytes; done += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + done, bytes - done < 8 ? bytes - done : 8);
        digest = avalanche(digest ^ word);
    }
    return digest;
}

bool arenas_allocate_singly;

enum { FIRST_BLOCK_BYTES = 16 << 10, LARGEST_BLOCK_BYTES = 1 << 20 };

typedef struct arena_block {
    struct arena_block *next;
    size_t used, capacity;
    _Alignas(16) char data[];
} arena_block;

static void *exhausted(arena *a) {
    if (a->trap) trap_no_memory(a->trap);
    return NULL;
}

static arena_block *add_block(arena *a, size_t bytes) {
    size_t usual = a->blocks ? (size_t)min64(2 * (int64_t)a->blocks->capacity, LARGEST_BLOCK_BYTES) : FIRST_BLOCK_BYTES;
    size_t capacity = bytes > usual || arenas_allocate_singly ? bytes : usual;
    if (a->bounded && a->trap && a->bytes + capacity > LARGEST_WORKING_BYTES)
        trap_raise(a->trap, KN_ERROR_MEMORY, "the model takes more than %zu GiB of working memory",
                   LARGEST_WORKING_BYTES >> 30);
    if (a->trap && bytes > WORTH_ASKING_BYTES && !memory_has_room((int64_t)bytes, "one allocation", a->trap->error))
        longjmp(a->trap->jump, 1);
    arena_block *block = memory_alloc(sizeof *block + capacity);
    if (!block) return NULL;
    a->bytes += capacity;
    /* An oversized block goes second, so that the rest of the current one is still used. */
    arena_block **link = bytes > usual && a->blocks ? &a->blocks->next : &a->blocks;
    *block = (arena_block){.next = *link, .capacity = capacity};
    return *link = block;
}

void *arena_alloc(arena *a, size_t bytes) {
    if (bytes > SIZE_MAX / 4) return exhausted(a);
    if (!arenas_allocate_singly) bytes = (bytes + 15) & ~(size_t)15;
    arena_block *block = a->blocks;
    if (!block || block->capacity - block->used < bytes || arenas_allocate_singly) block = add_block(a, bytes);
    if (!block) return exhausted(a);
    block->used += bytes;
    return memset(block->data + block->used - bytes, 0, bytes);
}

void *arena_copy(arena *a, const void *data, size_t bytes) {
    void *copy = arena_alloc(a, bytes);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_string(arena *a, const char *string) { return arena_copy(a, string, strlen(string) + 1); }

static void free_blocks(arena_block *block) {
    while (block) {
        arena_block *next = block->next;
        kn_free(block);
        block = next;
    }
}

void arena_reset(arena *a) {
    if (!a->blocks) return;
    free_blocks(a->blocks->next);
    a->blocks->next = NULL;
    a->blocks->used = 0;
    a->bytes = a->blocks->capacity;
}

void arena_free(arena *a) {
    free_blocks(a->blocks);
    a->blocks = NULL;
    a->bytes = 0;
}

bool list_grow(arena *a, void *items_field, int *capacity, size_t item_bytes) {
    if (*capacity > INT_MAX / 2) return exhausted(a) != NULL;
    int larger = *capacity ? 2 * *capacity : 4;
    void *old, *items = arena_alloc(a, (size_t)larger * item_bytes);
    if (!items) return false;
    memcpy((void *)&old, items_field, sizeof old);
    if (*capacity) memcpy(items, old, (size_t)*capacity * item_bytes);
    memcpy(items_field, (void *)&items, sizeof items);
    *capacity = larger;
    return true;
}
