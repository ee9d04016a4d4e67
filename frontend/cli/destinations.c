/* What a command may write, and what it has to leave alone. */
#include "frontend/cli/cli.h"
#include <libgen.h>
#include <sys/stat.h>

/* What each saved_kind writes. Any other name gets the first format, unless it is one of `known_suffixes`. */
static const char *const written_suffixes[] = {".safetensors .npz .npy .csv", ".kiln", ".safetensors .npz .onnx .kiln",
                                               ".o", ".onnx"};
static const char known_suffixes[] =
    ".safetensors .npz .npy .csv .onnx .kiln .o .json .jsonl .txt .tsv .xml .yaml .yml .xls .xlsx .parquet .arrow "
    ".feather .mat .h5 .hdf5 .nc .pt .pth .pt2 .ckpt .bin .raw .pkl .pickle .joblib .pb .pbtxt .ort .tflite .keras "
    ".gguf "
    ".mlmodel .msgpack .zip .gz .bz2 .xz .zst .tar .png .jpg .jpeg .bmp .tif .tiff .wav .c .h .cpp .py .a .so .md "
    ".html";

static strings destinations;

/* The one of the suffixes, between spaces, that the path ends in; or NULL. */
static const char *suffix_among(const char *path, const char *suffixes) {
    char *rest = format("%s", suffixes);
    for (const char *suffix; (suffix = strsep(&rest, " "));)
        if (ends_with(path, suffix)) return suffix;
    return NULL;
}

static void require_format(const arguments *a, saved_kind kind) {
    const char *asked = suffix_among(a->output, known_suffixes);
    if (asked && !suffix_among(a->output, written_suffixes[kind]))
        fail_usage(a, "-o %s: this command does not write %s files, only these: %s", a->output, asked,
                   written_suffixes[kind]);
}

static bool same_existing_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* Whether both name one file, by whatever path. It need not exist. */
static bool same_file(const char *a, const char *b) {
    return same_existing_file(a, b) || (strcmp(basename(format("%s", a)), basename(format("%s", b))) == 0 &&
                                        same_existing_file(dirname(format("%s", a)), dirname(format("%s", b))));
}

/* Each is FILE or NAME=FILE. */
static void protect(strings files) {
    for (int i = 0; i < files.count; i++) {
        const char *equals = strchr(files.at[i], '=');
        require(kn_protect_file(files.at[i], &last_error));
        if (equals) require(kn_protect_file(equals + 1, &last_error));
    }
}

/* Training may put the model in its own place, but not a file of another format. */
static bool trains_in_place(const arguments *a, saved_kind kind) {
    if (kind != SAVES_TRAINED || !a->output) return false;
    const char *suffix = suffix_among(a->output, ".onnx .kiln");
    return suffix && ends_with(a->operands.at[0], suffix) && same_file(a->output, a->operands.at[0]);
}

static void require_writable(const char *path) {
    require(kn_check_save(path, NULL, &last_error));
    add_string(&destinations, path);
}

void recheck_destinations(void) {
    for (int i = 0; i < destinations.count; i++) require(kn_check_save(destinations.at[i], NULL, &last_error));
}

void guard_output(const arguments *a, saved_kind kind) {
    if (a->output) require_format(a, kind);
    if (a->output && a->checkpoint && same_file(a->output, a->checkpoint))
        fail_usage(a, "-o would replace the checkpoint; name another file");

    if (!trains_in_place(a, kind)) protect(a->operands);
    if (a->eval_model) require(kn_protect_file(a->eval_model, &last_error));
    protect(a->inputs);
    protect(a->weights);
    protect(a->data);
    protect(a->validate);

    if (a->output) require_writable(a->output);
    if (a->checkpoint) require_writable(a->checkpoint);
}
