/* WAV files of 16-bit integers or 32-bit floats. */
#include "transcribe.h"
#include <errno.h>
#include <string.h>

enum { FORMAT_INTEGERS = 1, FORMAT_FLOATS = 3, FORMAT_EXTENSIBLE = 0xFFFE, LEAST_RATE = 1000, HIGHEST_RATE = 384000 };

static uint32_t little_endian(const unsigned char *at, int bytes) {
    uint32_t value = 0;
    for (int i = 0; i < bytes; i++) value |= (uint32_t)at[i] << 8 * i;
    return value;
}

static void read_format(wav *w, const unsigned char *chunk, const char *path) {
    uint32_t format = little_endian(chunk, 2), rate = little_endian(chunk + 4, 4), bits = little_endian(chunk + 14, 2);
    if (format == FORMAT_EXTENSIBLE) format = little_endian(chunk + 24, 2);
    if (!(format == FORMAT_INTEGERS && bits == 16) && !(format == FORMAT_FLOATS && bits == 32))
        fail("%s holds neither 16-bit integers nor 32-bit floats", path);

    w->channels = (int)little_endian(chunk + 2, 2);
    if (!w->channels || rate < LEAST_RATE || rate > HIGHEST_RATE)
        fail("%s has no channel, or a rate of %u Hz", path, rate);
    w->rate = (int)rate;
    w->sample_bytes = (int)bits / 8;
}

wav wav_open(const char *path) {
    wav w = {.file = fopen(path, "rb")};
    unsigned char header[12];
    if (!w.file) fail("%s: %s", path, strerror(errno));
    if (!fread(header, 12, 1, w.file) || memcmp(header, "RIFF", 4) != 0 || memcmp(header + 8, "WAVE", 4) != 0)
        fail("%s is no WAV file", path);

    while (fread(header, 8, 1, w.file)) {
        w.bytes_left = little_endian(header + 4, 4);
        if (memcmp(header, "data", 4) == 0 && w.rate) return w;

        unsigned char chunk[26] = {0};
        for (int64_t i = 0, byte = 0; i < w.bytes_left + w.bytes_left % 2 && byte != EOF; i++) {
            byte = getc(w.file);
            if (i < (int64_t)sizeof chunk) chunk[i] = (unsigned char)byte;
        }
        if (memcmp(header, "fmt ", 4) == 0) read_format(&w, chunk, path);
    }
    fail("%s ends before its samples", path);
}

/* False at the end, which a streamed file reaches before its header says. */
static bool add_sample(wav *w, float *mean) {
    unsigned char bytes[4];
    if (w->bytes_left < w->sample_bytes || !fread(bytes, (size_t)w->sample_bytes, 1, w->file)) return false;
    w->bytes_left -= w->sample_bytes;

    uint32_t bits = little_endian(bytes, w->sample_bytes);
    float value = (float)(int16_t)bits / 32768;
    if (w->sample_bytes == 4) memcpy(&value, &bits, sizeof value);
    *mean += value / (float)w->channels;
    return true;
}

int64_t wav_read(wav *w, float *samples, int64_t most) {
    memset(samples, 0, (size_t)most * sizeof *samples);
    int64_t count = 0;
    while (count < most * w->channels && add_sample(w, &samples[count / w->channels])) count++;
    return count / w->channels;
}
