/* The kiln program: parses the arguments, runs one command and gives its exit status. */
#include "frontend/cli/cli.h"
#include <errno.h>
#include <signal.h>

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then an error like a full disk */
    arguments a = parse_arguments(argc, argv);
    int status = run_command(&a);
    if (fflush(stdout) || ferror(stdout)) fail("cannot write to standard output: %s", strerror(errno));
    release_all();
    return status;
}
