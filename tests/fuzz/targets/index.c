/* The index of a sharded model, in a folder that has two shards. */
#include "tests/fuzz/fuzz.h"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { FIRST, SECOND, INDEX, FILE_COUNT };
static char folder[] = "kiln-fuzz-XXXXXX", paths[FILE_COUNT][64];

static void remove_folder(void) {
    for (int i = 0; i < FILE_COUNT; i++) unlink(paths[i]);
    rmdir(folder);
}

static void make_folder(void) {
    static const char *const names[FILE_COUNT] = {"first", "second", "index"};
    static const float w[6] = {1, 2, 3};
    if (!mkdtemp(folder)) finding("the folder cannot be made", NULL);
    for (int i = 0; i < FILE_COUNT; i++) snprintf(paths[i], sizeof paths[i], "%s/%s", folder, names[i]);
    atexit(remove_folder);

    kn_error error = {0};
    if (!kn_tensors_save(1, &(kn_tensor){"w", KN_F32, KN_SHAPE(2, 3), w}, paths[FIRST], &error) ||
        !kn_tensors_save(1, &(kn_tensor){"mask", KN_BOOL, KN_SHAPE(3), "\1\0\1"}, paths[SECOND], &error) ||
        symlink(as_file("", 0), paths[INDEX]) != 0)
        finding("the shards cannot be made", &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    if (!*paths[INDEX]) make_folder();
    as_file(data, bytes);

    kn_error error = {0};
    kn_weights *weights = kn_weights_new(0);
    if (!kn_weights_load(weights, paths[INDEX], &error)) check_refusal(&error);
    kn_weights_free(weights);
    return 0;
}

static const word_family families[] = {"first second index absent ../first .", "w mask", "weight_map metadata null",
                                       NULL};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    return mutate_text(data, bytes, room, families, &(uint64_t){seed});
}
