#include "shm/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static struct flock byte_range(uint64_t byte, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)byte, .l_len = 1};
}

int file_lock(int fd, uint64_t byte, short type)
{
    struct flock range = byte_range(byte, type);

    return fcntl(fd, F_OFD_SETLK, &range) ? errno : 0;
}

int file_test_lock(int fd, uint64_t byte)
{
    struct flock range = byte_range(byte, F_WRLCK);

    if (fcntl(fd, F_OFD_GETLK, &range))
        return errno;
    return range.l_type == F_UNLCK ? 0 : EAGAIN;
}

bool file_is_locked(int fd, uint64_t byte)
{
    return file_test_lock(fd, byte);
}

int file_off_stdio(int fd)
{
    int moved;

    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

int file_reopen(int fd, int flags)
{
    char path[48];

    (void)snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
    return file_off_stdio(open(path, flags | O_CLOEXEC));
}

void *file_anchor(int fd)
{
    void *anchor = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);

    if (anchor == MAP_FAILED)
        return NULL;
    if (madvise(anchor, 1, MADV_DONTFORK))
        file_unanchor(&anchor);
    return anchor;
}

void file_unanchor(void **anchor)
{
    if (*anchor)
        munmap(*anchor, 1);
    *anchor = NULL;
}
