/* shoal check: the invariant checker, run as an observer. */
#include <shoal/domain.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/common.h"
#include "cli/watch/watch.h"

#define EXIT_VIOLATION 1
#define EXIT_UNCHECKED 2

static const char help[] =
    "usage: shoal check [NAME]\n"
    "\n"
    "Checks every shared structure of a live domain while its job runs, and changes nothing.\n"
    "Exits with 0 if all is sound, 1 after printing violations, and 2 if it could not check.\n"
    "NAME is by default $SHOAL_DOMAIN, or else the only live domain.\n"
    "\n"
    "example: shoal check job\n";

static void print_line(const char *text, void *ending)
{
    char *shown = printable(text);

    printf("%s%s\n", shown, ending ? (const char *)ending : "");
    free(shown);
}

int command_check(int argc, char **argv)
{
    char *name = choose_domain(argc, argv, parse_help_only(argc, argv, help), EXIT_UNCHECKED);
    shoal_domain *domain = NULL;
    int rc = shoal_domain_open(name, SHOAL_OPTIONS(domain, .observe = true), &domain);

    if (!rc)
        rc = shoal_domain_check(domain, print_line, NULL);
    if (rc)
        complain("%s", shoal_last_error());
    else
        print_line(name, (char[]){": ok"});
    shoal_domain_close(domain);
    free(name);
    if (rc)
        return rc == SHOAL_ERR_CORRUPT ? EXIT_VIOLATION : EXIT_UNCHECKED;
    return EXIT_SUCCESS;
}
