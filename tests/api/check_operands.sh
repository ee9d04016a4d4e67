#!/usr/bin/env bash
# A C number in place of a value does not compile, and correct code gets no diagnostic:  C_COMPILER INCLUDE_FLAGS...
compiler=$1
shift
flags=("$@" -fsyntax-only)
status=0

compile() {
    printf '#include <kiln/kiln.h>\nvoid f(kn_value x, int n);\nvoid f(kn_value x, int n) { (void)x, (void)n; %s; }\n' "$1" |
        "$compiler" "${flags[@]}" "${@:2}" - 2>&1
}

complain() {
    echo "$1"
    status=1
}

for call in 'kn_mul(x, 2)' 'kn_mul(2, x)' 'kn_mul(x, n)' 'kn_mul(x, 0)' 'kn_add(x, 1.5)' 'kn_where(x, x, 0)' \
    'kn_mul(x, &x)' 'kn_exp(kn_graph_of(x))' 'kn_assign(x, 0)' 'kn_add_assign(x, 1)' 'kn_output("y", 1)' \
    'kn_adam(x, 1, NULL)' 'kn_slice_at(x, 0, 3, 1)' 'kn_causal_mask(x, 1)' 'kn_dim(1, 0)' 'kn_exp(kn_pow(x, 2))' \
    'kn_mul((kn_value[]){x, x}[n], 2)'; do
    compile "$call" -x c >/dev/null && complain "$call compiles"
done

correct='kn_mul(x, kn_exp(x)); kn_mul(x, NULL); kn_linear_with(x, x, NULL); kn_add(x, n ? x : NULL);
    kn_reshape(x, KN_SHAPE(1, 2)); kn_value (*op)(kn_value, kn_value) = kn_add; op(x, x); (void)kn_dim(x, 0)'
literals='kn_mul((kn_value[]){x, x}[n], (kn_value[]){x, x, x}[n]); kn_where(x, (kn_value[]){[1] = x, [0] = x}[n], x);
    kn_output((const char *[]){"a", "b"}[n], x); kn_value y; kn_add(y = kn_neg(x), x); kn_linear_with(y, x, 0)'
strict=(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
compile "$correct; $literals" -x c -std=c11 "${strict[@]}" || complain "correct C is refused"
if echo | "$compiler" -x c++ -fsyntax-only - 2>/dev/null; then
    compile "$correct" -x c++ -std=c++17 "${strict[@]}" || complain "correct C++ is refused"
fi

# The user's own conversions stay as the compiler has them.
own='void own(char *); own(n)'
without=$(compile "$own" -x c -DKN_NO_LOCATIONS | grep -c error)
[[ $(compile "$own" -x c | grep -c error) == "$without" ]] || complain "the header changes other diagnostics"
exit $status
