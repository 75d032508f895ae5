#include "ipc/checkpoint/describe.h"

#include "ipc/checkpoint/journal.h"
#include "shm/base/clock.h"

void steps_describe(const shoal_domain *domain, struct description *out)
{
    struct board *board = board_of(domain);
    uint64_t gate = atomic_load(&board->gate), last = atomic_load(&board->last_step);
    uint64_t participants = 0, lowest = UINT64_MAX, highest = 0;

    for_each_seat(board, seat) {
        if (!atomic_load(&seat->word))
            continue;
        participants++;
        lowest = min_u64(lowest, atomic_load(&seat->step));
        highest = max_u64(highest, atomic_load(&seat->step));
    }
    if (!participants && !gate && !last && !board_is_torn(board))
        return;
    figure_total(out, "step", participants ? lowest : last);
    figure_level(out, "participants", participants);
    figure_level(out, "spread", participants ? highest - min_u64(lowest, highest) : 0);
    figure_peer(out, "cutter", owner_of(gate));
    figure_level(out, "torn", board_is_torn(board));
    figure_level(out, "partly_restored", (gate & GATE_BROKEN) && !owner_of(gate));
}

static void describe_newest_save(const shoal_domain *domain, const struct save_entry *entry,
                                 struct description *out)
{
    static const char *const phases[] = {
        [SHOAL_SAVE_WAITING] = "waiting", [SHOAL_SAVE_COPYING] = "copying",
        [SHOAL_SAVE_WRITING] = "writing", [SHOAL_SAVE_DONE] = "done",
        [SHOAL_SAVE_FAILED] = "failed",
    };
    shoal_peer saver = atomic_load(&entry->saver);
    bool alive = peer_alive(domain, saver);
    uint32_t phase = atomic_load(&entry->phase);
    int status = atomic_load(&entry->status);

    if (!phase || phase >= ARRAY_SIZE(phases))
        return;
    if (phase < SHOAL_SAVE_DONE && !alive) {
        phase = SHOAL_SAVE_FAILED;
        status = SHOAL_ERR_PEER_DIED;
    }
    figure_text(out, "phase", "%s", phases[phase]);
    if (phase == SHOAL_SAVE_FAILED)
        figure_text(out, "failure", "%s", shoal_status_name(status));
    if (phase < SHOAL_SAVE_DONE)
        figure_peer(out, "saver", saver);
    if (phase == SHOAL_SAVE_WRITING)
        figure_add(out, "written", SHOAL_FIGURE_BYTES, atomic_load(&entry->bytes_written));
    figure_add(out, "size", SHOAL_FIGURE_BYTES, atomic_load(&entry->bytes));
    figure_add(out, "stall", SHOAL_FIGURE_NANOSECONDS, atomic_load(&entry->stall_ns));
}

void checkpoints_describe(const shoal_domain *domain, struct description *out)
{
    const struct journal *journal = journal_of(domain);
    uint64_t saves = atomic_load(&journal->saves), restores = atomic_load(&journal->restores);
    uint64_t ended = atomic_load(&journal->durable.ended), now = clock_now();
    uint32_t facts = atomic_load(&journal->durable.facts);

    if (!saves && !restores)
        return;
    if (ended) {
        figure_level(out, "step", atomic_load(&journal->durable.step));
        figure_add(out, "age", SHOAL_FIGURE_NANOSECONDS, now - min_u64(ended, now));
    }
    if (saves)
        describe_newest_save(domain, save_entry(domain, saves), out);
    figure_total(out, "saves", saves);
    figure_total(out, "restores", restores);
    if (ended) {
        figure_level(out, "without_io_uring", !(facts & SAVED_BY_IO_URING));
        figure_level(out, "without_direct_io", !(facts & SAVED_DIRECTLY));
        figure_level(out, "without_snapshot", !!(facts & SAVED_IN_PLACE));
    }
}
