/* The C++ layer on memory of the emulated GPU. */
#include <csetjmp>
#include <cstdarg>
#include <kiln/kiln.hpp>

extern "C" {
#include "tests/cuda/caller.h"
#include <cmocka.h>
}

using Floats = std::vector<float>;

static std::shared_ptr<void> room_for(const kn_tensor &t) {
    return {device_memory(static_cast<size_t>(kn_shape_size(t.shape)) * kn_dtype_size(t.dtype)), free_device_memory};
}

static kn::View<float> on_device(const Floats &values, kn::Shape shape) {
    return kn::View<float>::of(static_cast<float *>(uploaded(values.data(), values.size() * sizeof(float))), shape);
}

static Floats on_host(kn::View<float> view, CUstream stream) {
    Floats values(view.size());
    copy_now(values.data(), view.data(), values.size() * sizeof(float), stream);
    return values;
}

static void a_runner_takes_either_memory(void **) {
    kn::Graph g;
    kn::output("y", g.input("x", {3}) * 2);
    kn::Program program(g, kn::CompileOptions().device(KN_DEVICE_CUDA));
    assert_true(kn::is_available(KN_DEVICE_CUDA) && program.device() == KN_DEVICE_CUDA);

    kn::Runner runner(program);
    kn::View<float> x = on_device({1, 2, 3}, {3}), y = on_device({0, 0, 0}, {3});
    assert_true(runner.run({x})["y"].vector<float>() == (Floats{2, 4, 6}));

    CUstream stream = new_stream();
    runner.set_stream(stream);
    emulator_reset_counters();
    runner.run({x}, {y});
    assert_int_equal(emulator_get_counters().synchronizations, 0);
    assert_true(on_host(y, stream) == (Floats{2, 4, 6}));
}

static void a_sessions_results_keep_their_memory(void **) {
    kn::Session session(SOURCE_DIR "/tests/session/models/scaled.onnx",
                        kn::SessionOptions().compile(kn::CompileOptions().device(KN_DEVICE_CUDA)));
    kn::View<float> x = on_device({1, 2, 3, 4}, {2, 2});
    assert_true(session.run({x})["sums"].vector<float>() == (Floats{6, 14}));

    CUstream stream = new_stream();
    int64_t allocations = emulator_get_live().allocations;
    {
        kn::Tensor sums = session.run_with({x}, kn::RequestOptions().stream(stream), room_for)["sums"];
        assert_int_equal(emulator_get_live().allocations, allocations + 1);
        assert_true(on_host(sums.view<float>(), stream) == (Floats{6, 14}));
    }
    assert_int_equal(emulator_get_live().allocations, allocations);

    bool was_thrown = false;
    try {
        session.run_with({x}, {}, [](const kn_tensor &) -> std::shared_ptr<void> { throw std::bad_alloc(); });
    } catch (const std::bad_alloc &) {
        was_thrown = true;
    }
    assert_true(was_thrown);
}

int main() {
    enter_gpu();
    const CMUnitTest tests[] = {cmocka_unit_test(a_runner_takes_either_memory),
                                cmocka_unit_test(a_sessions_results_keep_their_memory)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
