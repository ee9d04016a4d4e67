/* A clock and a progress bar for the examples. */
#pragma once

/* Seconds on a steady clock. */
double seconds(void);
/* Redraws a bar on a terminal; elsewhere prints a line for each tenth of the work. `done` goes from 1 to `total`. */
void show_progress(int done, int total, double loss);
