#include "codegen/library.h"
#include "codegen/codegen.h"
#include "runtime/host/loader.h"
#include "runtime/host/room.h"
#include "runtime/host/threads.h"
#include "runtime/memory.h"
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>

llvm_functions llvm;
static atomic_bool is_loaded;
static void *own_library; /* NULL if the host had loaded it, and so may have changed how it is mapped */

/* An LLVM may have been built without some of them. Compiling for such a target is then an error. */
static void register_targets(void *library) {
    static const char *const targets[] = {"X86", "AArch64", "ARM", "WebAssembly", "RISCV", "NVPTX"};
    static const char *const parts[] = {"TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"};
    for (int t = 0; t < COUNT_OF(targets); t++)
        for (int p = 0; p < COUNT_OF(parts); p++) {
            char name[64];
            snprintf(name, sizeof name, "LLVMInitialize%s%s", targets[t], parts[p]);
            void (*initialize)(void) = (void (*)(void))dlsym(library, name);
            if (initialize) initialize();
        }
}

static bool load(kn_error *error) {
    enum { START_BYTES = 32 << 20 }; /* its relocated tables and what its constructors allocate, with a margin */
#define IMPORT(prefix, name) {#prefix #name, (void *)&llvm.name},
    static const import imports[] = {EACH_LLVM_FUNCTION(IMPORT){0}};
#undef IMPORT
    if (!process_can_meet((demand){.touched = START_BYTES, .reserved = LLVM_LIBRARY_BYTES}, "LLVM", error))
        return false;

    bool is_the_hosts = library_is_loaded(LLVM_LIBRARY);
    void *library = load_library(LLVM_LIBRARY, imports, error);
    if (!library) return false;

    own_library = is_the_hosts ? NULL : library;
    llvm_return_pages(); /* half of what starting touches is never needed again */
    register_targets(library);
    llvm_return_pages();
    return true;
}

bool llvm_load(kn_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    lock_take(&lock);
    bool ok = is_loaded || (is_loaded = load(error));
    lock_release(&lock);
    return ok;
}

/* LLVM aborts if the work takes the memory that was found for it. */
static bool has_room_for_both(void) {
    enum { AMPLE_BYTES = 512 << 20 };
    return !mappings_are_limited() && process_has_room(AMPLE_BYTES, "LLVM", NULL);
}

/* The caller's thread does the loading, since in a library's constructor it holds the loader's lock already. */
bool load_llvm_during(void *(*work)(void *), void *context, kn_error *error) {
    pthread_t thread;
    bool overlaps =
        !is_loaded && kn_available_cores() > 1 && has_room_for_both() && thread_start(&thread, work, context);
    kn_error failure = {0};
    bool ok = llvm_load(&failure);

    if (overlaps) pthread_join(thread, NULL);
    if (!overlaps && ok) work(context);
    if (!ok && error) *error = failure;
    return ok;
}

bool llvm_is_ours(void) { return own_library != NULL; }

void llvm_return_pages(void) {
    llvm_enter();
    if (own_library) return_library_pages(own_library);
    llvm_leave();
}

void llvm_enter(void) { section_enter(SECTION_LOCKS); }
void llvm_leave(void) { section_leave(SECTION_LOCKS); }

bool llvm_succeeded(LLVMErrorRef failure, const char *doing, kn_error *error) {
    if (!failure) return true;
    char *message = llvm.GetErrorMessage(failure);
    error_set(error, KN_ERROR_UNSUPPORTED, "%s: %s", doing, message);
    llvm.DisposeErrorMessage(message);
    return false;
}
