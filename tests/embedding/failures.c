#include "tests/embedding/failures.h"
#include "runtime/memory.h"
#include "tests/files/scratch.h"
#include <execinfo.h>
#include <limits.h>

enum { MOST_CALLERS = 32, MOST_OWN_FRAMES = 4, PLACE_SLOTS = 1 << 20, MOST_TURNS = 1 << 18, GARBAGE = 0xf7 };

static int frame_count;
static bool also_for_good, recording;
static atomic_long requests, alive;
static long first_failing = LONG_MAX, last_failing;

static pthread_mutex_t recorder = PTHREAD_MUTEX_INITIALIZER;
static uint64_t places[PLACE_SLOTS]; /* hashes of the call stacks so far */
static long turns[MOST_TURNS];       /* the requests of this scenario that came from new places */
static int turn_count, place_count;

/* Callers are counted from the one that asked the allocator, since inlining and sanitizers change what lies above it.
 */
static void record(long request, const void *asker) {
    void *frames[MOST_OWN_FRAMES + MOST_CALLERS];
    int found = backtrace(frames, MOST_OWN_FRAMES + frame_count), own = 0;
    while (own < found && frames[own] != asker) own++;
    if (own == found) abort();
    uint64_t place =
        hash_bytes(HASH_START, (void *)(frames + own), (size_t)min64(found - own, 1 + frame_count) * sizeof *frames) |
        1;
    pthread_mutex_lock(&recorder);
    size_t slot = (place >> 1) % PLACE_SLOTS;
    while (places[slot] && places[slot] != place) slot = (slot + 1) % PLACE_SLOTS;
    if (!places[slot]) {
        if (turn_count == MOST_TURNS || ++place_count == PLACE_SLOTS) abort();
        places[slot] = place;
        turns[turn_count++] = request;
    }
    pthread_mutex_unlock(&recorder);
}

static void *allocate(void *context, size_t bytes, size_t alignment) {
    (void)context;
    long request = requests++;
    if (recording) record(request, __builtin_return_address(0));
    if (request >= first_failing && request <= last_failing) return NULL;
    /* posix_memalign would take most of the test's time. */
    char *block = malloc(bytes + alignment), *memory = block + alignment - (uintptr_t)block % alignment;
    memcpy(memory - sizeof block, (void *)&block, sizeof block);
    alive++;
    return memset(memory, GARBAGE, bytes);
}

static void release(void *context, void *memory) {
    (void)context;
    alive--;
    free(((void **)memory)[-1]);
}

void prepare_failures(int callers, bool for_good) {
    frame_count = (int)min64(callers, MOST_CALLERS);
    also_for_good = for_good;
    arenas_allocate_singly = true;
    kn_set_allocator(&(kn_allocator){allocate, release, NULL});
}

static void try_failing(const char *name, scenario run, const void *context, uint64_t usual, long first, long last) {
    uint64_t digest = 0;
    kn_error error = {0};
    long before = alive;
    requests = 0;
    first_failing = first;
    last_failing = last;
    bool ok = run(context, &digest, &error);
    first_failing = LONG_MAX;
    if (ok && digest != usual) fail_msg("%s: failing allocation %ld changed the result", name, first);
    if (!ok && (error.status != KN_ERROR_MEMORY || !strstr(error.message, "out of memory")))
        fail_msg("%s: failing allocation %ld gave status %d: %s", name, first, error.status, error.message);
    if (alive != before) fail_msg("%s: failing allocation %ld leaked %ld others", name, first, alive - before);
}

int expect_failures_survived(const char *name, scenario run, const void *context) {
    uint64_t usual = 0;
    int descriptors = files_in("/proc/self/fd");
    requests = turn_count = 0;
    recording = true;
    bool ok = run(context, &usual, &why);
    recording = false;
    if (!ok) fail_msg("%s: %s", name, why.message);
    int files = files_in(".");
    for (int i = 0; i < turn_count; i++) {
        try_failing(name, run, context, usual, turns[i], turns[i]);
        if (also_for_good) try_failing(name, run, context, usual, turns[i], LONG_MAX);
    }
    assert_int_equal(files_in("/proc/self/fd"), descriptors);
    assert_int_equal(files_in("."), files);
    return turn_count;
}
