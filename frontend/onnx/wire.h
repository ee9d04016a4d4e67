/* The Protocol Buffers wire format, read in place. Malformed bytes leave through the trap. */
#pragma once
#include "runtime/error.h"

typedef struct wire {
    const uint8_t *at, *end;
} wire;

typedef enum wire_type { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 } wire_type;
enum { WIRE_LONGEST_VARINT = 10 };

typedef struct wire_field {
    uint64_t number;
    wire_type type;
    uint64_t value; /* of any type but WIRE_BYTES */
    wire payload;   /* what follows the tag and the length */
    wire whole;
} wire_field;

static inline size_t wire_size(wire w) { return (size_t)(w.end - w.at); }

/* Takes the next field off a message; false at its end. */
bool wire_next(trap *t, wire *message, wire_field *field);
/* Takes one number of a type off the front. */
uint64_t wire_number(trap *t, wire *from, wire_type type);
/* A field's value, which has to be of that type. */
uint64_t wire_value(trap *t, const wire_field *field, wire_type type);
wire wire_bytes(trap *t, const wire_field *field);
/* The elements that one field adds to a repeated number, packed or not, for wire_number. */
wire wire_repeated(trap *t, const wire_field *field, wire_type type);

/* Returns how many bytes it wrote. */
size_t wire_put_varint(uint8_t *to, uint64_t value);
