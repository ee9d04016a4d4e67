#include "frontend/onnx/wire.h"
#include <inttypes.h>

static _Noreturn void cut_short(trap *t) {
    trap_raise(t, KN_ERROR_FORMAT, "a field runs past the end of its message: the file is cut short, or is not ONNX");
}

uint64_t wire_number(trap *t, wire *from, wire_type type) {
    uint64_t value = 0;
    if (type != WIRE_VARINT) {
        size_t size = type == WIRE_32_BITS ? 4 : 8;
        if (wire_size(*from) < size) cut_short(t);
        for (size_t i = 0; i < size; i++) value |= (uint64_t)*from->at++ << 8 * i;
        return value;
    }
    for (int i = 0; i < WIRE_LONGEST_VARINT; i++) {
        if (from->at == from->end) cut_short(t);
        uint8_t byte = *from->at++;
        value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) return value;
    }
    trap_raise(t, KN_ERROR_FORMAT, "a number is longer than 64 bits: the file is damaged, or is not ONNX");
}

bool wire_next(trap *t, wire *message, wire_field *field) {
    if (message->at == message->end) return false;
    const uint8_t *start = message->at;
    uint64_t tag = wire_number(t, message, WIRE_VARINT), type = tag & 7;
    if (tag < 8 || (type > WIRE_BYTES && type != WIRE_32_BITS))
        trap_raise(t, KN_ERROR_FORMAT, "a field has no valid tag: the file is damaged, or is not ONNX");
    *field = (wire_field){.number = tag >> 3, .type = (wire_type)type, .payload.at = message->at};
    field->value = wire_number(t, message, type == WIRE_BYTES ? WIRE_VARINT : field->type);
    if (type == WIRE_BYTES) {
        if (field->value > wire_size(*message)) cut_short(t);
        field->payload.at = message->at;
        message->at += field->value;
    }
    field->payload.end = message->at;
    field->whole = (wire){start, message->at};
    return true;
}

uint64_t wire_value(trap *t, const wire_field *field, wire_type type) {
    if (field->type != type)
        trap_raise(t, KN_ERROR_FORMAT, "field %" PRIu64 " has the wrong encoding: the file is damaged, or is not ONNX",
                   field->number);
    return field->value;
}

wire wire_bytes(trap *t, const wire_field *field) { return wire_repeated(t, field, WIRE_BYTES); }

wire wire_repeated(trap *t, const wire_field *field, wire_type type) {
    if (field->type != WIRE_BYTES) wire_value(t, field, type);
    return field->payload;
}

size_t wire_put_varint(uint8_t *to, uint64_t value) {
    size_t count = 0;
    for (; value >= 0x80; value >>= 7) to[count++] = (uint8_t)(value | 0x80);
    to[count] = (uint8_t)value;
    return count + 1;
}
