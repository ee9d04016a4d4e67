/* From plans to functions of the loop IR. */
#pragma once
#include "ir/interface.h"
#include "ir/kernel/plan.h"
#include "ir/loop/loop.h"

/* A program's module, as its entries are added. */
typedef struct lowering {
    lir_module *module;
    LIST(const char *) failures; /* what each nonzero return value means, from 1 */
    /* If set, each kernel is added to `timed`, and runs between calls of CLOCK_SYMBOL: with -1, then its position. */
    bool times_kernels;
    kernel_list timed;
    /* If set, an extern op is given the pointer at the symbol CONTEXT_PREFIX + its name, and else NULL. So the code is
     * the same for any context, and can be cached. */
    bool passes_contexts;
} lowering;

#define CLOCK_SYMBOL "kiln.clock" /* void (int) */
#define CONTEXT_PREFIX "kiln.context."

/* A block of a plan. If `only_if_present` is set, it runs only when the pointer for that location is not NULL. */
typedef struct entry_part {
    const plan *plan;
    const block *block;
    const location *only_if_present;
    const uint64_t *name_hash; /* makes it an initialiser, with this second input and that location as its output */
} entry_part;

typedef LIST(entry_part) entry_parts;

typedef struct lowered_entry {
    int function, kernels;
    workspace_size workspace;
} lowered_entry;

/* Adds `int name(const frame *)`, which runs the parts in order. `name` is NULL for a private function. */
lowered_entry lower_entry(lowering *l, const char *name, int part_count, const entry_part *parts);

/* Adds a kn_task whose data is an array of pointers: to scratch, then to each of `arguments`. Returns its number. */
int lower_kernel(lir_module *m, const kernel *k, buffer_list *arguments);
/* Whether lengths decide how many tasks it needs. Called as task -1, it then writes that number after its pointers. */
bool counts_its_tasks(const kernel *k);
/* The same for a PACK or an UNPACK, whose arguments are the result, the operand and the length of each axis. */
int lower_packing(lir_module *m, const ir_node *n);
bool shares_its_copying(const target *t, const ir_node *n);
lir_function *begin_task(lir_module *m);

/* Equal for recipes that make the same bytes from the same sources. Call it before the recipe is lowered or moved. */
uint64_t digest_recipe(lir_module *m, const recipe *r);

/* Adds the functions that an exported object shows. */
void lower_interface(lir_module *m, const interface *e);
