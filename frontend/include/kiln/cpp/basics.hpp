/* Errors, owning handles, and the small types that parameters have. */
#pragma once
#include "kiln/kiln.h"
#include <algorithm>
#include <exception>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace kn {

/* A place in the caller's source. Functions take one as a last argument, which is filled in by default. */
class Where {
  public:
    static Where here(const char *file = __builtin_FILE(), int line = __builtin_LINE()) { return Where(file, line); }
    const char *file() const { return file_; }
    int line() const { return line_; }

  private:
    explicit Where(const char *file, int line) : file_(file), line_(line) {}
    const char *file_;
    int line_;
};

/* Every failure. Its message starts with the file and line of the call. */
class Error : public std::runtime_error {
  public:
    explicit Error(const kn_error &error) : runtime_error(error.message), status_(error.status) {}
    Error(Where at, const std::string &message, kn_status status = KN_ERROR_INVALID)
        : runtime_error(std::string(at.file()) + ":" + std::to_string(at.line()) + ": " + message), status_(status) {}
    kn_status status() const { return status_; }

  private:
    kn_status status_;
};

/* A shape, or a list of axes: {2, 3}, a single number, or {} for none. */
struct Shape : kn_shape {
    Shape() : kn_shape{} {}
    Shape(const kn_shape &shape) : kn_shape(shape) {}
    template <class... T, std::enable_if_t<(sizeof...(T) > 0) && (std::is_integral_v<T> && ...), int> = 0>
    Shape(T... sizes) : kn_shape(kn_make_shape(sizes...)) {}
    Shape(const std::vector<int64_t> &sizes, Where at = Where::here()) : kn_shape{} {
        if (sizes.size() > KN_MAX_RANK) throw Error(at, "a shape has at most " + std::to_string(KN_MAX_RANK) + " axes");
        for (int64_t size : sizes) dims[rank++] = size;
    }

    const int64_t *begin() const { return dims; }
    const int64_t *end() const { return dims + rank; }
    int64_t elements() const { return kn_shape_size(*this); }
    /* The size of one axis, counted from the end if negative; 0 if there is no such axis. */
    int64_t operator[](int axis) const { return axis < -rank || axis >= rank ? 0 : dims[(axis + rank) % rank]; }
    friend bool operator==(const Shape &a, const Shape &b) {
        return std::equal(a.begin(), a.end(), b.begin(), b.end());
    }
    friend bool operator!=(const Shape &a, const Shape &b) { return !(a == b); }
};

/* A string, a path, or none. */
class Text {
  public:
    Text() = default;
    Text(const char *text) : text_(text ? std::optional<std::string>(text) : std::nullopt) {}
    Text(std::string_view text) : text_(text) {}
    template <class T, class = decltype(std::string(std::declval<const T &>().c_str()))>
    Text(const T &text) : text_(text.c_str()) {}
    const char *get() const { return text_ ? text_->c_str() : nullptr; }

  private:
    std::optional<std::string> text_;
};

/* A bool that no number converts to, so that an axis is never taken for one. */
class Flag {
  public:
    template <class T, std::enable_if_t<std::is_same_v<T, bool>, int> = 0> Flag(T value) : value_(value) {}
    operator bool() const { return value_; }

  private:
    bool value_;
};

namespace detail {

/* By a tap, an extern op or an Allocate. They run on the thread of their run, which throws this again. */
inline thread_local std::exception_ptr thrown_in_run;

/* Calls a C function whose last parameter is a kn_error, and throws if it gives NULL or false. */
template <class F, class... A> auto checked(Where at, F *function, A &&...arguments) {
    kn_error error;
    error.status = KN_OK;
    error.message[0] = '\0';
    thrown_in_run = nullptr; /* from a run through the C API */
    auto result = function(std::forward<A>(arguments)..., &error);
    if (!result && thrown_in_run) std::rethrow_exception(std::exchange(thrown_in_run, nullptr));
    if (!result) throw Error(at, error.message, error.status);
    return result;
}

inline std::string taken_text(char *text) { return std::unique_ptr<char, void (*)(void *)>(text, kn_free).get(); }

/* Owns a C object, and converts to its pointer, so that every C function takes it too. */
template <class T, void (*Free)(T *)> class Handle {
  public:
    explicit Handle(T *owned) : object_(owned) {
        if (!owned) throw std::bad_alloc();
    }
    T *get() const { return object_.get(); }
    operator T *() const { return get(); }
    /* Hands the object over to the caller. */
    T *release() { return object_.release(); }

  private:
    struct Deleter {
        void operator()(T *object) const { Free(object); }
    };
    std::unique_ptr<T, Deleter> object_;
};

} // namespace detail
} // namespace kn
