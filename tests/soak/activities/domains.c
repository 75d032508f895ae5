/* Leaving and joining, recovery and the checker, and domains that nobody keeps alive. */
#include "tests/soak/soak.h"

static void visit(const char *name)
{
    shoal_domain *domain;

    if (CALL(shoal_domain_open(name, SHOAL_OPTIONS(domain, .capacity = 8 * MiB), &domain),
             MAY(SHOAL_INTERRUPTED)))
        return;
    if (!shoal_domain_peer_alive(domain, shoal_domain_self(domain)))
        found(ERRORS, 1, "a peer that has just joined '%s' is dead", name);
    CALL(shoal_domain_check(domain, NULL, NULL), 0);
    CALL_VOID(shoal_domain_close(domain));
}

static void observe(void)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};
    shoal_domain *observer;

    if (CALL(shoal_domain_open(DOMAIN_NAME, SHOAL_OPTIONS(domain, .observe = true), &observer),
             MAY(SHOAL_INTERRUPTED)))
        return;
    if (!CALL(shoal_domain_stat(observer, &stats), 0) &&
        (stats.peers < 2 || stats.used_bytes > stats.capacity))
        found(ERRORS, 1, "an observer saw impossible statistics");
    CALL_VOID(shoal_domain_close(observer));
}

static bool step(void)
{
    switch (draw(128)) {
    case 0:
    case 1:
        worker_rejoin();
        return true;
    case 2:
        visit("passing");
        return true;
    case 3:
        visit(sandbox_path("passing-file"));
        return true;
    case 4:
        observe();
        return true;
    case 5:
        check_invariants();
        return true;
    default:
        return one_in(8) && !CALL(shoal_domain_recover(self.domain), MAY(SHOAL_INTERRUPTED));
    }
}

const struct activity domain_activity = {.name = "domains", .weight = 2, .step = step};
