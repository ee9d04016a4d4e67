/* Running a graph in a given way, on buffers with guards around them, and comparing what comes out. */
#pragma once
#include "kiln/kiln.h"

/* A way to compile and run. */
typedef struct setting {
    kn_mode mode;
    kn_matmul_choice matmul;
    const char *cpu;
    int threads; /* 0 stands for 1 */
    kn_precision precision;
    uint64_t chaos; /* if not 0, seeds tiny tiles and forced merges */
    bool stays_on_cpu;
} setting;

#define REFERENCE ((setting){.mode = KN_REFERENCE})
#define EAGER ((setting){.mode = KN_EAGER})
#define FUSED ((setting){.mode = KN_FUSED})

enum { MOST_TENSORS = 96 };

/* Owned tensors, each flush against an inaccessible page. */
typedef struct tensors {
    int count;
    kn_tensor at[MOST_TENSORS];
} tensors;

uint64_t next_random(uint64_t *state);
/* Uniform in [0, 1). */
double next_unit(uint64_t *state);

/* Adds a zeroed tensor and returns its data. */
void *add_tensor(tensors *t, const char *name, kn_dtype dtype, kn_shape shape);
void free_tensors(tensors *t);
/* Complex elements count as two. */
int64_t number_count(const kn_tensor *t);
double get_number(const kn_tensor *t, int64_t index);
void set_number(const kn_tensor *t, int64_t index, double value);
/* For each input of the graph: floats in (-1, 1), bools, and integers 0 to 2. */
tensors random_inputs(const kn_graph *g, uint64_t seed);

/* From now on Kiln's allocations start as garbage and have canaries, which are checked when they are freed. A
 * weight that a packed copy stands in for is overwritten. */
void use_guarded_allocator(void);
/* Makes one of those allocations fail, after so many more (never, if negative); and tells whether it has. */
void fail_allocation_after(long count);
bool an_allocation_failed(void);
long allocations_so_far(void);
long allocations_alive(void);

/* The GPU if KILN_TEST_DEVICE is "cuda". The two functions below compile for it, in every mode but the reference. */
kn_device device_under_test(void);
kn_program *compile_as(const kn_graph *g, setting how, kn_error *error);
/* Runs the graph `runs` times. The results are the last run's outputs, then the parameters and the states. */
bool run_graph(const kn_graph *g, setting how, const tensors *inputs, int runs, tensors *results, kn_error *error);

/* Whether each element of `got` is within tolerance * (1 + the largest finite one in its tensor) of `want`, with
 * integers, infinities and NaN exact. If not, `why` describes the first that differs. */
bool results_agree(const tensors *want, const tensors *got, double tolerance, kn_error *why);
bool same_bits(const tensors *a, const tensors *b);
