#include "cli/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common.h"

json_t *bytes_json(const void *bytes, size_t size)
{
    const unsigned char *from = bytes;
    json_t *string = NULL;
    char *spelled, *end;

    if (!memchr(bytes, 0, size) && !memmem(bytes, size, "\\x", 2))
        string = json_stringn(bytes, size);
    if (string)
        return string;
    end = spelled = allocated(calloc(size + 1, 4));
    for (size_t i = 0; i < size; i++)
        end += sprintf(end, from[i] < ' ' || from[i] > '~' || from[i] == '\\' ? "\\x%02x" : "%c",
                       from[i]);
    string = allocated(json_string(spelled));
    free(spelled);
    return string;
}

json_t *text_json(const char *text)
{
    return bytes_json(text, strlen(text));
}

void put(json_t *object, const char *key, json_t *value)
{
    allocated(json_object_set_new(object, key, value) ? NULL : object);
}

void push(json_t *array, json_t *value)
{
    allocated(json_array_append_new(array, value) ? NULL : array);
}

const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double real_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

FILE *sentence_begin(struct sentence *sentence)
{
    return sentence->out = allocated(open_memstream(&sentence->text, &sentence->size));
}

json_t *sentence_end(struct sentence *sentence)
{
    json_t *string;

    fclose(sentence->out);
    string = allocated(json_string(sentence->text));
    free(sentence->text);
    return string;
}

/* As ASCII, since UTF-8 has control codes that JSON would leave as they are. */
void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
}
