#include "runtime/prepared/rearrange.h"
#include <stdlib.h>
#include <string.h>

enum {
    TASK_BYTES = 128 << 10,
    BAND = 16 /* rows that are copied together, so that both sides use whole cache lines */
};

/* ---- Describing ---- */

static void sort_axes(strided_copy *c, int side) { /* the smallest stride first */
    for (int i = 1; i < c->rank; i++)
        for (int k = i; k > 0 && llabs(c->axes[k].stride[side]) < llabs(c->axes[k - 1].stride[side]); k--) {
            struct copy_axis larger = c->axes[k - 1];
            c->axes[k - 1] = c->axes[k];
            c->axes[k] = larger;
        }
}

static bool continues(const struct copy_axis *inner, const struct copy_axis *outer, int side) {
    return inner->stride[side] * inner->extent == outer->stride[side];
}

/* With `both`, an axis has to continue the one before on both sides, and else on the plain one. */
static void join_axes(strided_copy *c, bool both) {
    int kept = 0;
    for (int i = 0; i < c->rank; i++) {
        struct copy_axis axis = c->axes[i], *last = kept ? &c->axes[kept - 1] : NULL;
        if (last && continues(last, &axis, PLAIN) && (!both || continues(last, &axis, ARRANGED)))
            last->extent *= axis.extent;
        else if (axis.extent != 1)
            c->axes[kept++] = axis;
    }
    c->rank = kept;
    memset(&c->axes[kept], 0, (size_t)(COPY_AXES - kept) * sizeof *c->axes);
}

void normalize_copy(strided_copy *c) {
    sort_axes(c, ARRANGED);
    join_axes(c, true);
}

/* Leaves the axes along which the copy repeats its run of adjacent plain elements, and returns that run's length. */
static int64_t take_run(strided_copy *c) {
    sort_axes(c, PLAIN);
    join_axes(c, false);
    if (!c->rank || c->axes[0].stride[PLAIN] != 1) return 1;

    int64_t run = c->axes[0].extent;
    c->axes[0].extent = 1;
    join_axes(c, false);
    return run;
}

static bool repeat_alike(const strided_copy *a, const strided_copy *b) {
    for (int i = 0; i < COPY_AXES; i++)
        if (a->axes[i].extent != b->axes[i].extent || a->axes[i].stride[PLAIN] != b->axes[i].stride[PLAIN])
            return false;
    return true;
}

/* The copies' runs lie end to end, and repeat without gaps. Whole panels and a last, narrower one are like that. */
bool rearrangement_is_lossless(const rearrangement *r, int64_t size) {
    strided_copy first = r->copies[0];
    int64_t covered = take_run(&first);
    for (int i = 1; i < r->count; i++) {
        strided_copy next = r->copies[i];
        if (next.offset[PLAIN] != covered) return false;
        covered += take_run(&next);
        if (!repeat_alike(&first, &next)) return false;
    }

    for (int i = 0; i < first.rank; covered *= first.axes[i++].extent)
        if (first.axes[i].stride[PLAIN] != covered) return false;
    return first.offset[PLAIN] == 0 && covered == size;
}

/* ---- Copying ---- */

/* Here the sides are FROM and TO, and strides count bytes. The first axis has the smallest stride in what is written,
 * and the second in what is read. */
enum { FROM, TO };

typedef struct copy_job {
    strided_copy copy;
    int64_t bytes; /* of an element */
    char *to;
    const char *from;
    int cut; /* the axis that tasks share */
    int64_t tasks;
} copy_job;

typedef uint32_t four_words __attribute__((vector_size(16), aligned(1), may_alias));

static void transpose_four(char *to, int64_t to_stride, const char *from, int64_t from_stride) {
    four_words row[4];
    for (int i = 0; i < 4; i++) row[i] = *(const four_words *)(from + i * from_stride);
    four_words low[2] = {{row[0][0], row[1][0], row[0][1], row[1][1]}, {row[2][0], row[3][0], row[2][1], row[3][1]}};
    four_words high[2] = {{row[0][2], row[1][2], row[0][3], row[1][3]}, {row[2][2], row[3][2], row[2][3], row[3][3]}};
    *(four_words *)to = (four_words){low[0][0], low[0][1], low[1][0], low[1][1]};
    *(four_words *)(to + to_stride) = (four_words){low[0][2], low[0][3], low[1][2], low[1][3]};
    *(four_words *)(to + 2 * to_stride) = (four_words){high[0][0], high[0][1], high[1][0], high[1][1]};
    *(four_words *)(to + 3 * to_stride) = (four_words){high[0][2], high[0][3], high[1][2], high[1][3]};
}

static inline void copy_elements(char *to, const char *from, struct copy_axis a, size_t bytes) {
    for (int64_t i = 0; i < a.extent; i++) memcpy(to + i * a.stride[TO], from + i * a.stride[FROM], bytes);
}

static void copy_line(char *to, const char *from, struct copy_axis a, int64_t bytes) {
    if (a.stride[FROM] == bytes && a.stride[TO] == bytes)
        memcpy(to, from, (size_t)(a.extent * bytes));
    else if (bytes == 4) /* a known size needs no call */
        copy_elements(to, from, a, 4);
    else if (bytes == 2)
        copy_elements(to, from, a, 2);
    else if (bytes == 1)
        copy_elements(to, from, a, 1);
    else
        copy_elements(to, from, a, 8);
}

static void copy_band(char *to, const char *from, struct copy_axis rows, struct copy_axis columns, int64_t bytes) {
    bool transposes = bytes == 4 && rows.stride[TO] == 4 && columns.stride[FROM] == 4 && rows.extent % 4 == 0;
    int64_t column = 0;
    for (; transposes && column + 4 <= columns.extent; column += 4)
        for (int64_t row = 0; row < rows.extent; row += 4)
            transpose_four(to + column * columns.stride[TO] + row * 4, columns.stride[TO],
                           from + row * rows.stride[FROM] + column * 4, rows.stride[FROM]);
    for (; column < columns.extent; column++)
        copy_line(to + column * columns.stride[TO], from + column * columns.stride[FROM], rows, bytes);
}

static void copy_axes(char *to, const char *from, const strided_copy *c, int last, int64_t bytes) {
    if (last > 1) {
        struct copy_axis a = c->axes[last];
        for (int64_t i = 0; i < a.extent; i++)
            copy_axes(to + i * a.stride[TO], from + i * a.stride[FROM], c, last - 1, bytes);
        return;
    }

    struct copy_axis rows = c->axes[0];
    int64_t band = rows.stride[FROM] == bytes ? rows.extent : BAND;
    for (int64_t done = 0; done < c->axes[0].extent; done += band) {
        rows.extent = min64(band, c->axes[0].extent - done);
        copy_band(to + done * rows.stride[TO], from + done * rows.stride[FROM], rows, c->axes[1], bytes);
    }
}

static void run_task(void *data, size_t task, size_t worker) {
    (void)worker;
    const copy_job *job = data;
    strided_copy c = job->copy;
    struct copy_axis *cut = &c.axes[job->cut];
    int64_t first = cut->extent * (int64_t)task / job->tasks;
    cut->extent = cut->extent * ((int64_t)task + 1) / job->tasks - first;
    copy_axes(job->to + first * cut->stride[TO], job->from + first * cut->stride[FROM], &c, (int)c.rank - 1,
              job->bytes);
}

static strided_copy directed(strided_copy c, int to_side, int64_t bytes) {
    for (int i = 0; i < c.rank; i++) {
        struct copy_axis a = c.axes[i];
        c.axes[i] = (struct copy_axis){a.extent, {a.stride[!to_side] * bytes, a.stride[to_side] * bytes}};
    }
    sort_axes(&c, TO);
    while (c.rank < 2) c.axes[c.rank++] = (struct copy_axis){.extent = 1};

    for (int i = (int)c.rank - 1; i > 1 && c.axes[0].stride[FROM] != bytes; i--) { /* the closest reads sink */
        if (llabs(c.axes[i].stride[FROM]) >= llabs(c.axes[i - 1].stride[FROM])) continue;
        struct copy_axis farther = c.axes[i - 1];
        c.axes[i - 1] = c.axes[i];
        c.axes[i] = farther;
    }
    return c;
}

void rearrange(const rearrangement *r, int to_side, void *to, const void *from, const kn_parallel *parallel) {
    for (const strided_copy *c = r->copies; c < r->copies + r->count; c++) {
        int64_t bytes = r->element_bytes, total = bytes;
        copy_job job = {directed(*c, to_side, bytes), bytes, (char *)to + c->offset[to_side] * bytes,
                        (const char *)from + c->offset[!to_side] * bytes, .tasks = 1};
        for (int i = 0; i < c->rank; i++) total *= c->axes[i].extent;
        if (!parallel || total < 2 * (int64_t)TASK_BYTES) {
            run_task(&job, 0, 0);
            continue;
        }

        job.cut = (int)c->rank - 1;
        job.tasks = min64(job.copy.axes[job.cut].extent, total / TASK_BYTES);
        parallel->run(parallel, run_task, &job, (size_t)job.tasks);
    }
}
