/*
 * Puts the calling process in the situations that containers do. Call these in a child: where the
 * system does not allow one, the child exits in a way that makes child_join() skip the test.
 */
#pragma once

#include "tests/support/support.h"

/* Mounts a tmpfs of `bytes` on a folder, in a mount namespace of the child's own. */
void confine_tmpfs(const char *folder, size_t bytes);

/* Runs `body` as process 1 of a new PID namespace, with its own /proc, and waits for it. */
void confine_pids(void (*body)(void *argument), void *argument);

/* Has seccomp fail a system call with this errno. With 0, it succeeds and does nothing. */
void confine_refuse(long call, int number);

/* Has seccomp kill the process at any system call but exit_group and clock_gettime. */
void confine_from_kernel(void);

/* Becomes a user who owns nothing. */
void confine_to_nobody(void);
