/*
 * Large private memory for reading into. A forked child does not get it: open(2) warns that a
 * direct read may otherwise land in the child's copy of a page.
 */
#pragma once

#include <stddef.h>

/* Aligned to a page. Pages are taken as they are touched, huge ones if possible. May be NULL. */
void *scratch_map(size_t size);
void scratch_unmap(void *memory, size_t size);
