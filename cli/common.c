#include "cli/common.h"

#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

int parse_help_only(int argc, char **argv, const char *help)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = getopt_long(argc, argv, "h", options, NULL);

    if (option == 'h')
        show_help(help);
    if (option != -1)
        usage_error(argv[0]);
    return optind;
}

int parse_number(const char *command, const char *flag, int low, int high)
{
    char *end;
    long long value = strtoll(optarg, &end, 10);

    if (!isdigit((unsigned char)*optarg) || *end || value < low || value > high) {
        complain("%s must be a whole number from %d to %d, not '%s'", flag, low, high, optarg);
        usage_error(command);
    }
    return (int)value;
}

double parse_real(const char *command, const char *flag, double low, double high)
{
    char *end;
    double value = strtod(optarg, &end);

    if (end == optarg || *end || !(value >= low && value <= high)) {
        complain("%s must be a number from %g to %.0f, not '%s'", flag, low, high, optarg);
        usage_error(command);
    }
    return value;
}

uint64_t size_from(const char *text)
{
    static const char *const units[] = {"", "B", "K", "KiB", "M", "MiB", "G", "GiB", "T", "TiB"};
    char *unit;
    uint64_t count = strtoull(text, &unit, 10);

    for (size_t i = 0; i < sizeof(units) / sizeof(*units); i++) {
        size_t shift = 10 * (i / 2);

        if (isdigit((unsigned char)*text) && !strcasecmp(unit, units[i]))
            return count < UINT64_MAX >> shift ? count << shift : 0;
    }
    return 0;
}

void show_help(const char *help)
{
    fputs(help, stdout);
    exit(EXIT_SUCCESS);
}

void usage_error(const char *command)
{
    fprintf(stderr, "Try '%s --help'.\n", command);
    exit(EXIT_USAGE);
}

char *printable(const char *text)
{
    size_t left = strlen(text);
    char *copy = allocated(malloc(4 * left + 1)), *end = copy;

    while (left) {
        wchar_t character;
        size_t length = mbrtowc(&character, text, left, &(mbstate_t){0});

        if (length <= left && iswprint(character)) {
            end = mempcpy(end, text, length);
        } else {
            length = 1;
            end += sprintf(end, "\\x%02x", (unsigned char)*text);
        }
        text += length;
        left -= length;
    }
    *end = '\0';
    return copy;
}

struct short_text bytes_text(uint64_t bytes)
{
    struct short_text size;
    const char *unit = "KMGTPE";
    double amount = (double)bytes / 1024;

    for (; amount >= 1024; unit++)
        amount /= 1024;
    snprintf(size.text, sizeof(size.text), "%.1f%c", amount, *unit);
    return size;
}

struct short_text duration_text(double seconds)
{
    struct short_text span;
    long minutes = seconds < 1e12 ? (long)(seconds / 60) : (long)(1e12 / 60);

    if (seconds < 1)
        snprintf(span.text, sizeof(span.text), "%.*fms", seconds < 0.01, seconds * 1000);
    else if (!minutes)
        snprintf(span.text, sizeof(span.text), "%.1fs", seconds);
    else if (minutes < 60)
        snprintf(span.text, sizeof(span.text), "%ldm%02lds", minutes, (long)seconds % 60);
    else if (minutes / 60 < 48)
        snprintf(span.text, sizeof(span.text), "%ldh%02ldm", minutes / 60, minutes % 60);
    else
        snprintf(span.text, sizeof(span.text), "%ldd%02ldh", minutes / 60 / 24, minutes / 60 % 24);
    return span;
}

struct short_text date_text(void)
{
    struct short_text date;
    time_t now = time(NULL);
    struct tm utc;

    strftime(date.text, sizeof(date.text), "%FT%TZ", gmtime_r(&now, &utc));
    return date;
}

uint64_t nanoseconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

void follow_parent(pid_t parent, int number)
{
    prctl(PR_SET_PDEATHSIG, number);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
}

struct winsize terminal_size(void)
{
    struct winsize size = {0};

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size;
}

void print_bytes(uint64_t bytes)
{
    printf(" %8s", bytes_text(bytes).text);
}

void complain(const char *format, ...)
{
    va_list arguments;
    char message[2048], *shown;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    shown = printable(message);
    fprintf(stderr, "shoal: %s\n", shown);
    free(shown);
}

void *allocated(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    return allocated(memory == MAP_FAILED ? NULL : memory);
}
