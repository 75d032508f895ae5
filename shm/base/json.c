#include "shm/base/json.h"

#include <stdlib.h>

char *dump_json(const json_t *value, size_t flags)
{
    size_t size = json_dumpb(value, NULL, 0, flags);
    char *text = size ? calloc(size + 1, 1) : NULL;

    if (text && json_dumpb(value, text, size, flags) == size)
        return text;
    free(text);
    return NULL;
}
