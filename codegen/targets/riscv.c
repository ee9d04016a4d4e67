/* A RISC-V core is named by its extensions: letters, then longer names, as in rv32imac_zve32x_zvl128b. */
#include "codegen/targets/targets.h"
#include <stdio.h>
#include <string.h>

/* Each lists all that it implies. The vector extensions for small cores are taken to have 128 bits or more. */
static const struct extension {
    const char *name, *features;
} extensions[] = {{"i", ""},
                  {"m", "+m"},
                  {"a", "+a"},
                  {"f", "+f"},
                  {"d", "+f,+d"},
                  {"c", "+c"},
                  {"g", "+m,+a,+f,+d"},
                  {"b", "+zba,+zbb,+zbs"},
                  {"v", "+f,+d,+v"},
                  {"zicsr", ""},
                  {"zifencei", ""},
                  {"zmmul", "+zmmul"},
                  {"zba", "+zba"},
                  {"zbb", "+zbb"},
                  {"zbs", "+zbs"},
                  {"zve32x", "+zve32x,+zvl128b"},
                  {"zve32f", "+f,+zve32f,+zvl128b"},
                  {"zvl128b", ""}};

static bool add_extension(target *t, const char *name, size_t length, kn_error *error) {
    char known[256] = "";
    for (const struct extension *e = extensions; e < extensions + COUNT_OF(extensions); e++) {
        if (is_listed(e->name, name, length)) {
            target_add_features(t, e->features);
            return true;
        }
        snprintf(known + strlen(known), sizeof known - strlen(known), " %s", e->name);
    }
    return error_set(error, KN_ERROR_INVALID, "unknown extension \"%.*s\" in the CPU %s; Kiln knows%s", (int)length,
                     name, t->cpu_name, known);
}

bool choose_riscv_extensions(target *t, const platform *p, const char *letters, kn_error *error) {
    const char *base = p->family == CPUS_RISCV64 ? "rv64" : "rv32", *at = letters + strnlen(letters, strlen(base));
    if (strncmp(letters, base, strlen(base)) != 0 || (*at != 'i' && *at != 'g'))
        return error_set(error, KN_ERROR_INVALID, "unknown CPU \"%s\" for %s; start with %si or %sg, as in %s", letters,
                         p->name, base, base, p->cpu);
    snprintf(t->cpu, sizeof t->cpu, "generic-%s", base);

    for (; *at && *at != '_'; at++)
        if (!add_extension(t, at, 1, error)) return false;
    for (size_t length; *at++; at += length) {
        length = strcspn(at, "_");
        if (!add_extension(t, at, length, error)) return false;
    }
    if (p->system == OS_LINUX && !target_has_feature(t, "+d"))
        return error_set(error, KN_ERROR_INVALID,
                         "%s passes f64 in registers, so its CPU needs the extension d, as in %s", p->name, p->cpu);
    return true;
}
