/* Keys of five fields. Channels know nothing of this form, and compare keys as bytes. */
#include <shoal/rendezvous.h>
#include <stdio.h>
#include <string.h>

#include "shm/base/error.h"

#define FIELDS 5
#define UNSET (-1)
#define QUOTED 64 /* bytes of a field that a message shows */

int shoal_key_create(const char *source, uint64_t incarnation, const char *destination,
                     const char *edge, int64_t frame, int64_t iteration,
                     char key[SHOAL_MAX_KEY + 1], size_t *key_size)
{
    char text[SHOAL_MAX_KEY + 1];
    int size;

    if (!source || !destination || !edge || !key || !key_size)
        return fail_null("an argument");
    size = snprintf(text, sizeof(text), "%s;%016" PRIx64 ";%s;%s;%" PRId64 ":%" PRId64, source,
                    incarnation, destination, edge, frame, iteration);
    if (size < 0 || size > SHOAL_MAX_KEY)
        return fail(SHOAL_ERR_LIMIT, "the key for edge '%.*s' is over the limit of %d bytes",
                    QUOTED, edge, SHOAL_MAX_KEY);
    memcpy(key, text, (size_t)size + 1);
    *key_size = (size_t)size;
    return 0;
}

/* The functions that read take their bytes off the front of `rest`. */
static shoal_key_span cut(shoal_key_span *rest, size_t size)
{
    shoal_key_span front = {rest->text, size};

    rest->text += size;
    rest->size -= size;
    return front;
}

static bool skip(shoal_key_span *rest, const char *word)
{
    size_t size = strlen(word);

    if (size > rest->size || memcmp(rest->text, word, size) != 0)
        return false;
    cut(rest, size);
    return true;
}

/* Unlike <ctype.h>, these do not depend on the locale. */
static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static unsigned digit_value(char c)
{
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    return is_letter(c) ? (unsigned)((c | ' ') - 'a' + 10) : UINT8_MAX;
}

static bool read_digits(shoal_key_span *rest, unsigned base, uint64_t *value)
{
    size_t size = 0;

    for (*value = 0; size < rest->size && digit_value(rest->text[size]) < base; size++)
        if (__builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit_value(rest->text[size]), value))
            return false;
    return cut(rest, size).size;
}

static bool read_number(shoal_key_span *rest, int64_t *number)
{
    uint64_t value;

    *number = UNSET;
    if (skip(rest, "*"))
        return true;
    if (!read_digits(rest, 10, &value) || value > INT64_MAX)
        return false;
    *number = (int64_t)value;
    return true;
}

static bool read_word(shoal_key_span *rest, shoal_key_span *word)
{
    size_t size = 0;

    *word = (shoal_key_span){"", 0};
    if (skip(rest, "*"))
        return true;
    if (!rest->size || !is_letter(*rest->text))
        return false;
    while (size < rest->size && (digit_value(rest->text[size]) < 36 || rest->text[size] == '_'))
        size++;
    *word = cut(rest, size);
    return true;
}

static bool read_part(shoal_key_span *rest, shoal_key_device *device)
{
    if (skip(rest, "/job:"))
        return read_word(rest, &device->job);
    if (skip(rest, "/replica:"))
        return read_number(rest, &device->replica);
    if (skip(rest, "/task:"))
        return read_number(rest, &device->task);
    if (skip(rest, "/device:")) {
        device->id = UNSET;
        return read_word(rest, &device->type) &&
               (!skip(rest, ":") || read_number(rest, &device->id));
    }
    if (skip(rest, "/cpu:") || skip(rest, "/CPU:"))
        device->type = (shoal_key_span){"CPU", 3};
    else if (skip(rest, "/gpu:") || skip(rest, "/GPU:"))
        device->type = (shoal_key_span){"GPU", 3};
    else
        return false;
    return read_number(rest, &device->id);
}

static bool parse_device(shoal_key_span name, shoal_key_device *device)
{
    *device = (shoal_key_device){name, {"", 0}, {"", 0}, UNSET, UNSET, UNSET};
    if (name.size == 1 && *name.text == '/')
        return true;
    do {
        if (!read_part(&name, device))
            return false;
    } while (name.size);
    return true;
}

static bool parse_incarnation(shoal_key_span field, uint64_t *incarnation)
{
    return read_digits(&field, 16, incarnation) && !field.size;
}

/* Returns how many there are, which may be more than fit. */
static size_t split(shoal_key_span rest, shoal_key_span fields[FIELDS])
{
    size_t count = 0;

    do {
        const char *end = memchr(rest.text, ';', rest.size);
        shoal_key_span field = cut(&rest, end ? (size_t)(end - rest.text) : rest.size);

        if (count < FIELDS)
            fields[count] = field;
        count++;
    } while (skip(&rest, ";"));
    return count;
}

static int refuse(const char *which, shoal_key_span field, const char *wanted)
{
    return fail(SHOAL_ERR_INVALID, "the key's %s, '%.*s', is not %s", which,
                (int)min_u64(field.size, QUOTED), field.text, wanted);
}

int shoal_key_parse(const void *key, size_t key_size, shoal_key_fields *out)
{
    static const char device_name[] = "a device name such as /job:train/task:0/device:CPU:0";
    shoal_key_span field[FIELDS];
    shoal_key_fields fields;
    size_t count;

    if (!key || !out)
        return fail_null("an argument");
    if ((count = split((shoal_key_span){key, key_size}, field)) != FIELDS)
        return fail(SHOAL_ERR_INVALID, "the key has %zu fields between semicolons, not %d", count,
                    FIELDS);
    if (!parse_device(field[0], &fields.source))
        return refuse("source", field[0], device_name);
    if (!parse_incarnation(field[1], &fields.incarnation))
        return refuse("incarnation", field[1], "a hexadecimal number of at most 64 bits");
    if (!parse_device(field[2], &fields.destination))
        return refuse("destination", field[2], device_name);
    fields.edge = field[3];
    fields.frame = field[4];
    if (!fields.edge.size || !fields.frame.size)
        return fail(SHOAL_ERR_INVALID, "the key's %s is empty",
                    fields.edge.size ? "frame" : "edge");
    *out = fields;
    return 0;
}
