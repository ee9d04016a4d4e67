/* Finds the grid that two kernels can share. An axis survives if, wherever one kernel touches memory that the other
 * writes, it is the same digit of the address in both. Then a tile depends on no other tile. */
#include "passes/kernel/planner.h"

bool is_clean_digit(const stage *s, const affine *index, int digit) {
    int64_t stride = index->stride[digit], period = stride * s->axes[digit].extent;
    if (stride <= 0) return false;
    int64_t least = index->offset % period, most = least;
    for (int a = 0; a < s->axis_count; a++) {
        if (a == digit || index->stride[a] % period == 0) continue;
        *(index->stride[a] < 0 ? &least : &most) += index->stride[a] * (s->axes[a].extent - 1);
    }
    return least >= 0 && most < stride;
}

int64_t grid_granule(const kernel *k, int grid) {
    int64_t granule = 1;
    EACH (s, k->stages) granule = max64(granule, axis_granule(s, axis_on_grid(s, grid)));
    return granule;
}

void drop_grid_axis(kernel *k, int grid) {
    k->grid_rank--;
    k->leading = k->leading == grid ? -1 : k->leading - (k->leading > grid);
    if (k->short_leading == grid) k->short_points = 0;
    k->short_leading -= k->short_leading > grid;
    for (int g = grid; g < k->grid_rank; g++) {
        k->extent[g] = k->extent[g + 1];
        k->tile[g] = k->tile[g + 1];
    }
    EACH (s, k->stages)
        for (int a = 0; a < s->axis_count; a++)
            s->axes[a].grid = s->axes[a].grid == grid ? -1 : s->axes[a].grid - (s->axes[a].grid > grid);
}

static bool join_grid_axes(kernel *k, int outer, int inner) {
    EACH (s, k->stages)
        if (!can_join_axes(s, axis_on_grid(s, outer), axis_on_grid(s, inner))) return false;
    EACH (s, k->stages) join_axes(s, axis_on_grid(s, outer), axis_on_grid(s, inner));
    k->tile[inner] = k->tile[outer] * k->extent[inner];
    k->extent[inner] *= k->extent[outer];
    if (k->leading == outer) k->leading = inner;
    if (k->short_leading == outer) k->short_leading = inner;
    drop_grid_axis(k, outer);
    return true;
}

static bool join_one_pair(kernel *k) {
    for (int outer = 0; outer < k->grid_rank; outer++)
        for (int inner = 0; inner < k->grid_rank; inner++)
            if (k->tile[inner] == k->extent[inner] && join_grid_axes(k, outer, inner)) return true;
    return false;
}

static bool join_inner_pair(stage *s) {
    for (int outer = 0; outer < s->axis_count; outer++)
        for (int inner = 0; inner < s->axis_count; inner++)
            if (s->axes[outer].grid < 0 && s->axes[inner].grid < 0 && can_join_axes(s, outer, inner)) {
                join_axes(s, outer, inner);
                return true;
            }
    return false;
}

void coalesce_axes(kernel *k) {
    while (join_one_pair(k)) continue;
    EACH (s, k->stages)
        while (join_inner_pair(s)) continue;
}

kernel *copy_kernel(arena *a, const kernel *original) {
    kernel *k = arena_copy(a, original, sizeof *k);
    k->stages = (stage_list){0};
    EACH (s, original->stages) {
        stage *copy = arena_copy(a, s, sizeof *s);
        copy->accesses.items = arena_copy(a, s->accesses.items, (size_t)s->accesses.count * sizeof(stage_access));
        LIST_PUSH(a, k->stages, copy);
    }
    return k;
}

/* One access from each kernel, to the same memory. */
typedef struct contact {
    const stage *stage[2];
    const affine *index[2];
    const buffer *written; /* NULL if both only read */
} contact;
typedef LIST(contact) contact_list;

/* Where one writes what the other reads; or if there is no such place, the largest buffer that both read. */
static contact_list find_contacts(arena *a, kernel *const *sides) {
    contact_list found = {0};
    contact shared = {0};
    int64_t shared_size = 0;
    EACH (s, sides[0]->stages)
        EACH (t, sides[1]->stages)
            for (const stage_access *x = s->accesses.items; x < s->accesses.items + s->accesses.count; x++)
                for (const stage_access *y = t->accesses.items; y < t->accesses.items + t->accesses.count; y++) {
                    if (!x->buffer || memory_of(x->buffer) != memory_of(y->buffer)) continue;
                    contact c = {{s, t}, {&x->index, &y->index}, x->writes != y->writes ? x->buffer : NULL};
                    if (x->writes != y->writes) LIST_PUSH(a, found, c);
                    if (x->buffer->size <= shared_size) continue;
                    shared = c;
                    shared_size = x->buffer->size;
                }
    if (!found.count && shared_size) LIST_PUSH(a, found, shared);
    return found;
}

/* A split rounds a limit up to the inner part, which may be as long as a mix's tile. */
static bool keeps_limits(const kernel *k, int grid, int64_t inner) {
    enum { LONGEST_ROUNDING = 5 };
    EACH (s, k->stages) {
        const axis *a = &s->axes[axis_on_grid(s, grid)];
        if (!can_split_axis(a, inner) || (a->limit.times % inner && inner > LONGEST_ROUNDING * a->limit.times))
            return false;
    }
    return true;
}

/* Splits a grid axis of one side whose digit has `boundary` strictly inside it. */
static bool split_at(kernel *k, const contact *c, int side, int64_t boundary) {
    EACH (s, k->stages)
        if (s->axis_count == MAX_AXES) return false;
    for (int g = 0; g < k->grid_rank; g++) {
        int64_t stride = c->index[side]->stride[axis_on_grid(c->stage[side], g)];
        if (stride <= 0 || boundary <= stride || boundary % stride) continue;
        int64_t inner = boundary / stride;
        if (inner >= k->extent[g] || k->extent[g] % inner || inner % grid_granule(k, g)) continue;
        if (!keeps_limits(k, g, inner)) continue;
        EACH (s, k->stages) {
            split_axis(s, axis_on_grid(s, g), inner);
            s->axes[s->axis_count - 1].grid = k->grid_rank;
        }
        k->extent[g] /= inner;
        k->extent[k->grid_rank++] = inner;
        return true;
    }
    return false;
}

static bool refine(kernel *const *sides, const contact *c) {
    for (int side = 0; side < 2; side++)
        for (int g = 0; g < sides[side]->grid_rank; g++) {
            int64_t stride = c->index[side]->stride[axis_on_grid(c->stage[side], g)];
            if (split_at(sides[!side], c, !side, stride) ||
                split_at(sides[!side], c, !side, stride * sides[side]->extent[g]))
                return true;
        }
    return false;
}

static bool axes_match(kernel *const *sides, contact_list contacts, int first, int second) {
    if (sides[0]->extent[first] != sides[1]->extent[second]) return false;
    EACH (c, contacts) {
        int a = axis_on_grid(c.stage[0], first), b = axis_on_grid(c.stage[1], second);
        if (c.index[0]->stride[a] != c.index[1]->stride[b] || !is_clean_digit(c.stage[0], c.index[0], a) ||
            !is_clean_digit(c.stage[1], c.index[1], b))
            return false;
        if (c.written && !avoids_border(c.written, c.index[0]->stride[a], sides[0]->extent[first])) return false;
    }
    return contacts.count > 0;
}

kernel *merged_kernel(planner *p, const kernel *first, const kernel *second) {
    kernel *sides[2] = {copy_kernel(p->temporary, first), copy_kernel(p->temporary, second)}, *merged = sides[0];
    contact_list contacts = find_contacts(p->temporary, sides);
    EACH (c, contacts)
        while (refine(sides, &c)) continue;
    int renamed[MAX_AXES];
    for (int g = 0; g < MAX_AXES; g++) renamed[g] = -1;
    for (int g = 0; g < merged->grid_rank;) {
        int other = 0;
        while (other < sides[1]->grid_rank && (renamed[other] >= 0 || !axes_match(sides, contacts, g, other))) other++;
        if (other < sides[1]->grid_rank)
            renamed[other] = g++;
        else
            drop_grid_axis(merged, g);
    }
    EACH (s, sides[1]->stages) {
        for (int a = 0; a < s->axis_count; a++)
            if (s->axes[a].grid >= 0) s->axes[a].grid = renamed[s->axes[a].grid];
        LIST_PUSH(p->temporary, merged->stages, s);
    }
    for (int g = 0; g < merged->grid_rank; g++) merged->tile[g] = merged->extent[g];
    coalesce_axes(merged);
    return merged;
}
