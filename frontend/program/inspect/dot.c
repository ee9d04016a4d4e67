/* A plan for Graphviz: a box for each stage with the ops that it computes, a frame around each kernel and each body,
 * and an arrow for each buffer. Vertices are numbered, so names from a model only ever appear inside labels. */
#include "frontend/program/inspect/inspect.h"
#include <string.h>

enum { LONGEST_LABEL = 120 };

typedef struct drawing {
    text *out;
    text arrows; /* they come last, or a frame would claim the vertices that its arrows name */
    trap trap;
    arena arena;
    op_finder finder;
    bool *drawn; /* for each buffer: as a source, and as a result */
    int kernels, frames;
} drawing;

/* Graphviz expands backslash escapes and HTML entities, even inside quotes. */
static void print_inert(text *out, const char *name) {
    for (int i = 0; name[i] && i < LONGEST_LABEL; i++) {
        unsigned char c = (unsigned char)name[i];
        if (c >= ' ' && c <= '~' && !strchr("\"\\&<>", c))
            text_append(out, name + i, 1);
        else
            text_printf(out, "%%%02X", c);
    }
    text_printf(out, strlen(name) > LONGEST_LABEL ? "...\\n" : "\\n");
}

/* Inputs, outputs and variables are ovals. A variable that is assigned appears twice. */
static void draw_named(drawing *d, const buffer *b, bool written) {
    if (d->drawn[2 * b->id + written]) return;
    d->drawn[2 * b->id + written] = true;
    text_printf(&d->arrows, "b%d_%d [shape=oval, fillcolor=%s, label=\"", b->id, written,
                b->at.storage <= STORAGE_OUTPUT ? "lightblue" : "wheat");
    print_inert(&d->arrows, b->name);
    text_printf(&d->arrows, "\"];\n");
}

static void draw_read(drawing *d, const stage *s, const buffer *b) {
    if (b->parent && !b->writers.count) b = b->parent;
    if (b->name && b->at.storage != STORAGE_OUTPUT) {
        draw_named(d, b, false);
        text_printf(&d->arrows, "b%d_0 -> s%d;\n", b->id, s->id);
        return;
    }
    EACH (writer, b->writers)
        if (writer != s) text_printf(&d->arrows, "s%d -> s%d;\n", writer->id, s->id);
}

static void draw_write(drawing *d, const stage *s, buffer *b) {
    const buffer *memory = memory_of(b->parent ? b->parent : b);
    if (memory->name) {
        draw_named(d, memory, true);
        text_printf(&d->arrows, "s%d -> b%d_1;\n", s->id, memory->id);
    }
    EACH (loop, memory->writers) /* a body's results go to its loop or branch */
        if (loop->control && loop->block != s->block && !s->control)
            text_printf(&d->arrows, "s%d -> s%d [style=dashed];\n", s->id, loop->id);
}

static void draw_stage(drawing *d, const stage *s) {
    name_list ops = {0};
    find_ops(&d->finder, s, &ops);
    text_printf(d->out, "s%d [%slabel=\"", s->id, stage_has_loops(s) ? "" : "shape=hexagon, ");
    EACH (op, ops) print_inert(d->out, op);
    const char *scope = s->node->origin ? s->node->origin->scope : NULL;
    if (scope && *scope) print_inert(d->out, scope);
    text_printf(d->out, "%s\"];\n", stage_has_loops(s) ? IR_TYPE(s->node) : ir_ops[s->node->op].name);
    EACH (x, s->accesses) {
        if (x.buffer && x.writes) draw_write(d, s, x.buffer);
        if (x.buffer && !x.writes) draw_read(d, s, x.buffer);
    }
}

static void draw_block(drawing *d, const block *b, const char *title) {
    if (title) text_printf(d->out, "subgraph cluster_%d {\nlabel=\"%s\"; style=dashed;\n", d->frames++, title);
    EACH (k, b->kernels) {
        const stage *first = k->stages.items[0];
        if (stage_has_loops(first))
            text_printf(d->out,
                        "subgraph cluster_%d {\nlabel=\"kernel %d\"; style=\"filled,rounded\"; fillcolor=gray92;\n",
                        d->frames++, d->kernels++);
        EACH (s, k->stages) draw_stage(d, s);
        if (stage_has_loops(first)) text_printf(d->out, "}\n");
        for (int i = 0; i < 2 && first->control && first->control->bodies[i]; i++)
            draw_block(d, first->control->bodies[i], i ? "else" : ir_ops[first->node->op].name);
    }
    if (title) text_printf(d->out, "}\n");
}

static bool draw_plan(drawing *d, const plan *p) {
    if (setjmp(d->trap.jump)) return false;
    d->finder = op_finder_for(&d->arena, p);
    d->drawn = ARENA_NEW(&d->arena, bool, 2 * p->buffers.count);
    text_printf(d->out, "strict digraph kiln {\nnode [shape=box, style=filled, fillcolor=white];\n");
    draw_block(d, &p->main, NULL);
    if (p->prepare.kernels.count) draw_block(d, &p->prepare, "prepare");
    return true;
}

bool print_dot(text *out, const plan *p, kn_error *error) {
    drawing d = {.out = out, .trap.error = error};
    d.arena.trap = &d.trap;
    bool ok = draw_plan(&d, p);
    char *arrows = text_finish(&d.arrows);
    if (arrows) text_printf(out, "%s}\n", arrows);
    kn_free(arrows);
    arena_free(&d.arena);
    return ok && (arrows || error_no_memory(error));
}
