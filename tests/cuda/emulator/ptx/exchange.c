/* Shuffles and votes, in which the lanes of a warp read each other's registers. */
#include "ptx/machine.h"

uint32_t missing_lanes(const warp *w, const instruction *i, uint32_t active) {
    const uint64_t *masks = source(w, i->in[3]);
    if (i->in[3] < 0) return (uint32_t)masks[0] & ~active;

    uint32_t named = 0;
    EACH_LANE (l, active) named |= (uint32_t)masks[l];
    return named & ~active;
}

static void check_masks(const warp *w, const instruction *i, uint32_t active) {
    const uint64_t *masks = source(w, i->in[3]);
    if (i->in[3] < 0 && (uint32_t)masks[0] == active) return;

    EACH_LANE (l, active) {
        uint32_t mask = masks[l];
        if (!(mask >> l & 1)) fault(w, i, l, CUDA_ERROR_LAUNCH_FAILED, "the mask %#010x leaves its own lane out", mask);
        for (unsigned other = 0; other < LANES; other++)
            if (mask >> other & 1 && (uint32_t)masks[other] != mask)
                fault(w, i, l, CUDA_ERROR_LAUNCH_FAILED, "lane %u has another mask than %#010x", other, mask);
    }
}

/* The lane to read, or -1 if that is out of range. `bounds` holds the clamp and the mask of the segment. */
static inline int partner(int mode, int lane, int b, uint64_t bounds) {
    int segment = (int)(bounds >> 8 & 31), first = lane & segment, limit = first | ((int)bounds & 31 & ~segment);
    if (mode == SHUFFLE_UP) return lane - b >= limit ? lane - b : -1;

    int j = mode == SHUFFLE_DOWN ? lane + b : mode == SHUFFLE_BUTTERFLY ? lane ^ b : first | (b & ~segment);
    return j <= limit ? j : -1;
}

/* What comes from a lane outside the mask is undefined, and here a NaN. */
static void shuffle(const warp *w, const instruction *i, uint32_t active) {
    const uint64_t *a = source(w, i->in[0]), *b = source(w, i->in[1]), *c = source(w, i->in[2]);
    const uint64_t *masks = source(w, i->in[3]);
    lanes values, in_range;
    for (int l = 0; l < LANES; l++) {
        int j = partner(i->mode, l, (int)b[l] & 31, c[l]);
        values[l] = j < 0 ? a[l] : masks[l] >> j & 1 ? a[j] : UINT64_MAX;
        in_range[l] = j < 0 ? 0 : UINT64_MAX;
    }
    write_lanes(w->registers[i->out[0]], values, active);
    if (i->out[1]) write_lanes(w->registers[i->out[1]], in_range, active);
}

static void vote(const warp *w, const instruction *i, uint32_t active) {
    uint32_t ayes = true_lanes(source(w, i->in[0]));
    EACH_LANE (l, active) {
        uint32_t mask = source(w, i->in[3])[l], ballot = ayes & mask;
        bool holds = i->mode == VOTE_ANY ? ballot != 0 : ballot == mask || (i->mode == VOTE_UNIFORM && !ballot);
        w->registers[i->out[0]][l] = i->mode == VOTE_BALLOT ? ballot : holds ? UINT64_MAX : 0;
    }
}

void exchange(const warp *w, const instruction *i, uint32_t active) {
    check_masks(w, i, active);
    (i->action == SHUFFLE ? shuffle : vote)(w, i, active);
}
