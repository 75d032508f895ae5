#include "tests/crash/queue.h"

#include "tests/crash/ledger.h"

#define MAX_VARIANTS 512

struct variant {
    const struct queue_kind *kind;
    const struct queue_scene *scene;
};

struct notes {
    struct ledger ledger;
    bool refused[2]; /* by way: the survivor has found it full, or empty */
};

static const struct queue_kind *kind;
static const struct queue_scene *scene;
static struct notes *notes;

static struct party {
    void *handle;
    queue_call *call;
    struct cargo cargo;
    int status;
} parties[CRASH_ROLES];

/* The survivor sends on what it has received, so that one tensor passes through many cells. */
static shoal_tensor spares[4 * QUEUE_CAPACITY];
static size_t spare_count;

const struct queue_kind *queue_kind_of(const struct trial *trial)
{
    return ((const struct variant *)trial->variant)->kind;
}

static const struct queue_move *move_of(const struct trial *trial)
{
    return trial->role == VICTIM ? &scene->victim : &scene->companion;
}

static void *record_at(struct cargo *cargo, size_t i)
{
    return (uint8_t *)cargo->records + i * cargo->record_size;
}

static void put_away(const struct trial *trial, shoal_tensor tensor)
{
    if (trial->role == SURVIVOR && spare_count < ARRAY_SIZE(spares))
        spares[spare_count++] = tensor;
    else
        assert_ok(shoal_tensor_release(tensor));
}

static void release_spares(void)
{
    while (spare_count)
        assert_ok(shoal_tensor_release(spares[--spare_count]));
}

static void load(const struct trial *trial, struct cargo *cargo)
{
    for (size_t i = 0; i < cargo->count; i++) {
        uint64_t item = ledger_next(&notes->ledger, trial->role, i);

        if (kind->record_size) {
            stamp(record_at(cargo, i), kind->record_size, item);
        } else if (trial->role == SURVIVOR && spare_count) {
            cargo->tensors[i] = spares[--spare_count];
            stamp_tensor(cargo->tensors[i], item);
        } else {
            cargo->tensors[i] = stamped_tensor(trial->domain, SMALL, item);
        }
    }
}

static void begin_move(const struct trial *trial, const struct queue_move *move)
{
    struct party *party = &parties[trial->role];

    party->cargo = (struct cargo){move->count ? move->count : 1, kind->record_size, {0}, {{{0}}}};
    if (move->way == QUEUE_PUSH) {
        party->call = move->call ? move->call : kind->push;
        load(trial, &party->cargo);
        ledger_will_send(&notes->ledger, trial->role, party->cargo.count);
    } else {
        party->call = move->call ? move->call : kind->pop;
        ledger_will_take(&notes->ledger, trial->role, party->cargo.count);
    }
}

static void operate(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = party->call(party->handle, &party->cargo);
}

static void end_push(const struct trial *trial, const struct cargo *cargo)
{
    ledger_sent(&notes->ledger, trial->role, cargo->count);
    for (size_t i = cargo->count; i < QUEUE_BURST && cargo->tensors[i].opaque[0]; i++) {
        assert_that(read_tensor(cargo->tensors[i]) ==
                    ledger_next(&notes->ledger, trial->role, i - cargo->count));
        put_away(trial, cargo->tensors[i]);
    }
}

static void end_pop(const struct trial *trial, struct cargo *cargo)
{
    uint64_t items[QUEUE_BURST];

    for (size_t i = 0; i < cargo->count; i++) {
        if (kind->record_size) {
            items[i] = read_stamp(record_at(cargo, i), kind->record_size);
        } else {
            items[i] = read_tensor(cargo->tensors[i]);
            put_away(trial, cargo->tensors[i]);
        }
    }
    ledger_took(&notes->ledger, trial->role, items, cargo->count);
}

static int end_move(const struct trial *trial, const struct queue_move *move)
{
    struct party *party = &parties[trial->role];

    if (party->status)
        party->cargo.count = 0;
    if (party->status && (party->status != SHOAL_ERR_BUSY || !kind->one_at_each_end))
        assert_status(party->status, move->way == QUEUE_PUSH ? SHOAL_FULL : SHOAL_EMPTY);
    if (move->way == QUEUE_PUSH)
        end_push(trial, &party->cargo);
    else
        end_pop(trial, &party->cargo);
    return party->status;
}

static int move_one(struct trial *trial, int way)
{
    const struct queue_move move = {.way = way};
    int status;

    begin_move(trial, &move);
    operate(trial);
    status = end_move(trial, &move);
    if (status && trial->role == SURVIVOR)
        notes->refused[way] = true;
    return status;
}

static void move_many(struct trial *trial, int way, uint32_t count)
{
    while (count--)
        assert_ok(move_one(trial, way));
}

/* A handle that has been used may own an end, so the survivor takes a new one for each job. */
static void reopen(struct trial *trial)
{
    void *used = parties[SURVIVOR].handle;

    parties[SURVIVOR].handle = kind->open(trial);
    if (used)
        kind->close(used);
}

static void set_up(struct trial *trial)
{
    kind = queue_kind_of(trial);
    scene = ((const struct variant *)trial->variant)->scene;
    notes = trial->notes;
    squatters_warm(trial);
    reopen(trial);
    for (uint32_t i = 0; i < scene->passed; i++) {
        move_many(trial, QUEUE_PUSH, 1);
        move_many(trial, QUEUE_POP, 1);
    }
    reopen(trial);
}

/* A producer that owns its end must do the filling itself. */
static bool victim_fills(void)
{
    return scene->victim.way == QUEUE_PUSH && !scene->cold;
}

static void prepare(struct trial *trial)
{
    parties[trial->role].handle = kind->open(trial);
    if (trial->role == VICTIM && victim_fills())
        move_many(trial, QUEUE_PUSH, scene->queued + 1);
    else if (trial->role == VICTIM && !scene->cold)
        assert_status(move_one(trial, QUEUE_POP), SHOAL_EMPTY);
    begin_move(trial, move_of(trial));
}

static void stage(struct trial *trial)
{
    if (victim_fills())
        move_many(trial, QUEUE_POP, 1);
    else
        move_many(trial, QUEUE_PUSH, scene->queued);
    reopen(trial);
}

static void finish(struct trial *trial)
{
    const struct queue_move *move = move_of(trial);
    int status = end_move(trial, move);

    /* Alone, it may be refused only if the survivor has been too, or has taken its end. */
    if (!scene->company && !notes->refused[move->way] && status != SHOAL_ERR_BUSY &&
        scene->work != NUDGE)
        assert_ok(status);
    if (!scene->company && !scene->cold && scene->work == NUDGE)
        assert_ok(status);
    kind->close(parties[trial->role].handle);
}

/* Returns how many it moved, or -1 if another party has that end. */
static int move_all(struct trial *trial, int way)
{
    int count = 0, status;

    while (!(status = move_one(trial, way)))
        assert_that(++count <= QUEUE_CAPACITY);
    return status == SHOAL_ERR_BUSY ? -1 : count;
}

static bool end_may_be_taken(const struct trial *trial, int way)
{
    bool companion_lives = scene->company == COMPANY_PAUSED ||
                           (scene->company == COMPANY_THREAD && trial->mode == CRASH_STOP);

    return (trial->mode == CRASH_STOP && (int)scene->victim.way == way) ||
           (companion_lives && (int)scene->companion.way == way);
}

/* However the others stand, the queue gives up all that it has, and then takes its full load. */
static void lap(struct trial *trial, bool alone)
{
    int popped = move_all(trial, QUEUE_POP), pushed;

    if (kind->sublet) {
        kind->evict(parties[SURVIVOR].handle);
        kind->sublet(trial, parties[SURVIVOR].handle, alone);
        kind->evict(parties[SURVIVOR].handle);
    }
    pushed = move_all(trial, QUEUE_PUSH);
    assert_that(popped >= 0 || (!alone && end_may_be_taken(trial, QUEUE_POP)));
    assert_that(pushed >= 0 || (!alone && end_may_be_taken(trial, QUEUE_PUSH)));
    if (popped >= 0 && pushed >= 0 && pushed != QUEUE_CAPACITY)
        fail_msg("the drained queue took %d items, not %d\n", pushed, QUEUE_CAPACITY);
}

static void meanwhile(struct trial *trial)
{
    if (scene->work == NUDGE) {
        move_one(trial, QUEUE_PUSH);
        move_one(trial, QUEUE_POP);
    } else {
        lap(trial, false);
        lap(trial, false);
    }
    if (scene->work == LAP_AND_DRAIN)
        move_all(trial, QUEUE_POP);
    release_spares();
    if (scene->work == LAP_AND_DRAIN && kind->sublet)
        kind->sublet(trial, parties[SURVIVOR].handle, false);
    squatters_move_in(trial);
}

static int verdict(struct trial *trial)
{
    squatters_warm(trial);
    lap(trial, true);
    assert_that(move_all(trial, QUEUE_POP) == QUEUE_CAPACITY);
    release_spares();
    squatters_move_out(trial);
    return ledger_close(&notes->ledger);
}

static void clean_up(struct trial *trial)
{
    kind->close(parties[SURVIVOR].handle);
    assert_ok(shoal_domain_delete(trial->domain, QUEUE_NAME));
}

void queue_add_cases(const char *prefix, const struct queue_kind *of_kind,
                     const struct queue_scene *scenes, size_t count)
{
    static struct variant variants[MAX_VARIANTS];
    static size_t used;
    const struct crash_script script = {prepare, operate, finish};

    assert_that(used + count <= MAX_VARIANTS);
    for (size_t i = 0; i < count; i++) {
        variants[used] = (struct variant){of_kind, &scenes[i]};
        crash_add(&(struct crash_case){.set_up = set_up,
                                       .victim = script,
                                       .stage = stage,
                                       .meanwhile = meanwhile,
                                       .verdict = verdict,
                                       .clean_up = clean_up,
                                       .variant = &variants[used++],
                                       .company = scenes[i].company,
                                       .companion = script},
                  "%s/%s", prefix, scenes[i].name);
    }
}
