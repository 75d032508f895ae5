#include "cli/common.h"

#include <err.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

void print_bytes(uint64_t bytes)
{
    const char *unit = "KMGTPE";
    double amount = (double)bytes / 1024;

    for (; amount >= 1024; unit++)
        amount /= 1024;
    printf(" %7.1f%c", amount, *unit);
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
