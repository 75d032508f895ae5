#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "serve.h"

static const char help[] =
    "usage: shoal-serve --checkpoint DIR [OPTIONS]\n"
    "       shoal-serve --domain NAME [--data DIR] [--passes N]\n"
    "\n"
    "Serves the newest checkpoint of shoal-train as a graph over worker processes, and classifies\n"
    "the test set through the registry. A newer checkpoint takes over as soon as it is saved, and\n"
    "a killed worker or server is replaced. Neither fails a request.\n"
    "\n"
    "  --checkpoint DIR  where shoal-train saves; without it, only be a client of --domain\n"
    "  --data DIR        the data set of the training (default " DEFAULT_DATA ")\n"
    "  --domain NAME     the name by which clients can join (default: a new one)\n"
    "  --workers N       processes for each of the three stages, 1 to 16 (default 2)\n"
    "  --passes N        times to classify the test set; 0 serves until interrupted (default 1)\n"
    "  -h, --help        print this\n"
    "\n"
    "example: shoal-serve --checkpoint ckpt --domain demo --passes 0 &\n"
    "         shoal-serve --domain demo\n";

void flags_parse(int argc, char **argv, struct flags *flags)
{
    static const struct option options[] = {
        {"checkpoint", required_argument, NULL, 'c'},
        {"data", required_argument, NULL, 'd'},
        {"domain", required_argument, NULL, 'n'},
        {"workers", required_argument, NULL, 'w'},
        {"passes", required_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int option;

    *flags = (struct flags){.data = DEFAULT_DATA, .workers = 2, .passes = 1};
    while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
        switch (option) {
        case 'c':
            flags->checkpoint = argument_folder("--checkpoint", optarg);
            break;
        case 'd':
            flags->data = argument_folder("--data", optarg);
            break;
        case 'n':
            flags->domain = optarg;
            break;
        case 'w':
            flags->workers = argument_number("--workers", optarg, 1, MAX_WORKERS);
            break;
        case 'p':
            flags->passes = argument_number("--passes", optarg, 0, UINT64_MAX);
            break;
        case 'h':
            fputs(help, stdout);
            exit(0);
        default:
            errx(2, "--help lists the options");
        }
    }
    if (optind < argc)
        errx(2, "unexpected argument '%s'; --help lists the options", argv[optind]);
    if (!flags->checkpoint && !(flags->domain && flags->passes))
        errx(2, "give --checkpoint to serve, or --domain and at least one pass to be a client");
}
