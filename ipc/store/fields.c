#include "ipc/store/fields.h"

#include <math.h>

int fields_check(const char *what, uint32_t kind, const struct field *fields, size_t count)
{
    for (const struct field *field = fields; field < fields + count; field++) {
        if (field->value == 0)
            continue;
        if (!(field->kinds & KIND_BIT(kind)))
            return fail(SHOAL_ERR_INVALID, "%s takes no %s; leave it 0", what, field->name);
        if (isnan(field->value) || field->value < field->least || field->value > field->most)
            return fail(SHOAL_ERR_INVALID, "%s: %s is %g, outside %.8g to %.8g", what, field->name,
                        field->value, field->least, field->most);
    }
    return 0;
}

int reserved_check(const char *what, const uint64_t *reserved, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (reserved[i])
            return fail(SHOAL_ERR_VERSION,
                        "%s has a field set that Shoal %s does not have; use a newer library", what,
                        shoal_version());
    return 0;
}
