#include "tests/support/harness.h"
#include "frontend/program/driver.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

uint64_t next_random(uint64_t *state) {
    uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

double next_unit(uint64_t *state) { return (double)(next_random(state) >> 11) * 0x1p-53; }

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }
static size_t whole_pages(size_t bytes) { return (size_t)round_up((int64_t)bytes, (int64_t)page_bytes()); }

/* Every other tensor touches the page before it instead of the one after. */
void *add_tensor(tensors *t, const char *name, kn_dtype dtype, kn_shape shape) {
    if (t->count == MOST_TENSORS) abort();
    kn_tensor *added = &t->at[t->count++];
    *added = (kn_tensor){strdup(name), dtype, shape, NULL};
    size_t bytes = tensor_bytes(added), usable = whole_pages(bytes);
    char *first =
        (char *)mmap(NULL, usable + 2 * page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page_bytes();
    if (mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) abort();
    char *data = t->count % 2 ? first + usable - bytes : first;
    added->data = data;
    return data;
}

void free_tensors(tensors *t) {
    while (t->count) {
        const kn_tensor *last = &t->at[--t->count];
        char *first = (char *)last->data - (uintptr_t)last->data % page_bytes();
        munmap(first - page_bytes(), whole_pages(tensor_bytes(last)) + 2 * page_bytes());
        free((void *)last->name);
    }
}

int64_t number_count(const kn_tensor *t) { return kn_shape_size(t->shape) * (dtype_is_complex(t->dtype) ? 2 : 1); }

double get_number(const kn_tensor *t, int64_t index) {
    return scalar_cast(scalar_load(dtype_part(t->dtype), t->data, index), dtype_part(t->dtype), KN_F64).f;
}

void set_number(const kn_tensor *t, int64_t index, double value) {
    scalar_store(dtype_part(t->dtype), (void *)t->data, index,
                 scalar_cast((scalar){.f = value}, KN_F64, dtype_part(t->dtype)));
}

tensors random_inputs(const kn_graph *g, uint64_t seed) {
    tensors inputs = {0};
    EACH (input, g->inputs) {
        add_tensor(&inputs, input->name, input->dtype, kn_shape_of(input));
        for (int64_t i = 0; i < number_count(&inputs.at[input_at]); i++) {
            double unit = next_unit(&seed);
            set_number(&inputs.at[input_at], i,
                       dtype_is_inexact(input->dtype) ? 2 * unit - 1 : floor(unit * (input->dtype == KN_BOOL ? 2 : 3)));
        }
    }
    return inputs;
}

enum { CANARY_BYTES = 128, GARBAGE = 0xf7 };
static atomic_long allocated, released, until_failure = -1;

void fail_allocation_after(long count) { until_failure = count; }
bool an_allocation_failed(void) { return until_failure < 0; }

static void *allocate_guarded(void *context, size_t bytes, size_t alignment) {
    (void)context;
    char *block = NULL;
    if (until_failure-- == 0 || posix_memalign((void **)&block, alignment, bytes + 2 * (size_t)CANARY_BYTES) != 0)
        return NULL;
    memset(block, GARBAGE, bytes + 2 * (size_t)CANARY_BYTES);
    memcpy(block, &bytes, sizeof bytes);
    allocated++;
    return block + CANARY_BYTES;
}

static void release_guarded(void *context, void *memory) {
    (void)context;
    unsigned char *block = (unsigned char *)memory - CANARY_BYTES;
    size_t bytes;
    memcpy(&bytes, block, sizeof bytes);
    for (size_t i = 0; i < CANARY_BYTES; i++)
        if ((i >= sizeof bytes && block[i] != GARBAGE) || block[CANARY_BYTES + bytes + i] != GARBAGE) {
            fprintf(stderr, "memory beside a block of %zu bytes was overwritten\n", bytes);
            abort();
        }
    released++;
    free(block);
}

void use_guarded_allocator(void) {
    kn_set_allocator(&(kn_allocator){allocate_guarded, release_guarded, NULL});
    residences_always_leave = true;
}

long allocations_so_far(void) { return allocated; }
long allocations_alive(void) { return allocated - released; }

kn_device device_under_test(void) {
    const char *name = getenv("KILN_TEST_DEVICE");
    return name && strcmp(name, "cuda") == 0 ? KN_DEVICE_CUDA : KN_DEVICE_CPU;
}

kn_program *compile_as(const kn_graph *g, setting how, kn_error *error) {
    kn_compile_options options = KN_COMPILE_DEFAULTS;
    options.mode = how.mode;
    options.matmul = how.matmul;
    options.cpu = how.cpu;
    options.precision = how.precision;
    if (how.mode != KN_REFERENCE && !how.stays_on_cpu) options.device = device_under_test();
    if (options.device != KN_DEVICE_CPU) options.cpu = NULL;
    driver d;
    if (!driver_init(&d, &options, NULL, error)) return NULL;
    d.target.chaos = how.chaos;
    return program_compile(&d, 1, &(kn_entry){.name = "run", .graph = g}, error);
}

static void copy_set(const kn_weights *set, tensors *results) {
    for (int i = 0; i < kn_weights_count(set); i++) {
        const kn_tensor *t = kn_weights_at(set, i);
        memcpy(add_tensor(results, t->name, t->dtype, t->shape), t->data, tensor_bytes(t));
    }
}

bool run_graph(const kn_graph *g, setting how, const tensors *inputs, int runs, tensors *results, kn_error *error) {
    kn_program *program = compile_as(g, how, error);
    kn_runner_options options = KN_RUNNER_DEFAULTS;
    options.threads = how.threads ? how.threads : 1;
    kn_runner *runner = kn_runner_new_with(program, NULL, &options, error);
    const void *in[MOST_TENSORS];
    void *out[MOST_TENSORS];
    results->count = 0;
    for (int i = 0; inputs && i < inputs->count; i++) in[i] = inputs->at[i].data;
    for (int i = 0; i < kn_program_count(program, 0, KN_OUTPUTS); i++) {
        const kn_tensor *t = kn_program_tensor(program, 0, KN_OUTPUTS, i);
        out[i] = memset(add_tensor(results, t->name, t->dtype, t->shape), GARBAGE, tensor_bytes(t));
    }
    bool ok = runner != NULL;
    for (int run = 0; ok && run < runs; run++) ok = kn_run(runner, in, out, error);
    copy_set(kn_runner_weights(runner), results);
    copy_set(kn_runner_state(runner), results);
    kn_runner_free(runner);
    kn_program_free(program);
    return ok;
}

static bool tensor_agrees(const kn_tensor *want, const kn_tensor *got, double tolerance, kn_error *why) {
    double largest = 0;
    for (int64_t i = 0; i < number_count(want); i++)
        if (isfinite(get_number(want, i))) largest = fmax(largest, fabs(get_number(want, i)));
    for (int64_t i = 0; i < number_count(want); i++) {
        double a = get_number(want, i), b = get_number(got, i);
        bool agrees = dtype_is_inexact(want->dtype)
                          ? a == b || (isnan(a) && isnan(b)) || fabs(a - b) <= tolerance * (1 + largest)
                          : scalar_load(want->dtype, want->data, i).u == scalar_load(want->dtype, got->data, i).u;
        if (!agrees)
            return error_set(why, KN_ERROR_RUN, "\"%s\"[%lld] is %.17g, not %.17g", want->name, (long long)i, b, a);
    }
    return true;
}

static bool alike(const kn_tensor *a, const kn_tensor *b) {
    return a->dtype == b->dtype && dims_equal(a->shape.rank, a->shape.dims, b->shape.rank, b->shape.dims);
}

bool results_agree(const tensors *want, const tensors *got, double tolerance, kn_error *why) {
    if (want->count != got->count) return error_set(why, KN_ERROR_RUN, "%d results, not %d", got->count, want->count);
    for (int i = 0; i < want->count; i++) {
        if (!alike(&want->at[i], &got->at[i]))
            return error_set(why, KN_ERROR_RUN, "\"%s\" has another type or shape", want->at[i].name);
        if (!tensor_agrees(&want->at[i], &got->at[i], tolerance, why)) return false;
    }
    return true;
}

bool same_bits(const tensors *a, const tensors *b) {
    for (int i = 0; i < a->count && a->count == b->count; i++)
        if (!alike(&a->at[i], &b->at[i]) || memcmp(a->at[i].data, b->at[i].data, tensor_bytes(&a->at[i])) != 0)
            return false;
    return a->count == b->count;
}
