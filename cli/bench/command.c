#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/bench/bench.h"
#include "cli/common.h"

/* Finds out before the run, and creates nothing that an interrupted run would leave. */
static bool can_write(const char *path)
{
    struct stat status;

    if (stat(path, &status) == 0) {
        errno = EISDIR;
        return !S_ISDIR(status.st_mode) && access(path, W_OK) == 0;
    }
    return errno == ENOENT && *path && access(dirname(strdupa(path)), W_OK) == 0;
}

static bool write_report(const struct plan *plan, const struct results *results)
{
    FILE *out = fopen(plan->report, "we");
    bool failed;

    if (!out)
        return false;
    report_print(out, plan, results);
    failed = ferror(out);
    return fclose(out) == 0 && !failed;
}

int command_bench(int argc, char **argv)
{
    const struct results *results;
    struct plan plan;

    plan_parse(argc, argv, &plan);
    if (plan.report && !can_write(plan.report)) {
        complain("cannot write '%s': %s", plan.report, strerror(errno));
        return EXIT_USAGE;
    }
    results = measure(&plan, plan.json ? NULL : table_print_latest);
    if (plan.json)
        json_print(&plan, results);
    else
        table_print_end(&plan, results);
    if (plan.report && !write_report(&plan, results)) {
        complain("cannot write '%s': %s", plan.report, strerror(errno));
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
