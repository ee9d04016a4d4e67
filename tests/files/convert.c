/* For peers.py:  convert_tensors FROM TO  loads a tensor file and saves it again. */
#include "kiln/runtime.h"
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    kn_error error;
    kn_weights *set = kn_weights_new(0);
    bool ok = kn_weights_load(set, argv[1], &error) && kn_weights_save(set, argv[2], &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    kn_weights_free(set);
    return !ok;
}
