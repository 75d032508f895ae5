#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/soak/supervisor.h"

#define MOST_SECONDS (UINT64_C(1) << 32)

static const char usage[] =
    "usage: shoal-soak [SECONDS] [--kills N] [--seed N] [--workers N]\n"
    "\n"
    "Runs a random mix of every operation while killing and stopping its processes, and exits\n"
    "with 1 if anything is lost, duplicated, corrupted or leaked, or if progress stalls.\n"
    "\n"
    "  SECONDS           how long to run; 60, unless --kills is given\n"
    "  --kills N         end after this many kills\n"
    "  --seed N          decides each worker's choices, though not their timing; 1\n"
    "  --workers N       processes at a time, from 2 to 64; 8\n"
    "  --patience N      seconds without progress that count as a stall; 60\n"
    "  --sabotage HOW    have workers misbehave, to see it caught: lose-item, lose-work,\n"
    "                    repeat-item, repeat-work, corrupt, leak-tensor, leak-object, crash, "
    "hang\n";

static const char *const sabotage_names[SABOTAGE_COUNT] = {
    "none",    "lose-item",   "lose-work",   "repeat-item", "repeat-work",
    "corrupt", "leak-tensor", "leak-object", "crash",       "hang",
};

struct arguments {
    struct plan plan;
    uint64_t seed;
    uint32_t workers;
    enum sabotage sabotage;
};

static _Noreturn void refuse(const char *what, const char *text)
{
    fprintf(stderr, "shoal-soak: bad %s: '%s'\n\n%s", what, text, usage);
    exit(2);
}

static uint64_t parse_number(const char *what, const char *text, uint64_t least, uint64_t most)
{
    char *end;
    uint64_t number;

    errno = 0;
    number = strtoull(text, &end, 10);
    if (errno || *text < '0' || *text > '9' || *end || number < least || number > most)
        refuse(what, text);
    return number;
}

static enum sabotage parse_sabotage(const char *text)
{
    for (int how = 0; how < SABOTAGE_COUNT; how++)
        if (!strcmp(text, sabotage_names[how]))
            return (enum sabotage)how;
    refuse("sabotage", text);
}

static struct arguments parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"kills", required_argument, NULL, 'k'},
        {"seed", required_argument, NULL, 's'},
        {"workers", required_argument, NULL, 'w'},
        {"patience", required_argument, NULL, 'p'},
        {"sabotage", required_argument, NULL, 'x'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct arguments arguments = {
        .plan = {.duration = 60 * SECOND, .kills = UINT64_MAX, .patience = 60 * SECOND},
        .seed = 1,
        .workers = 8,
    };

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'k':
            arguments.plan.kills = parse_number("number of kills", optarg, 1, UINT64_MAX);
            arguments.plan.duration = SHOAL_FOREVER;
            break;
        case 's':
            arguments.seed = parse_number("seed", optarg, 0, UINT64_MAX);
            break;
        case 'w':
            arguments.workers = (uint32_t)parse_number("number of workers", optarg, 2, MAX_WORKERS);
            break;
        case 'p':
            arguments.plan.patience = parse_number("patience", optarg, 1, 86400) * SECOND;
            break;
        case 'x':
            arguments.sabotage = parse_sabotage(optarg);
            break;
        default:
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? 0 : 2);
        }
    }
    if (optind < argc)
        arguments.plan.duration =
            parse_number("number of seconds", argv[optind], 1, MOST_SECONDS) * SECOND;
    if (optind + 1 < argc)
        refuse("argument", argv[optind + 1]);
    return arguments;
}

static void print_totals(const struct totals *totals, uint64_t elapsed)
{
    static const char *const names[FINDING_COUNT] = {
        "lost", "duplicated", "corrupted", "leaked_bytes", "errors", "stalls",
    };

    printf("%-12s %10s %14s\n", "activity", "kills", "achieved");
    for (size_t i = 0; i < activity_count; i++)
        printf("%-12s %10" PRIu64 " %14" PRIu64 "\n", activities[i]->name,
               totals->activities[i].kills, totals->activities[i].progress);
    printf("\n%.1f s, seed %" PRIu64 ", %u workers, %" PRIu64 " rounds, %" PRIu64 " stops\n",
           (double)elapsed / SECOND, ledger->seed, ledger->workers, load_relaxed(&ledger->round),
           totals->stops);
    printf("%" PRIu64 " kills fell inside a call to Shoal\n", totals->kills_in_calls);
    printf("%" PRIu64 " items were delivered, and %" PRIu64
           " died with a process that was sending or receiving them\n",
           totals->flows.delivered, totals->flows.excused);
    printf("kills=%" PRIu64, totals->kills);
    for (int finding = 0; finding < FINDING_COUNT; finding++)
        printf(" %s=%" PRIu64, names[finding], load_relaxed(&ledger->findings[finding]));
    printf("\n");
}

int main(int argc, char **argv)
{
    struct arguments arguments = parse(argc, argv);
    uint64_t began = clock_now();
    struct totals totals = {0};
    bool clean;

    if (sandbox_setup(NULL)) {
        perror("shoal-soak: cannot make a temporary folder");
        return 1;
    }
    ledger_create(arguments.seed, arguments.workers, arguments.sabotage);
    supervise(&arguments.plan, &totals);
    print_totals(&totals, clock_now() - began);
    clean = ledger_is_clean();
    return sandbox_teardown(NULL) || !clean;
}
