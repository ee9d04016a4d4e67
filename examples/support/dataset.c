#include "dataset.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

const char *dataset_folder(int argc, char **argv) {
    if (argc == 1) return "/usr/share/datasets/fashion-mnist";
    if (argc == 3 && strcmp(argv[1], "--data") == 0) return argv[2];
    fprintf(stderr, "usage: %s [--data DIR]\n", argv[0]);
    exit(2);
}

static _Noreturn void fail(const char *path, const char *why) {
    fprintf(stderr, "%s: %s\n", path, why);
    exit(1);
}

static uint32_t read_word(gzFile file) {
    uint32_t word = 0;
    for (int i = 0; i < 4; i++) word = word << 8 | (uint8_t)gzgetc(file);
    return word;
}

/* An IDX file of bytes: a tag, the big-endian dimensions, then the data. */
static uint8_t *read_idx(const char *folder, const char *part, int rank, int *count) {
    char path[4096];
    gzFile file = NULL;
    for (int zipped = 0; zipped < 2 && !file; zipped++) {
        snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte%s", folder, part, rank > 1 ? "images" : "labels", rank,
                 zipped ? ".gz" : "");
        file = gzopen(path, "rb");
    }
    if (!file) fail(path, "cannot be opened; install the package dataset-fashion-mnist, or give --data DIR");
    uint32_t tag = read_word(file), items = read_word(file), size = rank > 1 ? PIXELS : 1;
    if (tag != 0x800U + (unsigned)rank || items == 0 || items > 1000000)
        fail(path, "is not an IDX file of the expected kind");
    for (int d = 1; d < rank; d++)
        if (read_word(file) != 28) fail(path, "does not hold 28 x 28 pictures");
    if (*count && *count != (int)items) fail(path, "does not have one label for each picture");
    uint8_t *data = malloc((size_t)items * size);
    if (!data || gzfread(data, size, items, file) != items) fail(path, "is cut short or damaged");
    gzclose(file);
    *count = (int)items;
    return data;
}

dataset dataset_load(const char *folder, const char *part) {
    dataset d = {0};
    d.images = read_idx(folder, part, 3, &d.count);
    d.labels = read_idx(folder, part, 1, &d.count);
    return d;
}

static void swap(uint8_t *a, uint8_t *b, size_t size) {
    uint8_t kept[PIXELS];
    memcpy(kept, a, size);
    memmove(a, b, size);
    memcpy(b, kept, size);
}

void dataset_shuffle(dataset *d, uint32_t seed) {
    uint64_t state = seed;
    for (size_t i = (size_t)d->count - 1; i > 0; i--) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        size_t j = (size_t)((state >> 32) * (i + 1) >> 32);
        swap(d->images + i * PIXELS, d->images + j * PIXELS, PIXELS);
        swap(d->labels + i, d->labels + j, 1);
    }
}

void dataset_free(dataset *d) {
    free(d->images);
    free(d->labels);
}
