#include "tests/cli/shell.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

char printed[1 << 16], complained[1 << 12];
static char folder[4096];

int enter_folder(void **state) {
    (void)state;
    char path[8192];
    snprintf(folder, sizeof folder, "%s/kiln-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    snprintf(path, sizeof path, "%s:%s", BUILD_DIR, getenv("PATH"));
    if (!mkdtemp(folder) || chdir(folder) != 0 || setenv("PATH", path, 1) != 0) return -1;
    snprintf(path, sizeof path, "%s/cache", folder);
    return setenv("KILN_CACHE_DIR", path, 1);
}

int leave_folder(void **state) {
    (void)state;
    return setenv("FOLDER", folder, 1) || system("rm -rf \"$FOLDER\"");
}

static void read_text(const char *path, char *text, size_t room) {
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    text[fread(text, 1, room - 1, file)] = 0;
    fclose(file);
}

void shell(int status, const char *command) {
    char line[2048];
    snprintf(line, sizeof line, "{ %s\n} >stdout 2>stderr", command);
    int ended = system(line);
    read_text("stdout", printed, sizeof printed);
    read_text("stderr", complained, sizeof complained);
    if (!WIFEXITED(ended) || WEXITSTATUS(ended) != status || strstr(complained, "Sanitizer") ||
        strstr(complained, "runtime error"))
        fail_msg("`%s` ended with %d, not %d:\n%s%s", command, WEXITSTATUS(ended), status, printed, complained);
}

void expect_text(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("\"%s\" is not in:\n%s", part, text);
}

void expect_complaint(int status, const char *command, const char *part) {
    shell(status, command);
    expect_text(complained, part);
    assert_string_equal(printed, "");
}

void save_tensors(const char *path, size_t count, const kn_tensor *tensors) {
    kn_error error;
    if (!kn_tensors_save((int)count, tensors, path, &error)) fail_msg("%s", error.message);
}

void save_graph(kn_graph *g, const char *path) {
    kn_error error;
    if (!kn_graph_save(g, path, &error)) fail_msg("%s", error.message);
    kn_graph_free(g);
}

void expect_tensor(const char *path, const char *name, double tolerance, int count, const double *values) {
    kn_error error;
    kn_weights *file = kn_weights_new(0);
    if (!kn_weights_load(file, path, &error)) fail_msg("%s", error.message);
    const kn_tensor *t = kn_weights_find(file, name);
    if (!t) fail_msg("%s lacks \"%s\"", path, name);
    assert_int_equal(number_count(t), count);
    for (int i = 0; i < count; i++)
        if (get_number(t, i) != values[i] && !(fabs(get_number(t, i) - values[i]) <= tolerance))
            fail_msg("%s: %s[%d] is %.9g, not %.9g", path, name, i, get_number(t, i), values[i]);
    kn_weights_free(file);
}
