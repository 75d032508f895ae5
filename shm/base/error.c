#include "shm/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MESSAGE_SIZE 1024

static _Thread_local struct {
    char text[MESSAGE_SIZE];
    /* While `what` is set, the message is a timeout not yet spelled out, and `text` is a name. */
    const char *what;
    const char *kind;
    struct culprit culprit;
} last;

void text_escape(const char *text, size_t room, char *escaped)
{
    static const char hex[] = "0123456789abcdef";
    const char *end = escaped + room - sizeof("\\x00");

    for (const unsigned char *c = (const unsigned char *)text; *c && escaped <= end; c++) {
        if (*c >= ' ' && *c != 0x7f) {
            *escaped++ = (char)*c;
            continue;
        }
        *escaped++ = '\\';
        *escaped++ = 'x';
        *escaped++ = hex[*c >> 4];
        *escaped++ = hex[*c & 15];
    }
    *escaped = '\0';
}

/* Formats aside first, since an argument may be the previous message. */
size_t text_fit(const char *text, size_t room)
{
    size_t length = strnlen(text, room);

    while (length && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

PRINTF(1, 0) static void set_message(const char *format, va_list arguments)
{
    char raw[MESSAGE_SIZE];

    (void)vsnprintf(raw, sizeof(raw), format, arguments);
    text_escape(raw, sizeof(last.text), last.text);
    last.what = NULL;
}

void error_format(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_message(format, arguments);
    va_end(arguments);
}

static int status_of_errno(int number)
{
    switch (number) {
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
        return SHOAL_ERR_NO_MEMORY;
    case EACCES:
    case EPERM:
    case ELOOP:
    case EROFS:
        return SHOAL_ERR_DENIED;
    case ENOENT:
        return SHOAL_ERR_NOT_FOUND;
    case EMFILE:
    case ENFILE:
    case EFBIG:
    case ENAMETOOLONG:
        return SHOAL_ERR_LIMIT;
    default:
        return SHOAL_ERR_SYSTEM;
    }
}

int error_from_errno(int number, const char *format, ...)
{
    char cause[128];
    va_list arguments;

    va_start(arguments, format);
    set_message(format, arguments);
    va_end(arguments);
    error_format("%s: %s", last.text, strerror_r(number, cause, sizeof(cause)));
    return status_of_errno(number);
}

void error_timed_out(const char *kind, const char *name, const char *what,
                     const struct culprit *culprit)
{
    size_t length = strnlen(name, sizeof(last.text) - 1);

    memcpy(last.text, name, length);
    last.text[length] = '\0';
    last.kind = kind;
    last.what = what;
    last.culprit = culprit ? *culprit : (struct culprit){0};
}

const char *shoal_last_error(void)
{
    if (last.what && last.culprit.pid)
        error_format("%s '%s': timed out waiting for %s: it depends on pid %d (%.16s), which may "
                     "be busy or stopped",
                     last.kind, last.text, last.what, last.culprit.pid, last.culprit.command);
    else if (last.what)
        error_format("%s '%s': timed out waiting for %s", last.kind, last.text, last.what);
    return last.text;
}

struct size_text size_text(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct size_text size;
    size_t unit = 0;

    if (bytes < KiB) {
        (void)snprintf(size.text, sizeof(size.text), "%u bytes", (unsigned)bytes);
        return size;
    }
    for (; bytes >= MiB; bytes /= KiB)
        unit++;
    (void)snprintf(size.text, sizeof(size.text), "%u.%u %s", (unsigned)(bytes / KiB),
                   (unsigned)(bytes % KiB * 10 / KiB), units[unit]);
    return size;
}

const char *shoal_status_name(int status)
{
    static const char *const names[] = {
        [-SHOAL_OK] = "ok",
        [-SHOAL_FULL] = "full",
        [-SHOAL_EMPTY] = "empty",
        [-SHOAL_END] = "end",
        [-SHOAL_DRAINED] = "drained",
        [-SHOAL_TIMED_OUT] = "timed out",
        [-SHOAL_INTERRUPTED] = "interrupted",
        [-SHOAL_CANCELLED] = "cancelled",
        [-SHOAL_ERR_INVALID] = "invalid argument",
        [-SHOAL_ERR_EXISTS] = "exists",
        [-SHOAL_ERR_NOT_FOUND] = "not found",
        [-SHOAL_ERR_STALE] = "stale handle",
        [-SHOAL_ERR_FORKED] = "inherited handle",
        [-SHOAL_ERR_NO_MEMORY] = "no memory",
        [-SHOAL_ERR_LIMIT] = "limit reached",
        [-SHOAL_ERR_BUSY] = "busy",
        [-SHOAL_ERR_DENIED] = "denied",
        [-SHOAL_ERR_VERSION] = "wrong version",
        [-SHOAL_ERR_PEER_DIED] = "peer died",
        [-SHOAL_ERR_KIND] = "wrong kind",
        [-SHOAL_ERR_SHAPE] = "wrong shape",
        [-SHOAL_ERR_DTYPE] = "wrong dtype",
        [-SHOAL_ERR_MISMATCH] = "mismatch",
        [-SHOAL_ERR_CORRUPT] = "corrupt",
        [-SHOAL_ERR_SYSTEM] = "system error",
        [-SHOAL_ERR_TORN] = "torn",
        [-SHOAL_ERR_ABORTED] = "aborted",
        [-SHOAL_ERR_DEADLINE] = "deadline passed",
    };
    size_t index = -(size_t)status;

    return index < ARRAY_SIZE(names) && names[index] ? names[index] : "unknown status";
}

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define VERSION_TEXT(major, minor, patch) SPELL(major, minor, patch)

const char *shoal_version(void)
{
    return VERSION_TEXT(SHOAL_VERSION_MAJOR, SHOAL_VERSION_MINOR, SHOAL_VERSION_PATCH);
}
