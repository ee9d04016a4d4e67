/* Chooses the order of a stage's result in memory. A product puts its vector axis innermost, and maps and reductions
 * follow what they read, so a good layout (channels last, for convolutions) carries on from layer to layer. */
#include "passes/kernel/stages/stages.h"
#include <stdlib.h>

int logical_order(const draft *d, int *order) {
    int count = 0;
    for (int a = 0; a < d->loop_count; a++)
        if (d->stage.axes[a].kind != AXIS_REDUCED) order[count++] = a;
    return count;
}

int follow_operands(const draft *d, int *order) {
    const stage *s = &d->stage;
    int count = logical_order(d, order);
    const stage_access *leader = NULL;
    for (int i = 1; i < s->accesses.count; i++) {
        const stage_access *x = &s->accesses.items[i];
        bool covers = x->buffer && !x->rare;
        for (int k = 0; k < count; k++) covers &= x->index.stride[order[k]] != 0;
        if (covers && (!leader || x->buffer->size > leader->buffer->size)) leader = x;
    }
    for (int k = 1; leader && k < count; k++)
        for (int at = k; at > 0 && llabs(leader->index.stride[order[at - 1]]) < llabs(leader->index.stride[order[at]]);
             at--) {
            int swapped = order[at];
            order[at] = order[at - 1];
            order[at - 1] = swapped;
        }
    return count;
}
