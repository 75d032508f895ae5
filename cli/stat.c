/* shoal stat: one report on what a job is doing. */
#include <getopt.h>
#include <poll.h>
#include <shoal/core.h>
#include <stdlib.h>

#include "cli/common.h"
#include "cli/watch/watch.h"

static const char help[] =
    "usage: shoal stat [--json | --prometheus] [--interval SECONDS] [NAME]\n"
    "\n"
    "Shows a live domain's peers, whom each waits for, who holds the memory, and the depths,\n"
    "rates and progress of its objects. It only reads, and does not slow the job.\n"
    "NAME is by default $SHOAL_DOMAIN, or else the only live domain.\n"
    "\n"
    "  --json                  print JSON\n"
    "  --prometheus            print Prometheus's text format, with totals in place of rates\n"
    "  -i, --interval SECONDS  the time over which rates are taken; 0 for none (default 0.5)\n"
    "\n"
    "example: shoal stat --json \"$SHOAL_DOMAIN\" | jq .findings\n";

static int take(const char *name, double interval, json_t **sample)
{
    json_t *first;
    int rc = sample_take(name, NULL, &first);

    if (rc)
        return rc;
    *sample = first;
    /* If the job ends meanwhile, the first look is all that there is. */
    if (interval > 0 && !poll(NULL, 0, (int)(interval * 1000)) && !sample_take(name, first, sample))
        json_decref(first);
    return 0;
}

int command_stat(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"prometheus", no_argument, NULL, 'p'},
        {"interval", required_argument, NULL, 'i'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool json = false, prometheus = false;
    double interval = 0.5;
    json_t *sample = NULL;
    char *name;
    int rc;

    for (int option; (option = getopt_long(argc, argv, "i:h", options, NULL)) != -1;) {
        if (option == 'h')
            show_help(help);
        if (option == '?')
            usage_error(argv[0]);
        if (option == 'i')
            interval = parse_real(argv[0], "--interval", 0, LONGEST_INTERVAL);
        json |= option == 'j';
        prometheus |= option == 'p';
    }
    if (json && prometheus) {
        complain("--json and --prometheus exclude each other");
        usage_error(argv[0]);
    }
    name = choose_domain(argc, argv, optind, EXIT_FAILURE);
    if ((rc = take(name, prometheus ? 0 : interval, &sample)))
        complain("%s", shoal_last_error());
    else if (json)
        print_json(sample);
    else if (prometheus)
        print_prometheus(sample);
    else
        print_screen(stdout, sample, terminal_size().ws_col);
    json_decref(sample);
    free(name);
    return rc ? EXIT_FAILURE : EXIT_SUCCESS;
}
