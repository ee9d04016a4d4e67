/* SIGINT and SIGTERM. Once training runs, the first only asks it to stop after the step; a second ends the process. */
#include "frontend/cli/train/train.h"
#include <signal.h>
#include <unistd.h>

static volatile sig_atomic_t received, is_training;

static void on_signal(int number) {
    static const char message[] = "kiln: interrupted before the first step; no file was changed\n";
    received = number;
    if (is_training) return;
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)written;
    raise(number);
}

void catch_signals(void) {
    struct sigaction once = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
}

void defer_signals(void) { is_training = true; }
int signal_received(void) { return received; }
