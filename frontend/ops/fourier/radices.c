/* Cutting a length into the radices of its passes.
 *
 * A pass of radix r does 2r multiply-adds for each number, and moves it once. The first pass makes the axis that all
 * later ones take their vectors along, unless the signal has an inner one; so its radix should fill whole vectors. */
#include "frontend/ops/fourier/fourier.h"
#include <math.h>

enum {
    LARGEST_RADIX = 128, /* a larger prime is quicker as a convolution */
    LARGEST_IN_ONE = 24, /* below this, one product beats passes that fill no vector */
    VECTOR_BYTES = 64,
    PASS_COST = 5 /* of moving the numbers, in units of the radix; fitted on a Zen 5 */
};

/* The factors after the first, as even as they can be in so many passes. False if one is too large. */
static bool share_out(int64_t rest, int passes, int64_t *shares) {
    for (int i = 0; i < passes; i++) shares[i] = 1;
    for (int64_t prime = LARGEST_RADIX; prime > 1; prime--) {
        bool is_prime = true;
        for (int64_t d = 2; d * d <= prime; d++) is_prime &= prime % d != 0;

        for (; is_prime && rest % prime == 0; rest /= prime) {
            int smallest = 0;
            for (int i = 1; i < passes; i++)
                if (shares[i] <= shares[smallest]) smallest = i;
            shares[smallest] *= prime;
        }
    }
    for (int i = 0; i < passes; i++)
        if (shares[i] == 1 || shares[i] > LARGEST_RADIX) return false;
    return rest == 1;
}

static double cost_of(const radices *r, const fourier *f, const ir_node *x) {
    int64_t lanes = VECTOR_BYTES / (int64_t)kn_dtype_size(x->dtype), columns = max64(1, x->shape[x->rank + AXIS_INNER]);
    double whole = 2 * (double)f->length, cost = 0;
    double given = (double)(x->shape[x->rank + AXIS_PARTS] * x->shape[x->rank + AXIS_N]) / whole;
    for (int i = 0; i < r->count; columns *= r->at[i++]) {
        double share = (i ? 1 : given) * (i < r->count - 1 ? 1 : (double)(f->parts * f->wanted) / whole);
        int64_t used = i == 0 && columns < lanes ? 2 * r->at[0] : columns;
        cost += (share * (double)r->at[i] + PASS_COST) * (double)round_up(used, lanes) / (double)used;
    }
    return cost;
}

radices choose_radices(const fourier *f, const ir_node *x) {
    int64_t length = f->length;
    radices best = {length <= LARGEST_RADIX, {length}, INFINITY};
    if (best.count) best.cost = cost_of(&best, f, x);
    if (length <= LARGEST_IN_ONE) return best;

    for (int64_t first = 2; first <= LARGEST_RADIX; first++) {
        if (length % first) continue;
        for (radices tried = {2, {first}, 0}; length / first >> (tried.count - 1); tried.count++) {
            if (!share_out(length / first, tried.count - 1, &tried.at[1])) continue;
            tried.cost = cost_of(&tried, f, x);
            if (tried.cost < best.cost) best = tried;
        }
    }
    return best;
}

int64_t quickest_length(int64_t least, const ir_node *x) {
    int64_t best = 0;
    double lowest = INFINITY;
    for (int64_t fives = 1; fives <= 25; fives *= 5)
        for (int64_t threes = 1; threes <= 9; threes *= 3) {
            int64_t length = fives * threes;
            while (length < least) length *= 2;

            double cost = choose_radices(&(fourier){length, length, -1, 2, 1}, x).cost * (double)length;
            if (cost < lowest) best = length;
            lowest = fmin(lowest, cost);
        }
    return best;
}
