/* What the fuzz targets share. A finding is a crash, a sanitizer's report, or a call of `finding`. */
#pragma once
#include "runtime/text.h"
#include "tests/support/harness.h"

/* A target defines the first two, and libFuzzer or replay.c the third. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room);

_Noreturn void finding(const char *what, const kn_error *error);
/* A refusal has to say why, and no file of a fuzzer's size may use up the memory. */
void check_refusal(const kn_error *error);
/* The path of a file that holds these bytes until the next call. */
const char *as_file(const void *data, size_t bytes);

/* The fuzzers take each graph one way, which its bytes choose. Findings are replayed in all. */
extern bool takes_every_way;
/* Saves a graph, transforms it, compiles it and, if it is small and sure to end, runs it. */
void use_graph(const kn_graph *g, const uint8_t *data, size_t bytes);
/* Loads a tensor file in every way, saves it again, and runs a program on its tensors. */
void use_tensor_file(const uint8_t *data, size_t bytes);

/* ---- Mutators. Each changes `data` in place, within `room` bytes, and returns the new size. ---- */

static inline size_t below(uint64_t *state, size_t bound) { return bound ? next_random(state) % bound : 0; }
/* Mostly near `old`, else small or at the edge of a type. */
int64_t mutate_number(int64_t old, uint64_t *state);
/* Puts other bytes in the place of `length` bytes at `start`, if they fit. They may lie in `data` itself. */
size_t splice(uint8_t *data, size_t bytes, size_t room, size_t start, size_t length, const void *other, size_t count);

/* Words that can stand for each other, between spaces. A list of them ends with NULL. */
typedef const char *word_family;
/* A random word of the family that has `word`, and its length; NULL if none has. */
const char *related_word(const word_family *families, const void *word, size_t *length, uint64_t *state);
/* Changes a number, a word or a line. */
size_t mutate_text(uint8_t *data, size_t bytes, size_t room, const word_family *families, uint64_t *state);
/* Changes, drops or repeats one field of an ONNX model, and mends the lengths of the messages around it. */
size_t mutate_model(uint8_t *data, size_t bytes, size_t room, const word_family *families, uint64_t *state);
/* Changes a text header whose length is in the `width` bytes at `start`, and mends that length. */
size_t mutate_header(uint8_t *data, size_t bytes, size_t room, size_t start, size_t width, const word_family *families,
                     uint64_t *state);
