/* The parts of a header. Fixed passages are templates, in which @ stands for the name and $ for it in capitals. */
#pragma once
#include "codegen/header/header.h"

typedef struct writer {
    const interface *model;
    text *out;
} writer;

void put(const writer *w, const char *template);
/* A string literal that is harmless in a comment too: it has no star, no trigraph, and only printable ASCII. */
void put_literal(const writer *w, const char *string);
void put_size(const writer *w, const char *template, int64_t size);
const char *c_type_of(const exported_argument *a);

/* What a header for CUDA has otherwise. */
void write_cuda_memory(const writer *w);
void write_cuda_statuses(const writer *w);
void write_cuda_status_texts(const writer *w);
void write_cuda_set_up(const writer *w);
/* Kiln's code that runs an image, and with it the definitions of all that the header has declared. */
void write_cuda_definitions(const writer *w);
