/* The C++ layer: what it passes to the C API, what it checks itself, and where its errors point. */
#include <cmath>
#include <csetjmp>
#include <cstdarg>
#include <kiln/kiln.hpp>
#include <sstream>

extern "C" {
#include <cmocka.h>
}

using kn::Value;
using Floats = std::vector<float>;

static Floats evaluated(const kn::Graph &g, Value y) {
    kn::output("y", kn::cast(y, KN_F32));
    return kn::Runner(kn::Program(g, kn::CompileOptions().mode(KN_REFERENCE))).run({})["y"].vector<float>();
}

static Value joined(std::vector<Value> parts) {
    for (Value &part : parts) part = kn::flatten(kn::cast(part, KN_F32));
    return kn::concat(parts);
}

template <class F> static void expect_error_at(int line, const std::string &part, F f) {
    std::string message = "no error";
    try {
        f();
    } catch (const kn::Error &error) {
        message = error.what();
    }
    std::string place = __FILE__ ":" + std::to_string(line) + ": ";
    if (message.find(place) != 0 || message.find(part) == std::string::npos) fail_msg("%s", message.c_str());
}
#define EXPECT_ERROR(part, ...) expect_error_at(__LINE__, part, [&] { __VA_ARGS__; })

static void operators_take_numbers(void **) {
    kn::Graph g;
    Value x = g.constant(Floats{1, 2}), n = g.constant(std::array<int32_t, 2>{7, -7});
    assert_true((n * 2).dtype() == KN_I32 && (kn::cast(x, KN_F16) * 0.5).dtype() == KN_F16);

    Value sum = x;
    sum += 10;
    Value y = joined({1 - x * 2 / 4.0, -x, n % 4, (n << 1) | 1, !(x > 1), kn::where(x == 2, 5, x), sum});
    assert_true(evaluated(g, y) == (Floats{0.5, 0, -1, -2, 3, -3, 15, -13, 1, 0, 1, 5, 11, 12}));
}

static void slices_and_axes(void **) {
    kn::Graph g;
    Value x = kn::reshape(kn::arange(g, 0, 6), {2, size_t{3}}), picks = g.constant(std::array<int64_t, 2>{2, 0});
    auto [top, bottom] = kn::split<2>(x, 0);
    auto [largest, places] = kn::topk(x, 1);
    assert_true(kn::variance(x, 0).shape() == kn::Shape(3) && kn::sum(x, {1}, true).shape() == kn::Shape(2, 1));

    Value y = joined({x[-1], x[{kn::Range(), 1}], x[{0, kn::Range(KN_OPEN, KN_OPEN, -2)}], x[{1, picks}], bottom - top,
                      largest + places, kn::split(x, {1, 2}, 1)[0]});
    assert_true(evaluated(g, y) == (Floats{3, 4, 5, 1, 4, 2, 0, 5, 3, 3, 3, 3, 4, 7, 0, 3}));
}

static void lambdas_capture(void **) {
    kn::Graph g;
    Value x = g.constant(Floats{1, 2, 3}), factor = g.constant(10.0F), zero = kn::zeros(g, {});
    auto cube = [&](Value v) { return factor * v * v * v; };
    auto [total, before] = kn::scan([&](Value sum, Value v) { return std::pair(sum + v * factor, sum); }, zero, x);
    auto [product, slopes] =
        kn::value_and_grad([](std::array<Value, 2> p) { return p[0] * p[1]; })(std::array{factor, x[1]});
    Value steep = kn::grad(
        kn::custom_gradient([](Value v) { return v * 1; }, [](Value, Value, Value dy) { return dy * 7; }))(factor);

    Value y = joined({kn::vmap(kn::grad(cube))(x), total, before, product, slopes[0], slopes[1], steep,
                      kn::vmap([](Value a, Value b) { return kn::sum(a * b); }, {0, KN_UNMAPPED})(x, x),
                      kn::cond(
                          factor > 5, [&] { return x[0]; }, [&] { return zero; }),
                      kn::while_loop([](Value v) { return v < 100; }, [](Value v) { return v * 3; }, factor),
                      kn::grad(kn::checkpoint(cube))(x[0])});
    assert_true(evaluated(g, y) == (Floats{30, 120, 270, 60, 0, 10, 30, 20, 2, 10, 7, 6, 12, 18, 1, 270, 30}));

    Value v = kn::distinct(x);
    assert_true(kn::jvp(v * v, v, x).shape() == kn::Shape(3) && kn::vjp(v * v, x, v).shape() == kn::Shape(3));
}

static void errors_name_the_callers_line(void **) {
    std::vector<kn::Graph> graphs(6);
    auto pair = [&](size_t which) { return graphs[which].input("x", {2}); };
    EXPECT_ERROR("f32[2] and f32[3]", pair(0) + kn::ones(graphs[0], {3}));
    EXPECT_ERROR("matmul", kn::matmul(pair(1), 2));
    EXPECT_ERROR("narrow", pair(2)[5]);
    EXPECT_ERROR("in \"block\"", kn::Scope scope(graphs[3], "block"); kn::reshape(pair(3), {3}));
    EXPECT_ERROR("carry 0", kn::while_loop([](Value v) { return v[0]; }, [](Value v) { return v[0]; }, pair(4)));
    EXPECT_ERROR("among its operands", kn::add(1, 2));
    EXPECT_ERROR("missing.onnx", kn::Session("missing.onnx"));
}

struct Own {};

template <class F> static bool throws_own(F f) {
    try {
        f();
    } catch (const Own &) {
        return true;
    }
    return false;
}

static void exceptions_go_around_the_library(void **) {
    kn::Graph failing, tapped;
    auto inner = kn::vmap([](Value) -> Value { throw Own(); });
    assert_true(throws_own([&] { kn::checkpoint(inner)(failing.input("x", {2})); }));
    assert_false(kn_graph_ok(failing, nullptr));

    kn::output("y", kn::tap(tapped.input("x", {}), "seen"));
    std::ostringstream seen;
    kn::Runner runner(kn::Program(tapped, {}, [&](const kn::Tensor &t) {
        if (t.item<float>() < 0) throw Own();
        seen << t;
    }));
    assert_true(throws_own([&] { runner.run({-1.0F}); }));
    runner.run({1.5F});
    assert_string_equal(seen.str().c_str(), "seen f32[] = 1.5");
}

static void arguments_are_checked(void **) {
    kn::Graph g;
    Value x = g.input("x", {2, 3}), shift = g.input<int32_t>("shift", {});
    kn::output("y", x + shift);
    kn::Runner runner(g);
    Floats in{1, 2, 3, 4, 5, 6}, out(6);
    kn::View result(out, {2, 3});
    runner.run({{"shift", 10}, {"x", in}}, {result});
    assert_true((result[{1, 0}] == 14));

    EXPECT_ERROR("f64", runner.run({std::vector<double>(6), 1}));
    EXPECT_ERROR("f32[3,2]", runner.run({kn::View(in, {3, 2}), 1}));
    EXPECT_ERROR("f32[5]", runner.run({Floats(5), 1}));
    EXPECT_ERROR("2 inputs, not 1", runner.run({in}));
    EXPECT_ERROR("given twice", runner.run({in, {"x", in}}));
    EXPECT_ERROR("\"z\"", runner.run({in, {"z", 1}}));
    EXPECT_ERROR("\"y\"", runner.run({in, 1}, {in}));
    EXPECT_ERROR("6 elements do not make", kn::View(in, {4}));
    EXPECT_ERROR("no such element", result[{0, 3}]);
    EXPECT_ERROR("not f64", runner.run({in, 1})[0].vector<double>());
    EXPECT_ERROR("no output z", runner.run({in, 1})["z"]);
}

static void arguments_and_entries_keep_temporaries(void **) {
    kn::Graph g;
    Value x = g.input("x", {2}), a = g.input("a", {}), b = g.input("b", {});
    kn::output("y", x * a + b);
    std::vector<kn::Entry> entries;
    for (const char *name : {"first", "second"}) entries.push_back(kn::entry(std::string(name), g, {"y"}));

    std::vector<kn::Input> inputs{Floats{1, 2}};
    for (float number : {10.0F, 3.0F}) inputs.push_back(number + 1);
    kn::Runner runner{kn::Program(entries)};
    inputs[0] = runner.run_entry("first", inputs)[0];
    assert_true(runner.run_entry("second", inputs)[0].vector<float>() == (Floats{169, 290}));
}

static void a_lambda_runs_inside_a_program(void **) {
    kn::Graph g;
    float limit = 5;
    std::optional<kn::Extern> cube(std::in_place, "cube", [&](const kn::Tensors &in, const kn::Tensors &out) {
        kn::View<float> x = in[0].view<float>(), y = out[0].view<float>();
        std::transform(x.begin(), x.end(), y.begin(), [&](float v) { return v < limit ? v * v * v : throw Own(); });
    });
    Value x = g.input("x", {2});
    auto slope = [](Value v, Value, Value dy) { return 3 * v * v * dy; };
    kn::output("y", joined({(*cube)(x), kn::grad(kn::custom_gradient(*cube, slope))(x[1]), kn::vmap(*cube)(-x)}));

    kn::Runner runner(g);
    assert_true(runner.run({Floats{1, 2}})[0].vector<float>() == (Floats{1, 8, 12, -1, -8}));
    assert_true(throws_own([&] { runner.run({Floats{1, 5}}); }));
    cube.reset();
    try {
        runner.run({Floats{1, 2}});
        fail();
    } catch (const kn::Error &error) {
        assert_non_null(std::strstr(error.what(), "has been destroyed"));
    }
}

static void options_keep_their_lists(void **) {
    kn::Graph g;
    Value a = kn::parameter("a", kn::zeros(g, {}));
    kn::OptimizerOptions options;
    {
        kn::Scope scope(g, "inner");
        kn::output("loss", a + kn::parameter("b", kn::zeros(g, {})));
        options = kn::OptimizerOptions().groups(
            {kn::ParameterGroup().pattern(std::string("inner.") + "*").rate(g.constant(3.0F))});
    }
    kn::sgd(g.find(KN_OUTPUTS, "loss"), 1, options);

    kn::Runner runner(kn::Program({kn::entry("train", g), kn::entry("look", g, {"loss"})}));
    runner.run_entry("train", {});
    runner.save_checkpoint("cpp.checkpoint", 7);
    runner.weights().set("a", 100.0F);
    assert_true(runner.run_entry("look", {})[0].item<float>() == 97);
    assert_true(runner.load_checkpoint("cpp.checkpoint").step == 7 && runner.weights().at("a").item<float>() == -1);
}

static void a_model_is_edited_adapted_and_saved(void **) {
    kn::Onnx file(SOURCE_DIR "/tests/cli/lora/floats.onnx");
    kn::Graph base = file.import(kn::OnnxOptions().dims({{"rows", 1}})), g;
    Floats x(48, 0.25F);
    Value hidden, input = g.input("x", {1, 48});
    auto keep = [&](const std::string &, Value v) { return hidden = v; };
    Value y =
        kn::output("y", kn::call(g, kn::with_lora(base, kn::LoraOptions().rank(2)), {input}, {{"hidden", keep}})[0]);
    assert_true(hidden.shape() == kn::Shape(1, 48));
    kn::adam(kn::mean(kn::square(y - 1)), kn::cosine_schedule(kn::run_count(g), 0.05, 200, 10));

    kn::Runner step(g);
    for (int i = 0; i < 200; i++) step.run({x});
    file.save("cpp.onnx", kn::merge_lora(base, step.weights()));
    for (float value : kn::Session("cpp.onnx").run({kn::View(x, {1, 48})})["y"].vector<float>())
        assert_true(std::fabs(value - 1) < 1e-2);
}

static void lengths_go_with_their_tensors(void **) {
    kn::Graph g;
    Value x = g.input("x", {8, 2}, {kn::length(g, "rows", 1, 8), {}});
    assert_true(x.has_length(0) && !x.has_length(1));
    kn::output("centred", x - kn::mean(x, 0));
    kn::output("first", kn::with_length(kn::sum(x, 1), 0, kn::cast(x[{0, 0}], KN_I64)));

    kn::Runner runner(g);
    Floats rows{1, 2, 3, 6}, centred(4), first(8);
    kn::Tensors results = runner.run({kn::View(rows, {2, 2})});
    assert_true(results.size() == 2 && results["centred"].shape() == kn::Shape(2, 2));
    assert_true(results["centred"].vector<float>() == (Floats{-1, -2, 1, 2}) &&
                results[1].vector<float>() == Floats{3});

    runner.run({kn::View(rows, {2, 2})}, {kn::View(centred, {2, 2}), first});
    assert_true(centred[3] == 2 && first[0] == 3);
    EXPECT_ERROR("range 1..8", runner.run({kn::View<float>::of(rows.data(), {9, 2})}));
    assert_true(kn::Session(std::move(g)).run({kn::View(rows, {2, 2})})["first"].vector<float>() == Floats{3});
}

int main() {
    const CMUnitTest tests[] = {cmocka_unit_test(operators_take_numbers),
                                cmocka_unit_test(slices_and_axes),
                                cmocka_unit_test(lambdas_capture),
                                cmocka_unit_test(errors_name_the_callers_line),
                                cmocka_unit_test(exceptions_go_around_the_library),
                                cmocka_unit_test(arguments_are_checked),
                                cmocka_unit_test(arguments_and_entries_keep_temporaries),
                                cmocka_unit_test(a_lambda_runs_inside_a_program),
                                cmocka_unit_test(options_keep_their_lists),
                                cmocka_unit_test(lengths_go_with_their_tensors),
                                cmocka_unit_test(a_model_is_edited_adapted_and_saved)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
