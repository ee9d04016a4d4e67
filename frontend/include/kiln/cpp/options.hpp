/* What the generated option classes share. Each starts from the C defaults, has a setter for each field, and keeps
 * copies of the strings and lists that it is given: ConvOptions().stride(2).padding({1, 0}). */
#pragma once
#include "kiln/cpp/graph.hpp"

namespace kn::detail {

template <class Raw> class Options {
  public:
    const Raw *get() const { return &raw_; }

  protected:
    explicit Options(const Raw &defaults) : raw_(defaults) {}

    template <class T> const T &kept_copy(T object) {
        auto kept = std::make_shared<T>(std::move(object));
        kept_.push_back(kept);
        return *kept;
    }
    template <class E, class T> void set_list(const E *&field, int &count, const std::vector<T> &given);
    /* A further list with the same count. */
    template <class E, class T> void set_parallel_list(const E *&field, int count, const std::vector<T> &given) {
        if (given.size() != static_cast<size_t>(count))
            throw Error(Where::here(), "a list of options has to follow the one that it goes with, and be as long");
        set_list(field, count, given);
    }

    Raw raw_;

  private:
    std::vector<std::shared_ptr<void>> kept_;
};

template <class T> auto raw_element(const T &x) {
    if constexpr (std::is_same_v<T, Value>)
        return x.get();
    else if constexpr (std::is_same_v<T, std::string>)
        return x.c_str();
    else if constexpr (std::is_trivial_v<T>)
        return x;
    else
        return *x.get();
}

/* The C form of a list, which may point into that. */
template <class T> auto raw_list(const std::vector<T> &given) {
    std::vector<decltype(raw_element(std::declval<T>()))> raw;
    raw.reserve(given.size());
    for (const T &x : given) raw.push_back(raw_element(x));
    return raw;
}

template <class Raw>
template <class E, class T>
void Options<Raw>::set_list(const E *&field, int &count, const std::vector<T> &given) {
    field = kept_copy(raw_list(kept_copy(given))).data();
    count = static_cast<int>(given.size());
}

} // namespace kn::detail
