/* An export on its way from graphs to an object and a header in memory. */
#pragma once
#include "frontend/program/driver.h"
#include "kiln/export.h"

/* The code for a further CPU. */
typedef struct variant {
    driver driver;
    signature signature;
} variant;

typedef struct exporter {
    kn_export_options options;
    driver driver; /* its arena and its trap serve the whole export */
    signature signature;
    cpu_variants cpus; /* if there are several; the driver above is for the first */
    int variant_count;
    variant *variants[MOST_VARIANTS];
    target host; /* for CUDA: what the object is for, while the driver's target is the GPU */
    kn_cuda_image *image;
    interface interface;
    kn_weights *values; /* of the parameters, if they are embedded or saved */
    code object;
    text header;
} exporter;

/* Checks the options and describes the target. After it, and even if it fails, call exporter_free. */
bool exporter_init(exporter *e, const kn_export_options *options, kn_error *error);
/* Makes the object and the header. Without a name in the options, one is made from the file's. */
bool exporter_run(exporter *e, int count, const kn_entry *entries, const char *file_name, kn_error *error);
void exporter_free(exporter *e);

/* Lowers the entries for each further CPU, into the exporter's module. */
bool lower_variants(exporter *e, int count, const kn_entry *entries, kn_error *error);
void free_variants(exporter *e);
/* Gives the interface each variant's functions and failures. Leaves through the trap. */
void describe_variants(exporter *e);

/* For CUDA: refuses the options that mean nothing there. */
bool describe_gpu_host(exporter *e, const kn_compile_options *compile, kn_error *error);
/* Makes the image, and a module for the host that holds it and the values. It may also leave through the trap. */
bool lower_gpu_data(exporter *e, lir_module *m, kn_error *error);

/* Gives the interface the values that the object holds, and gathers those to be saved. Leaves through the trap. */
void gather_values(exporter *e);
/* For the driver's settled_value. */
const void *embedded_value(void *context, const program_variable *v);
