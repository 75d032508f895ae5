#include "program.h"

#include <err.h>
#include <shoal/core.h>
#include <time.h>
#include <unistd.h>

static bool parent_handles_deaths;

void output_open(void)
{
    setlinebuf(stdout);
    setlinebuf(stderr);
}

void output_check(void)
{
    if (ferror(stdout))
        errx(1, "cannot write the result to standard output");
}

FILE *file_open(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);

    if (!file)
        err(1, "cannot write '%s'", path);
    return file;
}

void file_close(FILE *file, const char *path)
{
    int failed = ferror(file);

    if (fclose(file) || failed)
        err(1, "cannot write '%s'", path);
}

void file_check(const char *path)
{
    if (path)
        file_close(file_open(path, "a"), path);
}

double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void check(int status)
{
    while ((status == SHOAL_ERR_PEER_DIED || status == SHOAL_ERR_TORN) && parent_handles_deaths)
        pause();
    if (status != SHOAL_OK)
        errx(1, "%s", shoal_last_error());
}

void check_leaves_deaths_to_parent(void)
{
    parent_handles_deaths = true;
}
