/* With a C library and threads. */
#include "kiln/workers.h"
#include <stdio.h>

static FILE *results;
static void emit(const void *data, size_t bytes) { fwrite(data, 1, bytes, results); }

int main(void) {
    kn_workers workers;
    results = fopen("results.bin", "wb");
    if (!results || kn_workers_start(&workers, WORKERS) != WORKERS) return 1;
    drive(&workers.parallel);
    kn_workers_stop(&workers);
    return fclose(results);
}
