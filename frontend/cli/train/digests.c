/* Digests, which tell a changed file from the one that a checkpoint or another rank has seen. Checkpoints store them,
 * so they may never be computed otherwise. */
#include "frontend/cli/train/train.h"

static uint64_t digest(uint64_t state, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof state) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        state = next_random(&(uint64_t){state ^ word});
    }
    return state;
}

uint64_t digest_of_tensor(const kn_tensor *t) {
    const char *description = format("%s %s", t->name, type_text(t->dtype, t->shape));
    return digest(digest(0, description, strlen(description)), t->data, bytes_of(t));
}

uint64_t digest_of_tensors(tensors list) {
    uint64_t sum = 0;
    for (int i = 0; i < list.count; i++) sum += digest_of_tensor(&list.at[i]);
    return sum;
}

uint64_t digest_of_weights(const kn_weights *weights) {
    uint64_t sum = 0;
    for (int i = 0; i < kn_weights_count(weights); i++) sum += digest_of_tensor(kn_weights_at(weights, i));
    return sum;
}

/* Origins are left out, since they may hold paths. */
uint64_t digest_of_graph(const kn_graph *g) {
    uint64_t state = 0;
    char *rest = keep_text(kn_graph_text(g, &last_error));
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (line[strspn(line, " ")] != '@') state = digest(state, line, strlen(line));
    return state;
}
