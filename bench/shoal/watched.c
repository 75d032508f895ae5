/* Shoal against itself: a job that is looked at as `shoal top` does, and the same unwatched. */
#include "bench/shoal/common.h"
#include "bench/shoal/scale.h"

#define TENSOR_BYTES 4096
#define CELLS 1024

static shoal_domain *domain;
static shoal_ring *outgoing, *incoming;

static void count_peer(const shoal_peer_info *peer, void *count)
{
    *(uint64_t *)count += peer->alive;
}

static void count_object(const shoal_object_info *object, void *count)
{
    *(uint64_t *)count += object->figures != NULL;
}

static void look(void)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};
    shoal_domain *observer;
    uint64_t peers = 0, objects = 0;

    check(shoal_domain_open(shoal_domain_name(domain), SHOAL_OPTIONS(domain, .observe = true),
                            &observer));
    check(shoal_domain_stat(observer, &stats));
    check(shoal_domain_list_peers(observer, count_peer, &peers));
    check(shoal_domain_list_objects(observer, count_object, &objects));
    shoal_domain_close(observer);
    expect(peers, stats.peers);
    expect(objects, stats.objects);
}

static void open_rings(struct worker *worker)
{
    const shoal_ring_options *options =
        SHOAL_OPTIONS(ring, .kind = SHOAL_RING_SPSC, .capacity = CELLS);
    int other = worker->match->variant == SPARE_CORE ? worker->rank : !worker->rank;

    domain = open_domain();
    check(shoal_ring_open(domain, name_from(worker->rank), options, &outgoing));
    check(shoal_ring_open(domain, name_from(other), options, &incoming));
}

static void send_tensor(uint64_t number)
{
    check(shoal_ring_send(outgoing, wrap_number(domain, TENSOR_BYTES, number), SHOAL_FOREVER));
}

static uint64_t receive_tensor(uint64_t expected)
{
    shoal_tensor tensor;

    (void)expected;
    check(shoal_ring_recv(incoming, SHOAL_FOREVER, &tensor));
    return unwrap_number(tensor);
}

/* Rank 0 is the whole job, and rank 1 looks again and again until the round ends. */
static void run_beside(struct worker *worker, uint64_t iterations, bool watching)
{
    _Atomic uint64_t *finished = worker->shared;

    if (worker->rank == 0) {
        for (uint64_t number = 0; number < iterations; number++) {
            send_tensor(number);
            expect(receive_tensor(number), number);
        }
        atomic_store(finished, worker->done + iterations);
        return;
    }
    while (atomic_load(finished) < worker->done + iterations)
        if (watching)
            look();
    worker->ended = worker->began;
}

/* The job has both cores, so it stands still for each look. */
static void run_instead(struct worker *worker, uint64_t iterations, bool watching)
{
    for (uint64_t i = 0; i < iterations; i++) {
        ping_pong(worker, (uint64_t)worker->match->items, send_tensor, receive_tensor);
        if (watching && worker->rank == 0)
            look();
    }
}

static void run_watched(struct worker *worker, uint64_t iterations)
{
    (worker->match->variant == SPARE_CORE ? run_beside : run_instead)(worker, iterations, true);
}

static void run_unwatched(struct worker *worker, uint64_t iterations)
{
    (worker->match->variant == SPARE_CORE ? run_beside : run_instead)(worker, iterations, false);
}

const struct contender watched = {.setup = open_rings, .run = run_watched};
const struct contender unwatched = {.setup = open_rings, .run = run_unwatched};
