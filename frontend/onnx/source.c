#include "frontend/onnx/source.h"
#include <string.h>
#include <sys/mman.h>

enum {
    LARGEST_WHOLE_FILE = 256 << 10,
    SMALLEST_GAP = 16 << 10,
    READ_AHEAD = 4 << 10 /* more would fill the starts of the gaps */
};

typedef struct gap {
    wire place;
    void *data;
    bool taken;
} gap;

typedef struct onnx_reading {
    file_reader file;
    const uint8_t *reached; /* all before it is in `source`, or in a gap */
    LIST(gap) gaps;         /* in the file's order */
    LIST(file_part) unread; /* of the gaps */
} onnx_reading;

static void require(kn_onnx *m, bool ok) {
    if (!ok) longjmp(m->arena.trap->jump, 1);
}

static void reserve_source(kn_onnx *m, size_t size) {
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED) trap_no_memory(m->arena.trap);
    madvise(room, size, MADV_NOHUGEPAGE);
    m->file = (file_contents){room, size, true};
}

void onnx_open_source(kn_onnx *m, const char *path) {
    onnx_reading *r = m->reading = ARENA_NEW(&m->arena, onnx_reading, 1);
    require(m, file_open(&r->file, path, m->arena.trap->error));
    size_t size = r->file.size;
    bool whole = size <= LARGEST_WHOLE_FILE;
    require(m, whole ? file_read_all(&r->file, &m->file, m->arena.trap->error)
                     : size <= WORTH_ASKING_BYTES || memory_has_room((int64_t)size, path, m->arena.trap->error));
    if (!whole) reserve_source(m, size);

    const uint8_t *data = (const uint8_t *)m->file.data;
    m->source = (wire){data, data + m->file.size};
    r->reached = whole ? m->source.end : data;
    onnx_fetch(m, (wire){data, data + min64((int64_t)m->file.size, 1)}); /* for a look at how it starts */
}

void onnx_read_aside(kn_onnx *m) {
    onnx_reading *r = m->reading;
    if (!r) return;
    require(m, file_read_parts(&r->file, r->unread.count, r->unread.items, m->arena.trap->error));
    r->unread.count = 0;
}

void onnx_finish_source(kn_onnx *m) {
    onnx_read_aside(m);
    onnx_fetch(m, m->source);
    require(m, file_is_unchanged(&m->reading->file, m->arena.trap->error));
    file_close(&m->reading->file);
}

void onnx_free_source(kn_onnx *m) {
    file_release(&m->file);
    if (!m->reading) return;
    file_close(&m->reading->file);
    EACH (g, m->reading->gaps)
        if (!g.taken) kn_free(g.data);
}

const char *onnx_source_path(const kn_onnx *m) { return m->reading->file.path; }

wire onnx_fetch(kn_onnx *m, wire bytes) {
    onnx_reading *r = m->reading;
    if (!r || bytes.end <= r->reached) return bytes;

    wire part = {r->reached, bytes.end + min64(m->source.end - bytes.end, READ_AHEAD)};
    require(m, file_read_at(&r->file, (void *)part.at, (size_t)(part.at - m->source.at), wire_size(part),
                            m->arena.trap->error));
    r->reached = part.end;
    return bytes;
}

bool onnx_next_field(kn_onnx *m, wire *message, wire_field *field) {
    int64_t head = min64((int64_t)wire_size(*message), 2 * (int64_t)WIRE_LONGEST_VARINT);
    onnx_fetch(m, (wire){message->at, message->at + head});
    return wire_next(m->arena.trap, message, field);
}

void onnx_set_aside(kn_onnx *m, wire payload) {
    onnx_reading *r = m->reading;
    if (!r || wire_size(payload) < SMALLEST_GAP || payload.end <= r->reached) return;

    LIST_PUSH(&m->arena, r->gaps, ((gap){.place = payload}));
    void *data = r->gaps.items[r->gaps.count - 1].data = memory_alloc(wire_size(payload));
    if (!data) trap_no_memory(m->arena.trap);
    LIST_PUSH(&m->arena, r->unread, ((file_part){data, (size_t)(payload.at - m->source.at), wire_size(payload)}));
    r->reached = payload.end;
}

/* The index of the first gap that does not start before `at`. */
static int first_gap(const onnx_reading *r, const uint8_t *at) {
    int low = 0;
    for (int high = r->gaps.count; low < high;) {
        int middle = low + (high - low) / 2;
        if (r->gaps.items[middle].place.at < at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *onnx_take_aside(kn_onnx *m, wire payload) {
    onnx_reading *r = m->reading;
    int index = r ? first_gap(r, payload.at) : 0;
    if (!r || index == r->gaps.count || r->gaps.items[index].place.at != payload.at) return NULL;
    r->gaps.items[index].taken = true;
    return r->gaps.items[index].data;
}

void onnx_write_source(const kn_onnx *m, file_writer *w, wire bytes) {
    const onnx_reading *r = m->reading;
    for (int i = r ? first_gap(r, bytes.at) : 0; r && i < r->gaps.count; i++) {
        gap g = r->gaps.items[i];
        if (g.place.at >= bytes.end) break;
        file_write(w, bytes.at, (size_t)(g.place.at - bytes.at));
        file_write(w, g.data, wire_size(g.place));
        bytes.at = g.place.end;
    }
    file_write(w, bytes.at, wire_size(bytes));
}
