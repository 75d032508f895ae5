/* shoal ls: the live domains, seen as an observer. */
#include <inttypes.h>
#include <shoal/domain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common.h"

static const char help[] =
    "usage: shoal ls [NAME...]\n"
    "\n"
    "Lists this user's live domains, or the named ones, without joining or changing them.\n"
    "A domain that is backed by a file is listed only if its path is given.\n"
    "\n"
    "USED counts against the CAPACITY; RESIDENT is what the kernel has allocated.\n"
    "\n"
    "example: shoal ls\n";

struct names {
    char **items;
    size_t count;
};

static void collect(const char *name, void *context)
{
    struct names *names = context;

    names->items = allocated(reallocarray(names->items, names->count + 1, sizeof(char *)));
    names->items[names->count++] = allocated(strdup(name));
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int print_domain(const char *name)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};
    shoal_domain *domain;
    char *shown;
    int rc = shoal_domain_open(name, SHOAL_OPTIONS(domain, .observe = true), &domain);

    if (rc)
        return rc;
    rc = shoal_domain_stat(domain, &stats);
    shoal_domain_close(domain);
    if (rc)
        return rc;

    printf("%5" PRIu64 " %7" PRIu64 " %7" PRIu64, stats.peers, stats.objects, stats.tensors);
    print_bytes(stats.used_bytes);
    print_bytes(stats.resident_bytes);
    print_bytes(stats.capacity);
    shown = printable(name);
    printf("  %s\n", shown);
    free(shown);
    return 0;
}

int command_ls(int argc, char **argv)
{
    int first = parse_help_only(argc, argv, help), status = EXIT_SUCCESS;
    bool all = first == argc;
    struct names names = {0};

    for (int i = first; i < argc; i++)
        collect(argv[i], &names);
    if (all && shoal_domain_list(collect, &names)) {
        complain("%s", shoal_last_error());
        status = EXIT_FAILURE;
    }
    if (names.count)
        qsort(names.items, names.count, sizeof(char *), by_name);

    puts("PEERS OBJECTS TENSORS     USED RESIDENT CAPACITY  NAME");
    for (size_t i = 0; i < names.count; i++) {
        int rc = print_domain(names.items[i]);

        /* The list still has the names of jobs that were killed. */
        if (rc && !(all && rc == SHOAL_ERR_NOT_FOUND)) {
            complain("%s", shoal_last_error());
            status = EXIT_FAILURE;
        }
        free(names.items[i]);
    }
    free(names.items);
    return status;
}
