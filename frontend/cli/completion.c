/* `kiln --completion SHELL`. Whatever is no command, option or choice completes as a file's name. */
#include "frontend/cli/cli.h"
#include "frontend/cli/tables.h"

static const char *choices_of(const option *o) {
    char *words = format("%s", o->value);
    for (char *bar; (bar = strchr(words, '|'));) *bar = ' ';
    return words;
}

static void print_bash_cases(const command *c) {
    const option *o;
    for (int i = 0; (o = option_at(c, i)); i++)
        if (o->kind == WORD) printf("        '%s --%s '*) offered='%s' ;;\n", c->name, o->name, choices_of(o));

    printf("        '%s '*' -'*) offered='--help", c->name);
    for (int i = 0; (o = option_at(c, i)); i++) printf(" --%s", o->name);
    puts("' ;;");
}

/* zsh runs the same script, through its own emulation. */
void print_bash_completion(void) {
    puts("if [ -n \"${ZSH_VERSION-}\" ]; then autoload -U +X bashcompinit && bashcompinit; fi\n"
         "_kiln() {\n"
         "    local offered= word=${COMP_WORDS[COMP_CWORD]}\n"
         "    case \"${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD - 1]} $word\" in");
    const command *c;
    for (int i = 0; (c = command_at(i)); i++) print_bash_cases(c);

    fputs("    esac\n    [ \"$COMP_CWORD\" != 1 ] || offered='--help --version --manual --completion", stdout);
    for (int i = 0; (c = command_at(i)); i++) printf(" %s", c->name);
    puts("'\n"
         "    COMPREPLY=($(compgen -W \"$offered\" -- \"$word\"))\n"
         "}\n"
         "complete -o default -F _kiln kiln");
}

static void print_fish_description(const char *text) {
    fputs(" -d '", stdout);
    for (; *text; text++) printf("%s%c", *text == '\'' || *text == '\\' ? "\\" : "", *text);
    puts("'");
}

void print_fish_completion(void) {
    const command *c;
    for (int i = 0; (c = command_at(i)); i++) {
        printf("complete -c kiln -f -n __fish_use_subcommand -a %s", c->name);
        print_fish_description(c->summary);

        const option *o;
        for (int k = 0; (o = option_at(c, k)); k++) {
            printf("complete -c kiln -n '__fish_seen_subcommand_from %s' -l %s", c->name, o->name);
            if (o->letter) printf(" -s %c", o->letter);
            if (o->kind == WORD) printf(" -x -a '%s'", choices_of(o));
            if (o->kind != WORD && o->kind != FLAG) fputs(" -r", stdout);
            print_fish_description(o->help);
        }
    }
}
