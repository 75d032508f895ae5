#include "ipc/step/gate.h"

_Thread_local struct gate_thread gate_thread;

static gate_helper *help;

void gate_set_helper(gate_helper *helper)
{
    help = helper;
}

uint32_t gate_draw_lane(void)
{
    static _Atomic uint32_t drawn;

    return gate_thread.lane = atomic_fetch_add(&drawn, 1) % LANES + 1;
}

/* A helper is counted in a lane, so if the holder dies, the next cut waits for it to finish. */
bool gate_help(shoal_domain *domain)
{
    struct gate_pass pass;
    bool helped;

    if (!(atomic_load(&board_of(domain)->gate) & GATE_HELP))
        return false;
    helped = gate_step_in(domain, &pass) & GATE_HELP && help(domain);
    gate_leave(&pass);
    return helped;
}

int gate_wait(struct waiter *waiter, uint64_t gate)
{
    if (waiter->timeout && gate_help(waiter->domain))
        return 0;
    return board_wait(waiter, &board_of(waiter->domain)->changed, owner_of(gate),
                      "a save or a restore");
}

/* A thread that has a pass already goes on, because the cut is waiting for it. */
static bool must_wait(const struct object *object, const struct gate_pass *pass, uint64_t gate)
{
    if (gate & GATE_CLOSED)
        return pass->outer != pass->board;
    return gate_fences(pass->board, gate, object->id.index);
}

int gate_enter_slowly(const struct object *object, struct gate_pass *pass)
{
    struct board *board = pass->board;
    struct waiter waiter = board_waiter(object->domain, atomic_load(&board->patience));
    uint64_t gate = atomic_load(&board->gate);
    int rc;

    while (must_wait(object, pass, gate)) {
        gate_leave(pass);
        for (; must_wait(object, pass, gate); gate = atomic_load(&board->gate))
            if ((rc = gate_wait(&waiter, gate)))
                return rc;
        gate = gate_step_in(object->domain, pass);
    }
    if ((gate & (GATE_BROKEN | GATE_CLOSED)) != GATE_BROKEN)
        return 0;
    gate_leave(pass);
    return board_refuse_broken(object->domain);
}
