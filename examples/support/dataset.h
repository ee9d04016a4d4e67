/* Fashion-MNIST, by Zalando Research: grey 28 x 28 pictures of clothes in ten classes. */
#pragma once
#include <stdint.h>

enum { PIXELS = 28 * 28, CLASSES = 10 };

typedef struct dataset {
    int count;
    uint8_t *images, *labels;
} dataset;

/* The folder after --data, or else where Debian's package puts the files. Exits on any other arguments. */
const char *dataset_folder(int argc, char **argv);
/* `part` is "train" or "t10k". The files may be gzipped. Exits with a message if they cannot be read. */
dataset dataset_load(const char *folder, const char *part);
/* The order depends only on the order before and on the seed. */
void dataset_shuffle(dataset *d, uint32_t seed);
void dataset_free(dataset *d);
