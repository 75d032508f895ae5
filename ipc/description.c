#include "ipc/description.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "shm/base/hash.h"

/* A figure, or with no type the start of a part: its kind, its life and its label. */
struct described {
    shoal_figure figure;
    size_t size;
    char bytes[512];
};

static struct described *append(struct description *out, const char *name, shoal_figure_type type,
                                uint64_t value)
{
    if (out->count == out->room) {
        struct described *lines = reallocarray(out->lines, 2 * out->room + 16, sizeof(*lines));

        if (!lines) {
            out->failed = true;
            return NULL;
        }
        out->lines = lines;
        out->room = 2 * out->room + 16;
    }
    out->lines[out->count].figure = (shoal_figure){.name = name, .type = type, .value = value};
    return &out->lines[out->count++];
}

void figure_add(struct description *out, const char *name, shoal_figure_type type, uint64_t value)
{
    append(out, name, type, value);
}

void figure_text(struct description *out, const char *name, const char *format, ...)
{
    struct described *line = append(out, name, SHOAL_FIGURE_TEXT, 0);
    va_list arguments;

    if (!line)
        return;
    va_start(arguments, format);
    (void)vsnprintf(line->bytes, sizeof(line->bytes), format, arguments);
    va_end(arguments);
}

void figure_part(struct description *out, const char *kind, const void *label, size_t size,
                 uint64_t life)
{
    struct described *line = append(out, kind, 0, life);

    if (!line)
        return;
    line->size = min_u64(size, sizeof(line->bytes));
    memcpy(line->bytes, label, line->size);
}

void description_deliver(struct description *description, shoal_object_info object,
                         void (*visit)(const shoal_object_info *object, void *context),
                         void *context)
{
    const shoal_figure **link = &object.figures;
    const uint64_t id = object.id;

    object.size = sizeof(object);
    for (size_t i = 0; i < description->count; i++) {
        struct described *line = &description->lines[i];

        if (line->figure.type) {
            line->figure.text = line->figure.type == SHOAL_FIGURE_TEXT ? line->bytes : NULL;
            *link = &line->figure;
            link = &line->figure.next;
            continue;
        }
        visit(&object, context);
        object = (shoal_object_info){.size = sizeof(object),
                                     .kind = line->figure.name,
                                     .name = object.name,
                                     .part = line->bytes,
                                     .part_size = line->size,
                                     .id = hash_combine(hash_mix(id), line->figure.value)};
        link = &object.figures;
    }
    visit(&object, context);
}
