#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/soak/soak.h"

#define MOST_PRINTED 10

struct ledger *ledger;
struct self self;

void ledger_create(uint64_t seed, uint32_t workers, enum sabotage sabotage)
{
    ledger = shared_memory(sizeof(*ledger));
    ledger->seed = seed;
    ledger->workers = workers;
    ledger->sabotage = sabotage;
}

void ledger_sit(uint32_t index, uint64_t life)
{
    self = (struct self){
        .seat = &ledger->seats[index],
        .index = index,
        .random = hash_combine(hash_combine(ledger->seed, index), life),
    };
}

bool ledger_is_clean(void)
{
    for (int finding = 0; finding < FINDING_COUNT; finding++)
        if (ledger->findings[finding])
            return false;
    return true;
}

void found(enum finding finding, uint64_t amount, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    if (atomic_fetch_add(&ledger->findings[finding], amount) >= MOST_PRINTED)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "round %" PRIu64 ", seat %u: %s\n", load_relaxed(&ledger->round), self.index,
            text);
}

static bool is_worker(void)
{
    return self.index < ledger->workers;
}

uint64_t draw_timeout(void)
{
    return is_worker() && one_in(64) ? draw(200 * MICROSECOND) : 0;
}

bool sabotaged(enum sabotage how)
{
    return ledger->sabotage == how && is_worker() && one_in(16);
}

int call_end(int status, uint64_t allowed, const char *call)
{
    store_relaxed(&self.seat->in_call, false);
    if (status && (status > 0 || !(allowed & MAY(status))))
        found(ERRORS, 1, "%s gave '%s'; the last message was: %s", call, shoal_status_name(status),
              shoal_last_error());
    return status;
}

bool delete_object(const char *name)
{
    return !CALL(shoal_domain_delete(self.domain, name),
                 MAY(SHOAL_ERR_NOT_FOUND) | MAY(SHOAL_INTERRUPTED));
}

static void report_violation(const char *violation, void *context)
{
    (void)context;
    found(ERRORS, 1, "invariant: %s", violation);
}

static void judge_peer(const shoal_peer_info *peer, void *context)
{
    (void)context;
    for (const shoal_wait_info *wait = peer->waits; wait; wait = wait->next)
        if (!*wait->what)
            found(ERRORS, 1, "pid %d is said to wait for nothing", peer->pid);
}

static void judge_object(const shoal_object_info *object, void *context)
{
    (void)context;
    if (!object->figures && strcmp(object->kind, "snapshot"))
        found(ERRORS, 1, "%s '%s' has no figures", object->kind, object->name);
}

void check_invariants(void)
{
    CALL(shoal_domain_list_peers(self.domain, judge_peer, NULL), 0);
    CALL(shoal_domain_list_objects(self.domain, judge_object, NULL), 0);
    CALL(shoal_domain_check(self.domain, report_violation, NULL), 0);
}
