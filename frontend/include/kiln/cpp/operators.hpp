/* Operators, slicing, and the ops whose C form fills an array. */
#pragma once
#include "kiln/cpp/ops.hpp"

namespace kn {

inline Value operator+(Operand a, Operand b) { return add(a, b, a.where()); }
inline Value operator-(Operand a, Operand b) { return sub(a, b, a.where()); }
inline Value operator*(Operand a, Operand b) { return mul(a, b, a.where()); }
inline Value operator/(Operand a, Operand b) { return div(a, b, a.where()); }
inline Value operator%(Operand a, Operand b) { return rem(a, b, a.where()); }
inline Value operator&(Operand a, Operand b) { return and_(a, b, a.where()); }
inline Value operator|(Operand a, Operand b) { return or_(a, b, a.where()); }
inline Value operator^(Operand a, Operand b) { return xor_(a, b, a.where()); }
inline Value operator<<(Operand a, Operand b) { return shift_left(a, b, a.where()); }
inline Value operator>>(Operand a, Operand b) { return shift_right(a, b, a.where()); }
inline Value operator==(Operand a, Operand b) { return eq(a, b, a.where()); }
inline Value operator!=(Operand a, Operand b) { return ne(a, b, a.where()); }
inline Value operator<(Operand a, Operand b) { return lt(a, b, a.where()); }
inline Value operator<=(Operand a, Operand b) { return le(a, b, a.where()); }
inline Value operator>(Operand a, Operand b) { return gt(a, b, a.where()); }
inline Value operator>=(Operand a, Operand b) { return ge(a, b, a.where()); }

inline Value operator-(Operand x) { return neg(Value(x.in(x.graph())), x.where()); }
inline Value operator~(Operand x) { return not_(Value(x.in(x.graph())), x.where()); }
inline Value operator!(Operand x) { return eq(x, 0, x.where()); }

/* These rebind the C++ variable. To change a parameter or a state in each run, see assign and add_assign. */
inline Value &operator+=(Value &a, Operand b) { return a = add(a, b, b.where()); }
inline Value &operator-=(Value &a, Operand b) { return a = sub(a, b, b.where()); }
inline Value &operator*=(Value &a, Operand b) { return a = mul(a, b, b.where()); }
inline Value &operator/=(Value &a, Operand b) { return a = div(a, b, b.where()); }

/* Python's start:stop:step, with KN_OPEN for an end that is left out. An end beyond the axis is an error. */
struct Range {
    explicit Range(int64_t first = KN_OPEN, int64_t end = KN_OPEN, int64_t stride = 1)
        : start(first), stop(end), step(stride) {}
    int64_t start, stop, step;
};

/* What stands for one axis: a number, which drops it; a range; or integer values, whose shape replaces it. */
class Index {
  public:
    template <class I, std::enable_if_t<std::is_integral_v<I>, int> = 0>
    Index(I position) : position_(static_cast<int64_t>(position)) {}
    Index(Range range) : range_(range) {}
    Index(Value indices) : indices_(indices) {}

    /* Moves `axis` past what it leaves. */
    Value applied(Value x, int &axis, Where at) const {
        int own = axis;
        axis += position_ ? 0 : indices_.get() ? indices_.rank() : 1;
        if (position_) return squeeze(narrow(x, own, *position_, 1, at), own, at);
        if (indices_.get()) return gather(x, indices_, own, at);
        return slice(x, own, range_.start, range_.stop, range_.step, at);
    }

  private:
    std::optional<int64_t> position_;
    Range range_;
    Value indices_;
};

class Subscript {
  public:
    template <class T, std::enable_if_t<std::is_convertible_v<T, Index>, int> = 0>
    Subscript(T index, Where at = Where::here()) : indices_{Index(index)}, at_(at) {}
    Subscript(std::initializer_list<Index> indices, Where at = Where::here()) : indices_(indices), at_(at) {}

    Value applied(Value x) const {
        int axis = 0;
        for (const Index &index : indices_) x = index.applied(x, axis, at_);
        return x;
    }

  private:
    std::vector<Index> indices_;
    Where at_;
};

inline Value Value::operator[](const Subscript &subscript) const { return subscript.applied(*this); }

/* Cuts an axis into parts of the given sizes. */
inline std::vector<Value> split(Value x, const std::vector<int64_t> &sizes, int axis, Where at = Where::here()) {
    std::vector<kn_value> parts(sizes.size());
    detail::Call(at, x).done((kn_split)(x.get(), axis, static_cast<int>(parts.size()), sizes.data(), parts.data()));
    return detail::values_of(parts);
}

/* Into equal parts: auto [q, k, v] = split<3>(x, -1); */
template <int Count> std::array<Value, Count> split(Value x, int axis, Where at = Where::here()) {
    std::array<kn_value, Count> parts{};
    detail::Call(at, x).done((kn_split)(x.get(), axis, Count, nullptr, parts.data()));
    std::array<Value, Count> values;
    std::transform(parts.begin(), parts.end(), values.begin(), [](kn_value part) { return Value(part); });
    return values;
}

/* Scales the gradients in place, and returns the norm that they had together. */
inline Value clip_by_global_norm(std::vector<Value> &gradients, double limit, Where at = Where::here()) {
    std::vector<kn_value> raw = detail::raw_list(gradients);
    Value norm =
        detail::Call(at, gradients).done((kn_clip_by_global_norm)(static_cast<int>(raw.size()), raw.data(), limit));
    gradients = detail::values_of(raw);
    return norm;
}

/* The trained parameters that fit a pattern, or all. */
inline std::vector<Value> select_parameters(kn_graph *graph, const Text &pattern = {}, Where at = Where::here()) {
    int count = 0;
    const kn_value *found = kn_select_parameters(graph, pattern.get(), &count);
    if (!found) detail::checked(at, kn_graph_ok, graph);
    return {found, found + count};
}

/* What y is the sigmoid, softmax or log-softmax of; else y itself. */
inline Value logits_of(Value y, Where at = Where::here()) {
    return detail::Call(at, y).done((kn_logits_of)(y.get(), nullptr, nullptr));
}

} // namespace kn
