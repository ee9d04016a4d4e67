/* Whisper transcribes an English recording, 30 seconds at a time:  transcribe FOLDER RECORDING.wav
 * export.py writes the folder. */
#include "transcribe.h"
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

kn_result *run(kn_session *session, int count, const kn_tensor *inputs) {
    kn_error error = {0};
    kn_result *result = kn_session_run(session, count, inputs, &error);
    if (!result) fail("%s", error.message);
    return result;
}

static kn_session *open_model(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    kn_compile_options compile = KN_COMPILE_DEFAULTS;
    compile.cache = true;
    kn_session_options options = KN_SESSION_DEFAULTS;
    options.compile = &compile;

    kn_error error = {0};
    kn_session *session = kn_session_open(path, &options, &error);
    if (!session) fail("%s", error.message);
    return session;
}

static json_t *read_settings(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/settings.json", folder);
    json_error_t error;
    json_t *settings = json_load_file(path, 0, &error);
    if (!settings) fail("%s: %s", path, error.text);
    return settings;
}

static kn_session *open_features(int rate, const kn_session *encoder) {
    const kn_session_tensor *wanted = kn_session_tensor_at(encoder, KN_INPUTS, 0);
    if (!wanted || wanted->shape.rank != 3) fail("the encoder takes no spectrogram");

    kn_error error = {0};
    kn_session *session = kn_session_from_graph(features_graph(rate, wanted->shape.dims[1]), NULL, &error);
    if (!session) fail("%s", error.message);
    return session;
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage: transcribe FOLDER RECORDING.wav");
    wav recording = wav_open(argv[2]);
    json_t *settings = read_settings(argv[1]);
    kn_session *encoder = open_model(argv[1], "encoder.onnx"), *decoder = open_model(argv[1], "decoder.onnx");
    kn_session *features = open_features(recording.rate, encoder);

    int64_t count = (int64_t)WINDOW_SECONDS * recording.rate;
    float *samples = malloc((size_t)count * sizeof *samples);
    if (!samples) fail("out of memory");
    while (wav_read(&recording, samples, count)) {
        kn_result *spectrogram = run(features, 1, &(kn_tensor){"samples", KN_F32, KN_SHAPE(count), samples});
        kn_result *heard = run(encoder, 1, kn_result_at(spectrogram, 0));
        decode(decoder, heard, settings);
        kn_result_free(heard);
        kn_result_free(spectrogram);
    }
    putchar('\n');

    free(samples);
    fclose(recording.file);
    kn_session_free(features);
    kn_session_free(decoder);
    kn_session_free(encoder);
    json_decref(settings);
    return 0;
}
