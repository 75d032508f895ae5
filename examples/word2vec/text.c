/* Reading a text, and cutting it into slices and words. The locale is C.UTF-8. */
#include <ctype.h>
#include <err.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>
#include <zlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "word2vec.h"

#define READ_BYTES (4U << 20)

struct text text_load(const char *path)
{
    gzFile file = gzopen(path, "rbe");
    size_t size = 0, room = 0;
    char *bytes = NULL;
    int got, error;

    if (!file)
        err(1, "cannot open '%s'", path);
    do {
        if (size + READ_BYTES > room && !(bytes = realloc(bytes, room = 2 * size + READ_BYTES)))
            err(1, "cannot hold '%s' in memory", path);
        got = gzread(file, bytes + size, READ_BYTES);
        if (got > 0 && memchr(bytes + size, 0, (size_t)got))
            errx(1, "'%s' has NUL bytes, so it is not UTF-8 text; convert UTF-16 with iconv", path);
        size += got > 0 ? (size_t)got : 0;
    } while (got > 0);
    gzerror(file, &error);
    if (error)
        errx(1, "cannot read %s", gzerror(file, &error));
    gzclose(file);
    if (!size)
        errx(1, "'%s' is empty", path);
    return (struct text){bytes, size};
}

/* Text with no ASCII between its words is cut between two characters. */
static size_t cut_near(struct text text, uint64_t place)
{
    size_t limit = place + 4 * MAX_WORD;

    for (; place && place < text.size; place++) {
        unsigned char byte = (unsigned char)text.bytes[place];

        if (place < limit ? byte < 128 && !isalnum(byte)
                          : (byte & 0xc0) != 0x80 || place > limit + 4)
            break;
    }
    return place < text.size ? place : text.size;
}

struct text text_slice(struct text text, uint64_t slice)
{
    size_t start = cut_near(text, slice * SLICE_BYTES);

    return (struct text){text.bytes + start, cut_near(text, (slice + 1) * SLICE_BYTES) - start};
}

/* A byte that is not UTF-8 counts as a space. */
static wint_t next_character(struct text *text)
{
    wchar_t character = (unsigned char)*text->bytes;
    size_t size =
        character < 128 ? 1 : mbrtowc(&character, text->bytes, text->size, &(mbstate_t){0});

    if (size > MB_LEN_MAX) {
        character = L' ';
        size = 1;
    }
    text->bytes += size;
    text->size -= size;
    return (wint_t)character;
}

/* Accents may be written as marks of their own. Text is not normalised. */
static bool is_in_word(wint_t character)
{
    return iswalnum(character) || (character >= 128 && iswctype(character, wctype("combining")));
}

bool text_next(struct text *text, struct word *word)
{
    while (text->size) {
        size_t length = 0;

        for (wint_t character; text->size && is_in_word(character = next_character(text));) {
            char bytes[MB_LEN_MAX] = {(char)tolower((int)(character & 127))};
            size_t size =
                character < 128 ? 1 : wcrtomb(bytes, (wchar_t)towlower(character), &(mbstate_t){0});

            if (length + size <= MAX_WORD)
                memcpy(word->letters + length, bytes, size);
            length += size;
        }
        if (length && length <= MAX_WORD) {
            word->letters[length] = 0;
            word->key = (int64_t)XXH3_64bits(word->letters, length);
            return true;
        }
    }
    return false;
}
