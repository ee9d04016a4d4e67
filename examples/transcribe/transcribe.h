/* Throughout this program, an error ends it with a message. */
#pragma once
#include <jansson.h>
#include <kiln/kiln.h>
#include <stdio.h>

enum { WINDOW_SECONDS = 30 }; /* what Whisper hears at a time */

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
/* kn_session_run, which does not fail. */
kn_result *run(kn_session *session, int count, const kn_tensor *inputs);

typedef struct wav {
    FILE *file;
    int rate, channels, sample_bytes; /* 2 for integers, and 4 for floats */
    int64_t bytes_left;
} wav;

wav wav_open(const char *path);
/* The mean of the channels, with zeros after the end. Returns how many samples there were. */
int64_t wav_read(wav *w, float *samples, int64_t most);

/* From "samples", a window at that rate, to Whisper's log-mel "features". */
kn_graph *features_graph(int rate, int64_t mels);

/* Prints the likeliest token, again and again. `heard` is the encoder's result, and `settings` what export.py wrote. */
void decode(kn_session *decoder, const kn_result *heard, const json_t *settings);
