/* A few names that everyone creates and deletes as any kind, with tensors left inside. */
#include "tests/soak/item.h"

#define MAY_OPEN \
    (MAY_ALLOCATE | MAY(SHOAL_ERR_KIND) | MAY(SHOAL_ERR_EXISTS) | MAY(SHOAL_ERR_NOT_FOUND))
#define MAY_USE (MAY(SHOAL_FULL) | MAY(SHOAL_EMPTY) | MAY_WAIT | MAY(SHOAL_ERR_NOT_FOUND))

static const char *const names[] = {"object-a", "object-b", "object-c"};

/* Kept open while others delete it. */
static shoal_ring *ring;

static shoal_open_mode draw_mode(void)
{
    return (shoal_open_mode)draw(3);
}

static void rest(void)
{
    CALL_VOID(shoal_ring_close(ring));
    ring = NULL;
}

static bool open_ring(const char *name)
{
    const shoal_ring_options *options = SHOAL_OPTIONS(ring, .mode = draw_mode(), .capacity = 4);

    rest();
    return !CALL(shoal_ring_open(self.domain, name, options, &ring), MAY_OPEN);
}

static void use_ring(void)
{
    shoal_tensor tensor;

    if (one_in(3)) {
        if (!CALL(shoal_ring_recv(ring, draw_timeout(), &tensor), MAY_USE))
            pocket_keep(tensor, item_from_tensor(tensor, "a passing ring"));
    } else if (!item_to_shared_tensor(item_mint(), &tensor) &&
               CALL(shoal_ring_send(ring, tensor, draw_timeout()), MAY_USE)) {
        CALL(shoal_tensor_release(tensor), 0);
    }
}

static bool use_rendezvous(const char *name)
{
    const shoal_rendezvous_options *options =
        SHOAL_OPTIONS(rendezvous, .mode = draw_mode(), .channels = 2, .depth = 2);
    shoal_rendezvous *rendezvous;
    shoal_message message = {0};

    if (CALL(shoal_rendezvous_open(self.domain, name, options, &rendezvous), MAY_OPEN))
        return false;
    if (!item_to_shared_tensor(item_mint(), &message.tensor) &&
        CALL(shoal_rendezvous_send(rendezvous, "k", 1, &message, 0), MAY_USE))
        CALL(shoal_tensor_release(message.tensor), 0);
    CALL_VOID(shoal_rendezvous_close(rendezvous));
    return true;
}

/* The lease is left to outlive the queue. */
static bool use_queue(const char *name)
{
    const shoal_workqueue_options *options =
        SHOAL_OPTIONS(workqueue, .mode = draw_mode(), .count = 1000, .max_leases = 4);
    shoal_workqueue *queue;
    shoal_lease lease;

    if (CALL(shoal_workqueue_open(self.domain, name, options, &queue), MAY_OPEN))
        return false;
    CALL(shoal_workqueue_take(queue, 0, &lease), MAY_USE);
    CALL_VOID(shoal_workqueue_close(queue));
    return true;
}

static bool step(void)
{
    const char *name = names[draw(ARRAY_SIZE(names))];

    if (sabotaged(SABOTAGE_LEAK_OBJECT))
        return use_queue("forgotten");
    switch (draw(ring ? 8 : 5)) {
    case 0:
    case 1:
        return delete_object(name);
    case 2:
        return open_ring(name);
    case 3:
        return use_rendezvous(name);
    case 4:
        return use_queue(name);
    default:
        use_ring();
        return false;
    }
}

static void audit(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        delete_object(names[i]);
}

const struct activity object_activity = {
    .name = "objects", .weight = 2, .step = step, .rest = rest, .audit = audit};
