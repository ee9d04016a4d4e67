/* PTX in the form that is interpreted. A register holds 64 bits for each of a warp's lanes. The bits above a value's
 * width mean nothing, and a predicate is 0 or all ones. Calls are inlined. */
#ifndef EMULATOR_PROGRAM_H
#define EMULATOR_PROGRAM_H

#include "device.h"

enum { LANES = 32 };
typedef uint64_t lanes[LANES] __attribute__((aligned(64)));

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define ALL_LANES UINT32_MAX
#define EACH_LANE(l, mask) for (uint32_t rest = (mask), l; rest && (l = __builtin_ctz(rest), true); rest &= rest - 1)

/* A register's number, or the complement of a constant's. */
typedef int32_t operand;

/* The registers that every kernel has. Results that nobody wants go to SINK, and the steps of one PTX instruction
 * hand values on in the temporaries. */
enum { SINK, TID, NTID, CTAID, NCTAID, LANEID, CARRY, TEMPORARY, FIRST_DECLARED = TEMPORARY + 5 };

// clang-format off
typedef enum {
    PRED, B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64, F16, F32, F64, F16X2, NO_TYPE
} type;
// clang-format on

static inline bool is_signed(type t) { return t >= S8 && t <= S64; }
static inline bool is_float(type t) { return t >= F16 && t <= F16X2; }
static inline int bits_of(type t) {
    return t == PRED ? 1 : t == F16X2 ? 32 : t >= F16 ? 16 << (t - F16) : 8 << (t - B8) % 4;
}

typedef enum { GENERIC, GLOBAL, CONSTANT, SHARED_SPACE, LOCAL, PARAMETER } space;

/* Where a space's first byte is, and what cvta adds to make the address generic. No host address is so high. */
enum { SPACE_START = 1024 };
#define WINDOW(space) ((space) >= SHARED_SPACE ? (uint64_t)(space) << 56 : 0)

typedef enum {
    COMPUTE,
    COMPUTE_ROUNDED,
    LOAD,
    STORE,
    BRANCH,
    EXIT,
    TRAP,
    BARRIER,
    SHUFFLE,
    VOTE,
    SET_CONDITION
} action;
enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX };
enum { VOTE_ALL, VOTE_ANY, VOTE_UNIFORM, VOTE_BALLOT, VOTE_NOTHING };
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

typedef struct instruction instruction;

/* Computes every lane, active or not, so it must not trap. `out` may be one of the inputs. */
typedef void computation(const instruction *i, uint64_t *out, const uint64_t *a, const uint64_t *b, const uint64_t *c,
                         const uint64_t *e);

struct instruction {
    computation *compute;
    uint8_t action, type, bits;
    uint8_t mode;         /* which comparison, shuffle, vote and so on */
    uint8_t space, count; /* of a load or store, with the length of its vector */
    bool non_coherent, narrow_address, uniform, guard_is_negated;
    int16_t rounding; /* one of fenv.h's, for COMPUTE_ROUNDED */
    operand guard;    /* or SINK for none */
    operand out[2];
    operand in[4];   /* also the registers that a load fills */
    operand address; /* with `offset` */
    uint32_t target, line;
    int64_t offset;
};

typedef struct {
    uint32_t offset, size;
} parameter;

typedef struct {
    const struct program *program;
    char *name;
    LIST(parameter) parameters;
    LIST(instruction) code;
    uint32_t parameter_bytes, local_bytes, registers;
    uint32_t max_threads, required_threads;
} kernel;

typedef struct program {
    LIST(kernel) kernels;
    LIST(allocation *) variables;
    lanes *constants;
} program;

typedef struct {
    const kernel *kernel;
    unsigned blocks, threads, shared_bytes;
    uint8_t *inverted_parameters;
} launch;

lanes *new_lanes(size_t count);
CUresult parse_program(const char *text, program **result);
void free_program(program *p);
CUresult run_launch(const launch *l);

#endif
