/* Graphs and their values. The first error throws, and also sticks to the graph, as it does in C. */
#pragma once
#include "kiln/cpp/tensors.hpp"
#include <array>

namespace kn {

class Subscript;

/* A node of a graph, which owns it. It is as cheap as a pointer, and must not outlive the graph. */
class Value {
  public:
    Value() = default;
    explicit Value(kn_value node) : node_(node) {}
    kn_value get() const { return node_; }

    kn_graph *graph() const { return node_ ? (kn_graph_of)(node_) : nullptr; }
    kn_dtype dtype() const { return (kn_dtype_of)(node_); }
    Shape shape() const { return (kn_shape_of)(node_); }
    int rank() const { return shape().rank; }
    int64_t dim(int axis) const { return (kn_dim)(node_, axis); }
    /* With a run-time length, dim() is the axis's bound. */
    bool has_length(int axis) const { return (kn_has_length)(node_, axis); }
    /* x[0], x[Range(1, 3)], x[indices], or one of these for each leading axis: x[{Range(), -1}]. */
    Value operator[](const Subscript &subscript) const;

    friend std::ostream &operator<<(std::ostream &out, Value x) {
        return out << detail::type_text(x.dtype(), x.shape());
    }

  private:
    kn_value node_ = nullptr;
};

/* A value, a plain number, or {} where an op lets one be left out. It remembers where it was written, for operators. */
class Operand {
  public:
    Operand() : at_(Where::here()) {}
    Operand(Value value, Where at = Where::here()) : value_(value), at_(at) {}
    template <class N, std::enable_if_t<std::is_arithmetic_v<N>, int> = 0>
    Operand(N number, Where at = Where::here()) : at_(at) {
        if constexpr (std::is_integral_v<N>)
            integer_ = static_cast<int64_t>(number);
        else
            real_ = static_cast<double>(number);
    }

    kn_graph *graph() const { return value_.graph(); }
    Where where() const { return at_; }
    kn_value in(kn_graph *graph) const {
        return integer_ ? (kn_integer)(graph, *integer_) : real_ ? (kn_scalar)(graph, *real_) : value_.get();
    }

  private:
    Value value_;
    std::optional<int64_t> integer_;
    std::optional<double> real_;
    Where at_;
};

namespace detail {

/* One call of a C op: finds its graph, makes its numbers into values, and gives its result or its error a place. */
class Call {
  public:
    template <class... T> explicit Call(Where at, const T &...sources) : at_(at) {
        (look_at(sources), ...);
        if (!graph_) throw Error(at, "an op needs a value of a graph among its operands");
    }

    kn_graph *graph() const { return graph_; }
    kn_value operator()(const Operand &operand) const { return operand.in(graph_); }
    void locate(kn_value result) const { kn_located(result, at_.file(), at_.line()); }
    Value done(kn_value result) const {
        locate(result);
        kn_error error;
        if (!kn_graph_ok(graph_, &error)) throw Error(error);
        if (!result) throw Error(at_, "a value is missing");
        return Value(result);
    }

  private:
    void look_at(kn_graph *graph) { graph_ = graph_ ? graph_ : graph; }
    void look_at(const Operand &operand) { look_at(operand.graph()); }
    void look_at(const std::vector<Value> &values) {
        for (Value x : values) look_at(x.graph());
    }

    Where at_;
    kn_graph *graph_ = nullptr;
};

inline std::vector<Value> values_of(const std::vector<kn_value> &nodes) { return {nodes.begin(), nodes.end()}; }

} // namespace detail

/* Ops that have no operand take it as their first argument: kn::zeros(graph, {2, 3}). */
class Graph : public detail::Handle<kn_graph, kn_graph_free> {
  public:
    Graph() : Handle(kn_graph_new()) {}
    explicit Graph(kn_graph *owned) : Handle(owned) {}
    /* From a .kiln file. */
    static Graph load(const Text &path, Where at = Where::here()) {
        return Graph(detail::checked(at, kn_graph_load, path.get()));
    }
    void save(const Text &path, Where at = Where::here()) const {
        detail::checked(at, kn_graph_save, get(), path.get());
    }

    template <class T = float> Value input(const Text &name, Shape shape, Where at = Where::here()) {
        return detail::Call(at, get()).done((kn_input)(get(), name.get(), dtype_of<T>(), shape));
    }
    /* With a kn::length, or {}, for each axis. The shape has the bounds. */
    template <class T = float>
    Value input(const Text &name, Shape shape, const std::vector<Value> &lengths, Where at = Where::here()) {
        if (lengths.size() != static_cast<size_t>(shape.rank)) throw Error(at, "each axis needs a length, or {}");
        std::vector<kn_value> nodes;
        for (Value length : lengths) nodes.push_back(length.get());
        return detail::Call(at, get()).done(
            (kn_input_with_lengths)(get(), name.get(), dtype_of<T>(), shape, nodes.data()));
    }
    /* A copy of a view, a tensor, a container or a number. */
    Value constant(const Input &values, Where at = Where::here()) {
        kn_tensor t = values.as(nullptr);
        return detail::Call(at, get()).done((kn_constant)(get(), t.dtype, t.shape, t.data));
    }
    void set_training(bool training) { kn_set_training(get(), training); }

    std::vector<std::string> names(kn_role role) const {
        std::vector<std::string> all;
        for (int i = 0; i < kn_graph_count(get(), role); i++) all.emplace_back(kn_graph_name(get(), role, i));
        return all;
    }
    Value find(kn_role role, const Text &name, Where at = Where::here()) const {
        std::string known;
        for (const std::string &each : names(role)) {
            if (name.get() && each == name.get()) return Value(kn_graph_find(get(), role, name.get()));
            known += (known.empty() ? "" : ", ") + each;
        }
        throw Error(at, std::string("\"") + (name.get() ? name.get() : "") + "\" is not among: " + known);
    }
    /* See kn_graph_with_batch. */
    Graph with_batch(int64_t rows, Where at = Where::here()) const {
        return Graph(detail::checked(at, kn_graph_with_batch, get(), rows, 0, nullptr));
    }
};

/* While it lasts, new variables are called "name.VARIABLE". */
class [[nodiscard]] Scope {
  public:
    Scope(kn_graph *graph, const Text &name) : graph_(graph) { kn_push_scope(graph, name.get()); }
    Scope(Value beside, const Text &name) : Scope(beside.graph(), name) {}
    ~Scope() { kn_pop_scope(graph_); }
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

  private:
    kn_graph *graph_;
};

} // namespace kn
