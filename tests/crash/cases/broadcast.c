/*
 * Broadcast rings. Each item is stamped with its position, so any reader can tell a gap, a repeat,
 * a torn item or a wrong count of losses. The survivor has a reader of its own, the witness.
 */
#include "tests/crash/props.h"

#define NAME "steps"
#define CAPACITY 4
#define PASSED 6 /* items that go through before a scene */
#define WIDE 40
#define UNKNOWN UINT64_MAX

enum payload {
    RECORDS,
    TENSORS,
    SPILL_ODD, /* records of two lengths, by position */
    SPILL_EVEN,
};

struct scene {
    const char *name;
    crash_hook *victim;
    uint64_t queued;
    crash_hook *companion; /* a reader */
    enum crash_company company;
    bool cold;  /* the victim has yet to claim the writer's end */
    bool quiet; /* the survivor does nothing that would sweep for the others */
};

struct variant {
    const struct scene *scene;
    enum payload payload;
    bool lossy;
};

struct notes {
    uint64_t pushed; /* as far as the living know */
};

static const struct variant *variant;
static const struct scene *scene;
static struct notes *notes;

/* This process's handle, and the item that it has in hand. */
static shoal_ring *ring;
static uint64_t next, words[SMALL / 8], by_survivor;
static shoal_tensor tensor;
static size_t size;
static int status;

static size_t size_at(uint64_t position)
{
    if (variant->payload == TENSORS || variant->payload == SPILL_EVEN - position % 2)
        return SMALL;
    return WIDE;
}

static void load(const struct trial *trial, uint64_t position)
{
    size = size_at(position);
    if (variant->payload == TENSORS)
        tensor = stamped_tensor(trial->domain, size, position);
    else
        stamp(words, size, position);
}

static int push_within(uint64_t timeout)
{
    if (variant->payload == TENSORS)
        return shoal_ring_send(ring, tensor, timeout);
    if (variant->payload == RECORDS)
        return shoal_ring_push(ring, words, WIDE, timeout);
    return shoal_ring_push_bytes(ring, words, size, timeout);
}

static void push(struct trial *trial)
{
    (void)trial;
    status = push_within(0);
}

static void pop(struct trial *trial)
{
    (void)trial;
    size = WIDE;
    if (variant->payload == TENSORS)
        status = shoal_ring_recv(ring, 0, &tensor);
    else if (variant->payload == RECORDS)
        status = shoal_ring_pop(ring, WIDE, 0, words);
    else
        status = shoal_ring_pop_bytes(ring, sizeof(words), 0, words, &size);
}

static void subscribe(struct trial *trial)
{
    (void)trial;
    status = shoal_ring_subscribe(ring);
}

static void unsubscribe(struct trial *trial)
{
    (void)trial;
    status = shoal_ring_unsubscribe(ring);
}

static int push_next(const struct trial *trial, uint64_t timeout)
{
    int rc;

    load(trial, notes->pushed);
    if (!(rc = push_within(timeout)))
        notes->pushed++;
    else if (variant->payload == TENSORS)
        release_stamped(tensor, notes->pushed);
    return rc;
}

static void push_many(const struct trial *trial, uint64_t count)
{
    while (count--)
        assert_ok(push_next(trial, 0));
}

static void examine(void)
{
    uint64_t position = variant->payload == TENSORS ? read_tensor(tensor) : read_stamp(words, size);
    uint64_t lost;

    if (variant->payload == TENSORS)
        assert_ok(shoal_tensor_release(tensor));
    else
        assert_that(size == size_at(position));
    assert_ok(shoal_ring_lost(ring, &lost));
    assert_that(!lost || variant->lossy);
    assert_that(next == UNKNOWN || position == next + lost);
    next = position + 1;
}

/* With nobody running beside it, a reader loses only what does not fit. */
static void drain(struct trial *trial)
{
    uint64_t from = next, count = 0;

    for (pop(trial); !status; pop(trial), count++)
        examine();
    assert_status(status, SHOAL_EMPTY);
    assert_that(from == UNKNOWN || count == min_u64(next - from, CAPACITY));
}

static void open_ring(struct trial *trial)
{
    enum payload payload = variant->payload;

    assert_ok(shoal_ring_open(
        trial->domain, NAME,
        SHOAL_OPTIONS(ring, .kind = SHOAL_RING_BROADCAST, .capacity = CAPACITY, .readers = 3,
                      .lossy = variant->lossy, .record_size = payload == TENSORS ? 0 : WIDE,
                      .variable_length = payload >= SPILL_ODD),
        &ring));
    squatters_warm(trial);
}

static void start_reading(void)
{
    assert_ok(shoal_ring_subscribe(ring));
    next = notes->pushed;
}

static void set_up(struct trial *trial)
{
    variant = trial->variant;
    scene = variant->scene;
    notes = trial->notes;
    open_ring(trial);
    push_many(trial, PASSED);
    shoal_ring_close(ring); /* gives up the writer's end */
    open_ring(trial);
    start_reading();
}

static crash_hook *move_of(const struct trial *trial)
{
    return trial->role == VICTIM ? scene->victim : scene->companion;
}

static void prepare(struct trial *trial)
{
    open_ring(trial);
    if (move_of(trial) == push) {
        push_many(trial, scene->queued);
        if (scene->cold) {
            shoal_ring_close(ring);
            open_ring(trial);
        }
        load(trial, notes->pushed);
    } else if (move_of(trial) == subscribe) {
        next = UNKNOWN;
    } else {
        start_reading();
    }
}

/* The witness goes first, so that the others are the last in the way, except of a lossy writer. */
static void stage(struct trial *trial)
{
    if (scene->victim != push)
        push_many(trial, scene->queued);
    if (scene->victim != push || !variant->lossy)
        drain(trial);
}

/* Readers keep their seats, since leaving would sweep and so hide a sweep that was missed. */
static void finish(struct trial *trial)
{
    assert_ok(status);
    if (move_of(trial) == push) {
        notes->pushed++;
        return;
    }
    if (move_of(trial) == pop)
        examine();
    if (move_of(trial) == unsubscribe)
        return;
    drain(trial);
    assert_that(next == UNKNOWN || next >= notes->pushed);
}

static uint32_t living_readers(const struct trial *trial)
{
    return (trial->mode == CRASH_STOP && scene->victim != push) +
           (scene->company == COMPANY_PAUSED);
}

/* Only a living reader may hold the writer back, and not before the ring is full. */
static void go_round_twice(struct trial *trial)
{
    bool may_fill = !variant->lossy && living_readers(trial);

    notes->pushed = next;
    for (int i = 0; i < 2 * CAPACITY + 1; i++, by_survivor++) {
        int rc = push_next(trial, may_fill ? 0 : PATIENCE);

        if (rc == SHOAL_FULL && may_fill && notes->pushed >= PASSED + CAPACITY)
            return;
        assert_ok(rc);
        drain(trial);
        assert_that(next == notes->pushed);
    }
}

static void meanwhile(struct trial *trial)
{
    drain(trial);
    if (scene->victim != push || trial->mode != CRASH_STOP) {
        if (!scene->quiet)
            go_round_twice(trial);
    } else if (!scene->cold) {
        assert_status(push_next(trial, 0), SHOAL_ERR_BUSY);
    }
    squatters_move_in(trial);
}

static int verdict(struct trial *trial)
{
    uint32_t others = living_readers(trial);
    shoal_ring_info info = {0};

    squatters_move_in(trial);
    drain(trial);
    squatters_move_out(trial);
    assert_that(stats_of(trial->domain).tensors == 0);
    if (trial->mode == CRASH_STOP && scene->victim == unsubscribe)
        others--;
    assert_ok(shoal_ring_describe(ring, &info));
    assert_that(info.subscribers == 1 + others && info.length == 0);
    if (trial->mode != CRASH_STOP && !others)
        go_round_twice(trial);
    return (int)(next - by_survivor - PASSED - scene->queued);
}

static void clean_up(struct trial *trial)
{
    shoal_ring_close(ring);
    assert_ok(shoal_domain_delete(trial->domain, NAME));
}

static const struct scene any_payload[] = {
    {"push", push, .queued = CAPACITY},
    {"pop", pop, .queued = 2},
};

static const struct scene for_tensors[] = {
    {"claim-and-push", push, .queued = 1, .cold = true},
    {"pop-last", pop, .queued = 1, .quiet = true},
    {"pop-beside-paused-pop", pop, .queued = 1, pop, COMPANY_PAUSED, .quiet = true},
    {"subscribe", subscribe, .queued = 1},
    {"unsubscribe", unsubscribe, .queued = 2},
    {"unsubscribe-beside-paused-pop", unsubscribe, .queued = 1, pop, COMPANY_PAUSED, .quiet = true},
};

static const struct scene eviction = {"evict-and-push", push,         CAPACITY,
                                      unsubscribe,      COMPANY_DEAD, .cold = false};

static void add(const struct scene *subject, enum payload payload, bool lossy)
{
    static const char *const payloads[] = {"records", "tensors", "odd", "even"};
    static struct variant variants[64];
    static size_t used;

    assert_that(used < ARRAY_SIZE(variants));
    variants[used] = (struct variant){subject, payload, lossy};
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {prepare, subject->victim, finish},
                                   .stage = stage,
                                   .meanwhile = meanwhile,
                                   .verdict = verdict,
                                   .clean_up = clean_up,
                                   .no_outcome = subject->victim != push,
                                   .variant = &variants[used++],
                                   .company = subject->company,
                                   .companion = {prepare, subject->companion, finish}},
              "broadcast/%s%s/%s", lossy ? "lossy-" : "", payloads[payload], subject->name);
}

CRASH_CASES
{
    for (int lossy = 0; lossy < 2; lossy++) {
        for (enum payload payload = RECORDS; payload <= SPILL_EVEN; payload++)
            for (size_t i = 0; i < ARRAY_SIZE(any_payload); i++)
                add(&any_payload[i], payload, lossy);
        for (size_t i = 0; i < ARRAY_SIZE(for_tensors); i++)
            add(&for_tensors[i], TENSORS, lossy);
    }
    add(&eviction, TENSORS, false);
}
