/* What is written and checked in each kind of benchmark. Shoal and its rivals share this code. */
#pragma once

#include "bench/bench.h"

HOT_INLINE void expect(uint64_t received, uint64_t expected)
{
    if (unlikely(received != expected))
        bench_fail("received %ju in place of %ju", (uintmax_t)received, (uintmax_t)expected);
}

/* Summed over a set of numbers. It is not linear, so a loss and a repeat do not cancel. */
HOT_INLINE uint64_t fingerprint(uint64_t number)
{
    return (number + 1) * (number + 1);
}

/* Runs a round of a TAIL match, in the rank that sees each iteration from its start to its end. */
void time_each(struct worker *worker, uint64_t iterations, void (*iterate)(uint64_t number));

/* The same for rank 0's side of ping_pong(). */
void time_each_trip(struct worker *worker, uint64_t trips, void (*send)(uint64_t),
                    uint64_t (*receive)(uint64_t expected));

/* Round trips. Rank 0 sends an even number and rank 1 answers with the next. */
HOT_INLINE void ping_pong(struct worker *worker, uint64_t trips, void (*send)(uint64_t),
                          uint64_t (*receive)(uint64_t expected))
{
    uint64_t first = 2 * (worker->done + 1), end = first + 2 * trips;

    if (worker->rank == 0 && worker->match->measure == TAIL) {
        time_each_trip(worker, trips, send, receive);
    } else if (worker->rank == 0) {
        for (uint64_t number = first; number < end; number += 2) {
            send(number);
            expect(receive(number + 1), number + 1);
        }
    } else {
        for (uint64_t number = first; number < end; number += 2) {
            expect(receive(number), number);
            send(number + 1);
        }
    }
}

/* Streams. Every word of a record holds its sequence number. */
#define MAX_RECORD_WORDS 8

HOT_INLINE void record_write(uint64_t *record, size_t words, uint64_t sequence)
{
    for (size_t i = 0; i < words; i++)
        record[i] = sequence;
}

HOT_INLINE void record_check(const uint64_t *record, size_t words, uint64_t sequence)
{
    uint64_t difference = 0;

    for (size_t i = 0; i < words; i++)
        difference |= record[i] ^ sequence;
    expect(sequence ^ difference, sequence);
}

/* Calls an inline stream with its record size as a constant, as a program would have it. */
HOT_INLINE void with_record_words(const struct worker *worker, uint64_t records,
                                  void (*stream)(const struct worker *, uint64_t, size_t words))
{
    if (worker->match->bytes == sizeof(uint64_t))
        stream(worker, records, 1);
    else if (worker->match->bytes == MAX_RECORD_WORDS * sizeof(uint64_t))
        stream(worker, records, MAX_RECORD_WORDS);
    else
        bench_fail("no stream has records of %zu bytes", worker->match->bytes);
}

/*
 * Ranks 0 and 3 produce and ranks 1 and 2 consume, which puts one of each on a core. The low bit of
 * a number names its producer. If the queue is `ordered`, a consumer must see each producer's
 * numbers rise.
 */
HOT_INLINE void many_to_many(struct worker *worker, uint64_t records, bool ordered,
                             void (*push)(uint64_t), uint64_t (*pop)(void))
{
    uint64_t first = 2 * (worker->done + 1) + (worker->rank == 3);
    uint64_t latest[2] = {0}, balance = 0;

    if (worker->rank == 0 || worker->rank == 3) {
        for (uint64_t i = 0; i < records; i++) {
            push(first + 2 * i);
            balance += fingerprint(first + 2 * i);
        }
    } else {
        for (uint64_t i = 0; i < records; i++) {
            uint64_t number = pop();

            if (unlikely(number <= latest[number & 1]) && ordered)
                bench_fail("received %ju out of order", (uintmax_t)number);
            latest[number & 1] = number;
            balance -= fingerprint(number);
        }
    }
    worker->balance = balance;
}

/* Between them, the workers must get each of the next items once. */
HOT_INLINE void share_work(struct worker *worker, uint64_t items, uint64_t (*take_and_ack)(void))
{
    uint64_t workers = match_processes(worker->match), balance = 0;
    uint64_t first = worker->done * workers + worker->rank;

    for (uint64_t i = 0; i < items; i++)
        balance += fingerprint(first + i * workers) - fingerprint(take_and_ack());
    worker->balance = balance;
}

/* An input's first and last words hold the request's number, and its answer is the next number. */
HOT_INLINE void input_write(void *input, size_t bytes, uint64_t number)
{
    uint64_t *words = input;

    words[0] = words[bytes / sizeof(*words) - 1] = number;
}

HOT_INLINE uint64_t input_answer(const void *input, size_t bytes)
{
    const uint64_t *words = input;

    expect(words[bytes / sizeof(*words) - 1], words[0]);
    return words[0] + 1;
}

/* An allocator's match has this variant if each block is filled with block_write(). */
#define WRITTEN 1
void block_write(void *block, size_t bytes, uint64_t number);

void add_floats(float *restrict sums, const float *restrict terms, size_t count);

/* Private memory, in huge pages where the kernel gives them. */
float *private_floats(size_t bytes);

/* Each step writes all of `data`, sums it in place over the ranks, and checks every element. */
void reduce_steps(const struct worker *worker, uint64_t steps, float *data,
                  void (*allreduce)(float *data, size_t count));
