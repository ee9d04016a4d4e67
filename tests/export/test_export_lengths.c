/* An exported audio filter that takes blocks of any size, against the same filter written sample by sample. */
#include "runtime/memory.h"
#include "tests/export/scratch.h"
#include "tests/support/exported.h"

/* y[t] = x[t] + 2 x[t - 1] - x[t - 2], with the last two samples as its state; and every other sample of that. */
static kn_graph *block_filter(void) {
    kn_graph *g = kn_graph_new();
    kn_value frames = kn_length(g, "frames", 1, 64);
    kn_value x = kn_input_with_lengths(g, "x", KN_F32, KN_SHAPE(2, 64), (kn_value[]){NULL, frames});
    kn_value past = kn_state("past", kn_zeros(g, KN_F32, KN_SHAPE(2, 2)));
    kn_value all = kn_concat(2, (kn_value[]){past, x}, 1);

    kn_value taps = kn_constant(g, KN_F32, KN_SHAPE(1, 1, 3), (float[]){-1, 2, 1});
    kn_value y = kn_squeeze(kn_conv_with(kn_unsqueeze(all, 1), taps, NULL, NULL), 1);
    kn_output("y", y);
    kn_output("half", kn_slice(y, 1, 0, KN_OPEN, 2));
    kn_assign(past, kn_slice_at(all, 1, frames, 2));
    return g;
}

/* Each buffer ends at a page that cannot be touched. */
static const char user[] =
    "#include \"filter.h\"\n"
    "#include <string.h>\n"
    "#include <sys/mman.h>\n"
    "static _Alignas(FILTER_ALIGNMENT) char memory[FILTER_TOTAL_BYTES(1)], before[FILTER_STATE_BYTES];\n"
    "static float *exactly(int64_t count) {\n"
    "    char *pages = mmap(NULL, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);\n"
    "    mprotect(pages + (1 << 16), 1 << 16, PROT_NONE);\n"
    "    return (float *)(pages + (1 << 16)) - count;\n"
    "}\n"
    "static float signal(int channel, int64_t t) { return t < 0 ? 0 : (float)((t * t + channel) % 17); }\n"
    "int main(void) {\n"
    "    filter_instance f = filter_instance_in(memory, NULL);\n"
    "    if (filter_init(&f, 0) || FILTER_RUN_X_COUNT != 2 * FILTER_RUN_FRAMES_MAX) return 1;\n"
    "    for (int64_t n = FILTER_RUN_FRAMES_MIN, start = 0; n <= FILTER_RUN_FRAMES_MAX; start += n++) {\n"
    "        int64_t halves = (n + 1) / 2, shape[2], half_shape[2], wrong = n % 2 ? 0 : 64 + n;\n"
    "        float *x = exactly(2 * n), *y = exactly(2 * n), *half = exactly(2 * halves);\n"
    "        for (int64_t i = 0; i < 2 * n; i++) x[i] = signal(i >= n, start + i % n);\n"
    "\n"
    "        memcpy(before, f.state, sizeof before);\n"
    "        int status = filter_run(&f, &wrong, x, y, shape, half, half_shape);\n"
    "        if (!strstr(filter_status_text(status), \"\\\"frames\\\" is outside its range, 1..64\")) return 2;\n"
    "        if (memcmp(before, f.state, sizeof before)) return 3;\n"
    "\n"
    "        if (filter_run(&f, &n, x, y, shape, half, half_shape)) return 4;\n"
    "        if (shape[0] != 2 || shape[1] != n || half_shape[1] != halves) return 5;\n"
    "        for (int c = 0; c < 2; c++)\n"
    "            for (int64_t i = 0, t = start; i < n; i++, t++) {\n"
    "                float want = signal(c, t) + 2 * signal(c, t - 1) - signal(c, t - 2);\n"
    "                if (y[c * n + i] != want || (i % 2 == 0 && half[c * halves + i / 2] != want)) return 6;\n"
    "            }\n"
    "    }\n"
    "}\n";

static void blocks_of_every_size_give_one_signal(void **state) {
    (void)state;
    expect_export(block_filter(), "filter.o", NULL);
    expect_command("grep -qF 'f32[2,frames]' filter.h && grep -qF 'f32[2,<=32]' filter.h");
    write_text("user.c", user);
    expect_command("cc -Wall -Wextra -Wconversion -Werror user.c filter.o -o user && ./user");
}

static void lengths_need_nothing_from_outside(void **state) {
    (void)state;
    const char *const targets[] = {NULL, "wasm32", "thumbv7em-none-eabihf"};
    kn_graph *g = block_filter();
    kn_error why;
    for (int i = 0; i < COUNT_OF(targets); i++)
        if (!imports_are_allowed(g, targets[i], NULL, &why)) fail_msg("%s", why.message);
    kn_graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(blocks_of_every_size_give_one_signal),
                                       cmocka_unit_test(lengths_need_nothing_from_outside)};
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
