/* Which pools a worker serves. It looks again whenever the roster's number has risen. */
#include <stdlib.h>
#include <string.h>

#include "ipc/executor/roster.h"
#include "ipc/executor/worker.h"
#include "shm/numa.h"

const struct function *worker_function(const shoal_worker *worker, const char *name, uint64_t hash)
{
    for (uint32_t i = 0; i < worker->function_count; i++)
        if (worker->functions[i].hash == hash && !strcmp(worker->functions[i].name, name))
            return &worker->functions[i];
    return NULL;
}

static void post_close(struct post *post)
{
    object_close(&post->object);
    free(post->duties);
    free(post->can_run);
    free(post);
}

static int post_open(shoal_worker *worker, const struct pinned_pool *pinned)
{
    size_t trades = pinned->pool.plan.count.trades;
    struct post *post = calloc(1, sizeof(*post));
    int rc;

    if (!post)
        return fail_no_heap();
    post->duties = calloc(trades + 1, sizeof(*post->duties));
    post->can_run = calloc(trades + 1, sizeof(*post->can_run));
    if ((rc = post->duties && post->can_run ? object_duplicate(&pinned->object, &post->object)
                                            : fail_no_heap())) {
        post_close(post);
        return rc;
    }
    pool_view(&post->object, &worker->executor.view, &post->pool);
    post->next = worker->posts;
    worker->posts = post;
    return 0;
}

static bool has_post(const shoal_worker *worker, uint64_t key)
{
    for (const struct post *post = worker->posts; post; post = post->next)
        if (object_key(&post->object) == key)
            return true;
    return false;
}

static int find_pools(shoal_worker *worker)
{
    struct pinned_pool pinned;
    uint32_t index = 0;
    int rc;

    for (struct post **link = &worker->posts, *post; (post = *link);) {
        if (object_is_deleted(&post->object)) {
            *link = post->next;
            post_close(post);
        } else {
            link = &post->next;
        }
    }
    while (!(rc = pool_pin_next(&worker->executor.view, &index, &pinned))) {
        rc = has_post(worker, object_key(&pinned.object)) ? 0 : post_open(worker, &pinned);
        object_unpin(&pinned.object);
        if (rc)
            return rc;
    }
    return rc == SHOAL_ERR_NOT_FOUND ? 0 : rc;
}

/*
 * A new tensor goes where this worker is if it has the trade, as it will most likely run it itself.
 * A buffer stays wherever any that has the trade is, or writers on two nodes would move it to and
 * fro.
 */
static void place_inputs(const shoal_worker *worker, struct post *post, uint32_t trade)
{
    const struct member *first = numa_sole_node < 0 ? roster_find(&post->pool, trade, NULL) : NULL;
    int place = load_relaxed(&(first && !post->can_run[trade] ? first : worker->member)->place);
    struct duty *duty = &post->duties[trade];

    duty->placement = place == PLACE_INTERLEAVED
                          ? (shoal_placement){.policy = SHOAL_PLACE_INTERLEAVED}
                          : (shoal_placement){SHOAL_PLACE_NODE, place};
    for (place = 0; place < PLACE_COUNT; place++)
        duty->suits[place] = !first;
    for (const struct member *member = first; member;
         member = roster_find(&post->pool, trade, member))
        duty->suits[load_relaxed(&member->place)] = true;
    /* This process may be barred from that node, and then uses the nearest. */
    if ((place = numa_resolve(duty->placement)) >= 0)
        duty->suits[place] = true;
}

static void assign_duties(shoal_worker *worker, struct post *post)
{
    const struct plan *plan = &post->pool.plan;

    for (uint32_t number = 0; number < plan->count.trades; number++) {
        const struct trade *trade = &plan->trades[number];
        struct duty *duty = &post->duties[number];

        if (trade_allows(plan, trade, load_relaxed(&worker->member->id)))
            duty->function = worker_function(worker, plan->text + trade->name, trade->hash);
        post->can_run[number] = duty->function;
        place_inputs(worker, post, number);
        if (duty->function)
            worker->lanes[worker->lane_count++] = (struct lane){post, number};
    }
}

static uint64_t topic_of(const shoal_worker *worker)
{
    uint64_t topic = hash_combine(0, object_key(&worker->executor.object));

    for (const struct lane *lane = worker->lanes; lane < worker->lanes + worker->lane_count; lane++)
        topic += hash_mix(hash_combine(object_key(&lane->post->object), lane->trade));
    return topic;
}

static bool resize(void *array, size_t count, size_t size)
{
    void *items;

    memcpy(&items, array, sizeof(items));
    free(items);
    items = calloc(count, size);
    memcpy(array, &items, sizeof(items));
    return items;
}

int posts_refresh(shoal_worker *worker)
{
    uint64_t roster = atomic_load(&worker->executor.view.header->roster);
    size_t trades = 1, ports = 1;
    int rc;

    worker->lane_count = worker->next_lane = 0;
    if ((rc = find_pools(worker)))
        return rc;
    for (const struct post *post = worker->posts; post; post = post->next) {
        trades += post->pool.plan.count.trades;
        ports = max_u64(ports, post->pool.plan.count.most_ports);
    }
    if (!resize(&worker->lanes, trades, sizeof(*worker->lanes)) ||
        !resize(&worker->views, ports, sizeof(*worker->views)) ||
        !resize(&worker->holds, ports, sizeof(*worker->holds)))
        return fail_no_heap();
    for (struct post *post = worker->posts; post; post = post->next)
        assign_duties(worker, post);
    atomic_store(&worker->topic, topic_of(worker));
    worker->roster = roster;
    return 0;
}

void posts_close(shoal_worker *worker)
{
    for (struct post *post; (post = worker->posts);) {
        worker->posts = post->next;
        post_close(post);
    }
    free(worker->lanes);
    free(worker->views);
    free(worker->holds);
}
