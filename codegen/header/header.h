/* The C header of an export. Both steps leave through the trap of the interface's arena. */
#pragma once
#include "ir/interface.h"
#include "runtime/text.h"

/* In the first line of every header, which is how an export knows one that it may replace. */
#define HEADER_MARK "\", compiled by Kiln for "

/* Names the model, its functions and their arguments. Without `name`, one is made from the file's. `symbols` are those
 * that the module takes from outside. */
void choose_names(interface *e, const char *name, symbol_list symbols);
/* The command that links the object with a main.c. */
void write_link_line(const interface *e, text *out);
void write_header(const interface *e, text *out);
