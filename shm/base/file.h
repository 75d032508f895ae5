/* Open-file-description locks, and the descriptors that carry them. */
#pragma once

#include "shm/base/compiler.h"

/* Sets, converts or (F_UNLCK) drops the lock on one byte, without waiting. 0 or an errno. */
int file_lock(int fd, uint64_t byte, short type);

/* What file_lock() would say to F_WRLCK, without taking it. */
int file_test_lock(int fd, uint64_t byte);

/* Whether another description locks the byte. In doubt, it does. */
bool file_is_locked(int fd, uint64_t byte);

/*
 * Moves a new descriptor out of 0 to 2, where it lands if the program has closed those, and where
 * the program's next message would be written into it. Passes -1 and errno through.
 */
int file_off_stdio(int fd);

/* Opens a new description of the same file, even if it has no name. */
int file_reopen(int fd, int flags);

/*
 * Keeps a description, and so its locks, after `fd` is closed: for exactly as long as this address
 * space, since no child inherits the mapping and no thread's exit ends it. NULL and errno on
 * failure.
 */
void *file_anchor(int fd);
void file_unanchor(void **anchor);
