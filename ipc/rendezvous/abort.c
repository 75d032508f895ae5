/*
 * Aborting a rendezvous.
 *
 * Layout: one word, {notice:32, code:32}, that is 0 until the abort, and a few notices for the
 * text. An aborter draws a notice that nobody else gets, fills it in, and commits by swapping its
 * number and the code into the word. One who finds none left, which takes that many aborts under
 * way or killed at once, commits the code alone.
 *
 * Invariants: the word changes once, and so does the notice that it names. No message is received
 * by a call that saw it in its cell after the commit, since sends and receives read the word after
 * the cell.
 *
 * The aborter then drops the messages. A sender that read the word too early reads it again after
 * its push, so either the aborter sees the message or its sender drops it.
 *
 * A death before the commit leaves a notice that nobody reads. One after it, the aborter's or such
 * a sender's, leaves messages that nobody can receive, and every recovery drops those.
 */
#include <string.h>

#include "ipc/rendezvous/rendezvous.h"
#include "shm/base/options.h"

static void commit(struct table_header *header, shoal_peer self, int code, const char *text)
{
    uint64_t index = atomic_fetch_add(&header->notices.drawn, 1);

    if (index < ABORT_NOTICES) {
        header->notices.notices[index].peer = self;
        memcpy(header->notices.notices[index].text, text, text_fit(text, SHOAL_MAX_ABORT_TEXT));
    }
    /* Releases the notice to read_abort(). */
    cas64(&header->aborted, 0, index << 32 | (uint32_t)code);
}

static void drop(const struct object *object, hold_ref ref, void *context)
{
    (void)context;
    hold_discard(object->heap, ref);
}

void abort_finish(const struct table *table, const struct object *object)
{
    atomic_thread_fence(memory_order_seq_cst); /* against a sender's push and second look */
    event_wake(&table->header->room);
    for (size_t i = 0; i < ARRIVAL_EVENTS; i++)
        event_wake(&table->header->arrivals[i]);
    table_each_message(table, object, drop, NULL);
}

int shoal_rendezvous_abort(shoal_rendezvous *rendezvous, int code, const char *text)
{
    int rc = object_enter(rendezvous);

    if (rc)
        return rc;
    if (!code)
        return fail(SHOAL_ERR_INVALID, "rendezvous '%s': an abort needs a code other than 0",
                    rendezvous->object.name);
    if (!rendezvous_is_aborted(rendezvous))
        commit(rendezvous->table.header, rendezvous->object.heap->self, code, text ? text : "");
    abort_finish(&rendezvous->table, &rendezvous->object);
    return 0;
}

static shoal_abort_info read_abort(const struct table_header *header)
{
    uint64_t word = atomic_load(&header->aborted);
    shoal_abort_info info = {.code = (int)(uint32_t)word};

    if (word && word >> 32 < ABORT_NOTICES) {
        info.peer = header->notices.notices[word >> 32].peer;
        memcpy(info.text, header->notices.notices[word >> 32].text, SHOAL_MAX_ABORT_TEXT);
    }
    return info;
}

int shoal_rendezvous_status(shoal_rendezvous *rendezvous, shoal_abort_info *out)
{
    shoal_abort_info info;
    int rc = object_enter(rendezvous);

    if (rc)
        return rc;
    info = read_abort(rendezvous->table.header);
    return report_write(out, &info);
}

int abort_refuse(const shoal_rendezvous *rendezvous)
{
    shoal_abort_info info = read_abort(rendezvous->table.header);

    return fail(SHOAL_ERR_ABORTED, "rendezvous '%s' was aborted with code %d%s%s",
                rendezvous->object.name, info.code, *info.text ? ": " : "", info.text);
}

void abort_check(const struct table *table, const struct object *object, struct checker *checker)
{
    uint64_t word = atomic_load(&table->header->aborted), index = word >> 32;

    if (word && (!(uint32_t)word || index >= atomic_load(&table->header->notices.drawn) ||
                 (index < ABORT_NOTICES && !table->header->notices.notices[index].peer)))
        check_fail(checker, word, "rendezvous '%s' has an abort that nobody wrote", object->name);
}
