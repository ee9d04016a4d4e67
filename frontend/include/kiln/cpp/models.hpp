/* Finished models: running, importing, calling and adapting them. */
#pragma once
#include "kiln/cpp/callbacks.hpp"
#include <map>

namespace kn {

/* Gets an output's name, type and shape, and returns memory for it, which the result then keeps. */
using Allocate = std::function<std::shared_ptr<void>(const kn_tensor &output)>;

/* Runs an ONNX or .kiln model on tensors of any size, from any number of threads at once. */
class Session : public detail::Handle<kn_session, kn_session_free> {
  public:
    explicit Session(const Text &path, const SessionOptions &options = {}, Where at = Where::here())
        : Handle(detail::checked(at, kn_session_open, path.get(), options.get())) {}
    explicit Session(Graph &&graph, const SessionOptions &options = {}, Where at = Where::here())
        : Handle(detail::checked(at, kn_session_from_graph, graph.release(), options.get())) {}

    /* Inputs without names are in the model's order. With no list of outputs, it gives all. */
    Tensors run(const std::vector<Input> &inputs, std::initializer_list<const char *> outputs = {},
                Where at = Where::here()) const {
        kn_request_options options = KN_REQUEST_DEFAULTS;
        options.output_count = static_cast<int>(outputs.size());
        options.outputs = outputs.begin();
        return serve(inputs, options, {}, at);
    }
    /* On a GPU, with RequestOptions().stream(s) and device memory from `allocate`, nothing passes through the host. */
    Tensors run_with(const std::vector<Input> &inputs, const RequestOptions &options, const Allocate &allocate = {},
                     Where at = Where::here()) const {
        return serve(inputs, *options.get(), allocate, at);
    }

  private:
    struct Blocks {
        const Allocate &allocate;
        std::map<std::string, std::shared_ptr<void>> by_name;
    };

    static void *ask(const kn_tensor *output, void *context) noexcept {
        try {
            Blocks &blocks = *static_cast<Blocks *>(context);
            return detail::thrown_in_run ? nullptr : (blocks.by_name[output->name] = blocks.allocate(*output)).get();
        } catch (...) {
            detail::thrown_in_run = std::current_exception();
            return nullptr;
        }
    }

    Tensors serve(const std::vector<Input> &inputs, kn_request_options options, const Allocate &allocate,
                  Where at) const {
        std::vector<kn_tensor> given;
        for (const Input &input : inputs) given.push_back(described(input, static_cast<int>(given.size()), at));
        Blocks blocks{allocate, {}};
        if (allocate) {
            options.allocate = ask;
            options.allocate_context = &blocks;
        }

        std::shared_ptr<kn_result> result(
            detail::checked(at, kn_session_run_with, get(), static_cast<int>(given.size()), given.data(), &options),
            kn_result_free);
        if (detail::thrown_in_run) std::rethrow_exception(std::exchange(detail::thrown_in_run, nullptr));
        std::vector<Tensor> tensors;
        for (int i = 0; const kn_tensor *t = kn_result_at(result.get(), i); i++)
            tensors.emplace_back(*t, allocate ? blocks.by_name[t->name] : result);
        return Tensors(std::move(tensors));
    }

    kn_tensor described(const Input &input, int position, Where at) const {
        const kn_session_tensor *declared;
        for (int i = 0; (declared = kn_session_tensor_at(get(), KN_INPUTS, i)); i++)
            if (input.name() ? std::strcmp(input.name(), declared->name) == 0 : i == position)
                return input.as(declared->name, &declared->shape);
        if (!input.name()) throw Error(at, "the model has no input at position " + std::to_string(position));
        return input.as(input.name());
    }
};

/* A parsed ONNX file. */
class Onnx : public detail::Handle<kn_onnx, kn_onnx_free> {
  public:
    explicit Onnx(const Text &path, Where at = Where::here()) : Handle(detail::checked(at, kn_onnx_open, path.get())) {}

    /* Open dimensions come from the options: OnnxOptions().dims({{"batch", 8}}). */
    Graph import(const OnnxOptions &options = {}, Where at = Where::here()) const {
        return Graph(detail::checked(at, kn_onnx_import, get(), options.get()));
    }
    /* Writes the file again with these weights. */
    void save(const Text &path, const kn_weights *weights, Where at = Where::here()) const {
        detail::checked(at, kn_onnx_save, get(), weights, path.get());
    }
    /* Writes it with quantised layers. */
    std::shared_ptr<const kn_quantize_report> quantize(const Text &path, const QuantizeOptions &options,
                                                       Where at = Where::here()) const {
        return {detail::checked(at, kn_onnx_quantize, get(), options.get(), path.get()), kn_free};
    }
};

/* For the parameters and inner values that fit the pattern: gets a name and a value, and returns it or another. */
struct Edit {
    Text pattern;
    std::function<Value(const std::string &name, Value x)> function;
};

/* Applies another graph to values of this one, and returns its outputs. See kn_call and kn_call_edited. */
inline std::vector<Value> call(kn_graph *graph, const kn_graph *callee, const std::vector<Value> &inputs,
                               const std::vector<Edit> &edits = {}, Where at = Where::here()) {
    detail::Callbacks c(at, graph);
    using Context = std::pair<detail::Callbacks *, const Edit *>;
    auto invoke = [](const char *name, kn_value x, void *context) noexcept {
        const Context &own = *static_cast<Context *>(context);
        kn_value replacement = nullptr;
        own.first->guarded([&] { replacement = own.second->function(name, Value(x)).get(); });
        return replacement;
    };

    std::vector<Context> contexts;
    std::vector<kn_edit> raw;
    contexts.reserve(edits.size());
    for (const Edit &edit : edits) raw.push_back({edit.pattern.get(), invoke, &contexts.emplace_back(&c, &edit)});

    detail::Leaves given(inputs);
    std::vector<kn_value> outputs(static_cast<size_t>(kn_graph_count(callee, KN_OUTPUTS)));
    c.done((kn_call_edited)(graph, callee, given.count(), given.data(), static_cast<int>(raw.size()), raw.data(),
                            outputs.data()));
    return detail::values_of(outputs);
}

/* A copy of the graph that is frozen, and has adapters to train. */
inline Graph with_lora(const kn_graph *graph, const LoraOptions &options = {}, Where at = Where::here()) {
    return Graph(detail::checked(at, kn_graph_with_lora, graph, options.get()));
}

/* The weights of the graph without adapters, with the trained adapters added. */
inline Weights merge_lora(const kn_graph *graph, const kn_weights *trained, Where at = Where::here()) {
    return Weights::adopt(detail::checked(at, kn_lora_merge, graph, trained));
}

} // namespace kn
