/* Creating, joining, closing and deleting a named object: a ring, with tensors inside. */
#include "tests/crash/props.h"

#define NAME "box"
#define CONTENTS 2
#define OLD 0x100
#define NEW 0x200

static shoal_ring *ring, *successor;
static shoal_tensor parcel;
static int status;

static int open_box(struct trial *trial, shoal_open_mode mode, shoal_ring **opened)
{
    return shoal_ring_open(trial->domain, NAME, SHOAL_OPTIONS(ring, .mode = mode, .capacity = 4),
                           opened);
}

static void fill(struct trial *trial, shoal_ring *box, uint64_t first)
{
    for (uint64_t i = 0; i < CONTENTS; i++)
        assert_ok(shoal_ring_send(box, stamped_tensor(trial->domain, SMALL, first + i), 0));
}

static void empty(shoal_ring *box, uint64_t first)
{
    shoal_tensor tensor;

    for (uint64_t i = 0; i < CONTENTS; i++) {
        assert_ok(shoal_ring_recv(box, 0, &tensor));
        release_stamped(tensor, first + i);
    }
    assert_status(shoal_ring_recv(box, 0, &tensor), SHOAL_EMPTY);
}

static void close_box(struct trial *trial)
{
    (void)trial;
    shoal_ring_close(ring);
    ring = NULL;
}

static void delete_box(struct trial *trial)
{
    status = shoal_domain_delete(trial->domain, NAME);
}

static void create_or_join(struct trial *trial)
{
    status = open_box(trial, SHOAL_CREATE_OR_JOIN, &ring);
}

static void join(struct trial *trial)
{
    status = open_box(trial, SHOAL_JOIN, &ring);
}

static void must_join(struct trial *trial)
{
    assert_ok(open_box(trial, SHOAL_JOIN, &ring));
}

static void make_full_box(struct trial *trial)
{
    squatters_warm(trial);
    assert_ok(open_box(trial, SHOAL_CREATE, &ring));
    fill(trial, ring, OLD);
    close_box(trial);
}

/* So that the arena's start is not in the trace again, and the creator finds a used entry. */
static void rehearse(struct trial *trial)
{
    make_full_box(trial);
    assert_ok(shoal_domain_delete(trial->domain, NAME));
}

static void finish_creating(struct trial *trial)
{
    assert_ok(status);
    fill(trial, ring, OLD);
    close_box(trial);
}

static void try_creating(struct trial *trial)
{
    crash_got_lock(trial, open_box(trial, SHOAL_CREATE_OR_JOIN, &ring));
    squatters_move_in(trial);
}

/* Both have the same object, or the survivor has a sound one of its own. */
static int judge_creation(struct trial *trial)
{
    int found = ring ? 0 : open_box(trial, SHOAL_JOIN, &ring);

    if (found == SHOAL_ERR_NOT_FOUND && trial->mode != CRASH_STOP)
        assert_ok(open_box(trial, SHOAL_CREATE, &ring));
    else
        assert_ok(found);
    if (trial->mode != CRASH_STOP)
        fill(trial, ring, OLD);
    empty(ring, OLD);
    squatters_move_out(trial);
    return !found;
}

/* Deletes the box if it can, and puts another in its entry and its memory. */
static void replace_box(struct trial *trial)
{
    delete_box(trial);
    if ((status == SHOAL_ERR_NOT_FOUND || crash_got_lock(trial, status)) &&
        crash_got_lock(trial, open_box(trial, SHOAL_CREATE, &successor)))
        fill(trial, successor, NEW);
    squatters_move_in(trial);
}

static void finish_using(struct trial *trial)
{
    shoal_ring_info info = {.size = sizeof(info)};

    assert_ok(status);
    if (ring) {
        assert_ok(shoal_ring_describe(ring, &info));
        assert_that(info.capacity == 4 && !info.record_size);
    }
    close_box(trial);
}

/* Returns whether the first box is gone. */
static int judge_box(struct trial *trial)
{
    int found = open_box(trial, SHOAL_JOIN, &ring);

    if (found)
        assert_status(found, SHOAL_ERR_NOT_FOUND);
    else
        empty(ring, successor ? NEW : OLD);
    shoal_ring_close(successor);
    squatters_move_out(trial);
    return found || successor;
}

static void orphan_handle(struct trial *trial)
{
    must_join(trial);
    assert_ok(shoal_domain_delete(trial->domain, NAME));
    fill(trial, ring, OLD);
}

static void load_parcel(struct trial *trial)
{
    must_join(trial);
    parcel = stamped_tensor(trial->domain, SMALL, OLD + CONTENTS);
}

static void send_parcel(struct trial *trial)
{
    (void)trial;
    status = shoal_ring_send(ring, parcel, 0);
}

static void receive_parcel(struct trial *trial)
{
    (void)trial;
    status = shoal_ring_recv(ring, 0, &parcel);
}

static void finish_receiving(struct trial *trial)
{
    if (status != SHOAL_EMPTY && status != SHOAL_ERR_NOT_FOUND) {
        assert_ok(status);
        release_stamped(parcel, OLD);
    }
    close_box(trial);
}

static int judge_replaced(struct trial *trial)
{
    if (!successor)
        replace_box(trial);
    return judge_box(trial);
}

static void clean_up(struct trial *trial)
{
    if (ring)
        assert_ok(shoal_domain_delete(trial->domain, NAME));
    close_box(trial);
}

static const struct {
    const char *name;
    struct crash_case subject;
} cases[] = {
    {"create",
     {squatters_warm,
      {rehearse, create_or_join, finish_creating},
      .meanwhile = try_creating,
      .verdict = judge_creation}},
    {"join",
     {make_full_box,
      {NULL, join, finish_using},
      .meanwhile = replace_box,
      .verdict = judge_box,
      .no_outcome = true}},
    {"close",
     {make_full_box,
      {must_join, close_box, NULL},
      .meanwhile = replace_box,
      .verdict = judge_box,
      .no_outcome = true}},
    {"close-deleted",
     {make_full_box,
      {orphan_handle, close_box, NULL},
      .meanwhile = replace_box,
      .verdict = judge_box,
      .no_outcome = true}},
    {"delete",
     {make_full_box,
      {NULL, delete_box, finish_using},
      .meanwhile = replace_box,
      .verdict = judge_box}},
    {"send-while-deleted",
     {make_full_box,
      {load_parcel, send_parcel, finish_using},
      .meanwhile = replace_box,
      .verdict = judge_replaced,
      .no_outcome = true}},
    {"recv-while-deleted",
     {make_full_box,
      {must_join, receive_parcel, finish_receiving},
      .meanwhile = replace_box,
      .verdict = judge_replaced,
      .no_outcome = true}},
};

CRASH_CASES
{
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct crash_case subject = cases[i].subject;

        subject.clean_up = clean_up;
        crash_add(&subject, "object/%s", cases[i].name);
    }
}
