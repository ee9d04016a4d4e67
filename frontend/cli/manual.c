/* `kiln --manual`: the man page. */
#include "frontend/cli/cli.h"
#include "frontend/cli/tables.h"

/* Up to the end of the line, so that nothing is taken for a request or a hyphen. */
static void print_escaped(const char *text) {
    fputs("\\&", stdout);
    for (; *text && *text != '\n'; text++) {
        if (*text == '-' || *text == '\\') putchar('\\');
        if (*text != '`') putchar(*text);
    }
}

static void print_text(const char *text) {
    print_escaped(text);
    putchar('\n');
}

static void print_option(const option *o) {
    fputs(".TP\n\\fB", stdout);
    print_escaped(o->letter ? format("-%c, --%s", o->letter, o->name) : format("--%s", o->name));
    fputs("\\fR", stdout);
    print_text(o->value ? format(" %s", o->value) : "");
    print_text(o->help);
}

static void print_command(const command *c) {
    printf(".SS kiln %s\n", c->name);
    print_text(format("%s.", c->summary));
    const option *o;
    for (int i = 0; (o = option_at(c, i)); i++) print_option(o);
}

void print_manual(void) {
    printf(".TH KILN 1 \"\" \"Kiln %s\"\n.nh\n.ad l\n", kn_version());
    puts(".SH NAME\nkiln \\- run, train and compile tensor models\n.SH SYNOPSIS");
    const command *c;
    for (int i = 0; (c = command_at(i)); i++) {
        printf(".B kiln %s\n", c->name);
        print_text(c->usage);
        puts(".br");
    }

    puts(".SH DESCRIPTION");
    for (const char *line = general_notes; *line; line = strchr(line, '\n') + 1) print_text(line);

    puts(".SH COMMANDS");
    for (int i = 0; (c = command_at(i)); i++) print_command(c);
    puts(".SH ENVIRONMENT\n.TP\n.B KILN_CACHE_DIR\n"
         "where compiled code is kept (default: $XDG_CACHE_HOME/kiln, or ~/.cache/kiln)\n"
         ".TP\n.B CUDA_VISIBLE_DEVICES\nthe GPUs that NVIDIA's driver shows; \\-\\-device cuda takes the first\n"
         ".SH SEE ALSO\ndocs/command\\-line.md in Kiln's documentation has examples.");
}
