/* Trains on Fashion-MNIST, streaming batches from its unpacked IDX files. It uses nothing but libc and trainer.h. */
#include "trainer.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { EPOCHS = 5 };

typedef struct stream {
    FILE *images, *labels;
} stream;

static uint8_t images[BATCH * PIXELS], labels[BATCH];

static _Noreturn void fail(const char *path, const char *why) {
    fprintf(stderr, "%s: %s\n", path, why);
    exit(1);
}

/* Returns the file at its first item. The header is a tag, the count and, for pictures, their height and width. */
static FILE *open_idx(const char *folder, const char *part, bool pictures) {
    char path[4096];
    uint8_t header[16];
    snprintf(path, sizeof path, "%s/%s-%s-ubyte", folder, part, pictures ? "images-idx3" : "labels-idx1");
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, "cannot be opened");
    if (fread(header, pictures ? 16 : 8, 1, file) != 1 ||
        memcmp(header, pictures ? "\0\0\10\3" : "\0\0\10\1", 4) != 0 ||
        (pictures && memcmp(header + 8, "\0\0\0\34\0\0\0\34", 8) != 0))
        fail(path, "is not an IDX file of the expected kind");
    return file;
}

static stream open_stream(const char *folder, const char *part) {
    return (stream){open_idx(folder, part, true), open_idx(folder, part, false)};
}

/* At the end it closes the stream. */
static bool next_batch(stream s) {
    if (fread(images, sizeof images, 1, s.images) == 1 && fread(labels, sizeof labels, 1, s.labels) == 1) return true;
    fclose(s.images);
    fclose(s.labels);
    return false;
}

static void train_epoch(const char *folder, int epoch) {
    float rate = 2e-3F * (float)(EPOCHS - epoch) / EPOCHS;
    double total = 0;
    int batches = 0;
    for (stream s = open_stream(folder, "train"); next_batch(s); batches++) total += trainer_step(images, labels, rate);
    if (!batches) fail(folder, "has less than one batch of training pictures");
    printf("epoch %d: loss %.17g\n", epoch + 1, total / batches);
}

static double accuracy(const char *folder) {
    int right = 0, seen = 0;
    for (stream s = open_stream(folder, "t10k"); next_batch(s); seen += BATCH) {
        int64_t classes[BATCH];
        trainer_predict(images, classes);
        for (int i = 0; i < BATCH; i++) right += classes[i] == labels[i];
    }
    if (!seen) fail(folder, "has less than one batch of test pictures");
    return (double)right / seen;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s DATA_FOLDER WEIGHTS_TO_WRITE\n", argv[0]);
        return 2;
    }
    trainer_start(1);
    for (int epoch = 0; epoch < EPOCHS; epoch++) train_epoch(argv[1], epoch);
    printf("test accuracy: %.4f\n", accuracy(argv[1]));
    FILE *weights = fopen(argv[2], "wb");
    if (!weights) fail(argv[2], "cannot be created");
    trainer_finish(weights);
    if (ferror(weights) || fclose(weights) != 0) fail(argv[2], "cannot be written");
    return 0;
}
