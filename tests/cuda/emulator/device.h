/* What the driver, the PTX interpreter and cuBLAS share: the device's state, its memory, and work for its streams.
 * One lock guards it all. */
#ifndef EMULATOR_DEVICE_H
#define EMULATOR_DEVICE_H

#include "api.h"
#include "control.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LIST(type)                                                                                                     \
    struct {                                                                                                           \
        type *at;                                                                                                      \
        size_t count, capacity;                                                                                        \
    }
/* Adds an item of zeros, and gives its address. */
#define APPEND(list)                                                                                                   \
    ((list).at = grow((list).at, (list).count, &(list).capacity, sizeof *(list).at), &(list).at[(list).count++])
#define REMOVE(list, index)                                                                                            \
    memmove(&(list).at[index], &(list).at[(index) + 1], (--(list).count - (index)) * sizeof *(list).at)

typedef struct {
    bool initialized, no_gpu, finds_races, fault_next_kernel;
    int capability, driver_version; /* as in sm_90, and 13000 */
    size_t memory_size, memory_used;
    int context_users;
    CUresult sticky_error;
    int64_t calls_until_failure;
    bool failure_is_interruption;
    emulator_live live;
    emulator_counters counters;
} device_state;

enum { MAX_THREADS = 1024, MAX_SHARED_BYTES = 48 << 10, MAX_PARAMETER_BYTES = 4096 };
enum { FIRST_WITH_CONDITIONS = 12030 }; /* a version of the driver */

typedef enum { DEVICE_MEMORY, PINNED_MEMORY, MODULE_VARIABLE, MODULE_CONSTANT } memory_kind;

/* The device's bytes are kept inverted, so that pages which were never touched cost nothing and read as NaN. */
typedef struct {
    memory_kind kind;
    uint64_t address, size, serial;
    uint8_t *inverted; /* NULL for pinned memory */
    struct shadow_page **shadow;
} allocation;

typedef enum { MODULE, FUNCTION, STREAM, EVENT, GRAPH, BODY, CONDITION, EXECUTABLE_GRAPH, CUBLAS_HANDLE } object_kind;

/* Something for a stream to do. It is the head of one block of the heap, which a graph shares by counting users. */
typedef struct work {
    CUresult (*run)(const struct work *);
    void (*end)(struct work *); /* releases what else it holds, or is NULL */
    int users;
    bool allocates;         /* in a graph, it comes with nodes that allocate and free */
    const void *module;     /* the handle of the module that it needs, or NULL */
    LIST(uint64_t) serials; /* the allocations that it names */
} work;

/* What a call needs, and whether it may be made to fail. A call that releases works in spite of a sticky error. */
enum { NEEDS_NOTHING = 0, NEEDS_INIT = 1, NEEDS_CONTEXT = 3, RELEASES = 4 };

/* Opens a driver function: holds the lock until it returns, and returns at once if the call cannot go ahead. */
#define ENTER(needs)                                                                                                   \
    __attribute__((cleanup(leave_call))) CUresult entered = enter_call(__func__, needs);                               \
    if (entered) return entered
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult tried = (call);                                                                                       \
        if (tried) return tried;                                                                                       \
    } while (0)

/* The emulated cuBLAS reaches these in the emulated driver, under names that no program has. */
#define SHARED(name) __asm__("emulator_internal_" #name) __attribute__((visibility("default")))

extern device_state device SHARED(device);

CUresult enter_call(const char *name, int needs) SHARED(enter_call);
void leave_call(const CUresult *entered) SHARED(leave_call);
/* Prints a message under the current call's name, and returns `result`. */
CUresult complain(CUresult result, const char *format, ...) SHARED(complain) __attribute__((format(printf, 2, 3)));
bool context_is_current(void);

/* These end the process when the host has no memory. */
void *zeroed(size_t size) SHARED(zeroed);
void *grow(void *items, size_t count, size_t *capacity, size_t item_size);

/* Handles are never used twice, so a stale one is always noticed. `destroy` frees the object. */
void *add_object(object_kind kind, void *object, void (*destroy)(void *)) SHARED(add_object);
void *find_object(object_kind kind, const void *handle) SHARED(find_object);
CUresult remove_object(object_kind kind, const void *handle) SHARED(remove_object);
CUresult bad_handle(object_kind kind, const void *handle) SHARED(bad_handle);
void remove_object_if_live(object_kind kind, const void *handle);
void remove_all_objects(void);

allocation *allocate(memory_kind kind, size_t size);
void deallocate(allocation *a);
void deallocate_all(void);
allocation *allocation_at(uint64_t address) SHARED(allocation_at);
allocation *nth_allocation(size_t n);
bool allocation_is_live(uint64_t serial);
bool is_device_address(uint64_t address) SHARED(is_device_address);
/* Says where an address lies, for a message. The text lasts until the next call. */
const char *describe_address(uint64_t address) SHARED(describe_address);
void copy_inverted(void *to, const void *from, size_t size);

static inline bool holds(const allocation *a, uint64_t address, uint64_t size) {
    return a && size <= a->size && address - a->address <= a->size - size;
}

void *new_work(size_t size, CUresult (*run)(const work *)) SHARED(new_work);
/* Notes that the work needs the allocation at `address`, if there is one. */
void work_names(work *w, uint64_t address) SHARED(work_names);
/* Queues or captures the work, and takes it over even on failure. */
CUresult submit(CUstream stream, work *w) SHARED(submit);
CUresult check_stream(CUstream stream) SHARED(check_stream);
bool is_capturing(CUstream stream) SHARED(is_capturing);
/* Fails, and spoils the capture, if one forbids calls that allocate, free or wait. */
CUresult check_no_capture_forbids(void) SHARED(check_no_capture_forbids);
void finish_all_work(void) SHARED(finish_all_work);
/* Returns whether there was one. */
bool invalidate_all_captures(void);

/* cudaGraphSetConditional. `launch` is new for each run of a kernel. Returns what is wrong with the call, or NULL. */
const char *set_condition(uint64_t handle, uint32_t value, uint64_t launch, uint64_t thread);

#endif
