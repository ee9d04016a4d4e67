#include "runtime/host/locale.h"
#include <fnmatch.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

/* Only the calling thread switches. glibc and musl keep "C" in a static object, so this takes no lock or memory. */
static locale_t enter_plain(void) { return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)); }

static void leave_plain(locale_t hosts) {
    locale_t plain = uselocale(hosts);
    if (plain != LC_GLOBAL_LOCALE) freelocale(plain);
}

int plain_format(char *out, size_t size, const char *format, va_list arguments) {
    locale_t hosts = enter_plain();
    int length = vsnprintf(out, size, format, arguments);
    leave_plain(hosts);
    return length;
}

double plain_number(const char *digits, char **end, bool is_double) {
    locale_t hosts = enter_plain();
    double value = is_double ? strtod(digits, end) : strtof(digits, end);
    leave_plain(hosts);
    return value;
}

bool plain_glob_fits(const char *glob, const char *name) {
    locale_t hosts = enter_plain();
    bool fits = fnmatch(glob, name, 0) == 0;
    leave_plain(hosts);
    return fits;
}

bool same_but_for_case(const char *a, const char *b) {
    while (*a && to_lower(*a) == to_lower(*b)) a++, b++;
    return !*a && !*b;
}
