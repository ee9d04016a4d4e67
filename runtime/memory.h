/* The allocator, arenas, and lists that grow inside an arena. */
#pragma once
#include "runtime/error.h"

#define BUFFER_ALIGNMENT 64
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t gcd64(int64_t a, int64_t b) { return b ? gcd64(b, a % b) : a; }
static inline int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/* Aligned to BUFFER_ALIGNMENT; freed with kn_free. NULL only on failure, even for 0 bytes. */
void *memory_alloc(size_t bytes);
void *memory_zeroed(size_t bytes);
enum { WORTH_ASKING_BYTES = 16 << 20 };
/* process_has_room, for what memory_alloc will be asked. A user's allocator answers for itself. */
bool memory_has_room(int64_t bytes, const char *what, kn_error *error);

/* Not if the memory is from a user's allocator, which may have mapped or locked it. */
bool memory_can_return_pages(void);
/* Gives the system the whole pages in this part of an allocation. They lose their contents, but can still be used. */
void memory_return_pages(void *memory, size_t bytes);

/* A hint that all of this part is about to be written. It saves a fault for each page. */
void memory_make_resident(void *memory, size_t bytes);

/* Of an input, output, variable or intermediate that is stored. Sums over a graph's tensors then cannot overflow. */
#define LARGEST_TENSOR_BYTES (INT64_C(1) << 40)

#define HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);
/* Slower, but any change of the bytes changes every bit with even odds, so equal digests can stand for equal bytes. */
uint64_t fingerprint(uint64_t digest, const void *data, size_t bytes);

/* A pass frees nothing, so this also bounds the time that a small file can make it take. */
#define LARGEST_WORKING_BYTES ((size_t)1 << 31)

typedef struct arena {
    struct arena_block *blocks;
    trap *trap;   /* if set, a failed allocation leaves through it instead of returning NULL */
    bool bounded; /* by LARGEST_WORKING_BYTES: it holds a pass's notes, and no weights */
    size_t bytes;
} arena;

/* For tests: each request to an arena is an allocation of its own, so that it can be failed and has guards. */
extern bool arenas_allocate_singly;

void *arena_alloc(arena *a, size_t bytes); /* zeroed */
void *arena_copy(arena *a, const void *data, size_t bytes);
char *arena_string(arena *a, const char *string);
void arena_reset(arena *a); /* forgets everything but keeps a block for reuse */
void arena_free(arena *a);

#define ARENA_NEW(a, type, count) ((type *)arena_alloc(a, sizeof(type) * (size_t)(count)))

#define LIST(type)                                                                                                     \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }

bool list_grow(arena *a, void *items_field, int *capacity, size_t item_bytes);

/* False if memory ran out. `value` must not itself push to the list. */
#define LIST_PUSH(a, list, value)                                                                                      \
    list_pushed(((list).count < (list).capacity ||                                                                     \
                 list_grow(a, (void *)&(list).items, &(list).capacity, sizeof(__typeof__(*(list).items)))) &&          \
                ((list).items[(list).count] = (value), ++(list).count))
static inline bool list_pushed(bool pushed) { return pushed; }

/* Loops over a list by value; the body may push to it. */
#define EACH(item, list)                                                                                               \
    for (int item##_at = 0, item##_go = 1; item##_go && item##_at < (list).count; item##_at++)                         \
        for (__typeof__ (*(list).items)(item) = (item##_go = 0, (list).items[item##_at]); !item##_go; item##_go = 1)
