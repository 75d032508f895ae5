#include <err.h>
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#include "word2vec.h"

#define DEFAULT_TEXT "/usr/share/dictd/gcide.dict.dz"
#define DEFAULT_NEAR "king,horse,red,iron,seven,river"

static const char usage[] =
    "usage: shoal-word2vec [FLAGS] [TEXT]\n"
    "\n"
    "Learns word vectors from a file of UTF-8 text, which may be gzipped. The default is\n"
    "" DEFAULT_TEXT ", from Debian's dict-gcide.\n"
    "\n"
    "  --output FILE      write the vectors in the word2vec text format\n"
    "  --near WORDS       print the neighbours of these (" DEFAULT_NEAR ")\n"
    "  --workers N        processes; one that is killed is replaced (one for each core)\n"
    "  --epochs N         passes over the text (3)\n"
    "  --dim N            floats in a vector (64)\n"
    "  --window N         the furthest that a context word can be (5)\n"
    "  --negatives N      random words to tell each real one from (5)\n"
    "  --min-count N      uses before a word gets a vector (5)\n"
    "  --seed N           (1)\n"
    "  --checkpoint DIR   resume from there, and save there: now and then, on SIGTERM, at the end\n"
    "  --save-seconds N   between saves (5)\n"
    "  --help, --version\n"
    "\n"
    "example: shoal-word2vec --output vectors.txt --near cat,dog corpus.txt\n";

void flags_parse(int argc, char **argv, struct flags *flags)
{
    const struct {
        const char *flag;
        uint64_t *value, low, high;
    } numbers[] = {
        {"--workers", &flags->workers, 1, MAX_WORKERS},
        {"--epochs", &flags->epochs, 1, 100000},
        {"--dim", &flags->dim, 1, SHOAL_MAX_ROW},
        {"--window", &flags->window, 1, 100},
        {"--negatives", &flags->negatives, 1, MAX_NEGATIVES},
        {"--min-count", &flags->min_count, 1, UINT32_MAX},
        {"--seed", &flags->seed, 0, UINT64_MAX},
        {"--save-seconds", &flags->save_seconds, 1, 1000000},
    };
    enum {
        NUMBERS = sizeof(numbers) / sizeof(*numbers)
    };
    struct option options[NUMBERS + 6] = {
        [NUMBERS] = {"output", required_argument, NULL, 'o'},
        {"near", required_argument, NULL, 'n'},
        {"checkpoint", required_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
    };
    size_t cores = 1;

    shoal_numa_cpus(-1, 0, NULL, &cores);
    *flags = (struct flags){.text = DEFAULT_TEXT,
                            .near = DEFAULT_NEAR,
                            .workers = cores < MAX_WORKERS ? cores : MAX_WORKERS,
                            .epochs = 3,
                            .dim = 64,
                            .window = 5,
                            .negatives = 5,
                            .min_count = 5,
                            .seed = 1,
                            .save_seconds = 5};
    for (int i = 0; i < NUMBERS; i++)
        options[i] = (struct option){numbers[i].flag + 2, required_argument, NULL, i};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option < NUMBERS) {
            *numbers[option].value = argument_number(numbers[option].flag, optarg,
                                                     numbers[option].low, numbers[option].high);
        } else if (option == 'o') {
            flags->output = optarg;
        } else if (option == 'n') {
            flags->near = optarg;
        } else if (option == 'c') {
            flags->checkpoint = argument_folder("--checkpoint", optarg);
        } else if (option == 'h' || option == 'v') {
            exit((option == 'h' ? fputs(usage, stdout)
                                : printf("shoal-word2vec %s\n", shoal_version())) < 0);
        } else {
            errx(2, "try --help");
        }
    }
    if (optind + 1 < argc)
        errx(2, "give one file of text, not '%s' too", argv[optind + 1]);
    if (optind < argc)
        flags->text = argv[optind];
}
