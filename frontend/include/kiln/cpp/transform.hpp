/* Derivatives, batching and control flow, from lambdas. These are called while the graph is built, and may capture any
 * of its values. Arguments and results are trees: a Value, or arrays, pairs and tuples of them. Arguments and carries
 * may be vectors too. */
#pragma once
#include "kiln/cpp/callbacks.hpp"

namespace kn {

/* The gradients of a scalar with respect to a tree of values, in one backward pass. */
template <class Tree> Tree grads(Value y, const Tree &xs, Where at = Where::here()) {
    detail::Leaves sources(xs), gradients(xs);
    detail::Call(at, y).done((kn_grads)(y.get(), sources.count(), sources.data(), gradients.data()));
    return detail::refilled(xs, gradients.data());
}

namespace detail {

/* The C functions take one count for both lists. */
inline void require_as_many(const Leaves &a, const Leaves &b, Where at) {
    if (a.size() != b.size()) throw Error(at, "each value needs one tangent or cotangent");
}

} // namespace detail

/* From a cotangent for each y to one for each x. */
template <class Ys, class Xs> Xs vjp(const Ys &ys, const Ys &cotangents, const Xs &xs, Where at = Where::here()) {
    detail::Leaves y(ys), given(cotangents), x(xs), results(xs);
    detail::require_as_many(y, given, at);
    detail::Call(at, y.graph()).done((kn_vjp)(y.count(), y.data(), given.data(), x.count(), x.data(), results.data()));
    return detail::refilled(xs, results.data());
}

/* From a tangent for each x to one for each y. */
template <class Ys, class Xs> Ys jvp(const Ys &ys, const Xs &xs, const Xs &tangents, Where at = Where::here()) {
    detail::Leaves y(ys), x(xs), given(tangents), results(ys);
    detail::require_as_many(x, given, at);
    detail::Call(at, y.graph()).done((kn_jvp)(y.count(), y.data(), x.count(), x.data(), given.data(), results.data()));
    return detail::refilled(ys, results.data());
}

/* A function that gives f's value, and its gradient with respect to its first argument. */
template <class F> auto value_and_grad(F f, Where at = Where::here()) {
    return [f, at](auto first, const auto &...others) {
        detail::each_leaf(first, [at](Value &x) { x = distinct(x, at); });
        Value y = f(first, others...);
        return std::make_pair(y, grads(y, first, at));
    };
}

/* A function that gives only that gradient. */
template <class F, std::enable_if_t<!std::is_convertible_v<F, Operand>, int> = 0>
auto grad(F f, Where at = Where::here()) {
    return [both = value_and_grad(f, at)](const auto &...arguments) { return both(arguments...).second; };
}

/* A function that applies f to each sample. `in_axes` has the samples' axis, or KN_UNMAPPED, for each value among the
 * arguments; the default is 0 throughout. Results have their samples first. */
template <class F> auto vmap(F f, std::vector<int> in_axes = {}, Where at = Where::here()) {
    return [f, in_axes, at](const auto &...arguments) {
        auto given = std::make_tuple(arguments...);
        decltype(std::apply(f, given)) returned;
        detail::Leaves operands(given), results(returned);
        if (!in_axes.empty() && in_axes.size() != operands.size()) throw Error(at, "vmap needs an axis for each value");

        kn_vmap_options options = KN_VMAP_DEFAULTS;
        options.operand_count = operands.count();
        options.operands = operands.data();
        options.in_axes = in_axes.empty() ? nullptr : in_axes.data();
        options.result_count = results.count();
        detail::Callbacks c(at, operands.graph());
        c.set(0, given, returned, f);
        c.done((kn_vmap)(c.graph(), c.invoke<0>, &c, &options, results.data()));
        return detail::refilled(returned, results.data());
    };
}

/* The same function, but the backward pass computes it again instead of keeping its intermediate values. */
template <class F> auto checkpoint(F f, Where at = Where::here()) {
    return [f, at](const auto &...arguments) {
        auto given = std::make_tuple(arguments...);
        decltype(std::apply(f, given)) returned;
        detail::Leaves operands(given), results(returned);
        detail::Callbacks c(at, operands.graph());
        c.set(0, given, returned, f);
        c.done((kn_checkpoint)(c.graph(), c.invoke<0>, &c, operands.count(), operands.data(), results.count(),
                               results.data()));
        return detail::refilled(returned, results.data());
    };
}

/* The function y = f(x), with rule(x, y, dy) for its derivative. That returns dx. */
template <class F, class Rule> auto custom_gradient(F f, Rule rule, Where at = Where::here()) {
    return [f, rule, at](const auto &x) {
        decltype(f(x)) y;
        detail::Leaves operands(x), results(y);
        detail::Callbacks c(at, operands.graph());
        c.set(0, std::make_tuple(x), y, f);
        c.set(1, std::make_tuple(x, y, y), x, rule);
        c.done((kn_custom_gradient)(c.graph(), c.invoke<0>, c.invoke<1>, &c, operands.count(), operands.data(),
                                    results.count(), results.data()));
        return detail::refilled(y, results.data());
    };
}

/* A loop along the first axis of `sequences`, in which step(carry, elements) returns a pair of the next carry and a
 * further result. Gives the last carry, and those results stacked. Either may be std::tuple<>(), and so may the
 * sequences if the options have a length. */
template <class F, class Carry, class Sequences>
auto scan(F step, const Carry &first, const Sequences &sequences, const ScanOptions &given = {},
          Where at = Where::here()) {
    std::decay_t<std::tuple_element_t<1, decltype(step(first, sequences))>> stacked;
    auto returned = std::make_pair(first, stacked);
    detail::Leaves carries(first), visited(sequences), results(returned);

    kn_scan_options options = *given.get();
    options.carry_count = carries.count();
    options.carries = carries.data();
    options.sequence_count = visited.count();
    options.sequences = visited.data();
    options.stacked_count = results.count() - carries.count();
    detail::Callbacks c(at, carries.empty() ? visited.graph() : carries.graph());
    c.set(0, std::make_tuple(first, sequences), returned, step);
    c.done((kn_scan)(c.graph(), c.invoke<0>, &c, &options, results.data()));
    return detail::refilled(returned, results.data());
}

/* Replaces the carry by step(carry) while condition(carry) holds. Only a loop with a bound has a reverse derivative. */
template <class C, class F, class Carry>
Carry while_loop(C condition, F step, const Carry &first, int64_t bound = -1, Where at = Where::here()) {
    detail::Leaves carries(first), results(first);
    kn_while_options options = KN_WHILE_DEFAULTS;
    options.carry_count = carries.count();
    options.carries = carries.data();
    options.bound = bound;

    detail::Callbacks c(at, carries.graph());
    c.set(0, std::make_tuple(first), Value(), condition);
    c.set(1, std::make_tuple(first), first, step);
    c.done((kn_while)(c.graph(), c.invoke<0>, c.invoke<1>, &c, &options, results.data()));
    return detail::refilled(first, results.data());
}

/* yes() if the predicate is not 0, else no(). Only that branch runs. */
template <class Yes, class No> auto cond(Value predicate, Yes yes, No no, Where at = Where::here()) {
    decltype(yes()) returned;
    detail::Leaves results(returned);
    detail::Callbacks c(at, predicate.graph());
    c.set(0, std::tuple<>(), returned, yes);
    c.set(1, std::tuple<>(), returned, no);
    c.done((kn_cond)(predicate.get(), c.invoke<0>, c.invoke<1>, &c, 0, nullptr, results.count(), results.data()));
    return detail::refilled(returned, results.data());
}

} // namespace kn
