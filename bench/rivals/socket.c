/*
 * A request and its answer over a Unix stream socket, at its best: the largest buffers allowed,
 * memory that is used again, and both sides polling so that neither has to be woken.
 */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "bench/work.h"

static int ends[2], end;
static void *input;
static size_t input_bytes;

static void launch(const struct match *match)
{
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), "socketpair");
    launch_workers(match);
}

static void setup(struct worker *worker)
{
    input_bytes = worker->match->bytes;
    input = memset(private_floats(input_bytes), 0, input_bytes);
    end = ends[worker->rank];
    must(setsockopt(end, SOL_SOCKET, SO_SNDBUF, &(int){2 * (int)input_bytes}, sizeof(int)),
         "SO_SNDBUF");
}

static void transfer(bool sending, void *data, size_t bytes)
{
    for (char *at = data; bytes;) {
        ssize_t moved = sending ? send(end, at, bytes, MSG_NOSIGNAL) : recv(end, at, bytes, 0);

        if (moved < 0 && errno == EAGAIN)
            continue;
        if (!must(moved, sending ? "send" : "recv"))
            bench_fail("the other side has closed the socket");
        at += moved;
        bytes -= (size_t)moved;
    }
}

static void call(uint64_t number)
{
    uint64_t answer;

    input_write(input, input_bytes, number);
    transfer(true, input, input_bytes);
    transfer(false, &answer, sizeof(answer));
    expect(answer, number + 1);
}

static void serve(void)
{
    uint64_t answer;

    transfer(false, input, input_bytes);
    answer = input_answer(input, input_bytes);
    transfer(true, &answer, sizeof(answer));
}

static void run(struct worker *worker, uint64_t trips)
{
    if (worker->rank == 0)
        time_each(worker, trips, call);
    else
        while (trips--)
            serve();
}

const struct contender socket_predict = {.setup = setup, .run = run, .launch = launch};
