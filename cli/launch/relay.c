/* Puts "[rank] " before each line of a rank's output, and keeps the lines of ranks apart. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/launch/launch.h"

/* A longer line is broken. */
#define MAX_LINE 65536
#define MAX_PREFIX 16

void relay_init_lock(pthread_mutex_t *lock)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

static bool write_all(int fd, const char *bytes, size_t size)
{
    while (size) {
        ssize_t written = write(fd, bytes, size);

        if (written < 0 && errno != EAGAIN)
            return false;
        if (written < 0) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
            continue;
        }
        bytes += written;
        size -= written;
    }
    return true;
}

static bool write_line(const struct relay *relay, const char *line, size_t size)
{
    bool written;

    if (pthread_mutex_lock(relay->lock) == EOWNERDEAD)
        pthread_mutex_consistent(relay->lock);
    written = write_all(relay->output, line, size);
    pthread_mutex_unlock(relay->lock);
    return written;
}

/* Takes the newline of a CRLF. Any other carriage return redraws a progress bar. */
static bool take_newline(FILE *input)
{
    int next = getc_unlocked(input);

    if (next != '\n')
        ungetc(next, input);
    return next == '\n';
}

/* Returns the length of the next line, whose ending it keeps or supplies; 0 at the end. */
static size_t read_line(FILE *input, char *line)
{
    size_t length = 0;
    int byte;

    while ((byte = getc_unlocked(input)) != EOF && byte != '\n') {
        if (length == MAX_LINE) {
            ungetc(byte, input);
            break;
        }
        line[length++] = (char)byte;
        if (byte == '\r') {
            if (!take_newline(input))
                return length;
            break;
        }
    }
    if (byte != EOF || length)
        line[length++] = '\n';
    return length;
}

static void *copy_lines(void *argument)
{
    const struct relay *relay = argument;
    char line[MAX_PREFIX + MAX_LINE + 1];
    size_t prefix = snprintf(line, MAX_PREFIX, "[%d] ", relay->rank), length;
    FILE *input = fdopen(relay->pipe[0], "r");

    if (!input)
        return NULL;
    while ((length = read_line(input, line + prefix)) && write_line(relay, line, prefix + length))
        continue;
    /* If the reader has gone, the rank now finds out as it would have without a relay. */
    fclose(input);
    return NULL;
}

int relay_start(struct relay *relay)
{
    close(relay->pipe[1]);
    return pthread_create(&relay->thread, NULL, copy_lines, relay);
}
