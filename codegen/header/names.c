/* From a model's names, which may be any bytes, to identifiers that mean nothing else in C or C++. */
#include "codegen/header/header.h"
#include "runtime/file.h"
#include "runtime/host/locale.h"
#include "runtime/weights.h"
#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 64 }; /* of a part that is taken from the model */

/* The keywords of C23, C++23 and GNU C, and the lower-case macros of compilers and common system headers. */
static const char reserved_words[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield"
    " compl concept const const_cast consteval constexpr constinit continue decltype default delete do double"
    " dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace"
    " new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
    " restrict return short signed sizeof static static_assert static_cast struct switch template this thread_local"
    " throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor"
    " xor_eq complex d_fileno errno h_addr h_errno i386 ifa_broadaddr ifa_dstaddr ifc_buf ifc_req ifr_addr"
    " ifr_bandwidth ifr_broadaddr ifr_data ifr_dstaddr ifr_flags ifr_hwaddr ifr_ifindex ifr_map ifr_metric ifr_mtu"
    " ifr_name ifr_netmask ifr_newname ifr_qlen ifr_slave imaginary linux math_errhandling noreturn offsetof s6_addr"
    " s6_addr16 s6_addr32 sa_handler sa_sigaction si_addr si_addr_lsb si_arch si_band si_call_addr si_fd si_int"
    " si_lower si_overrun si_pid si_pkey si_ptr si_status si_stime si_syscall si_timerid si_uid si_upper si_utime"
    " si_value sigev_notify_attributes sigev_notify_function st_atime st_ctime st_mtime stderr stdin stdout unix"
    " kn_parallel kn_slot kn_task ";

/* Those of MSVC and <windows.h>. */
static const char reserved_on_windows[] = " cdecl environ exception_code exception_info far hyper interface near pascal"
                                          " s_addr s_host s_imp s_impno s_lh s_net small sys_errlist sys_nerr ";

/* What follows NAME_ in each header, whatever the model. */
static const char *const fixed_functions[] = {"instance", "instance_in",  "init",        "init_weights", "init_state",
                                              "prepare",  "weight_table", "state_table", "status_text"};
static const char *const fixed_macros[] = {"ALIGNMENT",       "WEIGHTS_BYTES", "STATE_BYTES", "PREPARED_BYTES",
                                           "WORKSPACE_BYTES", "TOTAL_BYTES",   "WRONG_CPU",   "BAD_BLOCK",
                                           "NULL_BUFFER",     "NOT_PREPARED",  "NO_STATE",    "STACK_BYTES"};

static const char *const cuda_functions[] = {"fetch", "release", "error_text"};
static const char *const cuda_macros[] = {"DEVICE_BYTES", "NO_GPU",    "NO_MEMORY",
                                          "GPU_FAILED",   "WRONG_GPU", "NOT_FETCHED"};

static bool is_among(const char *words, const char *name) {
    size_t length = strlen(name);
    for (const char *at = words; (at = strstr(at, name)); at++)
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

static bool is_reserved(const interface *e, const char *name) {
    return is_among(reserved_words, name) || (e->target->system == OS_WINDOWS && is_among(reserved_on_windows, name));
}

static bool looks_like_type(const char *name) {
    const char *last = strrchr(name, '_');
    return last && strcmp(last, "_t") == 0;
}

static char *joined(interface *e, const char *first, const char *second) {
    size_t size = strlen(first) + strlen(second) + 2;
    char *both = arena_alloc(e->arena, size);
    snprintf(both, size, "%s_%s", first, second);
    return both;
}

static char *in_case(interface *e, const char *name, bool upper) {
    char *copy = arena_string(e->arena, name);
    for (char *c = copy; *c; c++) *c = (upper ? to_upper : to_lower)(*c);
    return copy;
}

/* The letters and digits, with one underscore for each run of other bytes between them. */
static const char *words_of(interface *e, const char *name, const char *if_none) {
    char *words = arena_alloc(e->arena, LONGEST_NAME + 2);
    size_t length = 0;
    for (const char *c = name; *c && length < LONGEST_NAME; c++) {
        if (!is_alphanumeric(*c)) continue;
        if (length && !is_alphanumeric(c[-1])) words[length++] = '_';
        words[length++] = *c;
    }
    return length ? words : if_none;
}

/* `wanted`, or that with the first number that makes it new. */
static const char *claim(interface *e, name_table *taken, const char *wanted) {
    const char *name = wanted;
    for (int n = 2; is_reserved(e, name) || looks_like_type(name) || names_get(taken, name); n++) {
        char number[16];
        snprintf(number, sizeof number, "%d", n);
        name = joined(e, wanted, number);
    }
    names_put(e->arena, taken, name, e);
    return name;
}

static bool is_kilns_own(interface *e, const char *name) {
    return strncmp(joined(e, in_case(e, name, false), ""), "kn_", 3) == 0;
}

static void name_model(interface *e, const char *given) {
    char *stem = arena_string(e->arena, e->file_name);
    stem[path_stem_length(stem)] = '\0';
    if (given && (!is_c_identifier(given) || *given == '_' || is_kilns_own(e, given)))
        trap_raise(e->arena->trap, KN_ERROR_INVALID,
                   "the name \"%s\" must be a C identifier that starts with a letter, and not with kn_", given);
    e->name = given ? given : words_of(e, stem, "model");
    if (is_digit(*e->name) || is_kilns_own(e, e->name)) e->name = joined(e, "model", e->name);
    e->macro = in_case(e, e->name, true);
}

/* Whether it may mean something to the compiler, to the headers that the header includes, or to Kiln. */
static bool is_taken_globally(interface *e, const char *name) {
    const char *last = strrchr(name, '_');
    bool like_a_limit = last && is_among(" _C _MAX _MIN _WIDTH ", last) && strcmp(name, in_case(e, name, true)) == 0;
    return is_reserved(e, name) || looks_like_type(name) || like_a_limit || is_among(" NULL main std ", name) ||
           (name[0] == '_' && (name[1] == '_' || is_upper(name[1]))) || is_kilns_own(e, name) ||
           after_prefix(name, "KILN_");
}

/* An extern op's name is a symbol that the user defines, so it cannot be changed. */
static void name_externs(interface *e, symbol_list symbols, name_table *taken) {
    EACH (symbol, symbols) {
        if (!e->cuda.is_used && after_prefix(symbol, "cblas_")) continue;
        if (!is_c_identifier(symbol) || is_taken_globally(e, symbol) || names_get(taken, symbol))
            trap_raise(e->arena->trap, KN_ERROR_INVALID,
                       "the extern op \"%s\" cannot be exported: its name must be a C identifier that the header does "
                       "not use otherwise",
                       symbol);
        names_put(e->arena, taken, symbol, e);
        LIST_PUSH(e->arena, e->externs, symbol);
    }
}

/* Arguments are in lower case, out of the way of most macros. */
static void name_arguments(interface *e, exported_entry *entry, const char *function, name_table *taken) {
    name_table own = {0};
    claim(e, &own, "instance");
    claim(e, &own, interface_name(e, "instance"));
    if (e->cuda.is_used) claim(e, &own, entry->indexed); /* which the typed function's body calls */
    for (int i = 0; i < entry->arguments.count; i++) {
        exported_argument *a = &entry->arguments.items[i];
        const char *role = a->is_output ? "output" : "input";
        const char *name = in_case(e, words_of(e, a->tensor->name, role), false);
        if (is_digit(*name) || is_reserved(e, name) || looks_like_type(name) || names_get(&own, name))
            name = looks_like_type(name) ? joined(e, name, role) : joined(e, role, name);
        a->name = claim(e, &own, name);

        const char *stem = in_case(e, joined(e, function, a->name), true);
        a->count_macro = claim(e, taken, joined(e, stem, "COUNT"));
        for (int end = 0; a->is_length && end < 2; end++)
            a->range_macros[end] = claim(e, taken, joined(e, stem, end ? "MAX" : "MIN"));
    }
}

static bool is_fixed_function(const interface *e, const char *suffix) {
    for (int i = 0; i < COUNT_OF(fixed_functions); i++)
        if (strcmp(suffix, fixed_functions[i]) == 0) return true;
    for (int i = 0; e->cuda.is_used && i < COUNT_OF(cuda_functions); i++)
        if (strcmp(suffix, cuda_functions[i]) == 0) return true;
    return false;
}

static const char *function_of(interface *e, const char *entry) {
    const char *suffix = in_case(e, words_of(e, entry, "entry"), false);
    if (is_fixed_function(e, suffix))
        trap_raise(e->arena->trap, KN_ERROR_INVALID,
                   "entry \"%s\" cannot be exported: the header has a %s of its own; rename the entry", entry,
                   interface_name(e, suffix));
    return interface_name(e, suffix);
}

static void claim_all(interface *e, name_table *taken, const char *prefix, int count, const char *const *suffixes) {
    for (int i = 0; i < count; i++) claim(e, taken, joined(e, prefix, suffixes[i]));
}

void choose_names(interface *e, const char *name, symbol_list symbols) {
    name_table taken = {0};
    name_model(e, name);
    claim_all(e, &taken, e->name, COUNT_OF(fixed_functions), fixed_functions);
    claim_all(e, &taken, e->macro, COUNT_OF(fixed_macros), fixed_macros);
    if (e->cuda.is_used) claim_all(e, &taken, e->name, COUNT_OF(cuda_functions), cuda_functions);
    if (e->cuda.is_used) claim_all(e, &taken, e->macro, COUNT_OF(cuda_macros), cuda_macros);
    name_externs(e, symbols, &taken);
    for (int i = 0; i < e->entries.count; i++) {
        exported_entry *entry = &e->entries.items[i];
        const char *function = claim(e, &taken, function_of(e, entry->name));
        entry->typed = entry->arguments.count <= MOST_TYPED_ARGUMENTS ? function : NULL;
        entry->indexed = claim(e, &taken, joined(e, function, "indexed"));
        name_arguments(e, entry, function, &taken);
    }
}
