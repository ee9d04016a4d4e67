/* The targets that Kiln knows, one a row. */
#include "codegen/targets/targets.h"
#include <string.h>

#define X86 "x86_64,amd64,x64"
#define ARM64 "aarch64,arm64"
#define LINUX "linux,gnu,musl"
#define MSVC "windows,win32,msvc"
#define MINGW "windows,w64,mingw32,gnu,gnullvm"
#define MACOS "apple,darwin,macos,macosx"
#define SIMULATOR "apple,ios,simulator,sim"

#define VENDORS "unknown,pc,esp,zephyr" /* they say nothing, and any triple may have them */
/* A version may follow these. It changes nothing, since each row is for an old one. */
#define VERSIONED "android,msvc,darwin,macos,macosx,ios"

// clang-format off
#define CORTEX_M(first, synonym, abi, cpu) \
    {first "-none-" abi, first "-unknown-none-" abi, first "," synonym, "none," abi, abi, \
     CPUS_CORTEX_M, OS_NONE, cpu, "arm-none-eabi-gcc"}
#define RISCV32(first, cpu) \
    {first "-none-elf", "riscv32-unknown-none-elf", first, "none,elf", NULL, \
     CPUS_RISCV32, OS_NONE, cpu, "riscv64-unknown-elf-gcc"}

/* A triple is the first row that it spells. */
static const platform platforms[] = {
    {"x86_64-linux-gnu", "x86_64-unknown-linux-gnu", X86, LINUX, NULL,
     CPUS_X86_64, OS_LINUX, "x86-64-v2", "x86_64-linux-gnu-gcc"},
    {"aarch64-linux-gnu", "aarch64-unknown-linux-gnu", ARM64, LINUX, NULL,
     CPUS_AARCH64, OS_LINUX, "generic", "aarch64-linux-gnu-gcc"},
    {"armv7-linux-gnueabihf", "armv7-unknown-linux-gnueabihf", "armv7,armv7a,armv7l,arm,thumbv7neon", "linux,gnueabihf,musleabihf", "gnueabihf,musleabihf",
     CPUS_ARMV7, OS_LINUX, "generic", "arm-linux-gnueabihf-gcc"},
    {"riscv64-linux-gnu", "riscv64-unknown-linux-gnu", "riscv64,riscv64gc", LINUX, NULL,
     CPUS_RISCV64, OS_LINUX, "rv64gc", "riscv64-linux-gnu-gcc"},

    {"x86_64-linux-android", "x86_64-unknown-linux-android21", X86, "linux,android", "android",
     CPUS_X86_64, OS_ANDROID, "x86-64-v2", "x86_64-linux-android21-clang"},
    {"aarch64-linux-android", "aarch64-unknown-linux-android21", ARM64, "linux,android", "android",
     CPUS_AARCH64, OS_ANDROID, "generic", "aarch64-linux-android21-clang"},

    {"x86_64-windows-msvc", "x86_64-pc-windows-msvc", X86, MSVC, NULL,
     CPUS_X86_64, OS_WINDOWS, "x86-64-v2", "cl"},
    {"aarch64-windows-msvc", "aarch64-pc-windows-msvc", ARM64, MSVC, NULL,
     CPUS_AARCH64, OS_WINDOWS, "generic", "cl"},
    {"x86_64-windows-gnu", "x86_64-pc-windows-gnu", X86, MINGW, NULL,
     CPUS_X86_64, OS_WINDOWS, "x86-64-v2", "x86_64-w64-mingw32-gcc"},
    {"aarch64-windows-gnu", "aarch64-pc-windows-gnu", ARM64, MINGW, NULL,
     CPUS_AARCH64, OS_WINDOWS, "generic", "aarch64-w64-mingw32-clang"},

    {"x86_64-apple-macos", "x86_64-apple-macosx10.13.0", X86, MACOS, NULL,
     CPUS_X86_64, OS_APPLE, "x86-64-v2", "cc -arch x86_64"},
    {"arm64-apple-macos", "arm64-apple-macosx11.0.0", ARM64, MACOS, NULL,
     CPUS_AARCH64, OS_APPLE, "apple-m1", "cc -arch arm64"},
    {"arm64-apple-ios", "arm64-apple-ios12.0.0", ARM64, "apple,ios", NULL,
     CPUS_AARCH64, OS_APPLE, "apple-a7", "xcrun -sdk iphoneos cc -arch arm64"},
    {"arm64-apple-ios-simulator", "arm64-apple-ios14.0.0-simulator", ARM64, SIMULATOR, NULL,
     CPUS_AARCH64, OS_APPLE, "apple-m1", "xcrun -sdk iphonesimulator cc -arch arm64"},
    {"x86_64-apple-ios-simulator", "x86_64-apple-ios12.0.0-simulator", X86, SIMULATOR, NULL,
     CPUS_X86_64, OS_APPLE, "x86-64-v2", "xcrun -sdk iphonesimulator cc -arch x86_64"},

    {"wasm32", "wasm32-unknown-unknown", "wasm32", "wasi,wasip1", NULL,
     CPUS_WASM32, OS_NONE, "generic", "clang --target=wasm32-wasi"},

    CORTEX_M("thumbv6m", "armv6m", "eabi", "cortex-m0plus"),
    CORTEX_M("thumbv7m", "armv7m", "eabi", "cortex-m3"),
    CORTEX_M("thumbv7em", "armv7em", "eabi", "cortex-m4"),
    CORTEX_M("thumbv7em", "armv7em", "eabihf", "cortex-m4"),
    CORTEX_M("thumbv8m.base", "armv8m.base", "eabi", "cortex-m23"),
    CORTEX_M("thumbv8m.main", "armv8m.main", "eabi", "cortex-m33"),
    CORTEX_M("thumbv8m.main", "armv8m.main", "eabihf", "cortex-m33"),
    CORTEX_M("thumbv8.1m.main", "armv8.1m.main", "eabi", "cortex-m55"),
    CORTEX_M("thumbv8.1m.main", "armv8.1m.main", "eabihf", "cortex-m55"),
    CORTEX_M("thumb", "arm", "eabi", "cortex-m0plus"),
    CORTEX_M("thumb", "arm", "eabihf", "cortex-m4"),
    RISCV32("riscv32", "rv32imac"),
    RISCV32("riscv32i", "rv32i"),
    RISCV32("riscv32im", "rv32im"),
    RISCV32("riscv32imc", "rv32imc"),
    RISCV32("riscv32imac", "rv32imac"),
    RISCV32("riscv32imafc", "rv32imafc"),
    RISCV32("riscv32gc", "rv32gc"),
};
// clang-format on

static size_t length_without_version(const char *word, size_t length) {
    size_t letters = strcspn(word, "0123456789-");
    bool has_version = is_listed(VERSIONED, word, letters) && letters + strspn(word + letters, "0123456789.") == length;
    return has_version ? letters : length;
}

/* Each distribution and toolchain puts its own name before "linux". `rest` is empty, or starts at the first hyphen. */
static const char *after_linux_vendor(const char *rest) {
    const char *next = *rest ? strchr(rest + 1, '-') : NULL;
    return next && is_listed("linux", next + 1, strcspn(next + 1, "-")) ? next : rest;
}

static bool spells(const platform *p, const char *triple) {
    size_t length = strcspn(triple, "-");
    if (!is_listed(p->firsts, triple, length)) return false;

    bool is_complete = !p->needed_words;
    for (const char *word = after_linux_vendor(triple + length); *word++; word += length) {
        length = strcspn(word, "-");
        size_t stem = length_without_version(word, length);
        if (!is_listed(p->words, word, stem) && !is_listed(VENDORS, word, stem)) return false;
        is_complete = is_complete || is_listed(p->needed_words, word, stem);
    }
    return is_complete;
}

const platform *find_platform(const char *triple, kn_error *error) {
    if (!triple) triple = HOST_TRIPLE;
    for (const platform *p = platforms; p < platforms + COUNT_OF(platforms); p++)
        if (spells(p, triple)) return p;

    suggestion s = {.wrong = triple};
    const platform *nearest = platforms;
    for (const platform *p = platforms; p < platforms + COUNT_OF(platforms); p++) {
        if (offer_names(&s, p->name)) nearest = p;
        if (offer_names(&s, p->triple)) nearest = p;
    }
    error_set(error, KN_ERROR_INVALID, "unknown target \"%s\"; the nearest is %s, and docs/export.md lists them all",
              triple, nearest->name);
    return NULL;
}

bool passes_floats_in_registers(const platform *p) { return p->family != CPUS_CORTEX_M || strstr(p->name, "eabihf"); }
