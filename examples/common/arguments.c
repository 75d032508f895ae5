#include "arguments.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <shoal/core.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"

#define MAX_FLAGS 16
#define HELP_COLUMN 21
#define SHOWN_LIMIT 1000 /* a higher one is of no interest until it is met */

uint64_t argument_number(const char *what, const char *text, uint64_t low, uint64_t high)
{
    char *end;
    uint64_t value;

    errno = 0;
    value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < low || value > high)
        errx(2, "%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", what, low,
             high, text);
    return value;
}

static void set(const struct flag *flag, const char *text)
{
    char *end;

    if (flag->number) {
        *flag->number = argument_number(flag->name, text, flag->low, flag->high);
    } else if (flag->seconds) {
        *flag->seconds = strtod(text, &end);
        if (*end || !(*flag->seconds > 0))
            errx(2, "%s must be a number of seconds above 0, not '%s'", flag->name, text);
    } else {
        if (!*text)
            errx(2, "%s needs %s, not an empty text", flag->name,
                 strcmp(flag->value, "DIR") ? "a value" : "a folder");
        *flag->text = text;
    }
}

static void explain(const struct flag *flag)
{
    int used = printf("  %s %s", flag->name, flag->value);

    printf("%*s%s", HELP_COLUMN - used, "", flag->help);
    if (flag->number && flag->high <= SHOWN_LIMIT)
        printf(", %" PRIu64 " to %" PRIu64, flag->low, flag->high);
    if (flag->number)
        printf(" (default %" PRIu64 ")", *flag->number);
    else if (flag->seconds && *flag->seconds > 0)
        printf(" (default %g)", *flag->seconds);
    else if (flag->text && *flag->text)
        printf("\n%*s(default %s)", HELP_COLUMN, "", *flag->text);
    putchar('\n');
}

static void print_help(const struct usage *usage, const struct flag *flags)
{
    printf("usage: %s [OPTIONS]\n\n%s\n\n", usage->program, usage->about);
    for (; flags->name; flags++)
        explain(flags);
    printf("  -h, --help, --version\n\nexample: %s\n", usage->example);
}

void arguments_parse(int argc, char **argv, const struct usage *usage, const struct flag *flags)
{
    struct option options[MAX_FLAGS + 3] = {{"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'}};
    const char *given[MAX_FLAGS] = {0};
    int option;

    for (int i = 0; i < MAX_FLAGS && flags[i].name; i++)
        options[i + 2] = (struct option){flags[i].name + 2, required_argument, NULL, i};
    while ((option = getopt_long(argc, argv, "h", options, NULL)) >= 0 && option < MAX_FLAGS)
        given[option] = optarg;
    if (option == '?')
        errx(2, "--help lists the options");
    if (option == 'h')
        print_help(usage, flags);
    if (option == 'v')
        printf("%s %s\n", usage->program, shoal_version());
    if (option >= 0) {
        output_check();
        exit(0);
    }
    if (optind < argc)
        errx(2, "unexpected argument '%s'; --help lists the options", argv[optind]);
    /* Only now, so that the help shows the defaults. */
    for (int i = 0; i < MAX_FLAGS; i++)
        if (given[i])
            set(&flags[i], given[i]);
}
