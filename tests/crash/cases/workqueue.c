/* Leases: every item is acknowledged exactly once, whoever dies with it, and wherever it travels.
 */
#include "tests/crash/props.h"

#define COUNT 6
#define EPOCHS 2
#define TOTAL (COUNT * EPOCHS)
#define SEED 5
#define MAX_LEASES 4
#define MEANWHILE 6 /* items that the survivor does, enough to reuse every cell */
#define KEY "batch"

struct notes {
    uint8_t acknowledged[TOTAL];
    bool acknowledging[TOTAL]; /* in a call that has not been heard of since */
    int redeliveries;
    int messages;
};

enum sign {
    SIGN_NONE,
    SIGN_REDELIVERY,
    SIGN_ACKNOWLEDGEMENT,
    SIGN_MESSAGE,
};

struct move {
    crash_hook *prepare;
    crash_hook *operate;
    enum sign sign; /* by which the survivor can tell that it happened */
};

struct scene {
    const char *name;
    const struct move *victim;
    int done; /* items acknowledged before */
    uint32_t window;
    enum crash_company company;
    const struct move *companion;
};

static const struct scene *scene;
static struct notes *notes;
static shoal_workqueue *queue;
static shoal_rendezvous *rendezvous;
static struct party {
    shoal_message message; /* with the lease that it has, if any */
    int status;
} parties[CRASH_ROLES];

static void open_both(struct trial *trial)
{
    assert_ok(shoal_workqueue_open(trial->domain, "work",
                                   SHOAL_OPTIONS(workqueue, .count = COUNT, .num_epochs = EPOCHS,
                                                 .shuffle = true, .seed = SEED,
                                                 .window = scene->window, .max_leases = MAX_LEASES),
                                   &queue));
    assert_ok(shoal_rendezvous_open(trial->domain, "batches",
                                    SHOAL_OPTIONS(rendezvous, .channels = 2, .depth = 2),
                                    &rendezvous));
}

static uint64_t place_of(const shoal_lease *lease)
{
    assert_that(lease->epoch < EPOCHS && lease->position < COUNT);
    assert_that(lease->item == shoal_workqueue_shuffle(SEED, lease->epoch, COUNT, lease->position));
    return lease->epoch * COUNT + lease->position;
}

static void acknowledge(struct party *party)
{
    shoal_message *message = &party->message;

    if (message->tensor.opaque[0])
        release_stamped(message->tensor, place_of(&message->lease));
    if (message->has_lease) {
        assert_ok(shoal_workqueue_ack(queue, &message->lease));
        notes->acknowledged[place_of(&message->lease)]++;
    }
    *message = (shoal_message){0};
}

static void take(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_workqueue_take(queue, 0, &party->message.lease);
    party->message.has_lease = !party->status;
}

static void ack(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_workqueue_ack(queue, &party->message.lease);
    party->message.has_lease = false;
}

static void release(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_workqueue_release(queue, &party->message.lease);
    party->message.has_lease = false;
}

static void release_by_domain(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_lease_release(trial->domain, &party->message.lease);
    party->message.has_lease = false;
}

static void send(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_rendezvous_send(rendezvous, KEY, sizeof(KEY), &party->message, 0);
    if (!party->status)
        party->message = (shoal_message){0};
}

static void receive(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_rendezvous_recv(rendezvous, KEY, sizeof(KEY), 0, &party->message);
}

static void must(crash_hook *call, struct trial *trial)
{
    call(trial);
    assert_ok(parties[trial->role].status);
}

static void hold_lease(struct trial *trial)
{
    must(take, trial);
}

static void mean_to_ack(struct trial *trial)
{
    hold_lease(trial);
    notes->acknowledging[place_of(&parties[trial->role].message.lease)] = true;
}

static void give_one_back(struct trial *trial)
{
    hold_lease(trial);
    must(release, trial);
}

static void load_batch(struct trial *trial)
{
    shoal_message *message = &parties[trial->role].message;

    hold_lease(trial);
    message->tensor = stamped_tensor(trial->domain, SMALL, place_of(&message->lease));
}

static void queue_batch(struct trial *trial)
{
    load_batch(trial);
    must(send, trial);
}

/* So that the send under test finds no room, and the lease has to turn back. */
static void load_batch_too_many(struct trial *trial)
{
    queue_batch(trial);
    queue_batch(trial);
    load_batch(trial);
}

static void check_window(uint64_t place)
{
    for (uint64_t older = 0; scene->window && older + scene->window <= place; older++)
        assert_that(notes->acknowledged[older] || notes->acknowledging[older]);
}

/* Gets the survivor its next lease, from a message or from the queue. */
static int next_lease(struct trial *trial)
{
    struct party *survivor = &parties[SURVIVOR];

    acknowledge(survivor);
    receive(trial);
    notes->messages += !survivor->status;
    if (survivor->status) {
        assert_status(survivor->status, SHOAL_EMPTY);
        take(trial);
    }
    if (!survivor->status) {
        assert_that(survivor->message.has_lease);
        check_window(place_of(&survivor->message.lease));
        notes->redeliveries += (int)survivor->message.lease.attempt - 1;
    }
    return survivor->status;
}

static void set_up(struct trial *trial)
{
    scene = trial->variant;
    notes = trial->notes;
    squatters_warm(trial);
    open_both(trial);
    for (int i = 0; i < scene->done; i++)
        assert_ok(next_lease(trial));
    acknowledge(&parties[SURVIVOR]);
}

static const struct move *move_of(const struct trial *trial)
{
    return trial->role == VICTIM ? scene->victim : scene->companion;
}

static void prepare(struct trial *trial)
{
    if (trial->role == VICTIM || scene->company != COMPANY_THREAD)
        open_both(trial);
    if (move_of(trial)->prepare)
        move_of(trial)->prepare(trial);
}

/* Only a window, or the end of the work, can keep a taker from its next item. */
static void expect_item(int status)
{
    if (status && (scene->window || scene->done + MEANWHILE + 2 > TOTAL))
        assert_that(status == SHOAL_EMPTY || status == SHOAL_DRAINED || status == SHOAL_END);
    else
        assert_ok(status);
}

static void finish(struct trial *trial)
{
    struct party *party = &parties[trial->role];
    crash_hook *call = move_of(trial)->operate;

    if (call == take)
        expect_item(party->status);
    else if (party->status != (call == send ? SHOAL_FULL : call == receive ? SHOAL_EMPTY : 0))
        assert_ok(party->status);
    if (call == ack) {
        notes->acknowledged[place_of(&party->message.lease)]++;
        notes->acknowledging[place_of(&party->message.lease)] = false;
    }
    acknowledge(party);
}

/* It keeps its last lease, in a cell that the victim may have had its eye on. */
static void meanwhile(struct trial *trial)
{
    for (int i = 0; i < MEANWHILE; i++)
        expect_item(next_lease(trial));
    squatters_move_in(trial);
}

static int verdict(struct trial *trial)
{
    shoal_workqueue_info info = {.size = sizeof(info)};
    int status, unreported = 0;

    for (int i = 0; !(status = next_lease(trial)); i++)
        assert_that(i < TOTAL);
    assert_status(status, SHOAL_END);
    for (int place = 0; place < TOTAL; place++) {
        if (notes->acknowledged[place] != 1 &&
            (notes->acknowledged[place] || !notes->acknowledging[place]))
            fail_msg("item %d was acknowledged %d times\n", place, notes->acknowledged[place]);
        unreported += !notes->acknowledged[place];
    }
    assert_ok(shoal_workqueue_describe(queue, &info));
    assert_that(info.acknowledged == TOTAL && !info.leased && !info.waiting);
    squatters_move_out(trial);
    if (scene->victim->sign == SIGN_ACKNOWLEDGEMENT)
        return unreported;
    return scene->victim->sign == SIGN_MESSAGE ? notes->messages : notes->redeliveries;
}

static void clean_up(struct trial *trial)
{
    shoal_workqueue_close(queue);
    shoal_rendezvous_close(rendezvous);
    assert_ok(shoal_domain_delete(trial->domain, "work"));
    assert_ok(shoal_domain_delete(trial->domain, "batches"));
}

static const struct move taking = {NULL, take, SIGN_REDELIVERY};
static const struct move retaking = {give_one_back, take, SIGN_REDELIVERY};
static const struct move acking = {mean_to_ack, ack, SIGN_ACKNOWLEDGEMENT};
static const struct move releasing = {hold_lease, release, SIGN_NONE};
static const struct move releasing_by_domain = {hold_lease, release_by_domain, SIGN_NONE};
static const struct move sending = {load_batch, send, SIGN_MESSAGE};
static const struct move turning_back = {load_batch_too_many, send, SIGN_NONE};
static const struct move receiving = {queue_batch, receive, SIGN_REDELIVERY};

static const struct scene scenes[] = {
    {"take-first", &taking, .done = 0},
    {"take-across-epochs", &taking, .done = COUNT - 1},
    {"take-last", &taking, .done = TOTAL - 1},
    {"take-returned", &retaking, .done = 1},
    {"take-in-window", &taking, .done = 2, .window = 2},
    {"take-beside-paused-take", &taking, .company = COMPANY_PAUSED, .companion = &taking},
    {"take-beside-thread-releasing", &taking, .company = COMPANY_THREAD, .companion = &releasing},
    {"take-after-dead-take", &taking, .done = 1, .company = COMPANY_DEAD, .companion = &taking},
    {"ack", &acking, .done = 1},
    {"ack-last", &acking, .done = TOTAL - 1},
    {"ack-in-window", &acking, .done = 1, .window = 1},
    {"release", &releasing, .done = 1},
    {"release-by-domain", &releasing_by_domain, .done = 1},
    {"release-last", &releasing, .done = TOTAL - 1},
    {"release-beside-paused-take", &releasing, .company = COMPANY_PAUSED, .companion = &taking},
    {"send-lease", &sending, .done = 1},
    {"send-lease-without-room", &turning_back, .done = 1},
    {"recv-lease", &receiving, .done = 1},
};

CRASH_CASES
{
    for (const struct scene *each = scenes; each < scenes + ARRAY_SIZE(scenes); each++)
        crash_add(
            &(struct crash_case){
                .set_up = set_up,
                .victim = {prepare, each->victim->operate, finish},
                .meanwhile = meanwhile,
                .verdict = verdict,
                .clean_up = clean_up,
                .no_outcome = !each->victim->sign,
                .variant = each,
                .company = each->company,
                .companion = {prepare, each->company ? each->companion->operate : NULL, finish}},
            "workqueue/%s", each->name);
}
