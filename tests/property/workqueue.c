/*
 * A work queue hands out what was given back, oldest first, and then new items as far as the window
 * and the limit on leases allow. A restore goes back to what was unacknowledged at the save, and
 * voids every lease, also those that travel with messages.
 */
#include <string.h>

#include "tests/property/property.h"

#define MOST_ITEMS 60
#define MOST_EPOCHS 4
#define MOST_POSITIONS ((size_t)MOST_ITEMS * MOST_EPOCHS)
#define POST_DEPTH 4

enum standing {
    FRESH,
    RETURNED,
    HELD,
    POSTED,
    DONE,
};

struct progress {
    enum standing standings[MOST_POSITIONS];
    uint64_t attempts[MOST_POSITIONS];
};

static struct {
    shoal_domain *domain;
    shoal_workqueue_options options;
    shoal_workqueue *queue;
    shoal_rendezvous *post;
    size_t total;
    struct progress now, saved;
    bool has_saved;
    shoal_lease leases[MOST_POSITIONS]; /* the latest of each position */
    struct fifo posted;
} model;

/* The first position whose standing is from `low` to `high`, or the total. */
static size_t first_in(enum standing low, enum standing high)
{
    size_t place = 0;

    while (place < model.total &&
           (model.now.standings[place] < low || model.now.standings[place] > high))
        place++;
    return place;
}

static size_t count_in(enum standing low, enum standing high)
{
    size_t count = 0;

    for (size_t place = 0; place < model.total; place++)
        count += model.now.standings[place] >= low && model.now.standings[place] <= high;
    return count;
}

static int predict_take(size_t *place)
{
    if ((*place = first_in(RETURNED, RETURNED)) < model.total)
        return SHOAL_OK;
    if ((*place = first_in(FRESH, FRESH)) < model.total) {
        bool blocked =
            count_in(RETURNED, POSTED) == model.options.max_leases ||
            (model.options.window && *place >= first_in(FRESH, POSTED) + model.options.window);

        return blocked ? SHOAL_EMPTY : SHOAL_OK;
    }
    if (!count_in(HELD, POSTED))
        return SHOAL_END;
    return count_in(HELD, HELD) || model.options.never_wait_for_end ? SHOAL_DRAINED : SHOAL_EMPTY;
}

static void accept_lease(const shoal_lease *lease, size_t place)
{
    const shoal_workqueue_options *options = &model.options;
    uint64_t epoch = place / options->count, position = place % options->count;

    assert_int_equal(lease->epoch, epoch);
    assert_int_equal(lease->position, position);
    assert_int_equal(lease->item,
                     options->shuffle
                         ? shoal_workqueue_shuffle(options->seed, epoch, options->count, position)
                         : position);
    if (model.now.attempts[place])
        assert_int_equal(lease->attempt, model.now.attempts[place]);
    model.now.attempts[place] = lease->attempt;
    model.now.standings[place] = HELD;
    model.leases[place] = *lease;
}

static void take(void)
{
    shoal_lease lease;
    size_t place;
    int status = predict_take(&place);

    assert_status(shoal_workqueue_take(model.queue, 0, &lease), status);
    if (status)
        return;
    /* Attempts are not saved, so what a restore gives back may start from any count. */
    if (model.now.attempts[place] || model.now.standings[place] == FRESH)
        model.now.attempts[place]++;
    accept_lease(&lease, place);
}

static int post(const shoal_lease *lease)
{
    shoal_message message = {.lease = *lease, .has_lease = true};

    return shoal_rendezvous_send(model.post, "k", 1, &message, 0);
}

/* Acknowledges, releases or sends the position's latest lease, which may well be stale. */
static void use_lease(size_t place)
{
    const shoal_lease *lease = &model.leases[place];
    int status = model.now.standings[place] == HELD ? SHOAL_OK : SHOAL_ERR_STALE;
    enum standing next = one_in(2) ? DONE : one_in(2) ? RETURNED : POSTED;

    if (!lease->attempt || (next == POSTED && model.posted.length == POST_DEPTH))
        return;
    if (next == DONE)
        assert_status(shoal_workqueue_ack(model.queue, lease), status);
    else if (next == RETURNED)
        assert_status(shoal_workqueue_release(model.queue, lease), status);
    else
        assert_status(post(lease), status);
    if (status)
        return;
    model.now.standings[place] = next;
    if (next == POSTED)
        fifo_push(&model.posted, place);
}

static void receive(void)
{
    shoal_message message;

    assert_status(shoal_rendezvous_recv(model.post, "k", 1, 0, &message),
                  model.posted.length ? SHOAL_OK : SHOAL_EMPTY);
    if (!model.posted.length)
        return;
    assert_true(message.has_lease);
    accept_lease(&message.lease, fifo_pop(&model.posted));
}

static void save(void)
{
    assert_ok(shoal_checkpoint_save(model.domain, sandbox_path("saves"), 1, NULL, NULL));
    model.has_saved = true;
    model.saved = (struct progress){0};
    for (size_t place = 0; place < model.total; place++) {
        enum standing standing = model.now.standings[place];

        model.saved.standings[place] = standing == HELD || standing == POSTED ? RETURNED : standing;
    }
}

static void restore(void)
{
    bool from_nothing = one_in(3);

    if (from_nothing) {
        shoal_workqueue_close(model.queue);
        assert_ok(shoal_domain_delete(model.domain, "work"));
    }
    assert_ok(shoal_checkpoint_restore(model.domain, sandbox_path("saves"), 1,
                                       SHOAL_OPTIONS(restore, .roll_back = true), NULL));
    if (from_nothing) {
        assert_ok(shoal_workqueue_open(model.domain, "work", &model.options, &model.queue));
        memset(model.leases, 0, sizeof(model.leases));
    }
    model.now = model.saved;
    model.posted.length = 0;
    receive();
}

static void compare_description(void)
{
    shoal_workqueue_info info = {.size = sizeof(info)};

    assert_ok(shoal_workqueue_describe(model.queue, &info));
    assert_int_equal(info.waiting, count_in(FRESH, RETURNED));
    assert_int_equal(info.leased, count_in(HELD, POSTED));
    assert_int_equal(info.acknowledged, count_in(DONE, DONE));
}

static size_t draw_place(void)
{
    size_t place = draw(model.total);

    if (one_in(4) || !count_in(HELD, HELD))
        return place;
    while (model.now.standings[place] != HELD)
        place = (place + 1) % model.total;
    return place;
}

static void begin(shoal_domain *domain)
{
    shoal_workqueue_options *options = &model.options;

    memset(&model, 0, sizeof(model));
    model.domain = domain;
    options->size = sizeof(*options);
    options->count = draw_size(MOST_ITEMS);
    options->num_epochs = 1 + draw(MOST_EPOCHS);
    options->seed = draw(UINT64_MAX);
    options->shuffle = one_in(2);
    options->never_wait_for_end = one_in(4);
    options->window = one_in(2) ? (uint32_t)draw_size(20) : 0;
    options->max_leases = (uint32_t)draw_size(30);
    model.total = options->count * options->num_epochs;
    assert_ok(shoal_workqueue_open(domain, "work", options, &model.queue));
    assert_ok(shoal_rendezvous_open(domain, "post", SHOAL_OPTIONS(rendezvous, .depth = POST_DEPTH),
                                    &model.post));
}

static void run_to_the_end(shoal_domain *domain, int saves, int restores)
{
    begin(domain);
    while (count_in(FRESH, POSTED) || !one_in(8)) {
        if (saves && one_in(2 * model.total)) {
            saves--;
            save();
        } else if (restores && model.has_saved && one_in(model.total + 8)) {
            restores--;
            restore();
        } else if (one_in(8)) {
            receive();
        } else if (one_in(2)) {
            take();
        } else {
            use_lease(draw_place());
        }
        compare_description();
    }
    take();
    shoal_workqueue_close(model.queue);
    shoal_rendezvous_close(model.post);
    assert_ok(shoal_domain_delete(domain, "work"));
    assert_ok(shoal_domain_delete(domain, "post"));
}

static void plain_run(shoal_domain *domain)
{
    run_to_the_end(domain, 0, 0);
}

static void run_with_checkpoints(shoal_domain *domain)
{
    run_to_the_end(domain, 2, 5);
    assert_ok(shoal_save_trim(domain));
}

static void each_epoch_is_a_permutation(shoal_domain *domain)
{
    uint64_t count = draw_size(5000), seed = draw(UINT64_MAX), epoch = draw(1000);
    bool seen[5000] = {0};

    (void)domain;
    for (uint64_t position = 0; position < count; position++) {
        uint64_t item = shoal_workqueue_shuffle(seed, epoch, count, position);

        assert_that(item < count && !seen[item]);
        seen[item] = true;
    }
}

static void leases_match_the_model(void **state)
{
    for_each_seed(*state, 500, plain_run);
}

static void restores_match_the_model(void **state)
{
    for_each_seed(*state, 60, run_with_checkpoints);
}

static void shuffles_are_permutations(void **state)
{
    for_each_seed(*state, 200, each_epoch_is_a_permutation);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        property_test(leases_match_the_model),
        property_test(restores_match_the_model),
        property_test(shuffles_are_permutations),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
