/* From plans to a GPU's kernels in the loop IR, and to the steps that launch them. */
#pragma once
#include "passes/lower/lower.h"
#include "runtime/cuda/image.h"

/* The parts of an image, as its entries are added. */
typedef struct gpu_schedule {
    lowering *lowering;
    int compute_type; /* of cuBLAS, for f32 */
    LIST(kn_cuda_step) steps;
    LIST(kn_cuda_route) routes;
    LIST(int64_t) kernels; /* their functions' numbers */
    LIST(struct lir_datum) constants;
    LIST(const char *) externs;
    int64_t constant_bytes, workspace_bytes, slice_count;
    bool calls_cublas;
} gpu_schedule;

/* Adds the steps that run the parts in order, and fills in what the entry says of them. */
lowered_entry schedule_for_gpu(gpu_schedule *g, int part_count, const entry_part *parts, kn_cuda_entry *entry);

/* ---- Kernels. They name no buffer, so identical ones compile once. ---- */

typedef struct guard {
    buffer *holds;
    int failure;
} guard;

typedef struct gpu_launch {
    kernel_list kernels;
    bool heeds_checks;        /* its entry has some, and it must not change a variable after one has failed */
    LIST(guard) guards;       /* that it tests at its end; it has to be a single block then */
    buffer *status, *scratch; /* stand for those two, which are in no plan */
    /* Results: */
    buffer_list parameters;
    int64_t blocks, shared_bytes, scratch_bytes;
} gpu_launch;

/* Returns the function's number. A kernel may also be a guard, a PACK or an UNPACK, or only fill cuBLAS's border. */
int lower_gpu_launch(lir_module *m, gpu_launch *l);
