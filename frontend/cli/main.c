/* The kiln program: parses the arguments, runs one command and gives its exit status. */
#include "frontend/cli/cli.h"
#include <alloca.h>
#include <errno.h>
#include <signal.h>
#include <sys/resource.h>

/* Under `ulimit -v`, a stack that has to grow once the heap has taken all the room ends in SIGSEGV. */
__attribute__((noinline)) static void grow_stack(void) {
    enum { NEEDED_BYTES = 512 << 10 };
    struct rlimit limit;
    if (getrlimit(RLIMIT_STACK, &limit) != 0 || limit.rlim_cur / 2 < NEEDED_BYTES) return;
    volatile char *deepest = alloca(NEEDED_BYTES);
    *deepest = 0;
}

int main(int argc, char **argv) {
    grow_stack();
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then an error like a full disk */
    arguments a = parse_arguments(argc, argv);
    int status = run_command(&a);
    if (fflush(stdout) || ferror(stdout)) fail("cannot write to standard output: %s", strerror(errno));
    release_all();
    return status;
}
