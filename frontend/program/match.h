/* Whether a set of weights is the one that was meant for a program. */
#pragma once
#include "frontend/program/driver.h"

/* How far a set has been filled. */
typedef struct set_history {
    uint64_t arrivals;
    int loads, count;
} set_history;

static inline set_history history_of(const kn_weights *set) {
    return (set_history){atomic_load(&set->arrivals), set->loads, set->list.count};
}

/* Which parameters count as lacking from the set. */
typedef enum lack {
    LACK_ABSENT,    /* those that it has no tensor for */
    LACK_UNTRAINED, /* also those that a runner has filled in, and that none trains */
    LACK_UNSUPPLIED /* all that the user has not supplied */
} lack;

/* Fails if parameters are lacking, and the set gives reason to think that this was not meant. */
bool weights_match(const signature *s, const kn_weights *set, lack which, kn_error *error);
/* Fails if the variables of one kind would take other graphs' values from the set in place of their stored ones. */
bool stored_values_agree(const signature *s, int kind, const kn_weights *set, kn_error *error);
