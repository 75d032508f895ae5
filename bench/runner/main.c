#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/runner/gbench.h"
#include "bench/runner/report.h"
#include "bench/runner/team.h"
#include "bench/state.h"

#define EXIT_USAGE 2

static const char usage[] =
    "usage: shoal-bench [ID...] [--json FILE] [--quick]\n"
    "\n"
    "Measures Shoal against its rivals: the benchmarks named, or else all of them.\n"
    "A speedup above 1 means that Shoal is better. Use taskset to choose the two cores.\n"
    "\n"
    "  --json FILE   also write a list of {id, case, rival, unit, shoal, rival_value, speedup...}\n"
    "  --quick       run briefly and without the largest cases; the figures mean little\n"
    "  --state MIB   how much state the checkpoint benchmarks have (default " DEFAULT_STATE_MIB
    ")\n"
    "  --disk DIR    where they write it (default " DEFAULT_DISK ")\n"
    "  --list        list the ids with their cases and rivals\n"
    "  --help        show this\n";

struct settings {
    const char *json_path;
    bool quick, list;
};

static struct settings parse_flags(int argc, char **argv)
{
    static const struct option flags[] = {{"json", required_argument, NULL, 'j'},
                                          {"quick", no_argument, NULL, 'q'},
                                          {"state", required_argument, NULL, 's'},
                                          {"disk", required_argument, NULL, 'd'},
                                          {"list", no_argument, NULL, 'l'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct settings settings = {0};
    char *disk;
    int flag;

    while ((flag = getopt_long(argc, argv, "h", flags, NULL)) != -1) {
        switch (flag) {
        case 'j':
            settings.json_path = optarg;
            break;
        case 'q':
            settings.quick = true;
            break;
        case 's':
            if (optarg[strspn(optarg, "0123456789")] || !strtoull(optarg, NULL, 10))
                errx(EXIT_USAGE, "--state takes a number of MiB, not '%s'", optarg);
            setenv(STATE_VARIABLE, optarg, 1);
            break;
        case 'd':
            if (!(disk = realpath(optarg, NULL)))
                err(EXIT_USAGE, "--disk '%s'", optarg);
            setenv(DISK_VARIABLE, disk, 1);
            free(disk);
            break;
        case 'l':
            settings.list = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        default:
            errx(EXIT_USAGE, "--help lists the flags");
        }
    }
    setenv(STATE_VARIABLE, settings.quick ? QUICK_STATE_MIB : DEFAULT_STATE_MIB, 0);
    setenv(DISK_VARIABLE, DEFAULT_DISK, 0);
    if (settings.quick)
        setenv(QUICK_VARIABLE, "1", 1);
    else
        unsetenv(QUICK_VARIABLE);
    return settings;
}

static void check_id(const char *id)
{
    for (size_t i = 0; i < match_count; i++)
        if (strcmp(matches[i].id, id) == 0)
            return;
    errx(EXIT_USAGE, "no benchmark has the id '%s'; --list shows them", id);
}

/* A regular expression for the benchmarks with these ids, or for all if there is none. */
static char *filter_for(char **ids, int count)
{
    char *filter = NULL;
    size_t size;
    FILE *stream = open_memstream(&filter, &size);

    if (!stream)
        err(EXIT_FAILURE, "open_memstream");
    for (int i = 0; i < count; i++)
        fprintf(stream, "%s^%s/", i ? "|" : "", ids[i]);
    if (count == 0)
        fputs(".", stream);
    fclose(stream);
    return filter;
}

/* Finds out before the run, and leaves earlier results in place until there are new ones. */
static void check_writable(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0666);

    if (fd >= 0)
        unlink(path);
    else if ((fd = open(path, O_WRONLY | O_CREAT, 0666)) < 0)
        err(EXIT_USAGE, "cannot write '%s'", path);
    close(fd);
}

static void list_matches(void)
{
    for (const struct match *match = matches; match < matches + match_count; match++)
        printf("%-17s %-16s %s%s\n", match->id, match->label, match->rival_name,
               match->rival ? "" : " (not installed)");
}

int main(int argc, char **argv)
{
    int cpus[2];

    if (argc > 1 && strcmp(argv[1], WORKER_FLAG) == 0)
        worker_main(argv + 2);

    struct settings settings = parse_flags(argc, argv);
    for (int i = optind; i < argc; i++)
        check_id(argv[i]);
    if (settings.list) {
        list_matches();
        return EXIT_SUCCESS;
    }
    if (settings.json_path)
        check_writable(settings.json_path);
    if (!choose_cpus(cpus))
        errx(EXIT_FAILURE, "the benchmarks need two cores, and this process may use only one");

    char *filter = filter_for(argv + optind, argc - optind);
    for (size_t i = 0; i < match_count; i++)
        if (!settings.quick || !matches[i].large)
            pairing_register(&matches[i], settings.quick);
    team_stop_all_on_signals();
    report_begin(settings.quick);
    gbench_run(filter);
    free(filter);
    return report_end(settings.json_path) ? EXIT_SUCCESS : EXIT_FAILURE;
}
