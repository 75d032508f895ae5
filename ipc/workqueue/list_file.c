/* Reading a list of works from a text file. */
#include <errno.h>
#include <shoal/workqueue.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/error.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LINE_ENDS "\r\n"
#define BLANKS " \t\v\f"

/* Text has no NUL, so one call reads all of it, or stops at the first sign of something else. */
static int read_text(const char *path, char **text)
{
    FILE *file = fopen(path, "re");
    size_t room = 0;
    ssize_t size;
    int rc = 0;

    if (!file)
        return fail_errno(errno, "cannot open the list of works '%s'", path);
    size = getdelim(text, &room, '\0', file);
    if (ferror(file) || (size < 0 && !feof(file)))
        rc = fail_errno(errno, "cannot read the list of works '%s'", path);
    else if (size < 0)
        rc = fail(SHOAL_ERR_INVALID, "the list of works '%s' is empty", path);
    else if (!(*text)[size - 1] || !strncmp(*text, "\xff\xfe", 2) || !strncmp(*text, "\xfe\xff", 2))
        rc = fail(SHOAL_ERR_INVALID,
                  "the list of works '%s' is UTF-16, or is not text; save it as UTF-8", path);
    (void)fclose(file);
    return rc;
}

/* Moves `text` to the start of the next work, and returns its size; 0 at the end. */
static size_t next_work(const char **text)
{
    size_t size;

    /* Files that were joined together have marks in the middle. */
    for (;;) {
        *text += strspn(*text, BLANKS LINE_ENDS);
        if (strncmp(*text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
            break;
        *text += strlen(BYTE_ORDER_MARK);
    }
    size = strcspn(*text, LINE_ENDS);
    while (size && strchr(BLANKS, (*text)[size - 1]))
        size--;
    return size;
}

static int split(const char *path, const char *text, const char ***works, uint64_t *count)
{
    size_t found = 0, bytes = 0, size;
    const char **list;
    char *copy;

    for (const char *rest = text; (size = next_work(&rest)); rest += size) {
        found++;
        bytes += size + 1;
    }
    if (!found)
        return fail(SHOAL_ERR_INVALID, "the list of works '%s' has only blank lines", path);
    if (!(list = (const char **)calloc(1, found * sizeof(*list) + bytes)))
        return fail_no_heap();
    copy = (char *)(list + found);
    for (size_t i = 0; (size = next_work(&text)); i++, text += size, copy += size + 1)
        list[i] = memcpy(copy, text, size);
    *works = list;
    *count = found;
    return 0;
}

int shoal_workqueue_load_list(const char *path, const char ***works, uint64_t *count)
{
    char *text = NULL;
    int rc;

    if (!path || !works || !count)
        return fail_null("the path or an output");
    if (!(rc = read_text(path, &text)))
        rc = split(path, text, works, count);
    free(text);
    return rc;
}
