/* Compiling graphs to an object file and a C header, for programs that run without Kiln. The header that is written
 * explains its own use; docs/export.md has the whole picture. */
#ifndef KILN_EXPORT_H
#define KILN_EXPORT_H

#include "kiln/program.h"
#include "kiln/runtime_blocks.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What an export takes on its target, in bytes, and how to link it. */
typedef struct kn_export_report {
    size_t size;
    int64_t flash_bytes;    /* the object's code and constants, with any embedded weights */
    int64_t embedded_bytes; /* of the parameters among those */
    int64_t ram_bytes;      /* all blocks of an instance with one worker */
    int64_t stack_bytes;    /* the most, besides what a parallel-for and the symbols from outside take */
    char link_line[1024];
    int64_t embeddable_bytes; /* on a microcontroller, the part of ram_bytes that embed_weights would leave in flash */
    int64_t device_bytes;     /* for CUDA, what an instance allocates on the GPU; stack_bytes is then 0 */
} kn_export_report;
#define KN_EXPORT_REPORT_DEFAULTS {sizeof(kn_export_report), 0, 0, 0, 0, "", 0, 0}

typedef struct kn_export_options {
    size_t size;
    /* Mode, matmul and CPU; NULL for the defaults. Without a CPU the object is for this one or, if `target` is set, for
     * that target's usual one. For x86-64 the CPU may be a list, such as "x86-64-v2,x86-64-v4", of which the object
     * picks the best at run time. KN_MATMUL_AUTO is the generated kernel for another architecture or system.
     * For the device CUDA there is no CPU to name, and `target` is the host: Linux on x86-64 or aarch64. */
    const kn_compile_options *compile;
    /* NULL for this machine; or a triple from docs/export.md, such as x86_64-windows-msvc or thumbv7em-none-eabihf. */
    const char *target;
    /* The C identifier that starts each name in the header; NULL to make one from the file's name. */
    const char *name;
    /* Values for the two options below, converted to each parameter's type. One that the set lacks has the value that
     * came with its graph. Failing that it is an error, unless the set is empty or NULL: then it has its initial value
     * for the set's seed (0 for NULL). */
    const kn_weights *weights;
    /* Puts the weights in the object, read-only. No entry may then update a parameter. */
    bool embed_weights;
    /* If not NULL, the weights are also saved there as safetensors, for kn_block_load. */
    const char *weights_path;
    /* True if `weights` is meant to replace only some of the values that came with the graph, whatever else it holds.
     */
    int64_t partial_weights;
    /* If not NULL, it is filled in. Start it from KN_EXPORT_REPORT_DEFAULTS. */
    kn_export_report *report;
    /* If not 0, the most that the report's ram_bytes may be. To get there, chains of convolutions and pools run in
     * strips, which takes more time and code. If that is not enough, the error names the least that was found. */
    int64_t ram_budget;
} kn_export_options;
#define KN_EXPORT_DEFAULTS {sizeof(kn_export_options), NULL, NULL, NULL, NULL, false, NULL, false, NULL, 0}

/* Writes the object to `path`, such as "out/model.o", and its header beside it, "out/model.h". The graph becomes the
 * function model_run. Each file is replaced atomically, and only once all are complete. A header that Kiln did not
 * write is never replaced. */
KN_API bool kn_export(const kn_graph *graph, const char *path, const kn_export_options *options, kn_error *error);
/* The same with a function model_ENTRY for each entry. They share one set of weights and one state. No entry may be
 * called like a function that every header has, such as init or prepare. */
KN_API bool kn_export_entries(int count, const kn_entry *entries, const char *path, const kn_export_options *options,
                              kn_error *error);

#ifdef __cplusplus
}
#endif
#endif
