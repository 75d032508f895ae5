/* Says what was being done when a lower layer failed. */
#pragma once

#include "shm/base/error.h"

/* An interrupted wait leaves no message of its own. */
static inline const char *cause_of(int status)
{
    return status == SHOAL_INTERRUPTED ? shoal_status_name(status) : shoal_last_error();
}

/* Puts the text and a colon before the thread's last message, and yields the status. */
#define fail_within(status, format, ...) \
    fail(status, format ": %s", ##__VA_ARGS__, cause_of(status))
