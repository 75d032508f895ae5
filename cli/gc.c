/* shoal gc: removes the files that killed jobs left. */
#include <dirent.h>
#include <errno.h>
#include <getopt.h>
#include <shoal/domain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/common.h"

static const char help[] =
    "usage: shoal gc [--dry-run] [NAME | FILE | DIR/]...\n"
    "\n"
    "Removes what killed jobs left, and never a live domain or a file that is not Shoal's.\n"
    "With no operand it clears the name directory, whose files are small. A domain that is backed\n"
    "by a file keeps its memory in that file: give its path or its directory's, with a '/'.\n"
    "\n"
    "  -n, --dry-run  only say what would be removed\n"
    "\n"
    "example: shoal gc /dev/shm\n";

struct sweep {
    bool dry_run;
    int found;
    int status;
};

/* A name that was only come upon need not be a domain. It is looked at before it is locked. */
static void remove_one(struct sweep *sweep, const char *name, bool asked_for)
{
    uint64_t bytes;
    char *shown;
    int rc = shoal_domain_remove(name, true, &bytes);

    if (!rc && !sweep->dry_run)
        rc = shoal_domain_remove(name, false, &bytes);
    else if (rc && !asked_for)
        return;
    if (rc && (asked_for || (rc != SHOAL_ERR_BUSY && rc != SHOAL_ERR_NOT_FOUND))) {
        complain("%s", shoal_last_error());
        sweep->status = EXIT_FAILURE;
    }
    if (rc)
        return;
    shown = printable(name);
    printf("%s %s (%s)\n", sweep->dry_run ? "would remove" : "removed", shown,
           bytes_text(bytes).text);
    free(shown);
    sweep->found++;
}

static void remove_listed(const char *name, void *sweep)
{
    remove_one(sweep, name, false);
}

static void sweep_folder(struct sweep *sweep, const char *folder)
{
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    DIR *stream = opendir(folder);

    if (!stream) {
        complain("cannot read %s: %s", folder, strerror(errno));
        sweep->status = EXIT_FAILURE;
        return;
    }
    for (struct dirent *entry; (entry = readdir(stream));) {
        struct stat status;
        char *path;

        allocated(asprintf(&path, "%s%s%s", folder, slash, entry->d_name) < 0 ? NULL : path);
        if (!lstat(path, &status) && S_ISREG(status.st_mode))
            remove_one(sweep, path, false);
        free(path);
    }
    closedir(stream);
}

int command_gc(int argc, char **argv)
{
    static const struct option options[] = {
        {"dry-run", no_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct sweep sweep = {.status = EXIT_SUCCESS};

    for (int option; (option = getopt_long(argc, argv, "nh", options, NULL)) != -1;) {
        if (option == 'h')
            show_help(help);
        if (option == '?')
            usage_error(argv[0]);
        sweep.dry_run = true;
    }
    if (optind == argc && shoal_domain_list(remove_listed, &sweep)) {
        complain("%s", shoal_last_error());
        return EXIT_FAILURE;
    }
    for (int i = optind; i < argc; i++) {
        struct stat status;

        if (strchr(argv[i], '/') && !stat(argv[i], &status) && S_ISDIR(status.st_mode))
            sweep_folder(&sweep, argv[i]);
        else
            remove_one(&sweep, argv[i], true);
    }
    if (!sweep.found && !sweep.status)
        puts("nothing to remove");
    return sweep.status;
}
