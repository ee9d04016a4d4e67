/* Leaving a node that cannot be imported, and the one message that lists all such nodes. */
#include "frontend/onnx/importer.h"
#include "runtime/host/locale.h"
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

/* Past MOST_REASONS, only an op that is new is noted. No message has room for MOST_REFUSALS ops. */
enum { MOST_REASONS = 1024, MOST_REFUSALS = 2 * MOST_REASONS, LONGEST_REASON = 300 };

_Noreturn void onnx_pass_on(ir_graph *g) { longjmp(g->arena.trap->jump, 1); }

_Noreturn void onnx_give_up(ir_graph *g, kn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    plain_format(g->error.message, sizeof g->error.message, format, arguments);
    va_end(arguments);
    g->error.status = status;
    g->error_origin = g->origin;
    onnx_pass_on(g);
}

bool onnx_attempt(ir_graph *g, void (*step)(void *context), void *context) {
    trap t = {.error = &g->error};
    const ir_graph *before = &(ir_graph){.arena.trap = g->arena.trap,
                                         .origin = g->origin,
                                         .scope = g->scope,
                                         .call_depth = g->call_depth,
                                         .body_depth = g->body_depth};
    g->arena.trap = g->scratch.trap = &t;
    if (!setjmp(t.jump)) step(context);
    g->arena.trap = g->scratch.trap = before->arena.trap;
    g->origin = before->origin;
    g->scope = before->scope;
    g->call_depth = before->call_depth;
    g->body_depth = before->body_depth;
    return !ir_failed(g);
}

void onnx_note_refusal(onnx_importer *im, const char *op, const char *node, const char *format, ...) {
    char reason[LONGEST_REASON];
    va_list arguments;
    va_start(arguments, format);
    plain_format(reason, sizeof reason, format, arguments);
    va_end(arguments);
    EACH (r, im->refusals)
        if (strcmp(r.op, op) == 0 && (im->refusals.count >= MOST_REASONS || strcmp(r.reason, reason) == 0)) return;
    if (im->refusals.count < MOST_REFUSALS)
        LIST_PUSH(im->arena, im->refusals, ((onnx_refusal){op, node, arena_string(im->arena, reason)}));
}

/* How much a message says. */
typedef struct brevity {
    int name_bytes; /* of the end of each node's name */
    bool reasons;   /* without them, each op is listed once */
} brevity;

static bool is_repeat(const onnx_importer *im, int index) {
    for (int i = 0; i < index; i++)
        if (strcmp(im->refusals.items[i].op, im->refusals.items[index].op) == 0) return true;
    return false;
}

static const char *end_of(const char *name, int most) {
    size_t length = strlen(name);
    if (length <= (size_t)most) return name;
    const char *end = name + length - most;
    while ((*end & 0xC0) == 0x80) end++; /* inside a UTF-8 character */
    return end;
}

static int put_refusal(char *to, size_t room, onnx_refusal r, brevity b, bool first) {
    const char *gap = first ? "" : b.reasons ? "; " : ", ";
    if (!r.node) return snprintf(to, room, "%s%s %s", gap, r.op, r.reason);
    const char *name = end_of(r.node, b.name_bytes);
    if (b.reasons)
        return snprintf(to, room, "%s%s (node \"%s%s\"): %s", gap, r.op, name == r.node ? "" : "...", name, r.reason);
    return *name ? snprintf(to, room, "%s%s \"%s\"", gap, r.op, name) : snprintf(to, room, "%s%s", gap, r.op);
}

/* False if not all of them fit. The list then ends after the last that does. */
static bool list_refusals(const onnx_importer *im, brevity b, char *list, size_t size) {
    size_t length = 0;
    EACH (r, im->refusals) {
        if (!b.reasons && is_repeat(im, r_at)) continue;
        size_t added = (size_t)put_refusal(list + length, size - length, r, b, length == 0);
        if (added >= size - length) {
            list[length] = 0;
            return false;
        }
        length += added;
    }
    return true;
}

void onnx_report_refusals(const onnx_importer *im) {
    static const brevity forms[] = {{INT_MAX, true}, {48, true},  {24, true}, {12, true}, {48, false}, {24, false},
                                    {16, false},     {12, false}, {8, false}, {4, false}, {0, false}};
    static const char cut_names[] = " (each op with the end of a node's name)";
    char list[sizeof im->g->error.message - sizeof "not supported: " - sizeof cut_names];
    if (!im->refusals.count) return;
    for (const brevity *b = forms; b < forms + COUNT_OF(forms); b++)
        if (list_refusals(im, *b, list, sizeof list))
            onnx_give_up(im->g, KN_ERROR_UNSUPPORTED, "not supported%s: %s",
                         !b->reasons && b->name_bytes ? cut_names : "", list);
    onnx_give_up(im->g, KN_ERROR_UNSUPPORTED, "not supported: %s%sand more", list, *list ? ", " : "");
}
