#include "sample.h"
#include "support.h"
#include <math.h>
#include <stdlib.h>

typedef struct candidate {
    float weight; /* in proportion to its probability */
    int32_t token;
} candidate;

static int32_t likeliest(const float *logits, int count) {
    int32_t best = 0;
    float highest = -INFINITY;
    for (int32_t i = 0; i < count; i++) {
        if (logits[i] <= highest) continue;
        if (!isfinite(logits[i])) fail("the model gave a logit of %f", logits[i]);
        highest = logits[best = i];
    }
    if (!isfinite(highest)) fail("the model gave no finite logit");
    return best;
}

/* In [0, 1), by SplitMix64. */
static double draw_uniform(sampler *s) {
    uint64_t bits = s->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return ldexp((double)((bits ^ bits >> 31) >> 11), -53);
}

static int heaviest_first(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    return a->weight != b->weight ? (a->weight > b->weight ? -1 : 1) : a->token - b->token;
}

/* Moves the nucleus to the front, and returns its size; `total` becomes its weight. Candidates that are lighter than
 * an even share of what is left out cannot be in it, which spares sorting most of them. */
static int keep_nucleus(candidate *all, int count, double top_p, double *total) {
    double lightest = (1 - top_p) * *total / count, wanted = top_p * *total;
    int heavy = 0;
    for (int i = 0; i < count; i++)
        if (all[i].weight >= lightest) all[heavy++] = all[i];
    qsort(all, heavy, sizeof *all, heaviest_first);

    int kept = 1;
    for (*total = all[0].weight; kept < heavy && *total < wanted; kept++) *total += all[kept].weight;
    return kept;
}

int32_t sample(sampler *s, const float *logits, int count) {
    int32_t best = likeliest(logits, count);
    if (s->temperature == 0) return best;

    candidate *all = allocate(count, sizeof *all);
    double total = 0;
    for (int32_t i = 0; i < count; i++) {
        all[i] = (candidate){expf((float)((logits[i] - logits[best]) / s->temperature)), i};
        total += all[i].weight;
    }
    if (s->top_p < 1) count = keep_nucleus(all, count, s->top_p, &total);

    double point = draw_uniform(s) * total, passed = all[0].weight;
    int at = 0;
    while (at + 1 < count && passed <= point) passed += all[++at].weight;

    int32_t token = all[at].token;
    free(all);
    return token;
}
