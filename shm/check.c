#include "shm/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/clock.h"
#include "shm/names.h"

#define PASSES 4
#define PAUSE (5 * MILLISECOND)
#define MAX_VIOLATIONS 4096
#define TEXT_SIZE 512

struct violation {
    uint64_t key;
    int passes; /* in a row, from the first, that have noted it */
    char text[TEXT_SIZE];
};

struct checker {
    struct violation *violations;
    size_t count;
    size_t standing; /* noted in this pass too */
    int pass;
    int status;
};

static void add(struct checker *checker, uint64_t key, const char *text)
{
    struct violation *violation;

    if (!checker->violations)
        checker->violations = malloc(MAX_VIOLATIONS * sizeof(*violation));
    if (!checker->violations) {
        check_give_up(checker, fail_no_heap());
        return;
    }
    if (checker->count == MAX_VIOLATIONS)
        return;
    violation = &checker->violations[checker->count++];
    violation->key = key;
    violation->passes = 1;
    text_escape(text, sizeof(violation->text), violation->text);
    checker->standing++;
}

static void confirm(struct checker *checker, uint64_t key)
{
    for (size_t i = 0; i < checker->count; i++) {
        struct violation *violation = &checker->violations[i];

        if (violation->key == key && violation->passes == checker->pass) {
            violation->passes++;
            checker->standing++;
            return;
        }
    }
}

void check_fail(struct checker *checker, uint64_t witness, const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list arguments;
    uint64_t key;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    key = hash_bytes(text, strlen(text), witness);
    if (checker->pass)
        confirm(checker, key);
    else
        add(checker, key, text);
}

void check_give_up(struct checker *checker, int status)
{
    checker->status = status;
}

static void run_passes(shoal_domain *domain, struct checker *checker)
{
    struct timespec pause = clock_timespec(PAUSE);

    for (;;) {
        checker->standing = 0;
        names_check(domain, checker);
        domain->services->check(domain, checker);
        if (checker->status || !checker->standing || ++checker->pass == PASSES)
            return;
        nanosleep(&pause, NULL);
    }
}

int shoal_domain_check(shoal_domain *domain, void (*report)(const char *violation, void *context),
                       void *context)
{
    struct checker checker = {0};
    const char *first = NULL;
    int rc = domain_enter_to_read(domain);

    if (rc)
        return rc;
    run_passes(domain, &checker);
    for (size_t i = 0; i < checker.count; i++) {
        if (checker.violations[i].passes < PASSES)
            continue;
        if (report)
            report(checker.violations[i].text, context);
        first = first ? first : checker.violations[i].text;
    }
    rc = checker.status;
    if (first)
        rc = fail(SHOAL_ERR_CORRUPT, "domain '%s' breaks %zu of its invariants; the first: %s",
                  domain->name, checker.standing, first);
    free(checker.violations);
    return rc;
}
