/* The library's version, as text. */
#include "kiln/runtime.h"

#define QUOTED(number) #number
#define DIGITS(macro) QUOTED(macro)

const char *kn_version(void) {
    return DIGITS(KN_VERSION_MAJOR) "." DIGITS(KN_VERSION_MINOR) "." DIGITS(KN_VERSION_PATCH);
}
