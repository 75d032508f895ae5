#pragma once

#include <jansson.h>

/*
 * The text, for the caller to free(); NULL if malloc fails, or `value` is NULL. json_dumps() will
 * not do: it leaves a key out if malloc fails for it, and its malloc may be the host's own.
 */
char *dump_json(const json_t *value, size_t flags);
