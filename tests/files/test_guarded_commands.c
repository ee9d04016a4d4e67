/* What the commands refuse to replace, to run on, and to print. */
#include "tests/cli/shell.h"
#include <stdio.h>

#define RUN "kiln run m.kiln -i x.npy "
#define TRAIN "kiln train m.kiln --of y --loss mse --label t --data data.npz "

static kn_tensor vector(const char *name, const float *values) {
    return (kn_tensor){name, KN_F32, KN_SHAPE(2), values};
}
static const float ones[] = {1, 1, 1, 1}, twos[] = {2, 2, 2, 2};
static const kn_tensor matrix = {"fc.w", KN_F32, {2, {2, 2}}, twos};

/* y = x @ fc.w + fc.b - fc.mean + table. The last two are not trained. */
static kn_graph *network(void) {
    kn_graph *g = kn_graph_new();
    kn_value x = kn_input(g, "x", KN_F32, KN_SHAPE(1, 2));
    kn_value w = kn_parameter("fc.w", kn_normal(g, KN_F32, KN_SHAPE(2, 2), 0, 1));
    kn_value b = kn_parameter("fc.b", kn_ones(g, KN_F32, KN_SHAPE(2)));
    kn_value mean = kn_untrained_parameter("fc.mean", kn_ones(g, KN_F32, KN_SHAPE(2)));
    kn_value table = kn_untrained_parameter("table", kn_ones(g, KN_F32, KN_SHAPE(1)));
    kn_output("y", kn_add(kn_sub(kn_add(kn_matmul(x, w), b), mean), table));
    return g;
}

static int prepare(void **state) {
    if (enter_folder(state)) return -1;
    kn_tensor x = {"x", KN_F32, KN_SHAPE(1, 2), ones}, t = {"t", KN_F32, KN_SHAPE(1, 2), twos};
    SAVE("x.npy", x);
    SAVE("data.npz", x, t);
    SAVE("own.safetensors", {"fc.w", KN_F32, KN_SHAPE(2, 2), ones}, vector("fc.b", ones), vector("fc.mean", ones),
         {"table", KN_F32, KN_SHAPE(1), ones});
    SAVE("first", matrix);
    SAVE("second", vector("fc.b", twos), vector("fc.mean", ones));
    shell(0,
          "echo '{\"weight_map\": {\"fc.w\": \"first\", \"fc.b\": \"second\", \"fc.mean\": \"second\"}}' >index.json");

    kn_graph *g = network();
    kn_weights *own = kn_weights_new(0);
    bool ok = kn_weights_load(own, "own.safetensors", NULL) && kn_graph_set_weights(g, own, NULL);
    kn_weights_free(own);
    save_graph(g, "m.kiln");
    save_graph(network(), "bare.kiln");
    return !ok;
}

static void no_input_is_replaced(void **state) {
    (void)state;
    const char *const commands[] = {
        "ln -s m.kiln soft && " RUN "-o soft",
        "ln m.kiln hard && " RUN "-o hard",
        RUN "-o m.kiln.safetensors",
        RUN "--weights own.safetensors -o ./own.safetensors",
        RUN "--weights index.json -o second",
        "kiln grad m.kiln --of y -o m.kiln",
        "ln -s m.kiln soft.safetensors && " TRAIN "-o soft.safetensors",
        TRAIN "-o m.kiln.safetensors",
        TRAIN "--weights own.safetensors --checkpoint own.safetensors",
        "cp m.kiln entry.o && kiln export --entry run=entry.o -o entry.o",
    };
    shell(0, "cksum m.kiln* own.safetensors second >sums");
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        expect_complaint(1, commands[i], "one of the inputs");
    expect_complaint(1, TRAIN "--checkpoint first", "no checkpoint");
    expect_complaint(2, TRAIN "--checkpoint new -o ./new", "checkpoint");
    shell(0, "cksum m.kiln* own.safetensors second | cmp - sums");

    shell(0,
          TRAIN "-o tuned.kiln && for i in 1 2; do kiln train tuned.kiln --of y --loss mse --label t --data data.npz "
                "-o tuned.kiln || exit; done && test \"$(echo tuned.*)\" = 'tuned.kiln tuned.kiln.safetensors'");
}

static void an_export_replaces_only_its_own_weights(void **state) {
    (void)state;
    shell(0, "kiln export m.kiln -o net.o && kiln export m.kiln -o net.o");
    expect_complaint(1, "kiln export m.kiln --weights net.weights.safetensors -o net.o", "one of the inputs");
    expect_complaint(1, "cp own.safetensors net.weights.safetensors && kiln export m.kiln -o net.o", "in the way");
    shell(0, "cmp own.safetensors net.weights.safetensors");
}

static void the_suffix_is_the_format(void **state) {
    (void)state;
    shell(0, RUN "-o y.CSV >/dev/null && cat y.CSV");
    assert_string_equal(printed, "y[0],y[1]\n3,3\n");
    shell(0, RUN "-o y.npz --map && test $(head -c 2 y.npz) = PK");
    expect_tensor("y.npz", "y", 0, NUMBERS(3, 3));

    expect_complaint(2, RUN "-o no.JSON", "does not write .json");
    expect_complaint(2, RUN "-o no.onnx", "does not write .onnx");
    expect_complaint(2, TRAIN "-o no.pt", "does not write .pt");
    expect_complaint(2, TRAIN "-o no.csv", "does not write .csv");
    expect_complaint(2, "kiln grad m.kiln --of y -o no.safetensors", "does not write .safetensors");
    shell(0, "test \"$(echo no.*)\" = 'no.*'");
}

static void weights_have_to_cover_the_model(void **state) {
    (void)state;
    const char *const commands[] = {RUN,
                                    TRAIN,
                                    "kiln grad m.kiln --of y -o g.kiln",
                                    "kiln export m.kiln -o part.o",
                                    "kiln bench m.kiln",
                                    "kiln show m.kiln"};
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        char command[256];
        snprintf(command, sizeof command, "%s --weights second", commands[i]);
        expect_complaint(1, command, "second lacks \"fc.w\"");
    }
    shell(0, RUN "--weights second --partial-weights");
    expect_text(printed, "[4, 4]");
    shell(0, RUN "--weights first --weights second --weights first && " RUN "--weights index.json");
    assert_string_equal(printed, "y f32[1,2] = [6, 6]\ny f32[1,2] = [6, 6]\n");

    expect_complaint(1, RUN "--weights own.safetensors --weights first", "other values for \"fc.w\"");
    shell(0, RUN "--weights own.safetensors --weights first --partial-weights");
    expect_text(printed, "[5, 5]");

    SAVE("trained", matrix, vector("fc.b", twos));
    expect_complaint(1, RUN "--weights trained", "lacks \"fc.mean\"");
    SAVE("norm", vector("bn.running_var", twos));
    expect_complaint(1, RUN "--weights index.json --weights norm", "folded");
    SAVE("head", vector("other.bn.running_var", twos));
    shell(0, RUN "--weights index.json --weights head");
    shell(0, TRAIN "-o tuned.safetensors && " RUN "--weights tuned.safetensors");
}

static void random_weights_have_to_be_asked_for(void **state) {
    (void)state;
    expect_complaint(1, "kiln run bare.kiln -i x.npy", "\"fc.w\" would be random");
    expect_complaint(1, "kiln run bare.kiln -i x.npy --weights second --partial-weights", "would be random");
    expect_complaint(1, "kiln export bare.kiln --embed-weights -o bare.o", "would be random");
    shell(0, "kiln run bare.kiln -i x.npy --seed 0 && kiln export bare.kiln -o bare.o");
    shell(0, "kiln run bare.kiln -i x.npy --weights first --partial-weights");
    expect_text(printed, "[5, 5]");
}

static void names_cannot_command_the_terminal(void **state) {
    (void)state;
    static const char name[] = "\033]0;\a\r\x7f\xc2\x9b\x9b\xe2\x80\xae\xc3\xa9";
    kn_graph *g = kn_graph_new();
    kn_push_scope(g, name);
    kn_output(name, kn_exp(kn_mul(kn_input(g, name, KN_F32, KN_SHAPE(1, 2)), kn_parameter(name, kn_scalar(g, 1)))));
    kn_pop_scope(g);
    save_graph(g, "loud.kiln");

    shell(0, "kiln run loud.kiln -i x.npy");
    expect_text(printed, "\\x1b]0;\\x07\\x0d\\x7f\\xc2\\x9b\\x9b\\xe2\\x80\\xae\xc3\xa9 f32[1,2]");
    shell(0, "{ kiln run loud.kiln; kiln run loud.kiln -i x.npy; kiln grad loud.kiln --of z -o g.kiln\n"
             "kiln show loud.kiln --parameters; kiln show loud.kiln --dot; kiln check \"$(printf '\\033')\"\n"
             "for stage in graph kernels loops llvm asm; do kiln show loud.kiln --stage $stage; done\n"
             "kiln bench loud.kiln --profile; kiln bench loud.kiln --profile --json; } >all 2>&1\n"
             "tr -cd '\\001-\\010\\013-\\037\\177\\233\\256' <all");
    assert_string_equal(printed, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_input_is_replaced),
        cmocka_unit_test(an_export_replaces_only_its_own_weights),
        cmocka_unit_test(the_suffix_is_the_format),
        cmocka_unit_test(weights_have_to_cover_the_model),
        cmocka_unit_test(random_weights_have_to_be_asked_for),
        cmocka_unit_test(names_cannot_command_the_terminal),
    };
    return cmocka_run_group_tests(tests, prepare, leave_folder);
}
