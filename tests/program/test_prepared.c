/* Packed weights: who shares them, when they are made again, and that the weights they replace can still be read. */
#include "frontend/export/exporter.h"
#include "frontend/program/program.h"
#include "tests/files/scratch.h"
#include <fcntl.h>
#include <sys/mman.h>

enum { WIDTH = 100 /* leaves a narrow last panel */, MOST_ROWS = 40, THREADS = 4 };

typedef float matrix[WIDTH][WIDTH];

/* Small integers, so that every sum is exact. */
static matrix first, second, other;
static float x[MOST_ROWS][WIDTH];

static void draw(float (*values)[WIDTH], int rows, uint64_t seed) {
    for (int i = 0; i < rows * WIDTH; i++) values[i / WIDTH][i % WIDTH] = (float)(next_random(&seed) % 7) - 3;
}

static void put(kn_weights *set, const char *name, matrix values) {
    EXPECT_OK(kn_weights_set(set, &(kn_tensor){name, KN_F32, KN_SHAPE(WIDTH, WIDTH), values}, &why));
}

static kn_weights *both_weights(void) {
    kn_weights *set = kn_weights_new(0);
    put(set, "first", first);
    put(set, "second", second);
    return set;
}

static kn_value parameter(kn_graph *g, const char *name) {
    return kn_parameter(name, kn_zeros(g, KN_F32, KN_SHAPE(WIDTH, WIDTH)));
}

/* x first' (scale second)'. A scale other than 1 makes the second recipe more than a copy. */
static kn_graph *two_layers(int rows, double scale) {
    kn_graph *g = kn_graph_new();
    kn_value hidden = kn_linear_with(kn_input(g, "x", KN_F32, KN_SHAPE(rows, WIDTH)), parameter(g, "first"), NULL);
    kn_value last = parameter(g, "second");
    kn_output("y", kn_linear_with(hidden, scale == 1 ? last : kn_mul(last, kn_scalar(g, scale)), NULL));
    return g;
}

static kn_program *compiled(kn_graph *g) {
    kn_program *program = compile_as(g, (setting){.matmul = KN_MATMUL_GENERATED}, &why);
    EXPECT_OK(program);
    kn_graph_free(g);
    return program;
}

static kn_runner *runner_on(kn_weights *set, kn_graph *g) {
    kn_program *program = compiled(g);
    kn_runner *runner = kn_runner_new(program, set, &why);
    EXPECT_OK(runner);
    kn_program_free(program);
    return runner;
}

static bool computes(kn_runner *runner, matrix a, matrix b, float scale) {
    float y[MOST_ROWS][WIDTH];
    if (!kn_run(runner, (const void *[]){x}, (void *[]){y}, NULL)) return false;

    for (int row = 0; row < kn_program_tensor(runner->program, 0, KN_INPUTS, 0)->shape.dims[0]; row++) {
        float hidden[WIDTH] = {0}, wanted[WIDTH] = {0};
        for (int i = 0; i < WIDTH * WIDTH; i++) hidden[i / WIDTH] += x[row][i % WIDTH] * a[i / WIDTH][i % WIDTH];
        for (int i = 0; i < WIDTH * WIDTH; i++) wanted[i / WIDTH] += hidden[i % WIDTH] * b[i / WIDTH][i % WIDTH];
        for (int i = 0; i < WIDTH; i++)
            if (y[row][i] != wanted[i] * scale) return false;
    }
    return true;
}

static prepared *packed(const kn_runner *runner, const char *name) {
    EACH (r, runner->program->signature.recipes)
        if (strcmp(r.sources.items[0]->tensor.name, name) == 0) return runner->prepared[r_at];
    fail_msg("\"%s\" is not packed", name);
    return NULL;
}

static bool has_left(const kn_weights *set, const char *name) {
    return residence_absent_bytes(weights_entry(set, name)->home) > 0;
}

static bool holds(const kn_weights *set, const char *name, matrix values) {
    return memcmp(kn_weights_find(set, name)->data, (const void *)values, sizeof(matrix)) == 0;
}

static void programs_of_any_size_share_one_copy(void **state) {
    (void)state;
    kn_weights *set = both_weights();
    kn_runner *small = runner_on(set, two_layers(16, 2)), *large = runner_on(set, two_layers(MOST_ROWS, 2));
    kn_runner *scaled = runner_on(set, two_layers(16, 3));
    assert_ptr_equal(packed(small, "first"), packed(large, "first"));
    assert_ptr_equal(packed(small, "second"), packed(large, "second"));
    assert_ptr_equal(packed(small, "first"), packed(scaled, "first"));
    assert_ptr_not_equal(packed(small, "second"), packed(scaled, "second"));

    assert_true(computes(small, first, second, 2));
    kn_runner_free(small);
    assert_true(computes(large, first, second, 2) && computes(scaled, first, second, 3));
    kn_runner_free(large);
    kn_runner_free(scaled);
    kn_weights_free(set);
}

static void entries_share_one_copy_in_an_export_too(void **state) {
    (void)state;
    kn_graph *small = two_layers(16, 2), *large = two_layers(MOST_ROWS, 2);
    kn_entry entries[] = {{.name = "small", .graph = small}, {.name = "large", .graph = large}};
    int64_t bytes[2];
    for (int count = 1; count <= 2; count++) {
        exporter e;
        EXPECT_OK(exporter_init(&e, NULL, &why) && exporter_run(&e, count, entries, "model.o", &why));
        bytes[count - 1] = e.interface.block_bytes[INSTANCE_PREPARED];
        exporter_free(&e);
    }
    assert_true(bytes[0] >= 2 * (int64_t)sizeof(matrix));
    assert_int_equal(bytes[1], bytes[0]);
    kn_graph_free(small);
    kn_graph_free(large);
}

static void a_change_renews_what_reads_it_and_nothing_else(void **state) {
    (void)state;
    kn_weights *set = both_weights();
    kn_runner *small = runner_on(set, two_layers(16, 2)), *large = runner_on(set, two_layers(MOST_ROWS, 2));
    uint64_t untouched = packed(small, "second")->version;
    long allocations = allocations_so_far();
    put(set, "first", other);
    assert_true(computes(small, other, second, 2) && computes(large, other, second, 2));
    assert_int_equal(packed(small, "second")->version, untouched);

    put(set, "second", first);
    assert_true(computes(large, other, first, 2) && computes(small, other, first, 2));
    assert_int_equal(allocations_so_far(), allocations);
    kn_runner_free(small);
    kn_runner_free(large);
    kn_weights_free(set);
}

static void another_programs_update_is_seen(void **state) {
    (void)state;
    kn_weights *set = both_weights();
    kn_runner *reader = runner_on(set, two_layers(16, 1));
    kn_graph *g = kn_graph_new();
    kn_value w = parameter(g, "second");
    kn_assign(w, kn_add(w, w));
    kn_runner *writer = runner_on(set, g);

    for (int step = 1; step <= 2; step++) {
        EXPECT_OK(kn_run(writer, NULL, NULL, &why));
        assert_true(computes(reader, first, second, (float)(1 << step)));
    }
    assert_true(has_left(set, "first"));
    kn_runner_free(reader);
    kn_runner_free(writer);
    kn_weights_free(set);
}

static kn_graph *with_stored_weights(void) {
    kn_graph *g = two_layers(16, 1);
    kn_weights *set = both_weights();
    EXPECT_OK(kn_graph_set_weights(g, set, &why));
    kn_weights_free(set);
    return g;
}

static void sets_share_a_graphs_values_until_one_changes_them(void **state) {
    (void)state;
    kn_program *program = compiled(with_stored_weights());
    kn_runner *kept = kn_runner_new(program, NULL, &why), *changed = kn_runner_new(program, NULL, &why);
    assert_ptr_equal(packed(kept, "first"), packed(changed, "first"));

    put(kn_runner_weights(changed), "first", other);
    fail_allocation_after(0);
    assert_false(computes(changed, other, second, 1));
    assert_true(an_allocation_failed());
    assert_true(computes(changed, other, second, 1) && computes(kept, first, second, 1));
    assert_ptr_equal(packed(kept, "second"), packed(changed, "second"));
    kn_runner_free(kept);
    kn_runner_free(changed);
    kn_program_free(program);
}

static void expect_saved(const char *path) {
    kn_weights *loaded = kn_weights_new(0);
    EXPECT_OK(kn_weights_load(loaded, path, &why));
    assert_true(holds(loaded, "first", first) && holds(loaded, "second", second));
    kn_weights_free(loaded);
}

static void weights_that_have_left_come_back_exactly(void **state) {
    (void)state;
    enum { FIND, SAVE, SAVE_NPZ, CHECKPOINT, SAVE_GRAPH, ONE_ROW, OTHER_RECIPE, REFERENCE_MODE, WAYS };
    for (int way = 0; way < WAYS; way++) {
        kn_graph *g = with_stored_weights();
        kn_weights *set = kn_weights_new(0);
        kn_program *program = compile_as(g, (setting){.matmul = KN_MATMUL_GENERATED}, &why);
        kn_runner *runner = kn_runner_new(program, set, &why), *later = NULL;
        assert_true(has_left(set, "first") && has_left(kn_graph_weights(g), "second"));

        if (way == FIND) assert_true(holds(set, "first", first) && holds(kn_graph_weights(g), "second", second));
        const char *path = way == SAVE_NPZ ? "saved.npz" : "saved.safetensors";
        if (way == SAVE || way == SAVE_NPZ) EXPECT_OK(kn_weights_save(set, path, &why));
        if (way == CHECKPOINT) EXPECT_OK(kn_checkpoint_save(set, NULL, NULL, path, &why));
        if (way == SAVE_GRAPH) EXPECT_OK(kn_graph_save(g, "saved.kiln", &why));
        if (way >= SAVE && way <= CHECKPOINT) expect_saved(path);

        if (way == SAVE_GRAPH) later = runner_on(NULL, kn_graph_load("saved.kiln", &why));
        if (way == ONE_ROW) later = runner_on(set, two_layers(1, 1));
        if (way == OTHER_RECIPE) later = runner_on(set, two_layers(16, 2));
        if (way == REFERENCE_MODE) {
            kn_program_free(program);
            later = kn_runner_new(program = compile_as(g, REFERENCE, &why), set, &why);
        }
        if (way >= SAVE_GRAPH) assert_true(computes(later, first, second, way == OTHER_RECIPE ? 2 : 1));
        if (way == OTHER_RECIPE) assert_true(has_left(set, "second"));

        assert_true(computes(runner, first, second, 1));
        kn_runner_free(runner);
        kn_runner_free(later);
        assert_true(holds(set, "first", first) && holds(set, "second", second));
        kn_program_free(program);
        kn_weights_free(set);
        kn_graph_free(g);
    }
}

static void a_tensor_that_the_user_has_seen_stays(void **state) {
    (void)state;
    kn_weights *set = both_weights();
    const void *seen = kn_weights_find(set, "first")->data;
    kn_tensor described;
    assert_true(kn_weights_describe(set, kn_weights_name(set, 1), &described));
    assert_true(described.shape.dims[1] == WIDTH && !described.data);
    assert_true(!kn_weights_name(set, 2) && !kn_weights_describe(set, "third", NULL));

    kn_runner *runner = runner_on(set, two_layers(16, 1));
    assert_memory_equal(seen, first, sizeof first);
    assert_true(has_left(set, "second"));
    kn_runner_free(runner);
    kn_weights_free(set);
}

typedef struct user {
    kn_program *program;
    kn_weights *set;
    const kn_weights *stored;
    float scale;
    bool is_right;
} user;

static void *come_and_go(void *argument) {
    user *u = argument;
    for (int round = 0; round < 10; round++) {
        kn_runner *runner = kn_runner_new(u->program, u->set, NULL);
        u->is_right &= runner && computes(runner, first, second, u->scale);
        if (round == 5) u->is_right &= holds(u->stored, "first", first);
        kn_runner_free(runner);
    }
    return NULL;
}

static void threads_pack_and_unpack_at_once(void **state) {
    (void)state;
    for (int trial = 0; trial < 5; trial++) {
        kn_graph *g = with_stored_weights();
        kn_weights *shared = kn_weights_new(0);
        user users[THREADS];
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++) {
            kn_graph *own = two_layers(16 + i, 1 + i % 2);
            own->stored = weights_hold(g->stored);
            users[i] = (user){compiled(own), i < 2 ? shared : NULL, g->stored, (float)(1 + i % 2), true};
        }

        for (int i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, come_and_go, &users[i]), 0);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < THREADS; i++) {
            assert_true(users[i].is_right);
            kn_program_free(users[i].program);
        }
        kn_weights_free(shared);
        kn_graph_free(g);
    }
}

static void a_failed_allocation_loses_no_weight(void **state) {
    (void)state;
    kn_program *program = compiled(two_layers(16, 1));
    bool failed = true;
    for (long allowed = 0; failed; allowed++) {
        kn_weights *set = both_weights();
        fail_allocation_after(allowed);
        kn_runner *runner = kn_runner_new(program, set, &why);
        failed = an_allocation_failed();
        fail_allocation_after(-1);

        assert_true(runner ? computes(runner, first, second, 1) : why.status == KN_ERROR_MEMORY);
        kn_runner_free(runner);
        assert_true(holds(set, "first", first) && holds(set, "second", second));
        kn_weights_free(set);
    }
    kn_program_free(program);
}

static bool is_resident(const void *data) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char flags = 0;
    assert_int_equal(mincore((char *)data - (uintptr_t)data % page, page, &flags), 0);
    return flags & 1;
}

static void a_loaded_files_pages_go_back_to_the_system(void **state) {
    (void)state;
    kn_set_allocator(NULL);
    residences_always_leave = false;
    kn_weights *set = both_weights(), *loaded = kn_weights_new(0);
    EXPECT_OK(kn_weights_save(set, "both.safetensors", &why) && kn_weights_load(loaded, "both.safetensors", &why));
    put_file("both.safetensors", "", 0);

    kn_runner *runner = runner_on(loaded, two_layers(16, 1));
    const float *middle = (const float *)weights_entry(loaded, "first")->tensor.data + WIDTH * WIDTH / 2;
    assert_true(sysconf(_SC_PAGESIZE) > (long)sizeof(matrix) / 2 || !is_resident(middle));
    assert_true(computes(runner, first, second, 1) && holds(loaded, "first", first) && holds(loaded, "second", second));
    kn_runner_free(runner);
    kn_weights_free(loaded);
    kn_weights_free(set);
    use_guarded_allocator();
}

/* Each weight is one cyclic shift, so a layer that read another's pages would move the input by the wrong amount. */
static void large_weights_pass_their_pages_on(void **state) {
    (void)state;
    static const int widths[] = {200, 600, 310, 190, 520, 520, 700};
    enum { LAYERS = COUNT_OF(widths) - 1, WIDEST = 700, ROWS = 16 };
    static float shifts[LAYERS][WIDEST * WIDEST], in[ROWS][200], out[ROWS][WIDEST];
    kn_set_allocator(NULL);
    residences_always_leave = false;

    kn_weights *set = kn_weights_new(0);
    kn_graph *g = kn_graph_new();
    kn_value y = kn_input(g, "x", KN_F32, KN_SHAPE(ROWS, widths[0]));
    for (int i = 0; i < LAYERS; i++) {
        kn_tensor weight = {(char[]){(char)('a' + i), 0}, KN_F32, KN_SHAPE(widths[i + 1], widths[i]), shifts[i]};
        for (int to = 0; to < widths[i + 1]; to++) shifts[i][to * widths[i] + (to + i + 1) % widths[i]] = 1;
        EXPECT_OK(kn_weights_set(set, &weight, &why));
        y = kn_linear_with(y, kn_parameter(weight.name, kn_zeros(g, KN_F32, weight.shape)), NULL);
    }
    kn_output("y", y);

    kn_runner *runner = runner_on(set, g);
    for (int from = 0; from < widths[0]; from++) in[0][from] = (float)from;
    EXPECT_OK(kn_run(runner, (const void *[]){in}, (void *[]){out}, &why));
    for (int to = 0; to < WIDEST; to++) {
        int from = to;
        for (int i = LAYERS - 1; i >= 0; i--) from = (from + i + 1) % widths[i];
        assert_true(out[0][to] == (float)from);
    }
    for (int i = 0; i < LAYERS; i++) {
        const char name[] = {(char)('a' + i), 0};
        size_t bytes = sizeof(float) * (size_t)widths[i] * (size_t)widths[i + 1];
        assert_false(is_resident((const char *)weights_entry(set, name)->tensor.data + bytes / 2));
        assert_memory_equal(kn_weights_find(set, name)->data, shifts[i], bytes);
    }
    kn_runner_free(runner);
    kn_weights_free(set);
    use_guarded_allocator();
}

/* For a file's page, mincore would only say whether the system has it in its cache. */
static bool is_mapped_in(const void *data) {
    uint64_t entry = 0;
    int map = open("/proc/self/pagemap", O_RDONLY);
    off_t place = (off_t)((uintptr_t)data / (size_t)sysconf(_SC_PAGESIZE) * sizeof entry);
    bool is_known = map >= 0 && pread(map, &entry, sizeof entry, place) == sizeof entry;
    if (map >= 0) close(map);
    return is_known && entry >> 63;
}

static void a_mapped_files_pages_go_back_unless_they_may_be_written(void **state) {
    (void)state;
    kn_weights *set = both_weights(), *mapped = kn_weights_new(0);
    EXPECT_OK(kn_weights_save(set, "both.safetensors", &why) && kn_weights_map(mapped, "both.safetensors", &why));
    memcpy((void *)kn_weights_find(mapped, "first")->data, other, sizeof other);

    kn_runner *runner = runner_on(mapped, two_layers(16, 1));
    const float *middle = (const float *)weights_entry(mapped, "second")->tensor.data + WIDTH * WIDTH / 2;
    assert_true(sysconf(_SC_PAGESIZE) > (long)sizeof(matrix) / 2 || !is_mapped_in(middle));
    assert_true(computes(runner, other, second, 1) && holds(mapped, "first", other) && holds(mapped, "second", second));
    kn_runner_free(runner);
    kn_weights_free(mapped);
    kn_weights_free(set);
}

/* ---- Rearranging ---- */

static void only_a_whole_cover_is_lossless(void **state) {
    (void)state;
    const strided_copy panels = {3, {0, 0}, {{4, {1, 1}}, {5, {10, 4}}, {2, {4, 20}}}}; /* 8 of 10 columns, in 5 rows */
    const struct {
        strided_copy rest;
        bool is_lossless;
    } cases[] = {{{2, {8, 40}, {{2, {1, 1}}, {5, {10, 4}}}}, true},
                 {{2, {7, 40}, {{2, {1, 1}}, {5, {10, 4}}}}, false},
                 {{2, {8, 40}, {{2, {1, 1}}, {4, {10, 4}}}}, false},
                 {{2, {8, 40}, {{2, {0, 1}}, {5, {10, 4}}}}, false},
                 {{1, {8, 40}, {{5, {10, 4}}}}, false}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(rearrangement_is_lossless(&(rearrangement){4, 2, {panels, cases[i].rest}}, 50),
                         cases[i].is_lossless);
    assert_false(rearrangement_is_lossless(&(rearrangement){4, 2, {panels, cases[0].rest}}, 60));
}

static strided_copy random_permutation(uint64_t *seed, int64_t *size) {
    strided_copy c = {.rank = 1 + (int64_t)(next_random(seed) % 4)};
    const int64_t longest[] = {0, 100000, 500, 60, 24};
    *size = 1;
    for (int a = 0; a < c.rank; *size *= c.axes[a++].extent)
        c.axes[a] = (struct copy_axis){1 + (int64_t)(next_random(seed) / 2) % longest[c.rank], {*size}};
    for (int64_t a = c.rank - 1, stride = 1; a >= 0; stride *= c.axes[a--].extent) {
        uint64_t pick = next_random(seed) % (uint64_t)(a + 1);
        struct copy_axis picked = c.axes[pick];
        c.axes[pick] = c.axes[a];
        c.axes[a] = picked;
        c.axes[a].stride[ARRANGED] = stride;
    }
    return c;
}

static void permutations_go_there_and_back(void **state) {
    (void)state;
    kn_parallel pool = kn_thread_pool(3);
    for (uint64_t trial = 0, seed = 1; trial < 200; trial++) {
        int64_t size, width = INT64_C(1) << trial % 4;
        strided_copy c = random_permutation(&seed, &size);
        size_t bytes = (size_t)(size * width);
        char *plain = memory_alloc(bytes), *arranged = memory_alloc(bytes), *back = memory_alloc(bytes);
        for (size_t i = 0; i < bytes; i++) plain[i] = (char)next_random(&seed);

        rearrangement r = {width, 1, {c}};
        normalize_copy(&r.copies[0]);
        assert_true(rearrangement_is_lossless(&r, size));
        rearrange(&r, ARRANGED, arranged, plain, &pool);
        for (int64_t i = 0; i < size; i++) {
            int64_t place = 0;
            for (int a = 0; a < c.rank; a++)
                place += i / c.axes[a].stride[PLAIN] % c.axes[a].extent * c.axes[a].stride[ARRANGED];
            if (memcmp(arranged + place * width, plain + i * width, (size_t)width) != 0)
                fail_msg("trial %d", (int)trial);
        }

        rearrange(&r, PLAIN, back, arranged, NULL);
        assert_memory_equal(back, plain, bytes);
        kn_free(plain);
        kn_free(arranged);
        kn_free(back);
    }
}

int main(void) {
    draw(first, WIDTH, 1);
    draw(second, WIDTH, 2);
    draw(other, WIDTH, 3);
    draw(x, MOST_ROWS, 4);
    const struct CMUnitTest tests[] = {cmocka_unit_test(programs_of_any_size_share_one_copy),
                                       cmocka_unit_test(entries_share_one_copy_in_an_export_too),
                                       cmocka_unit_test(a_change_renews_what_reads_it_and_nothing_else),
                                       cmocka_unit_test(another_programs_update_is_seen),
                                       cmocka_unit_test(sets_share_a_graphs_values_until_one_changes_them),
                                       cmocka_unit_test(weights_that_have_left_come_back_exactly),
                                       cmocka_unit_test(a_tensor_that_the_user_has_seen_stays),
                                       cmocka_unit_test(threads_pack_and_unpack_at_once),
                                       cmocka_unit_test(a_failed_allocation_loses_no_weight),
                                       cmocka_unit_test(a_loaded_files_pages_go_back_to_the_system),
                                       cmocka_unit_test(large_weights_pass_their_pages_on),
                                       cmocka_unit_test(a_mapped_files_pages_go_back_unless_they_may_be_written),
                                       cmocka_unit_test(only_a_whole_cover_is_lossless),
                                       cmocka_unit_test(permutations_go_there_and_back)};
    return RUN_IN_SCRATCH(tests);
}
