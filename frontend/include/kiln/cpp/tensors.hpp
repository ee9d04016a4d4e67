/* Tensors in memory: views of the caller's, results that own theirs, and named sets. */
#pragma once
#include "kiln/cpp/basics.hpp"
#include <complex>
#include <cstring>
#include <iterator>
#include <ostream>

namespace kn {

/* Elements that C++17 has no type for. */
struct f16 {
    uint16_t bits;
};
struct bf16 {
    uint16_t bits;
};

namespace detail {

template <class T> constexpr int type_number() {
    constexpr int width = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
    if (std::is_same_v<T, bool>) return KN_BOOL;
    if (std::is_integral_v<T> && !std::is_same_v<T, char> && sizeof(T) <= sizeof(int64_t))
        return static_cast<int>(std::is_signed_v<T> ? KN_I8 : KN_U8) + width;
    if (std::is_same_v<T, f16>) return KN_F16;
    if (std::is_same_v<T, bf16>) return KN_BF16;
    if (std::is_same_v<T, float>) return KN_F32;
    if (std::is_same_v<T, double>) return KN_F64;
    if (std::is_same_v<T, std::complex<float>>) return KN_C64;
    return std::is_same_v<T, std::complex<double>> ? KN_C128 : -1;
}

template <class T> constexpr bool is_element = type_number<std::remove_cv_t<T>>() >= 0;
/* Of a C array, or a container with data() and size(). */
template <class C> using element_of = std::remove_pointer_t<decltype(std::data(std::declval<C &>()))>;

inline std::string type_text(kn_dtype dtype, const Shape &shape) {
    std::string sizes;
    for (int64_t size : shape) sizes += (sizes.empty() ? "" : ",") + std::to_string(size);
    return kn_dtype_name(dtype) + ("[" + sizes + "]");
}

inline std::ostream &print(std::ostream &out, const kn_tensor &tensor) {
    return out << taken_text(checked(Where::here(), kn_tensor_text, &tensor));
}

} // namespace detail

template <class T> constexpr kn_dtype dtype_of() {
    static_assert(detail::is_element<T>, "Kiln has no such element type");
    return static_cast<kn_dtype>(detail::type_number<std::remove_cv_t<T>>());
}

/* Row-major elements that someone else owns, with their shape. */
template <class T> class View {
  public:
    /* The container has to hold exactly so many elements. */
    template <class C, class = detail::element_of<C>>
    View(C &elements, Shape shape, Where at = Where::here()) : data_(std::data(elements)), shape_(shape) {
        if (static_cast<int64_t>(std::size(elements)) != shape.elements())
            throw Error(at, std::to_string(std::size(elements)) + " elements do not make a " +
                                detail::type_text(dtype_of<T>(), shape));
    }
    /* For memory whose size nothing can check. */
    static View of(T *data, Shape shape) { return View(shape, data); }

    T *data() const { return data_; }
    size_t size() const { return static_cast<size_t>(shape_.elements()); }
    const Shape &shape() const { return shape_; }
    T *begin() const { return data_; }
    T *end() const { return data_ + size(); }

    /* One element, by an index for each axis: view[{row, column}]. They are checked. */
    struct Position {
        Position(std::initializer_list<int64_t> list, Where place = Where::here()) : indices(list, place), at(place) {}
        Position(int64_t index, Where place = Where::here()) : indices(index), at(place) {}
        Shape indices;
        Where at;
    };
    T &operator[](const Position &position) const {
        bool is_inside = position.indices.rank == shape_.rank;
        int64_t offset = 0;
        for (int d = 0; is_inside && d < shape_.rank; d++) {
            is_inside = position.indices.dims[d] >= 0 && position.indices.dims[d] < shape_.dims[d];
            if (is_inside) offset = offset * shape_.dims[d] + position.indices.dims[d];
        }
        if (!is_inside) throw Error(position.at, "no such element in " + detail::type_text(dtype_of<T>(), shape_));
        return data_[offset];
    }

    friend std::ostream &operator<<(std::ostream &out, const View &view) {
        return detail::print(out, {nullptr, dtype_of<T>(), view.shape_, view.data_});
    }

  private:
    View(Shape shape, T *data) : data_(data), shape_(shape) {}
    T *data_;
    Shape shape_;
};
template <class C> View(C &, Shape) -> View<detail::element_of<C>>;

/* A result. Its copies share its elements, which last as long as any of them. */
class Tensor {
  public:
    /* Zeros. */
    Tensor(std::string name, kn_dtype dtype, Shape shape, Where at = Where::here())
        : name_(std::move(name)), dtype_(dtype), shape_(shape) {
        if (shape.elements() < 0) throw Error(at, "there is no " + detail::type_text(dtype, shape));
        data_.reset(detail::checked(at, kn_allocate, std::max<size_t>(bytes(), 1), "a tensor"), kn_free);
    }
    /* Elements that belong to `owner`. */
    Tensor(const kn_tensor &t, const std::shared_ptr<void> &owner)
        : name_(t.name), dtype_(t.dtype), shape_(t.shape), data_(owner, const_cast<void *>(t.data)) {}
    static Tensor copy_of(const kn_tensor &t, Where at = Where::here()) {
        Tensor copy(t.name ? t.name : "", t.dtype, t.shape, at);
        if (copy.bytes()) std::memcpy(copy.data_.get(), t.data, copy.bytes());
        return copy;
    }

    const std::string &name() const { return name_; }
    kn_dtype dtype() const { return dtype_; }
    const Shape &shape() const { return shape_; }
    size_t bytes() const { return static_cast<size_t>(shape_.elements()) * kn_dtype_size(dtype_); }
    kn_tensor get() const { return {name_.c_str(), dtype_, shape_, data_.get()}; }

    /* Each of these refuses another element type. A view does not keep the elements alive; a vector is a copy. */
    template <class T> View<T> view(Where at = Where::here()) const & {
        if (dtype_of<T>() != dtype_) throw Error(at, description() + ", not " + kn_dtype_name(dtype_of<T>()));
        return View<T>::of(static_cast<T *>(data_.get()), shape_);
    }
    template <class T> View<T> view(Where at = Where::here()) const && = delete;
    template <class T> std::vector<T> vector(Where at = Where::here()) const {
        View<T> elements = view<T>(at);
        return std::vector<T>(elements.begin(), elements.end());
    }
    template <class T> T item(Where at = Where::here()) const {
        if (shape_.elements() != 1) throw Error(at, description() + ", not a single element");
        return *view<T>(at).data();
    }

    friend std::ostream &operator<<(std::ostream &out, const Tensor &t) { return detail::print(out, t.get()); }

  private:
    std::string description() const { return "\"" + name_ + "\" is " + detail::type_text(dtype_, shape_); }
    std::string name_;
    kn_dtype dtype_;
    Shape shape_;
    std::shared_ptr<void> data_;
};

/* A run's outputs, by position or by name. */
class Tensors {
  public:
    struct Key {
        template <class I, std::enable_if_t<std::is_integral_v<I>, int> = 0>
        Key(I number, Where place = Where::here()) : index(static_cast<size_t>(number)), at(place) {}
        template <class S, std::enable_if_t<std::is_convertible_v<S, Text>, int> = 0>
        Key(const S &text, Where place = Where::here()) : name(text), at(place) {}
        size_t index = 0;
        Text name;
        Where at;
    };

    explicit Tensors(std::vector<Tensor> all) : all_(std::move(all)) {}
    size_t size() const { return all_.size(); }
    auto begin() const { return all_.begin(); }
    auto end() const { return all_.end(); }
    const Tensor &operator[](const Key &key) const & { return find(key); }
    Tensor operator[](const Key &key) const && { return find(key); }

  private:
    const Tensor &find(const Key &key) const {
        const char *name = key.name.get();
        for (size_t i = 0; i < all_.size(); i++)
            if (name ? all_[i].name() == name : i == key.index) return all_[i];
        throw Error(key.at, "there is no output " + (name ? name : std::to_string(key.index)));
    }
    std::vector<Tensor> all_;
};

/* What a run reads or writes: a view, a tensor, a container or a number, alone or as {"name", it}. A container fits
 * any shape that has as many elements. It keeps a tensor or a temporary, and refers to anything else. */
template <bool IsWritten> class Argument {
    template <class T> static constexpr bool takes = detail::is_element<T> && !(IsWritten && std::is_const_v<T>);
    template <class T> static constexpr bool takes_object = !IsWritten || std::is_lvalue_reference_v<T>;

  public:
    template <class T, std::enable_if_t<takes<T>, int> = 0>
    Argument(View<T> view) : tensor_{nullptr, dtype_of<T>(), view.shape(), view.data()} {}
    Argument(const Tensor &tensor) { tensor_ = kept(Tensor(tensor)).get(); }
    template <class C, class T = detail::element_of<C>, class = typename std::iterator_traits<T *>::value_type,
              std::enable_if_t<takes<T> && takes_object<C> && !std::is_same_v<std::decay_t<C>, View<T>>, int> = 0>
    Argument(C &&elements) : is_flat_(true) {
        auto &own = kept(std::forward<C>(elements));
        tensor_ = {nullptr, dtype_of<T>(), Shape(std::size(own)), std::data(own)};
    }
    template <class N, std::enable_if_t<takes<std::remove_reference_t<N>> && takes_object<N>, int> = 0>
    Argument(N &&number) : is_flat_(true) {
        tensor_ = {nullptr, dtype_of<std::decay_t<N>>(), Shape(), &kept(std::forward<N>(number))};
    }
    Argument(Text name, Argument unnamed) : Argument(std::move(unnamed)) { name_ = std::move(name); }

    /* NULL if it goes by its position. */
    const char *name() const { return name_.get(); }
    /* As the tensor called `name`, which is expected to have that shape. */
    kn_tensor as(const char *name, const kn_shape *expected = nullptr) const {
        bool adopts = is_flat_ && expected && kn_shape_size(*expected) == kn_shape_size(tensor_.shape);
        return {name, tensor_.dtype, adopts ? *expected : tensor_.shape, tensor_.data};
    }

  private:
    template <class T> std::remove_reference_t<T> &kept(T &&given) {
        if constexpr (std::is_lvalue_reference_v<T>) {
            return given;
        } else {
            auto own = std::make_shared<std::remove_const_t<T>>(std::forward<T>(given));
            kept_ = own;
            return *own;
        }
    }

    Text name_;
    kn_tensor tensor_{};
    std::shared_ptr<void> kept_;
    bool is_flat_ = false;
};
using Input = Argument<false>;
using Output = Argument<true>;

/* A set of named tensors that something else owns, such as a runner. */
class WeightsView {
  public:
    explicit WeightsView(kn_weights *set) : set_(set) {}
    kn_weights *get() const { return set_; }
    operator kn_weights *() const { return set_; }

    std::vector<std::string> names() const {
        std::vector<std::string> all;
        for (int i = 0; i < kn_weights_count(set_); i++) all.emplace_back(kn_weights_name(set_, i));
        return all;
    }
    /* A copy of one tensor. */
    Tensor at(const Text &name, Where at = Where::here()) const {
        const kn_tensor *found = kn_weights_find(set_, name.get());
        if (!found) throw Error(at, std::string("the set has no tensor \"") + (name.get() ? name.get() : "") + "\"");
        return Tensor::copy_of(*found, at);
    }
    void set(const Text &name, const Input &values, Where at = Where::here()) const {
        kn_tensor old;
        kn_tensor given = values.as(name.get(), kn_weights_describe(set_, name.get(), &old) ? &old.shape : nullptr);
        detail::checked(at, kn_weights_set, set_, &given);
    }
    void load(const Text &path, Where at = Where::here()) const {
        detail::checked(at, kn_weights_load, set_, path.get());
    }
    void save(const Text &path, Where at = Where::here()) const {
        detail::checked(at, kn_weights_save, set_, path.get());
    }

  private:
    kn_weights *set_;
};

/* A set of one's own. Its copies are the same set, and runners keep it alive. */
class Weights : public WeightsView {
  public:
    explicit Weights(uint64_t seed = 0) : Weights(Owned{kn_weights_new(seed)}) {}
    static Weights adopt(kn_weights *set) { return Weights(Owned{set}); }

  private:
    struct Owned {
        kn_weights *set;
    };
    explicit Weights(Owned owned) : WeightsView(owned.set), owner_(owned.set, kn_weights_free) {
        if (!owned.set) throw std::bad_alloc();
    }
    std::shared_ptr<kn_weights> owner_;
};

} // namespace kn
