/* Lambdas as C callbacks, over trees of values: a Value, or an array, pair, tuple or vector of trees. */
#pragma once
#include "kiln/cpp/ops.hpp"
#include <exception>
#include <functional>
#include <tuple>

namespace kn::detail {

template <class T> inline constexpr bool is_vector = false;
template <class T> inline constexpr bool is_vector<std::vector<T>> = true;

template <class Tree, class F> void each_leaf(Tree &tree, const F &visit) {
    using Plain = std::remove_const_t<Tree>;
    if constexpr (std::is_same_v<Plain, Value>)
        visit(tree);
    else if constexpr (is_vector<Plain>)
        for (auto &branch : tree) each_leaf(branch, visit);
    else
        std::apply([&](auto &...branches) { (each_leaf(branches, visit), ...); }, tree);
}

struct Leaves : std::vector<kn_value> {
    template <class Tree> explicit Leaves(const Tree &tree) {
        each_leaf(tree, [this](Value x) { push_back(x.get()); });
    }
    int count() const { return static_cast<int>(size()); }
    kn_graph *graph() const { return empty() ? nullptr : Value(front()).graph(); }
};

/* A tree of the same form, with these values. */
template <class Tree> Tree refilled(Tree tree, const kn_value *values) {
    each_leaf(tree, [&values](Value &x) { x = Value(*values++); });
    return tree;
}

/* One C call that calls back. No exception may cross the library, so the first one is held until that has returned. */
class Callbacks {
  public:
    using Body = std::function<void(const kn_value *arguments, kn_value *results)>;
    Callbacks(Where at, kn_graph *graph) : at_(at), call_(at, graph) {}

    /* Makes a lambda over trees the first or the second callback. `given` and `returned` show the trees' forms. */
    template <class Given, class Returned, class F> void set(int which, Given given, const Returned &returned, F &f) {
        size_t count = Leaves(returned).size();
        bodies_[which] = [this, given, count, &f](const kn_value *arguments, kn_value *results) {
            Leaves leaves(std::apply(f, refilled(given, arguments)));
            if (leaves.size() != count)
                throw Error(at_, "the function returns " + std::to_string(leaves.size()) + " values instead of " +
                                     std::to_string(count) + "; only a carry can be a std::vector");
            std::copy(leaves.begin(), leaves.end(), results);
        };
    }
    template <int Which> static void invoke(const kn_value *arguments, kn_value *results, void *context) noexcept {
        auto *self = static_cast<Callbacks *>(context);
        self->guarded([&] { self->bodies_[Which](arguments, results); });
    }

    template <class F> void guarded(const F &f) noexcept {
        try {
            f();
        } catch (...) {
            if (!thrown_) thrown_ = std::current_exception();
            (kn_fail)(graph(), "a function has thrown an exception");
        }
    }

    kn_graph *graph() const { return call_.graph(); }
    void done(kn_value result) const {
        if (thrown_) call_.locate(result);
        if (thrown_) std::rethrow_exception(thrown_);
        call_.done(result);
    }

  private:
    Where at_;
    Call call_;
    Body bodies_[2];
    std::exception_ptr thrown_;
};

} // namespace kn::detail
