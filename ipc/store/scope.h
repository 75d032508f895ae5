/* What a scope makes of the name and the options of an object that is opened in it. */
#pragma once

#include <shoal/scope.h>

/* Whether a full name lies beneath the scope called `scope`. */
bool scope_contains(const char *scope, const char *name);

/*
 * `asked` has the object's own mode, dtype, initializer and partitioner; its name is ignored. The
 * result has the full name, and the scope's value for each of those that is 0. `scope` may be NULL.
 * Only the mode matters when joining: compare an existing object with `asked`.
 */
int scope_resolve(const shoal_scope *scope, const char *name, const shoal_scope *asked,
                  shoal_scope *resolved);
