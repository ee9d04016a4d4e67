/* The commands other than train, on .kiln models. */
#include "tests/cli/shell.h"
#include <jansson.h>
#include <stdio.h>

/* y = x * w + b for rows of two, and loss = mean(y^2). */
static int set_up(void **state) {
    if (enter_folder(state)) return -1;
    kn_graph *g = kn_graph_new();
    kn_value w = kn_parameter("layer.w", kn_full(g, KN_F32, KN_SHAPE(2), 2));
    kn_value b = kn_parameter("layer.b", kn_ones(g, KN_F32, KN_SCALAR));
    kn_value y = kn_output("y", kn_add(kn_mul(kn_input(g, "x", KN_F32, KN_SHAPE(2, 2)), w), b));
    kn_output("loss", kn_mean(kn_square(y)));
    save_graph(g, "m.kiln");
    SAVE("in.safetensors", {"x", KN_F32, KN_SHAPE(2, 2), (float[]){1, 2, 3, 4}}, {"other", KN_U8, KN_SCALAR, "1"});
    SAVE("doubles.npy", {"any", KN_F64, KN_SHAPE(2, 2), (double[]){1, 2, 3, 4}});
    SAVE("three.npy", {"any", KN_I64, KN_SHAPE(3, 2), (int64_t[]){1, 2, 3, 4, 5, 6}});
    SAVE("w.safetensors", {"layer.w", KN_F64, KN_SHAPE(2), (double[]){10, 100}},
         {"layer.b", KN_F32, KN_SCALAR, &(float){0}});
    SAVE("part.safetensors", {"layer.w", KN_F32, KN_SHAPE(2), (float[]){10, 100}});
    return 0;
}

static void help_and_version(void **state) {
    (void)state;
    shell(0, "kiln --version");
    expect_text(printed, kn_version());
    shell(0, "kiln --help");
    expect_text(printed, "Exit status");
    shell(
        0,
        "for c in run grad train export bench show check; do kiln $c --help | grep \"^usage: kiln $c \" || exit; done");
    shell(1, "kiln check --help | grep -e --weights -e --dim");
    shell(0, "kiln help train");
    expect_text(printed, "--checkpoint FILE");
}

static void bad_usage_is_status_2(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"kiln", "a command is missing"},
        {"kiln fly", "no command \"fly\""},
        {"kiln run", "MODEL is missing"},
        {"kiln run m.kiln other.kiln", "one MODEL"},
        {"kiln run m.kiln --epochs 2", "no option --epochs"},
        {"kiln run m.kiln -i", "-i needs a value"},
        {"kiln run m.kiln --threads 2x", "not \"2x\""},
        {"kiln run m.kiln --mode fast", "fused|eager|reference"},
        {"kiln run m.kiln --dim batch", "NAME=N"},
        {"kiln grad m.kiln -o g.kiln", "--of is missing"},
        {"kiln grad m.kiln --of loss --optimizer sgd --rate 0,1 -o g.kiln", "not \"0,1\""},
        {"kiln train m.kiln --of y --data d --loss mse", "--loss needs --label"},
        {"kiln export m.kiln", "-o is missing"},
        {"kiln export m.kiln -o m.o --entry m.kiln", "NAME=MODEL"},
        {"kiln check", "DIR is missing"},
        {"kiln check cases --weights w.safetensors", "no option --weights"},
        {"kiln run m.kiln --thread 2", "no option --thread"},
        {"kiln run m.kiln --out=o.npy", "no option --out=o.npy"},
        {"kiln run m.kiln --out", "no option --out"},
        {"kiln run m.kiln --hel", "no option --hel"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) expect_complaint(2, cases[i][0], cases[i][1]);
}

static void bad_input_is_status_1(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"kiln run absent.kiln", "absent.kiln"},
        {"kiln run m.kiln -i x=in.safetensors -o ./in.safetensors", "is one of the inputs"},
        {"kiln run in.safetensors", "is a tensor file"},
        {"echo nonsense >bad.kiln; kiln show bad.kiln", "bad.kiln:1:1"},
        {"kiln run m.kiln", "the input \"x\", f32[2,2], is missing"},
        {"kiln run m.kiln -i z=doubles.npy", "no input \"z\""},
        {"kiln run m.kiln -i w.safetensors", "but the model needs \"x\""},
        {"kiln run m.kiln -i in.safetensors -i x=doubles.npy", "given already"},
        {"kiln run m.kiln -i three.npy", "--dim batch=3"},
        {"kiln run m.kiln -i doubles.npy --dim time=3", "no dimension \"time\""},
        {"kiln run m.kiln -i doubles.npy --weights part.safetensors", "lacks \"layer.b\""},
        {"kiln run m.kiln -i doubles.npy --weights in.safetensors", "the model's parameters are"},
        {"kiln run m.kiln -i doubles.npy -o absent/out.safetensors", "cannot write"},
        {"kiln run m.kiln -i doubles.npy >/dev/full", "standard output"},
        {"kiln grad m.kiln --of cost -o g.kiln", "it has \"y\" and \"loss\""},
        {"kiln grad m.kiln --of loss --wrt x,lyer.* -o g.kiln", "\"lyer.*\" matches no"},
        {"kiln export m.kiln -o m.o --target nonsense", "nonsense"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) expect_complaint(1, cases[i][0], cases[i][1]);
}

static void run_gives_the_outputs(void **state) {
    (void)state;
    shell(0, "rm -rf cache && kiln run m.kiln -i in.safetensors -o out.safetensors --no-cache && test ! -e cache");
    assert_string_equal(printed, "y f32[2,2] = [3, 5, 7, 9]\nloss f32[] = 41\n");
    expect_text(complained, "initial");
    expect_tensor("out.safetensors", "y", 0, NUMBERS(3, 5, 7, 9));
    shell(0, "kiln run --mode eager -i x=doubles.npy --weights w.safetensors m.kiln --threads=1 && test -d cache");
    expect_text(printed, "[10, 200, 30, 400]");
    assert_string_equal(complained, "");
    shell(0, "kiln run m.kiln -i three.npy --dim batch=3 --mode reference -o out.safetensors");
    expect_tensor("out.safetensors", "loss", 1e-5, NUMBERS((9 + 25 + 49 + 81 + 121 + 169) / 6.0));
}

static void inputs_are_converted_unless_values_would_be_lost(void **state) {
    (void)state;
    kn_graph *g = kn_graph_new();
    kn_output("half", kn_input(g, "h", KN_F16, KN_SHAPE(6)));
    kn_output("brain", kn_input(g, "b", KN_BF16, KN_SHAPE(6)));
    kn_output("byte", kn_input(g, "u", KN_U8, KN_SCALAR));
    save_graph(g, "types.kiln");
    SAVE("reals.npy", {"", KN_F64, KN_SHAPE(6), (double[]){0, -1.5, 2049, 65519, 0x3p-25, 2047.75}});
    SAVE("fits.npy", {"", KN_F32, KN_SCALAR, &(float){255}});
    SAVE("large.npy", {"", KN_I64, KN_SCALAR, &(int64_t){256}});
    SAVE("part.npy", {"", KN_F32, KN_SCALAR, &(float){0.5F}});
    shell(0, "kiln run types.kiln -i h=reals.npy -i b=reals.npy -i fits.npy -o out.safetensors");
    expect_text(printed, "half f16[6] = [0, -1.5, 2048, 65504, 1.192093e-07, 2048]");
    expect_tensor("out.safetensors", "half", 0, NUMBERS(0, -1.5, 2048, 65504, 0x1p-23, 2048));
    expect_tensor("out.safetensors", "brain", 0, NUMBERS(0, -1.5, 2048, 65536, 0x3p-25, 2048));
    expect_tensor("out.safetensors", "byte", 0, NUMBERS(255));
    expect_complaint(1, "kiln run types.kiln -i h=reals.npy -i b=reals.npy -i large.npy", "cannot hold");
    expect_complaint(1, "kiln run types.kiln -i h=reals.npy -i b=reals.npy -i part.npy", "cannot hold");
    SAVE("huge.npy", {"", KN_F64, KN_SHAPE(6), (double[]){INFINITY, 0, 0, -65520, 0, 0}});
    expect_complaint(1, "kiln run types.kiln -i h=huge.npy -i b=reals.npy -i fits.npy", "its element 3, -65520");
    expect_complaint(1, "kiln run types.kiln -i reals.npy", "NAME=FILE");
}

static void grad_adds_outputs_or_updates(void **state) {
    (void)state;
    shell(0, "kiln grad m.kiln --of loss -o g.kiln && kiln run g.kiln -i doubles.npy -o out.safetensors");
    expect_tensor("out.safetensors", "grad.layer.w", 1e-5, NUMBERS(12, 23));
    expect_tensor("out.safetensors", "grad.layer.b", 1e-5, NUMBERS(12));
    assert_null(strstr(printed, "grad.x"));
    shell(0, "kiln grad g.kiln --of grad.layer.b --wrt layer.b -o h.kiln && kiln run h.kiln -i doubles.npy");
    expect_text(printed, "grad.grad.layer.b f32[] = 2\n");
    shell(0,
          "kiln grad m.kiln --of y --wrt 'x,*.b' --weights w.safetensors -o g.kiln && kiln run g.kiln -i doubles.npy");
    expect_text(printed, "grad.x f32[2,2] = [10, 100, 10, 100]\ngrad.layer.b f32[] = 4\n");
    shell(0, "kiln grad m.kiln --of loss --optimizer adamw --wrt layer.w -o s.kiln && kiln show s.kiln --parameters");
    expect_text(printed, "adamw.layer.w.mean");
    assert_null(strstr(printed, "adamw.layer.b"));
    shell(0, "kiln show s.kiln --dim batch=3");
    expect_complaint(1, "kiln grad s.kiln --of loss --optimizer sgd -o t.kiln", "has an optimizer already");
}

/* Two ranks with the same rows take the step that one would. */
static void a_step_is_exported_in_halves(void **state) {
    (void)state;
    FILE *file = fopen("ranks.c", "w");
    fputs("#include \"halves.h\"\n#include <stdio.h>\n#include <stdlib.h>\n"
          "int main(void) {\n"
          "    halves_instance net = halves_instance_in(aligned_alloc(64, HALVES_TOTAL_BYTES(1)), NULL);\n"
          "    float x[] = {1, 2, 3, 4}, y[4], loss, sum[HALVES_UPDATE_GRADIENTS_COUNT] = {0};\n"
          "    int status = halves_init(&net, 0) || halves_gradients(&net, x, y, &loss, sum);\n"
          "    for (size_t i = 0; i < HALVES_UPDATE_GRADIENTS_COUNT; i++) sum[i] *= 2;\n"
          "    status = status || halves_update(&net, sum) || halves_predict(&net, x, y, &loss);\n"
          "    printf(\"%g %g\", y[0], y[1]);\n"
          "    return status;\n"
          "}\n",
          file);
    fclose(file);
    shell(0, "kiln grad m.kiln --of loss --optimizer sgd --rate 0.125 -o step.kiln && "
             "kiln export step.kiln --data-parallel --entry predict=m.kiln,batch=1 --matmul generated -o halves.o "
             ">/dev/null && ! grep halves_run halves.h && " C_COMPILER " ranks.c halves.o -o ranks && ./ranks");
    assert_string_equal(printed, "0 -2.25");
    expect_complaint(1, "kiln export m.kiln --data-parallel -o none.o", "no training step");
    expect_complaint(2, "kiln export --entry a=m.kiln --data-parallel -o none.o", "needs a MODEL");
}

static void an_exported_step_trains(void **state) {
    (void)state;
    FILE *file = fopen("main.c", "w");
    fputs("#include \"net.h\"\n#include <stdio.h>\n#include <stdlib.h>\n"
          "int main(void) {\n"
          "    net_instance net = net_instance_in(aligned_alloc(NET_ALIGNMENT, NET_TOTAL_BYTES(1)), NULL);\n"
          "    float x[] = {1, 2, 3, 4}, y[4], loss;\n"
          "    int status = net_init(&net, 0) || net_run(&net, x, y, &loss) || net_predict(&net, x, y, &loss);\n"
          "    printf(\"%g %g\", y[0], y[1]);\n"
          "    return status;\n"
          "}\n",
          file);
    fclose(file);
    shell(0,
          "kiln grad m.kiln --of loss --optimizer sgd --rate 0.125 -o step.kiln && "
          "kiln export step.kiln --entry predict=m.kiln,batch=1 --matmul generated -o net.o >/dev/null && " C_COMPILER
          " main.c net.o -o main && ./main");
    assert_string_equal(printed, "0 -2.25"); /* w = (2, 2) - (12, 23) / 8 and b = 1 - 12 / 8 */
    shell(0, "kiln export m.kiln --name=dense -o n.o && grep -q '^int dense_run(' n.h");
    shell(0, "kiln export m.kiln --weights w.safetensors -o w.o");
    expect_tensor("w.weights.safetensors", "layer.w", 0, NUMBERS(10, 100));
    shell(0, "kiln export m.kiln --weights w.safetensors --embed-weights --target wasm32 -o e.o && head -c 4 e.o | "
             "tail -c 3");
    expect_text(printed, "e.h\nflash: ");
    expect_text(printed, "of which 32 are parameters\nRAM: ");
    expect_text(printed, "link with: clang --target=wasm32-wasi main.c e.o\nasm");
    shell(0, "kiln export m.kiln --target thumbv7em-none-eabihf -o e.o");
    expect_text(printed, "of which 64 are weights that --embed-weights would keep in flash\n");
    shell(1, "kiln export step.kiln --target thumbv7em-none-eabihf -o e.o | grep embed");
    expect_complaint(1, "kiln export m.kiln --ram 10 -o e.o", "does not fit in 10 bytes of RAM");
}

static void bench_prints_json(void **state) {
    (void)state;
    shell(0, "kiln bench m.kiln --json --profile");
    json_t *result = json_loads(printed, 0, NULL);
    const char *const positive[] = {"compile_ms", "fused_us", "eager_us", "kernels"};
    for (size_t i = 0; i < sizeof positive / sizeof *positive; i++)
        assert_true(json_number_value(json_object_get(result, positive[i])) > 0);
    assert_true(json_is_integer(json_object_get(result, "workspace_bytes")));
    assert_int_equal(json_array_size(json_object_get(result, "profile")),
                     json_integer_value(json_object_get(result, "kernels")));
    json_decref(result);
    shell(0, "kiln bench m.kiln -i in.safetensors --profile");
    expect_text(printed, "GFLOP/s");
    expect_text(printed, "square");
}

static void show_prints_each_stage(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"kiln show m.kiln", "layer.w"},
        {"kiln show m.kiln --stage kernels", "kernel"},
        {"kiln show m.kiln --stage llvm", "define "},
        {"kiln show m.kiln --stage asm", ".text"},
        {"kiln show m.kiln --dot", "subgraph cluster"},
        {"kiln show m.kiln --parameters", "3 parameters in 2 tensors, 12 bytes"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        shell(0, cases[i][0]);
        expect_text(printed, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_and_version),
        cmocka_unit_test(bad_usage_is_status_2),
        cmocka_unit_test(bad_input_is_status_1),
        cmocka_unit_test(run_gives_the_outputs),
        cmocka_unit_test(inputs_are_converted_unless_values_would_be_lost),
        cmocka_unit_test(grad_adds_outputs_or_updates),
        cmocka_unit_test(an_exported_step_trains),
        cmocka_unit_test(a_step_is_exported_in_halves),
        cmocka_unit_test(bench_prints_json),
        cmocka_unit_test(show_prints_each_stage),
    };
    return cmocka_run_group_tests(tests, set_up, leave_folder);
}
