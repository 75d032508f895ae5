/* Every benchmark, in the order in which they run. */
#include "bench/bench.h"
#include "bench/embeddings.h"
#include "bench/shoal/scale.h"
#include "bench/work.h"

extern const struct contender ring_rtt, tensor_rtt, spsc, spsc_burst, mpmc, rendezvous,
    rendezvous_fresh, workqueue, allreduce, allreduce_private, recovery;
extern const struct contender crowd, crowd_of_two, tenfold, onefold, watched, unwatched;
extern const struct contender idle, idle_pair;
extern const struct contender predict, socket_predict;
extern const struct contender table_lookup, table_insert, table_scaling;
extern const struct contender mailbox_rtt, mutex_workqueue, pidfd_recovery;
extern const struct contender save_stall, save_durable, save_by_fallback, save_in_place, restore,
    restore_without_snapshot, restore_missing, save_delta, save_in_full, plain_memcpy, plain_write,
    plain_read;
extern const struct contender dag_chain, dag_hop, dag_wide, ring_hops;
extern const struct contender arena, mmap_arena;

/* These are built only where their library is installed; elsewhere their address is NULL. */
#define OPTIONAL extern __attribute__((weak))
OPTIONAL const struct contender openmpi_rtt, openmpi_allreduce;
OPTIONAL const struct contender iceoryx_rtt;
OPTIONAL const struct contender libcuckoo_lookup, libcuckoo_insert;
OPTIONAL const struct contender ck_spsc, ck_mpmc, atomic_queue_mpmc;
OPTIONAL const struct contender jemalloc_arena;
OPTIONAL const struct contender train, ideal_train;
OPTIONAL const struct contender onetbb_chain, onetbb_light_chain, onetbb_wide;

/* Shoal's contender has the name of the id. */
#define MATCH(name, case_label, how, against, rival_contender, ...)             \
    {                                                                           \
        .id = #name, .label = (case_label), .measure = (how), .shoal = &(name), \
        .rival_name = (against), .rival = &(rival_contender), __VA_ARGS__       \
    }

/* Both sides are in python/ID.py: one interpreter, which may use both cores, or one on each. */
extern const struct contender python_shoal, python_rival, python_shoal_ranks, python_rival_ranks;
#define SCRIPTED(ours, theirs, name, case_label, how, against, ...)             \
    {                                                                           \
        .id = #name, .label = (case_label), .measure = (how), .shoal = &(ours), \
        .rival_name = (against), .rival = &(theirs), __VA_ARGS__                \
    }
#define PYTHON_MATCH(...) SCRIPTED(python_shoal, python_rival, __VA_ARGS__)
#define PYTHON_RANKS_MATCH(...) SCRIPTED(python_shoal_ranks, python_rival_ranks, __VA_ARGS__)

/* One interpreter again, which saves the state of --state in a folder on --disk. */
extern const struct contender python_shoal_disk, python_rival_disk;
#define PYTHON_STATE_MATCH(...) \
    SCRIPTED(python_shoal_disk, python_rival_disk, __VA_ARGS__, .pairs = 7, .threaded = true)

/* On the state of --state, whose rounds are long. */
#define STATE_MATCH(name, case_label, ours, against, theirs, taking_part, speedup)  \
    {                                                                               \
        .id = #name, .label = (case_label), .measure = LATENCY, .shoal = &(ours),   \
        .rival_name = (against), .rival = &(theirs), .pairs = 11, .threaded = true, \
        .items = (taking_part), .target = (speedup)                                 \
    }

const struct match matches[] = {
    MATCH(ring_rtt, "8 B", LATENCY, "openmpi", openmpi_rtt, .bytes = 8, .target = 2),
    MATCH(ring_rtt, "8 B timed", TAIL, "openmpi", openmpi_rtt, .bytes = 8, .target_tails = 2,
          .target = 2),
    MATCH(ring_rtt, "8 B", LATENCY, "mailbox", mailbox_rtt, .bytes = 8, .target = 0.9),
    MATCH(tensor_rtt, "4 KiB", LATENCY, "iceoryx", iceoryx_rtt, .bytes = 4 * KiB, .target = 7),
    MATCH(tensor_rtt, "64 MiB", LATENCY, "iceoryx", iceoryx_rtt, .bytes = 64 * MiB, .target = 7,
          .large = true),
    MATCH(spsc, "8 B", THROUGHPUT, "ck_ring", ck_spsc, .bytes = 8, .target = 1),
    MATCH(spsc, "64 B", THROUGHPUT, "ck_ring", ck_spsc, .bytes = 64, .target = 1),
    MATCH(spsc_burst, "8 B", THROUGHPUT, "ck_ring", ck_spsc, .bytes = 8, .target = 2),
    MATCH(spsc_burst, "64 B", THROUGHPUT, "ck_ring", ck_spsc, .bytes = 64, .target = 2),
    MATCH(mpmc, "1+1", THROUGHPUT, "ck_ring", ck_mpmc, .bytes = 8, .target = 4),
    MATCH(mpmc, "2+2", THROUGHPUT, "ck_ring", ck_mpmc, .bytes = 8, .processes = 4, .items = 2,
          .target = 4),
    MATCH(mpmc, "1+1", THROUGHPUT, "atomic_queue", atomic_queue_mpmc, .bytes = 8, .target = 1),
    MATCH(mpmc, "2+2", THROUGHPUT, "atomic_queue", atomic_queue_mpmc, .bytes = 8, .processes = 4,
          .items = 2, .target = 1),
    MATCH(arena, "4 KiB", LATENCY, "jemalloc", jemalloc_arena, .bytes = 4 * KiB, .target = 0.5),
    MATCH(arena, "16 MiB written", LATENCY, "mmap", mmap_arena, .bytes = 16 * MiB,
          .variant = WRITTEN, .target = 8),
    MATCH(rendezvous, "4 KiB", LATENCY, "iceoryx", iceoryx_rtt, .bytes = 4 * KiB, .target = 3.5),
    MATCH(rendezvous_fresh, "4 KiB", LATENCY, "iceoryx", iceoryx_rtt, .bytes = 4 * KiB,
          .target = 1.5),
    MATCH(workqueue, "2 workers", THROUGHPUT, "mutex", mutex_workqueue, .items = 2, .target = 0.6),
    MATCH(allreduce, "4 B", LATENCY, "openmpi", openmpi_allreduce, .bytes = 4, .target = 2.3),
    MATCH(allreduce, "4 KiB", LATENCY, "openmpi", openmpi_allreduce, .bytes = 4 * KiB,
          .target = 2.3),
    MATCH(allreduce, "1 MiB", LATENCY, "openmpi", openmpi_allreduce, .bytes = MiB, .target = 2.3),
    MATCH(allreduce, "64 MiB", LATENCY, "openmpi", openmpi_allreduce, .bytes = 64 * MiB,
          .target = 2.3),
    MATCH(allreduce_private, "4 B", LATENCY, "openmpi", openmpi_allreduce, .bytes = 4,
          .target = 1.6),
    MATCH(allreduce_private, "4 KiB", LATENCY, "openmpi", openmpi_allreduce, .bytes = 4 * KiB,
          .target = 1.6),
    MATCH(allreduce_private, "1 MiB", LATENCY, "openmpi", openmpi_allreduce, .bytes = MiB,
          .target = 1.6),
    MATCH(allreduce_private, "64 MiB", LATENCY, "openmpi", openmpi_allreduce, .bytes = 64 * MiB,
          .target = 1.6, .large = true),
    MATCH(dag_chain, "1,000 nodes", LATENCY, "onetbb", onetbb_chain, .bytes = 0, .target = 1.5),
    MATCH(dag_chain, "lightweight", LATENCY, "onetbb", onetbb_light_chain, .bytes = 0,
          .target = 1.5),
    MATCH(dag_hop, "1,000 nodes", LATENCY, "shoal", ring_hops, .bytes = 0, .target = 0.5),
    MATCH(dag_wide, "256 nodes", LATENCY, "onetbb", onetbb_wide, .bytes = 0, .target = 0.95),
    MATCH(predict, "1 MiB", TAIL, "socket", socket_predict, .bytes = MiB, .target = 50),
    MATCH(table_lookup, "uniform", THROUGHPUT, "libcuckoo", libcuckoo_lookup, .items = TABLE_BATCH,
          .target = 4),
    MATCH(table_lookup, "Zipf", THROUGHPUT, "libcuckoo", libcuckoo_lookup, .items = TABLE_BATCH,
          .variant = ZIPF, .target = 4),
    MATCH(table_insert, "4M keys", THROUGHPUT, "libcuckoo", libcuckoo_insert, .items = TABLE_KEYS,
          .pairs = 9, .target = 1),
    MATCH(table_scaling, "2 : 1", THROUGHPUT, "shoal", table_lookup, .items = 2 * TABLE_BATCH,
          .target = 1.7),
    STATE_MATCH(save_stall, "1 process", save_stall, "memcpy", plain_memcpy, 1, 0.9),
    STATE_MATCH(save_stall, "2 processes", save_stall, "memcpy", plain_memcpy, 2, 1.4),
    STATE_MATCH(save_durable, "io_uring", save_durable, "write", plain_write, 1, 1),
    STATE_MATCH(save_durable, "fallback", save_by_fallback, "write", plain_write, 1, 1),
    STATE_MATCH(save_durable, "in place", save_in_place, "write", plain_write, 1, 1),
    STATE_MATCH(restore, "prepared", restore, "read", plain_read, 1, 0.9),
    STATE_MATCH(restore, "unprepared", restore_without_snapshot, "read", plain_read, 1, 0.9),
    STATE_MATCH(restore, "empty domain", restore_missing, "read", plain_read, 1, 0.9),
    STATE_MATCH(save_delta, "1% of rows", save_delta, "shoal", save_in_full, 1, 10),
    MATCH(recovery, "empty", DELAY, "pidfd", pidfd_recovery, .items = 0, .limit = 10),
    MATCH(recovery, "100k", DELAY, "pidfd", pidfd_recovery, .items = 100000),
    MATCH(recovery, "1M", DELAY, "pidfd", pidfd_recovery, .items = 1000000, .large = true),
    MATCH(train, "Fashion-MNIST", THROUGHPUT, "ideal", ideal_train, .items = 60000, .pairs = 11,
          .target = 0.85),
    PYTHON_RANKS_MATCH(torch_allreduce, "4 KiB", LATENCY, "gloo", .bytes = 4 * KiB, .target = 20),
    PYTHON_RANKS_MATCH(torch_allreduce, "1 MiB", LATENCY, "gloo", .bytes = MiB, .target = 10,
                       .large = true),
    PYTHON_RANKS_MATCH(torch_allreduce, "64 MiB", LATENCY, "gloo", .bytes = 64 * MiB, .target = 4,
                       .large = true),
    PYTHON_RANKS_MATCH(torch_ddp, "10k", LATENCY, "gloo", .items = 1, .target = 4),
    PYTHON_RANKS_MATCH(torch_ddp, "10M", LATENCY, "gloo", .items = 1, .target = 1.15,
                       .large = true),
    PYTHON_RANKS_MATCH(python_rtt, "4 KiB", LATENCY, "iceoryx2", .bytes = 4 * KiB, .target = 1.5),
    PYTHON_MATCH(torch_queue, "64 B", LATENCY, "torch", .bytes = 64, .target = 50),
    PYTHON_MATCH(torch_queue, "1 MiB", LATENCY, "torch", .bytes = MiB, .target = 50, .large = true),
    PYTHON_MATCH(torch_embedding, "rows", THROUGHPUT, "torch", .items = TABLE_BATCH, .target = 4),
    PYTHON_MATCH(torch_embedding, "bags of 1", THROUGHPUT, "fbgemm", .items = TABLE_BATCH,
                 .target = 1),
    PYTHON_MATCH(torch_embedding, "bags of 16", THROUGHPUT, "fbgemm", .items = TABLE_BATCH,
                 .target = 1, .large = true),
    PYTHON_MATCH(torch_loader, "256x32", LATENCY, "torch", .bytes = 32 * KiB, .target = 5),
    PYTHON_MATCH(torch_loader, "64x3x224x224", LATENCY, "torch", .bytes = 37632 * KiB,
                 .target = 1.2, .large = true),
    PYTHON_STATE_MATCH(torch_save, "kept stager", LATENCY, "torch", .target = 4),
    PYTHON_STATE_MATCH(torch_save, "defaults", LATENCY, "torch", .target = 4, .large = true),
    MATCH(crowd, "8 : 2", THROUGHPUT, "shoal", crowd_of_two, .items = CROWD_HOPS, .pairs = 11,
          .variant = 8),
    MATCH(crowd, "32 : 2", THROUGHPUT, "shoal", crowd_of_two, .items = CROWD_HOPS, .pairs = 11,
          .variant = 32, .large = true),
    MATCH(crowd, "128 : 2", THROUGHPUT, "shoal", crowd_of_two, .items = CROWD_HOPS, .pairs = 11,
          .variant = 128, .large = true),
    MATCH(crowd, "128 : 2, waking", THROUGHPUT, "shoal", crowd_of_two, .items = CROWD_JOBS,
          .pairs = 11, .variant = 128, .large = true),
    MATCH(idle, "128 : 2", DELAY, "shoal", idle_pair, .pairs = 5, .variant = 128, .limit = 10),
    MATCH(tenfold, "keys", LATENCY, "shoal", onefold, .variant = KEYS),
    MATCH(tenfold, "tensors", LATENCY, "shoal", onefold, .variant = TENSORS),
    MATCH(tenfold, "objects", LATENCY, "shoal", onefold, .variant = OBJECTS),
    MATCH(tenfold, "peers", LATENCY, "shoal", onefold, .variant = PEERS),
    MATCH(watched, "spare core", THROUGHPUT, "shoal", unwatched, .variant = SPARE_CORE),
    MATCH(watched, "busy core", THROUGHPUT, "shoal", unwatched, .variant = BUSY_CORE,
          .items = 100000, .pairs = 21),
};

const size_t match_count = ARRAY_SIZE(matches);
