/* shoal check: the invariant checker, run as an observer. */
#include <shoal/domain.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/common.h"

#define EXIT_VIOLATION 1
#define EXIT_UNCHECKED 2

static const char help[] =
    "usage: shoal check NAME\n"
    "\n"
    "Checks every shared structure of a live domain while its job runs, and changes nothing.\n"
    "Exits with 0 if all is sound, 1 after printing violations, and 2 if it could not check.\n"
    "\n"
    "example: shoal check \"$SHOAL_DOMAIN\"\n";

static void print_line(const char *text, void *ending)
{
    char *shown = printable(text);

    printf("%s%s\n", shown, ending ? (const char *)ending : "");
    free(shown);
}

int command_check(int argc, char **argv)
{
    int first = parse_help_only(argc, argv, help), rc;
    shoal_domain *domain = NULL;

    if (argc - first != 1) {
        complain("check takes the name of one domain; 'shoal ls' lists them");
        usage_error(argv[0]);
    }
    rc = shoal_domain_open(argv[first], SHOAL_OPTIONS(domain, .observe = true), &domain);
    if (!rc)
        rc = shoal_domain_check(domain, print_line, NULL);
    if (rc)
        complain("%s", shoal_last_error());
    else
        print_line(argv[first], (char[]){": ok"});
    shoal_domain_close(domain);
    if (rc)
        return rc == SHOAL_ERR_CORRUPT ? EXIT_VIOLATION : EXIT_UNCHECKED;
    return EXIT_SUCCESS;
}
