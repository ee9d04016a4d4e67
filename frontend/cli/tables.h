/* The form of the tables in arguments.c, and what else is made from them. */
#pragma once
#include "frontend/cli/arguments.h"

typedef struct command {
    const char *name;
    int flag;
    int (*run)(const arguments *a);
    const char *usage, *summary;
} command;

typedef enum value_kind { FLAG, TEXT, LIST, WORD, POSITIVE, INTEGER, SEED, NUMBER } value_kind;

typedef struct {
    const char *name;
    char letter;
    int commands;
    value_kind kind;
    size_t offset;
    const char *value, *help; /* a WORD's value lists the choices */
} option;

/* NULL past the end. */
const command *command_at(int index);
const option *option_at(const command *c, int index);
/* What holds for all commands, in lines. */
extern const char general_notes[];

/* As roff, for man. */
void print_manual(void);
/* Scripts for a shell to load. */
void print_bash_completion(void);
void print_fish_completion(void);
