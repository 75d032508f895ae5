/* The calling thread's last message. */
#pragma once

#include <inttypes.h>
#include <shoal/core.h>

#include "shm/base/compiler.h"

COLD PRINTF(1, 2) void error_format(const char *format, ...);
COLD PRINTF(2, 3) int error_from_errno(int number, const char *format, ...);

/* Sets the message and yields the status. A macro, so that analysers see which. */
#define fail(status, ...) (error_format(__VA_ARGS__), (status))

/* Appends strerror(number), and picks the status that fits it. */
#define fail_errno(number, ...) error_negative(error_from_errno(number, __VA_ARGS__))

static inline int error_negative(int status)
{
    return status < 0 ? status : SHOAL_ERR_SYSTEM;
}

/* An interrupted wait leaves no message of its own. */
static inline const char *cause_of(int status)
{
    return status == SHOAL_INTERRUPTED ? shoal_status_name(status) : shoal_last_error();
}

/* Says what was being done when a lower layer failed, before that layer's message. */
#define fail_within(status, format, ...) \
    fail(status, format ": %s", ##__VA_ARGS__, cause_of(status))

#define fail_no_heap() fail(SHOAL_ERR_NO_MEMORY, "%s: malloc failed", __func__)
#define fail_null(what) fail(SHOAL_ERR_INVALID, "%s: %s is NULL", __func__, what)

/* Who was waited for: a process as it described itself when it joined. */
struct culprit {
    int32_t pid;
    char command[16];
};

/*
 * Records a timeout on the `kind` called `name`, while "waiting for `what`". `kind` and `what` are
 * literals, and `culprit` may be NULL. The text is put together only if someone asks for it.
 */
void error_timed_out(const char *kind, const char *name, const char *what,
                     const struct culprit *culprit);

/* Sizes for messages: size_text(3 << 20).text is "3.0 MiB". */
struct size_text {
    char text[24];
};
struct size_text size_text(uint64_t bytes);

/* Copies `text` with control characters as \xNN, so that a name cannot break a line or a terminal.
 */
void text_escape(const char *text, size_t room, char *escaped);

/* How many bytes of `text` fit in `room`, without cutting a UTF-8 sequence in two. */
size_t text_fit(const char *text, size_t room);
