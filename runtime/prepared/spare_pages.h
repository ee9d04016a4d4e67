/* Pages on their way from a weight that has been packed to the next buffer that is filled. Moving a page costs an
 * eighth as much as giving it back to the system and getting a new one, which would be most of a runner's start. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { MOST_SPARE_RUNS = 8 };

/* It starts as zeros. Each run is a mapping of its own. */
typedef struct spare_pages {
    int count;
    struct page_run {
        char *start;
        size_t bytes;
    } runs[MOST_SPARE_RUNS];
} spare_pages;

/* Like memory_return_pages, but keeps the pages if it can. */
void spare_pages_take(spare_pages *spare, void *memory, size_t bytes);
/* Puts pages under memory from memory_alloc, whose contents are lost. False if the system is out of memory. */
bool spare_pages_give(spare_pages *spare, void *memory, size_t bytes);
void spare_pages_free(spare_pages *spare);
