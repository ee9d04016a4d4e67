/* Compiling graphs, and running them on checked arguments. */
#pragma once
#include "kiln/cpp/ops.hpp"
#include <algorithm>
#include <exception>
#include <functional>
#include <utility>

namespace kn {

/* Gets a copy of each value that passes a tap, named by its label. */
using Tap = std::function<void(const Tensor &)>;

namespace detail {

inline bool deliver_tap(const kn_tensor *value, void *tap) noexcept {
    try {
        (*static_cast<Tap *>(tap))(Tensor::copy_of(*value));
        return true;
    } catch (...) {
        thrown_in_run = std::current_exception();
        return false;
    }
}

/* A kn_entry that keeps its names. */
class Entry : Options<kn_entry> {
  public:
    Entry(const Text &name, const kn_graph *graph, const std::vector<std::string> &outputs) : Options(kn_entry{}) {
        raw_.name = kept_copy(name).get();
        raw_.graph = graph;
        if (!outputs.empty()) set_list(raw_.outputs, raw_.output_count, outputs);
    }
    using Options::get;
};

} // namespace detail

using Entry = detail::Entry;

/* For a program with several: Program({entry("train", a), entry("predict", b, {"y"})}). With a list of outputs, an
 * entry computes only those and assigns nothing. */
inline Entry entry(const Text &name, const kn_graph *graph, std::initializer_list<std::string> outputs = {}) {
    return {name, graph, outputs};
}

/* Whether programs can run there. */
inline bool is_available(kn_device device) { return kn_device_available(device, nullptr); }

/* Compiled code. Its copies are the same program, and runners keep it alive. */
class Program {
  public:
    explicit Program(const kn_graph *graph, const CompileOptions &options = {}, Tap tap = {}, Where at = Where::here())
        : Program(std::vector<Entry>{entry("run", graph)}, options, std::move(tap), at) {}
    explicit Program(const std::vector<Entry> &entries, const CompileOptions &given = {}, Tap tap = {},
                     Where at = Where::here())
        : tap_(std::make_shared<Tap>(std::move(tap))) {
        CompileOptions options = given;
        if (*tap_) options.tap(detail::deliver_tap).tap_context(tap_.get());
        int count = static_cast<int>(entries.size());
        program_.reset(detail::checked(at, kn_compile_entries, count, detail::raw_list(entries).data(), options.get()),
                       kn_program_free);
    }
    kn_program *get() const { return program_.get(); }
    operator kn_program *() const { return get(); }
    kn_device device() const { return kn_program_device(get()); }

  private:
    std::shared_ptr<Tap> tap_;
    std::shared_ptr<kn_program> program_;
};

/* The graph at one stage of compilation. */
inline std::string show(const kn_graph *graph, kn_stage stage = KN_STAGE_GRAPH, const CompileOptions &options = {},
                        Where at = Where::here()) {
    return detail::taken_text(detail::checked(at, kn_show, graph, stage, options.get()));
}

/* Writes an object file, and its header beside it. */
inline void export_object(const kn_graph *graph, const Text &path, const ExportOptions &options = {},
                          Where at = Where::here()) {
    detail::checked(at, kn_export, graph, path.get(), options.get());
}

inline void export_object(const std::vector<Entry> &entries, const Text &path, const ExportOptions &options = {},
                          Where at = Where::here()) {
    detail::checked(at, kn_export_entries, static_cast<int>(entries.size()), detail::raw_list(entries).data(),
                    path.get(), options.get());
}

namespace detail {

/* The places of an entry's inputs or outputs, without the inputs' lengths and the outputs' shapes. */
inline std::vector<int> visible(const kn_program *program, int entry, kn_role role) {
    std::vector<int> hidden, shown;
    for (int i = 0; const kn_tensor *t = kn_program_tensor(program, entry, role, i); i++)
        for (int d = 0; d < t->shape.rank; d++) {
            kn_axis_range range = kn_program_range(program, entry, role, i, d);
            if (!range.has_length) continue;
            std::string name = role == KN_INPUTS ? range.length : t->name + std::string(KN_SHAPE_SUFFIX);
            hidden.push_back(kn_program_find(program, entry, role, name.c_str()));
        }
    for (int i = 0; i < kn_program_count(program, entry, role); i++)
        if (std::find(hidden.begin(), hidden.end(), i) == hidden.end()) shown.push_back(i);
    return shown;
}

} // namespace detail

/* One instance of a program, for one thread at a time. Arguments go by position or by name, and their types, shapes and
 * overlaps are checked. Lengths and shapes are no arguments here: they go with the tensors that have them. */
class Runner {
  public:
    explicit Runner(Program program, kn_weights *weights = nullptr, const RunnerOptions &options = {},
                    Where at = Where::here())
        : program_(std::move(program)),
          runner_(detail::checked(at, kn_runner_new_with, program_.get(), weights, options.get())) {
        for (int i = 0; kn_program_entry_name(program_, i); i++)
            entries_.push_back({Binding(detail::checked(at, kn_binding_new, get(), kn_program_entry_name(program_, i))),
                                {detail::visible(program_, i, KN_INPUTS), detail::visible(program_, i, KN_OUTPUTS)}});
    }
    /* Compiles with the default options. */
    explicit Runner(const Graph &graph, kn_weights *weights = nullptr, const RunnerOptions &options = {},
                    Where at = Where::here())
        : Runner(Program(graph.get(), {}, {}, at), weights, options, at) {}
    kn_runner *get() const { return runner_; }
    operator kn_runner *() const { return get(); }

    /* Runs the first entry, and returns its outputs. */
    Tensors run(const std::vector<Input> &inputs, Where at = Where::here()) { return run_new(0, inputs, at); }
    /* The same into the caller's memory; see kn_bind for an output with lengths. */
    void run(const std::vector<Input> &inputs, const std::vector<Output> &outputs, Where at = Where::here()) {
        run_into(0, inputs, outputs, at);
    }
    Tensors run_entry(const Text &name, const std::vector<Input> &inputs, Where at = Where::here()) {
        return run_new(entry_number(name, at), inputs, at);
    }
    void run_entry(const Text &name, const std::vector<Input> &inputs, const std::vector<Output> &outputs,
                   Where at = Where::here()) {
        run_into(entry_number(name, at), inputs, outputs, at);
    }

    /* On a GPU, later runs are queued on this CUstream or cudaStream_t. View<T>::of takes the device's pointers. */
    void set_stream(void *stream, Where at = Where::here()) {
        detail::checked(at, kn_runner_set_stream, get(), stream);
    }

    WeightsView weights() const { return WeightsView(kn_runner_weights(runner_)); }
    WeightsView state() const { return WeightsView(kn_runner_state(runner_)); }
    void reset(Where at = Where::here()) { detail::checked(at, kn_runner_reset, get()); }

    /* The weights, the state, and how far training has come. */
    void save_checkpoint(const Text &path, int64_t step = 0, int64_t epoch = 0, Where at = Where::here()) const {
        kn_progress progress = {sizeof progress, step, epoch, 0};
        detail::checked(at, kn_checkpoint_save, weights(), state(), &progress, path.get());
    }
    kn_progress load_checkpoint(const Text &path, Where at = Where::here()) {
        kn_progress progress = KN_PROGRESS_DEFAULTS;
        detail::checked(at, kn_checkpoint_load, weights(), state(), &progress, path.get());
        return progress;
    }

  private:
    int entry_number(const Text &name, Where at) const {
        int number = kn_program_entry(program_, name.get());
        if (number < 0)
            throw Error(at, std::string("the program has no entry \"") + (name.get() ? name.get() : "") + "\"");
        return number;
    }

    /* Each one is bound anew, so that no pointer from an earlier run is left. */
    template <class A> void bind(int entry, kn_role role, const std::vector<A> &arguments, Where at) {
        const char *kind = role == KN_INPUTS ? "input" : "output";
        const Entry &own = entries_[static_cast<size_t>(entry)];
        const std::vector<int> &places = own.places[role];
        if (arguments.size() != places.size())
            throw Error(at, "there are " + std::to_string(places.size()) + " " + kind + "s, not " +
                                std::to_string(arguments.size()));

        given_.assign(static_cast<size_t>(kn_program_count(program_, entry, role)), kn_tensor{});
        for (size_t i = 0; i < places.size(); i++) {
            const char *name = arguments[i].name();
            int index = name ? kn_program_find(program_, entry, role, name) : places[i];
            const kn_tensor *wanted = kn_program_tensor(program_, entry, role, index);
            if (wanted && !std::binary_search(places.begin(), places.end(), index))
                throw Error(at, kind + (" \"" + std::string(name) + "\" goes with a tensor's shape, and is not given"));
            kn_tensor given = wanted ? arguments[i].as(wanted->name, &wanted->shape) : arguments[i].as(name);
            detail::checked(at, kn_bind, own.binding.get(), role, &given);

            if (given_[static_cast<size_t>(index)].name)
                throw Error(at, kind + (" \"" + std::string(given.name) + "\" is given twice"));
            given_[static_cast<size_t>(index)] = given;
        }
    }

    void run_bound(int entry, Where at) {
        detail::checked(at, kn_binding_run, entries_[static_cast<size_t>(entry)].binding.get());
    }

    void run_into(int entry, const std::vector<Input> &inputs, const std::vector<Output> &outputs, Where at) {
        bind(entry, KN_INPUTS, inputs, at);
        bind(entry, KN_OUTPUTS, outputs, at);
        run_bound(entry, at);
    }

    /* Right after the inputs are bound. */
    std::vector<kn_shape> output_shapes(int entry) const {
        std::vector<const void *> inputs;
        for (const kn_tensor &t : given_) inputs.push_back(t.data);
        for (size_t i = 0; i < given_.size(); i++)
            for (int d = 0; d < given_[i].shape.rank; d++) {
                const char *length = kn_program_range(program_, entry, KN_INPUTS, static_cast<int>(i), d).length;
                if (length)
                    inputs[static_cast<size_t>(kn_program_find(program_, entry, KN_INPUTS, length))] =
                        &given_[i].shape.dims[d];
            }

        std::vector<kn_shape> shapes(static_cast<size_t>(kn_program_count(program_, entry, KN_OUTPUTS)));
        kn_program_output_shapes(program_, entry, inputs.data(), shapes.data());
        return shapes;
    }

    Tensors run_new(int entry, const std::vector<Input> &inputs, Where at) {
        const Entry &own = entries_[static_cast<size_t>(entry)];
        bind(entry, KN_INPUTS, inputs, at);
        std::vector<kn_shape> shapes = output_shapes(entry);
        std::vector<Tensor> outputs;
        for (int place : own.places[KN_OUTPUTS]) {
            const kn_tensor *t = kn_program_tensor(program_, entry, KN_OUTPUTS, place);
            outputs.emplace_back(t->name, t->dtype, shapes[static_cast<size_t>(place)], at);
        }
        bind(entry, KN_OUTPUTS, std::vector<Output>(outputs.begin(), outputs.end()), at);
        run_bound(entry, at);

        for (Tensor &output : outputs) { /* data may have decided on less */
            const kn_tensor *real = kn_binding_output(own.binding.get(), output.name().c_str());
            if (!(Shape(real->shape) == output.shape())) output = Tensor::copy_of(*real, at);
        }
        return Tensors(std::move(outputs));
    }

    using Binding = detail::Handle<kn_binding, kn_binding_free>;
    struct Entry {
        Binding binding;
        std::vector<int> places[2]; /* of the inputs and the outputs that a caller deals with */
    };

    Program program_;
    detail::Handle<kn_runner, kn_runner_free> runner_;
    std::vector<Entry> entries_;
    std::vector<kn_tensor> given_; /* by the last bind; those that were not have no name */
};

} // namespace kn
