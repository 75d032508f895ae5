#include "flags.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_EPOCHS 1000000

static const char help[] =
    "usage: shoal-train [OPTIONS]\n"
    "\n"
    "Trains a perceptron with loader and trainer processes that share memory through Shoal.\n"
    "Kill any of them: the result depends only on the data, --seed, --trainers and --epochs.\n"
    "\n"
    "  --trainers N      processes that compute gradients, 1 to 64 (default 2)\n" JOB_HELP "\n"
    "Under `shoal run -n N`, each rank runs one trainer and --loaders loaders.\n"
    "\n"
    "example: shoal-train --trainers 2 --epochs 20 --checkpoint ckpt\n";

static double seconds(const char *what, const char *text)
{
    char *end;
    double value = strtod(text, &end);

    if (*end || !(value > 0))
        errx(2, "%s must be a number of seconds above 0, not '%s'", what, text);
    return value;
}

static void read_launch(struct flags *flags)
{
    const char *domain = getenv("SHOAL_DOMAIN"), *rank = getenv("RANK");
    const char *world_size = getenv("WORLD_SIZE");
    unsigned ranks;

    if (!domain || !rank || !world_size)
        return;
    ranks = argument_number("WORLD_SIZE", world_size, 1, MAX_WORKERS);
    if (flags->trainers && flags->trainers != ranks)
        errx(2, "--trainers is %u, but each of the launcher's %u ranks is a trainer",
             flags->trainers, ranks);
    flags->launch = domain;
    flags->trainers = ranks;
    flags->rank = argument_number("RANK", rank, 0, ranks - 1);
}

int flags_next(int argc, char **argv, const struct option *options, struct flags *flags)
{
    for (;;) {
        int option = getopt_long(argc, argv, "h", options, NULL);

        switch (option) {
        case 'd':
            flags->data = argument_folder("--data", optarg);
            break;
        case 'c':
            flags->checkpoint = argument_folder("--checkpoint", optarg);
            break;
        case 'l':
            flags->loaders = argument_number("--loaders", optarg, 1, MAX_WORKERS);
            break;
        case 'e':
            flags->epochs = argument_number("--epochs", optarg, 1, MAX_EPOCHS);
            break;
        case 's':
            flags->seed = argument_number("--seed", optarg, 0, UINT64_MAX);
            break;
        case 'S':
            flags->save_every = seconds("--save-every", optarg);
            break;
        case '?':
            errx(2, "--help lists the options");
        case -1:
            if (optind < argc)
                errx(2, "unexpected argument '%s'; --help lists the options", argv[optind]);
            if (flags->save_every > 0 && !flags->checkpoint)
                errx(2, "--save-every needs --checkpoint");
            return 0;
        default:
            return option;
        }
    }
}

void flags_parse(int argc, char **argv, struct flags *flags)
{
    static const struct option options[] = {
        {"trainers", required_argument, NULL, 't'}, JOB_OPTIONS, {0}};
    int option;

    *flags = (struct flags){JOB_DEFAULTS, .trainers_name = "trainers"};
    while ((option = flags_next(argc, argv, options, flags))) {
        if (option == 'h') {
            fputs(help, stdout);
            exit(0);
        }
        flags->trainers = argument_number("--trainers", optarg, 1, MAX_WORKERS);
    }
    read_launch(flags);
    if (!flags->trainers)
        flags->trainers = 2;
}
