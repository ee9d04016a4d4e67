/* Running the kiln program in a folder of the test's own. */
#pragma once
#include "tests/support/expect.h"

/* What the last command wrote. */
extern char printed[1 << 16], complained[1 << 12];

/* For cmocka_run_group_tests. */
int enter_folder(void **state);
int leave_folder(void **state);

/* Runs a shell command, with the program on the path, and fails the test unless it ends with this status. */
void shell(int status, const char *command);
/* The command fails with this status, prints nothing, and its complaint holds `part`. */
void expect_complaint(int status, const char *command, const char *part);
void expect_text(const char *text, const char *part);

#define SAVE(path, ...)                                                                                                \
    save_tensors(path, sizeof((kn_tensor[]){__VA_ARGS__}) / sizeof(kn_tensor), (kn_tensor[]){__VA_ARGS__})
void save_tensors(const char *path, size_t count, const kn_tensor *tensors);
/* Frees the graph. */
void save_graph(kn_graph *g, const char *path);
void expect_tensor(const char *path, const char *name, double tolerance, int count, const double *values);
