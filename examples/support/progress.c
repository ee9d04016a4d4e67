#include "progress.h"
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 40 };

double seconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

void show_progress(int done, int total, double loss) {
    static double sum;
    static int count;
    int terminal = isatty(STDOUT_FILENO);
    long updates = terminal ? 100 : 10;
    sum += loss;
    count++;
    if (done * updates / total == (done - 1) * updates / total) return;
    if (terminal) printf("\r[");
    for (int i = 0; terminal && i < BAR_WIDTH; i++) putchar(i < (long)done * BAR_WIDTH / total ? '#' : ' ');
    printf("%sstep %d/%d  loss %.4f%s", terminal ? "] " : "", done, total, sum / count,
           terminal && done < total ? " " : "\n");
    fflush(stdout);
    sum = count = 0;
}
