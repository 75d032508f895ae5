#include "flags.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "program.h"

#define MAX_EPOCHS 1000000

static const char help[] =
    "usage: shoal-train [OPTIONS]\n"
    "\n"
    "Trains a perceptron with loader and trainer processes that share memory through Shoal.\n"
    "Kill any of them: the result depends only on the data, --seed, --trainers and --epochs.\n"
    "\n"
    "  --data DIR        a folder of IDX files, gzipped or not; DIR/PREFIX picks one of several\n"
    "                    sets (default " DEFAULT_DATA ")\n"
    "  --loaders N       processes that build batches, 1 to 64 (default 2)\n"
    "  --trainers N      processes that compute gradients, 1 to 64 (default 2)\n"
    "  --epochs N        passes over the training set (default 10)\n"
    "  --seed N          decides the first weights and the order of samples (default 1)\n"
    "  --checkpoint DIR  save there after each epoch and on SIGTERM, and resume from there\n"
    "  --save-every S    also save every S seconds, such as 30 or 0.5\n"
    "  -h, --help        print this\n"
    "\n"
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

void flags_parse(int argc, char **argv, struct flags *flags)
{
    static const struct option options[] = {
        {"data", required_argument, NULL, 'd'},
        {"loaders", required_argument, NULL, 'l'},
        {"trainers", required_argument, NULL, 't'},
        {"epochs", required_argument, NULL, 'e'},
        {"seed", required_argument, NULL, 's'},
        {"checkpoint", required_argument, NULL, 'c'},
        {"save-every", required_argument, NULL, 'S'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int option;

    *flags = (struct flags){.data = DEFAULT_DATA, .loaders = 2, .epochs = 10, .seed = 1};
    while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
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
        case 't':
            flags->trainers = argument_number("--trainers", optarg, 1, MAX_WORKERS);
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
        case 'h':
            fputs(help, stdout);
            exit(0);
        default:
            errx(2, "--help lists the options");
        }
    }
    if (optind < argc)
        errx(2, "unexpected argument '%s'; --help lists the options", argv[optind]);
    if (flags->save_every > 0 && !flags->checkpoint)
        errx(2, "--save-every needs --checkpoint");
    read_launch(flags);
    if (!flags->trainers)
        flags->trainers = 2;
}
