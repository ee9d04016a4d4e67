/* The targets that Kiln knows, one a row. */
#include "codegen/targets/targets.h"
#include <string.h>

static const platform platforms[] = {
    {"x86_64-linux-gnu", "x86_64-unknown-linux-gnu", "x86_64,amd64", "unknown,pc,linux,gnu,musl", NULL, CPUS_X86_64,
     OS_LINUX, "x86-64-v2"},
    {"aarch64-linux-gnu", "aarch64-unknown-linux-gnu", "aarch64,arm64", "unknown,linux,gnu,musl", NULL, CPUS_AARCH64,
     OS_LINUX, "generic"},
    {"wasm32", "wasm32-unknown-unknown", "wasm32", "unknown,wasi,wasip1", NULL, CPUS_WASM32, OS_NONE, "generic"},
    {"thumbv7em-none-eabihf", "thumbv7em-unknown-none-eabihf", "thumbv7em,armv7em,arm", "unknown,none,eabihf", "eabihf",
     CPUS_CORTEX_M, OS_NONE, "cortex-m4"},
};

bool is_listed(const char *list, const char *word, size_t length) {
    for (size_t item; *list; list += item + (list[item] == ',')) {
        item = strcspn(list, ",");
        if (item == length && strncmp(list, word, length) == 0) return true;
    }
    return false;
}

static bool spells(const platform *p, const char *triple) {
    bool is_complete = !p->needed_words;
    for (const char *list = p->firsts;; list = p->words) {
        size_t length = strcspn(triple, "-");
        if (!is_listed(list, triple, length)) return false;
        is_complete = is_complete || is_listed(p->needed_words, triple, length);
        if (!triple[length]) return is_complete;
        triple += length + 1;
    }
}

const platform *find_platform(const char *triple, kn_error *error) {
    if (!triple) triple = HOST_ARCHITECTURE == ARCH_X86_64 ? "x86_64" : "aarch64";
    for (const platform *p = platforms; p < platforms + COUNT_OF(platforms); p++)
        if (spells(p, triple)) return p;
    error_set(error, KN_ERROR_INVALID,
              "unknown target \"%s\"; the targets are x86_64-linux-gnu, aarch64-linux-gnu, wasm32 and "
              "thumbv7em-none-eabihf",
              triple);
    return NULL;
}
