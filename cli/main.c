/* The shoal command: finds the subcommand and runs it. */
#include <locale.h>
#include <shoal/core.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"run", command_run, "start the ranks of a job in one domain, and restart those that die"},
    {"ls", command_ls, "list the live domains"},
    {"stat", command_stat, "show whom a job waits for, who holds its memory, and how it gets on"},
    {"top", command_top, "the same, live"},
    {"check", command_check, "check the invariants of a live domain"},
    {"checkpoint", command_checkpoint, "list, show or verify the checkpoints in a directory"},
    {"doctor", command_doctor, "check this host, and say what to do about each finding"},
    {"gc", command_gc, "remove what killed jobs left"},
    {"bench", command_bench, "measure latency and throughput on this host"},
    {0},
};

static void print_help(FILE *stream)
{
    fputs("usage: shoal COMMAND [ARGS]\n"
          "       shoal --version\n\n",
          stream);
    for (const struct command *command = commands; command->name; command++)
        fprintf(stream, "  %-12s%s\n", command->name, command->summary);
    fputs("\n'shoal COMMAND --help' describes a command.\n\n"
          "example: shoal run -n 4 --max-restarts 3 -- python train.py\n",
          stream);
}

static int print_version(void)
{
    printf("shoal %s\n", shoal_version());
    return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv)
{
    static char full_name[32];

    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[0], "--version") == 0)
        return print_version();
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(argv[0], command->name) == 0) {
            if (argc > 1 && strcmp(argv[1], "--version") == 0)
                return print_version();
            /* getopt starts its messages with argv[0]. */
            snprintf(full_name, sizeof(full_name), "shoal %s", command->name);
            argv[0] = full_name;
            return command->run(argc, argv);
        }
    }
    complain("unknown command '%s'", argv[0]);
    usage_error("shoal");
}

int main(int argc, char **argv)
{
    int status;

    setlocale(LC_CTYPE, "");
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) || ferror(stdout)) {
        complain("cannot write to standard output");
        return EXIT_FAILURE;
    }
    return status;
}
