#include "ipc/checkpoint/file/escape.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* False if malloc fails. A guess could give a name two spellings, and the file would not open. */
static bool test_utf8(const char *text, bool *valid)
{
    json_t *string;

    errno = 0;
    *valid = (string = json_string(text)) != NULL;
    json_decref(string);
    return *valid || errno != ENOMEM;
}

char *percent_encode(const char *text)
{
    bool utf8;
    bool reserved = !strcmp(text, METADATA_KEY);
    char *encoded = test_utf8(text, &utf8) ? malloc(3 * strlen(text) + 1) : NULL;
    char *end = encoded;

    if (!encoded)
        return NULL;
    for (size_t i = 0; text[i]; i++) {
        unsigned char byte = (unsigned char)text[i];

        if (strchr("%" PART_SEPARATOR, byte) || (byte >= 0x80 && !utf8) || (reserved && !i))
            end += sprintf(end, "%%%02X", byte);
        else
            *end++ = text[i];
    }
    *end = '\0';
    return encoded;
}

/* The byte that an escape at the start of `text` stands for, or 0. */
static char escaped_byte(const char *text)
{
    if (text[0] != '%' || !isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
        return 0;
    return (char)strtoul((char[]){text[1], text[2], '\0'}, NULL, 16);
}

char *percent_decode(const char *encoded)
{
    char *text = strdup(encoded);
    char *end = text;

    if (!text)
        return NULL;
    for (; *encoded; end++) {
        if ((*end = escaped_byte(encoded)))
            encoded += strlen("%XX");
        else
            *end = *encoded++;
    }
    *end = '\0';
    return text;
}
