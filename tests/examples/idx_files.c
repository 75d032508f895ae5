#include "tests/examples/idx_files.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CLASSES 3
#define ROWS 5

static void put(FILE *file, int type, uint32_t value)
{
    float narrow = (float)value;
    double wide = value;
    uint64_t bits = value;
    int size = type == IDX_UBYTE ? 1 : type == IDX_SHORT ? 2 : type == IDX_DOUBLE ? 8 : 4;

    if (type == IDX_FLOAT)
        memcpy(&bits, &narrow, sizeof(narrow));
    if (type == IDX_DOUBLE)
        memcpy(&bits, &wide, sizeof(wide));
    while (size--)
        fputc((uint8_t)(bits >> (8 * size)), file);
}

static FILE *create(const char *name, int type, int dimensions, uint32_t count)
{
    FILE *file = fopen(sandbox_path(name), "we");

    assert_that(file);
    put(file, IDX_INT, type << 8 | dimensions);
    put(file, IDX_INT, count);
    return file;
}

void write_images(const char *name, int type, uint32_t count, uint32_t columns, uint64_t seed)
{
    FILE *file = create(name, type, 3, count);

    put(file, IDX_INT, ROWS);
    put(file, IDX_INT, columns);
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t pixel = 0; pixel < ROWS * columns; pixel++)
            put(file, type, random_below(&seed, 176) + (pixel % CLASSES == i % CLASSES ? 80 : 0));
    assert_that(fclose(file) == 0);
}

void write_labels(const char *name, int type, uint32_t count)
{
    FILE *file = create(name, type, 1, count);

    for (uint32_t i = 0; i < count; i++)
        put(file, type, i % CLASSES);
    assert_that(fclose(file) == 0);
}

int data_setup(void **state)
{
    if (sandbox_setup(state) || mkdir(sandbox_path("data"), 0700))
        return -1;
    write_images(TRAIN_IMAGES, IDX_UBYTE, TRAIN_SAMPLES, 7, 1);
    write_labels(TRAIN_LABELS, IDX_UBYTE, TRAIN_SAMPLES);
    write_images(TEST_IMAGES, IDX_UBYTE, TEST_SAMPLES, 7, 2);
    write_labels(TEST_LABELS, IDX_UBYTE, TEST_SAMPLES);
    return 0;
}

struct result finish_training(void)
{
    struct result result;
    const char *line;

    assert_exit(program_finish(), 0, "");
    line = strstr(program.output, "\ntest_accuracy=");
    assert_that(line);
    assert_that(fnmatch("\ntest_accuracy=[01].[0-9][0-9][0-9][0-9] weights=+([0-9a-f])\n", line,
                        FNM_EXTMATCH) == 0);
    snprintf(result.line, sizeof(result.line), "%s", line + 1);
    result.accuracy = strtod(strchr(line, '=') + 1, NULL);
    return result;
}

void assert_same(struct result a, struct result b)
{
    assert_string_equal(a.line, b.line);
}

void assert_different(struct result a, struct result b)
{
    assert_string_not_equal(a.line, b.line);
}

void shell(const char *command)
{
    assert_exit(program_run("sh", "-ec", command), 0, "");
}

pid_t pid_of(const char *name)
{
    char words[64];
    pid_t pid = 0;

    snprintf(words, sizeof(words), "started %s pid=", name);
    for (const char *at = program.output; (at = strstr(at, words)); at++)
        pid = (pid_t)strtol(at + strlen(words), NULL, 10);
    assert_that(pid > 0);
    return pid;
}

/* A trainer can print its first epoch before its parent has announced it. */
pid_t await_worker(const char *name)
{
    while (!strstr(program.output, name))
        program_await("started ");
    return pid_of(name);
}

void kill_worker(const char *name)
{
    assert_that(kill(await_worker(name), SIGKILL) == 0);
}
