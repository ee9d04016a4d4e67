/* A lambda as an op, which the program calls while it runs. */
#pragma once
#include "kiln/cpp/callbacks.hpp"
#include <map>
#include <mutex>

namespace kn {

/* Reads the operands, and fills in every element of the results. Both are valid during the call only. */
using ExternFunction = std::function<void(const Tensors &operands, const Tensors &results)>;

struct Type {
    kn_dtype dtype;
    Shape shape;
};

namespace detail {

/* One use of an extern op, with its types. C cannot say when the last program has gone, so its context is a number,
 * and a run that comes too late finds nothing under that. */
struct ExternUse {
    std::shared_ptr<ExternFunction> function;
    std::vector<Type> operands, results;
};

class ExternUses {
  public:
    static ExternUses &all() {
        static auto *uses = new ExternUses; /* never destroyed, since a static Extern may go later */
        return *uses;
    }
    uintptr_t add(ExternUse use) {
        std::lock_guard<std::mutex> held(lock_);
        by_number_[++last_] = std::make_shared<ExternUse>(std::move(use));
        return last_;
    }
    std::shared_ptr<ExternUse> find(uintptr_t number) {
        std::lock_guard<std::mutex> held(lock_);
        auto found = by_number_.find(number);
        return found == by_number_.end() ? nullptr : found->second;
    }
    std::shared_ptr<ExternUse> remove(uintptr_t number) {
        std::lock_guard<std::mutex> held(lock_);
        return by_number_.extract(number).mapped();
    }

  private:
    std::mutex lock_;
    uintptr_t last_ = 0;
    std::map<uintptr_t, std::shared_ptr<ExternUse>> by_number_;
};

inline Tensors borrowed(const char *role, const std::vector<Type> &types, const void *const *buffers) {
    std::vector<Tensor> all;
    for (const Type &type : types) all.emplace_back(kn_tensor{role, type.dtype, type.shape, *buffers++}, nullptr);
    return Tensors(std::move(all));
}

inline int call_extern(const void *const *inputs, void *const *outputs, void *number) noexcept {
    try {
        auto use = ExternUses::all().find(reinterpret_cast<uintptr_t>(number));
        if (!use) throw Error(kn_error{KN_ERROR_INVALID, "the program calls a kn::Extern that has been destroyed"});
        (*use->function)(borrowed("operand", use->operands, inputs), borrowed("result", use->results, outputs));
        return 0;
    } catch (...) {
        thrown_in_run = std::current_exception();
        return 1;
    }
}

} // namespace detail

/* Its results have to depend on its operands alone; see kn_extern. custom_gradient gives it a derivative. Its copies
 * are the same op, and a run fails once the last of them has gone. */
class Extern {
  public:
    /* The name is a C identifier, for messages and profiles. */
    Extern(std::string name, ExternFunction function)
        : name_(std::move(name)), function_(std::make_shared<ExternFunction>(std::move(function))) {}

    /* One result, like the operand. */
    Value operator()(Value x, Where at = Where::here()) const { return (*this)({x}, {{x.dtype(), x.shape()}}, at)[0]; }

    std::vector<Value> operator()(std::vector<Value> operands, const std::vector<Type> &results,
                                  Where at = Where::here()) const {
        detail::Call call(at, operands);
        detail::ExternUse use{function_, {}, results};
        for (Value &x : operands) {
            x = distinct(x, at); /* which settles a C number's type */
            use.operands.push_back({x.dtype(), x.shape()});
        }
        uintptr_t number = uses_->numbers.emplace_back(detail::ExternUses::all().add(std::move(use)));

        std::vector<kn_tensor> types;
        for (const Type &type : results) types.push_back({nullptr, type.dtype, type.shape, nullptr});
        detail::Leaves given(operands);
        kn_extern_options options = KN_EXTERN_DEFAULTS;
        options.operand_count = given.count();
        options.operands = given.data();
        options.result_count = static_cast<int>(types.size());
        options.result_types = types.data();

        std::vector<kn_value> values(types.size());
        std::string name = name_ + "_" + std::to_string(number); /* a name has one context */
        call.done((kn_extern)(call.graph(), name.c_str(), detail::call_extern, reinterpret_cast<void *>(number),
                              &options, values.data()));
        return detail::values_of(values);
    }

  private:
    struct Uses {
        ~Uses() {
            for (uintptr_t number : numbers) detail::ExternUses::all().remove(number);
        }
        std::vector<uintptr_t> numbers;
    };
    std::string name_;
    std::shared_ptr<ExternFunction> function_;
    std::shared_ptr<Uses> uses_ = std::make_shared<Uses>();
};

} // namespace kn
