/* All that the passes know about the machine. Nothing here depends on timing or on the number of threads, so neither
 * do a program's results. */
#pragma once
#include "runtime/dtype.h"

/* The instruction set, and nothing else. */
typedef enum architecture { ARCH_X86_64, ARCH_AARCH64, ARCH_WASM32, ARCH_ARM, ARCH_RISCV, ARCH_NVPTX } architecture;
typedef enum operating_system { OS_NONE, OS_LINUX, OS_ANDROID, OS_WINDOWS, OS_APPLE } operating_system;

/* Instructions that multiply the narrow elements of a word with those of another, and add all to a wider sum. */
typedef enum dot_kind {
    DOT_MIXED_BYTES = 1,
    DOT_SIGNED_BYTES = 2,
    DOT_SHORTS = 4,
    DOT_BF16 = 8,
    DOT_WHOLE_VECTORS = 16 /* the word is a whole vector of signed bytes, and the sum a scalar */
} dot_kind;
enum { DOT_WORD_BYTES = 4 };

/* It holds no pointer, since its bytes are part of the cache's key. */
typedef struct target {
    architecture architecture;
    operating_system system;
    bool gpu;                                 /* kernels are blocks of threads; passes/gpu/ plans and lowers them */
    bool is_microcontroller;                  /* memory is scarcer than time */
    char triple[64], cpu[64], features[4096]; /* as LLVM names them */
    char cpu_name[64];                        /* as the user did */
    int pointer_bytes;
    int vector_bytes; /* 0 without SIMD */
    int vector_registers;
    int integer_registers; /* of a microcontroller, whose integer products sum in them */
    bool has_f32, has_f64; /* else the compiler's support library computes them */
    bool has_fma, has_rounding, has_f16_conversion;
    unsigned dots;          /* the dot_kinds that LIR_DOT has, in vectors of 16 bytes and up if there are any */
    bool prefetches;        /* it has caches, and instructions to fill them */
    bool streams_by_itself; /* where a loop only waits for memory, those instructions slow it down */
    bool has_avx512;        /* and with it, masks that cost next to nothing */
    int64_t l1_bytes, l2_bytes, l3_bytes; /* a core's share, typical of CPUs with this vector width */
    uint32_t flushing_bits;               /* of the float mode, which flush denormals; 0 if the CPU cannot */
    bool flush_denormals;                 /* each task sets the CPU to do so, and puts its mode back afterwards */
    /* For tests. If not 0, it seeds tiles and blocks of a few elements, and kernels merge whatever that costs. */
    uint64_t chaos;
} target;

static inline kn_dtype target_index_type(const target *t) { return t->pointer_bytes == 8 ? KN_I64 : KN_I32; }
static inline int target_lanes(const target *t, size_t element_bytes) {
    return (size_t)t->vector_bytes > element_bytes ? (int)((size_t)t->vector_bytes / element_bytes) : 1;
}
static inline bool target_has_float(const target *t, kn_dtype dtype) {
    return dtype == KN_F64 ? t->has_f64 : t->has_f32;
}

/* Tuning. Times are in cycles, fitted to the rows of `./dev bench --peers` that are not held out, on two cores of
 * Xeons and EPYCs with AVX-512. */
#define L1_CYCLES_PER_BYTE 0.005
#define L2_CYCLES_PER_BYTE 0.025
#define L3_CYCLES_PER_BYTE 0.12
#define MEMORY_CYCLES_PER_BYTE 0.22
#define EXCHANGE_CYCLES_PER_BYTE 0.35 /* from another core's cache, between the dies of a Zen 5 */
#define UNHIDDEN_WEIGHTS 0.2          /* of fetching weights that two cores read; prefetching hides the rest */
#define UNHIDDEN_FACTORS 0.5          /* likewise, of reading a product's factors again or in short runs */
#define HUGE_TEMPORARY_PENALTY 4      /* beyond its time, an intermediate larger than L3 costs the user memory */
#define LARGE_SCRATCH_PENALTY 0.04    /* and so does scratch, for each worker: per L2 size beyond the first */
#define TRANSPOSE_CYCLES 0.35         /* an element, through registers */
#define GATHER_CYCLES 1.0             /* an element at a stride */
#define FAR_GATHER_CYCLES 5.0         /* at a stride of pages, where the elements meet in few sets of the caches */
#define REMAINDER_PENALTY 0.06        /* for each further copy of a register tile, which LLVM has to compile */
#define BLAS_CYCLES 0.55              /* a vector's multiply-add */
#define PRODUCT_CYCLES 0.56           /* the same in the generated kernel */
#define DECODING_CYCLES 0.3 /* an op that decodes a vector of weights, mostly on ports that the product leaves idle */
#define MIX_CYCLES 1.1      /* a vector that a Winograd transform loads or stores */
#define WEIGHT_CYCLES_PER_BYTE 0.2 /* of weights that stream from memory while a product runs */
#define SHORT_RUN_DIVISOR 32  /* with lengths, plans are for the bounds and for runs that are so much shorter ... */
#define SMALL_IMAGE_DIVISOR 8 /* ... or so much, if windows slide along several lengths at once, ... */
#define SMALL_IMAGE_SIDE 64   /* ... but for no smaller images than this */
#define WINOGRAD_GAIN 0.85    /* it costs accuracy and memory, so its estimate has to be this much lower */
#define WIDE_WEIGHT 0.15      /* of a machine with many cores, against one with two */
/* A merged kernel stands if its estimate is at most this many times that of its parts. */
#define PRODUCER_GAIN 1.01     /* the estimate is no finer than this, and one merge opens the way for the next */
#define SIBLING_GAIN 0.97      /* a merge that saves no store has to pay clearly */
#define SUMMED_TILES_GAIN 1.25 /* a weight's gradient would else store Winograd's tiles for a whole batch */
#define POSITION_GAIN 4.0      /* the estimate counts a whole cache, of which a run may need any small part */
enum {
    CACHE_LINE_BYTES = 64,
    PAGE_BYTES = 4096,
    PAGES_READ_AHEAD = 4, /* at once; in bench/peers/decode.py, 10% faster than one, and 8 gains nothing */
    BYTES_READ_AHEAD =
        16384, /* in panels; on a Zen 5, one such stream is twice as fast as four that it leaves to itself */
    KERNEL_CALL_CYCLES = 60,
    FORK_JOIN_CYCLES = 10000,    /* with the data that then moves between cores */
    SHARED_LINE_CYCLES = 300,    /* a cache line that two cores write */
    CYCLES_FOR_A_LINE = 8,       /* prefetching any faster only waits for memory */
    LINES_IN_A_BEAT = 4,         /* that a product prefetches at once ... */
    LONGEST_BEAT = 32,           /* ... and the most steps that it takes in between */
    ROWS_THAT_HIDE_NOTHING = 4,  /* of the wait for weights from memory */
    STEPS_THAT_HIDE_NOTHING = 8, /* multiply-adds for each line of weights, on a Zen 5 */
    STAGE_CYCLES = 25,           /* entering and leaving a stage's loops, for each tile */
    HORIZONTAL_CYCLES = 12,      /* combining a vector's lanes */
    BLAS_CALL_CYCLES = 1500,
    SORT_STEP_CYCLES = 2,         /* a vector, in one step of a sorting network */
    SORTED_BLOCK = 64,            /* elements that the widest target sorts in registers */
    SHORTEST_PIECE = 16384,       /* of a row whose least elements several tasks look for */
    SMALL_KERNEL_CYCLES = 3000,   /* up to here, a kernel of one tile joins any neighbour */
    CYCLES_WORTH_REPEATING = 3,   /* a vector's arithmetic, against storing it for several readers */
    CYCLES_WORTH_SAVING = 12,     /* the same, against stacking it for a scan's backward pass: a division or more */
    CYCLES_WORTH_A_TABLE = 24,    /* the same, for a function of one byte */
    CHEAP_STAGE_CYCLES = 8,       /* up to here, a reduction waits on its sums, and so takes several vectors a step */
    CYCLES_THAT_HIDE_A_MASK = 16, /* from here on, a masked loop replaces a loop and its tail ... */
    VECTORS_WORTH_A_TAIL = 16,    /* ... unless it is so long: on a Zen 5, masks can double its time */
    RUN_START_BYTES = 192,        /* what the prefetcher loses on each separate run of far memory */
    MOST_TASKS = 64,
    MOST_PARTIALS = 16,               /* copies of a result whose reduction is shared among tasks */
    TILES_IN_A_SUM = 32,              /* added one after another, before a further partial result bounds the error */
    LARGEST_PARTIALS_BYTES = 5 << 19, /* all copies together */
    PRODUCT_BLOCK_TERMS = 256,        /* a packed panel of this depth streams from L2 */
    LONGEST_ROW_TABLE = 1024,         /* of a product that lists its rows */
    DOT_BLOCK_STEPS = 1024,           /* more, since an epilogue that narrows needs the whole sum at once */
    STEPS_WRITTEN_OUT = 4,            /* where a product's step would else be too short */
    LONGEST_UNROLLED_STEP = 16,       /* multiply-adds of one sum that a step of a product writes out */
    ROWS_WORTH_DECODING_AHEAD = 32,   /* into a panel in scratch; fewer decode as they multiply */
    MOST_DECODING_CYCLES = 24,        /* for a vector of weights that stay narrow */
    SUM_BLOCK_TERMS = 32,             /* terms that one lane adds before its sum moves to a wider total */
    BLAS_SMALLEST_SIDE = 512,         /* twice that for weights that can be packed ahead; see docs/performance.md */
    LARGEST_SECOND_COPY = 1 << 16,    /* elements of weights that are laid out again even for a single use of each */
    ROWS_WORTH_PANELS = 512,          /* from here on, a changing factor is packed once and not by each task */
    USES_WORTH_A_COPY = 8,            /* of each element of a small operand that is read at a stride */
    LONGEST_UNROLLED_WINDOW = 11,
    CYCLES_THAT_WAIT = 24, /* from here on a map waits on its own results, and so takes two vectors a step ... */
    POINTS_WORTH_MORE_CODE = 1 << 14, /* ... if it has so many elements */
    WIDEST_SHUFFLED_STRIDE = 4,       /* up to here, whole vectors and shuffles replace a gather or a scatter */
    TRANSPOSED_RUN = 64,              /* elements of each lane that a map transposes at once */
    MOST_STAGES = 48,                 /* in a tiled kernel */
    MOST_TINY_STAGES = 384            /* in a kernel without a grid */
};

/* With no more rows than this, a product only waits for its panels. */
static inline int rows_that_only_wait(const target *t) {
    return STEPS_THAT_HIDE_NOTHING * t->vector_bytes / CACHE_LINE_BYTES;
}

/* Microcontrollers, where an instruction is taken for a cycle. Fitted to DS-CNN on the Cortex-M4 and M55 under QEMU. */
enum {
    LOOP_INSTRUCTIONS = 4,
    LOOP_REGISTERS = 3 /* two pointers and a count */
};

/* GPUs. One plan serves them all, and is made for a large one. These come from NVIDIA's figures for the A100 and the
 * H100, and have not been fitted to any run. Times are in cycles, and instructions are those of single threads. */
#define GPU_PROCESSORS 128.0
#define GPU_INSTRUCTIONS_PER_CYCLE 100.0 /* of one processor */
#define GPU_MEMORY_BYTES_PER_CYCLE 1500.0
#define GPU_L2_BYTES_PER_CYCLE 32.0 /* into one processor */
#define GPU_LAST_WAVE 0.3           /* of a block's time, for the processors that wait at the end */
enum {
    GPU_WARP = 32,
    GPU_BLOCK_THREADS = 256, /* the most that can have 255 registers each, so that none spills */
    GPU_WIDEST_LOAD_BYTES = 16,
    GPU_SECTOR_BYTES = 32,
    GPU_LAUNCH_CYCLES = 3000,                          /* of a kernel within a CUDA graph */
    GPU_CYCLES_WORTH_A_LAUNCH = 5 * GPU_LAUNCH_CYCLES, /* of its own */
    GPU_BLOCK_CYCLES = 100,                            /* to start one on a processor */
    GPU_MEMORY_WAIT_CYCLES = 400,
    GPU_SHARED_WAIT_CYCLES = 40,
    GPU_L1_BYTES = 64 << 10,
    GPU_L2_BYTES = 24 << 20,
    GPU_PROCESSOR_SHARED_BYTES = 128 << 10,
    GPU_MOST_RESIDENT_BLOCKS = 8,
    GPU_MOST_BLOCKS = 1 << 15,
    GPU_BLOCKS_WITH_SCRATCH = 512,         /* if each needs global memory of its own ... */
    GPU_LARGEST_SCRATCH_BYTES = 128 << 20, /* ... and so much for all; likewise for partial results */
    GPU_POINTS_WORTH_LANES = 1 << 16,
    GPU_LARGEST_SIDE = 128, /* of a block's tile of a product */
    GPU_TERMS_WORTH_CUBLAS = 1 << 24,
    GPU_LONGEST_EPILOGUE = 80,
    GPU_SORTED_BLOCK = 1024
};

/* When a stage gets a function of its own. Fitted to unrolled loops and real models on a Zen 5. */
enum {
    LONG_KERNEL_STAGES = 16,
    CYCLES_WORTH_A_CALL = 32,      /* of one tile, in a kernel with more stages */
    CYCLES_THAT_HIDE_A_CALL = 1000 /* in any other */
};
