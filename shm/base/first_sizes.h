/*
 * The size that each growable public struct had when it was first released, which is what a `size`
 * of 0 stands for. A line never changes; a new struct does not compile until it has one.
 */
#pragma once

#define EACH_FIRST_SIZE(X)          \
    X(shoal_abort_info, 272)        \
    X(shoal_bags, 64)               \
    X(shoal_checkpoint_entry, 128)  \
    X(shoal_checkpoint_info, 104)   \
    X(shoal_domain_options, 40)     \
    X(shoal_domain_stats, 88)       \
    X(shoal_entry, 480)             \
    X(shoal_executor_options, 40)   \
    X(shoal_executor_stats, 80)     \
    X(shoal_framework, 32)          \
    X(shoal_graph_options, 16)      \
    X(shoal_group_info, 24)         \
    X(shoal_group_options, 16)      \
    X(shoal_import_options, 32)     \
    X(shoal_lookup_options, 32)     \
    X(shoal_model, 56)              \
    X(shoal_node_options, 72)       \
    X(shoal_poller_options, 16)     \
    X(shoal_pool_options, 16)       \
    X(shoal_port_options, 88)       \
    X(shoal_predictor_options, 32)  \
    X(shoal_recv_options, 32)       \
    X(shoal_registry_options, 32)   \
    X(shoal_rendezvous_options, 32) \
    X(shoal_restore_options, 40)    \
    X(shoal_ring_info, 40)          \
    X(shoal_ring_options, 48)       \
    X(shoal_run_options, 32)        \
    X(shoal_run_result, 56)         \
    X(shoal_save_options, 80)       \
    X(shoal_save_result, 80)        \
    X(shoal_scope, 424)             \
    X(shoal_scope_options, 192)     \
    X(shoal_server_options, 80)     \
    X(shoal_shard, 120)             \
    X(shoal_slot_options, 192)      \
    X(shoal_step_options, 16)       \
    X(shoal_step_stats, 40)         \
    X(shoal_table_info, 968)        \
    X(shoal_table_options, 536)     \
    X(shoal_tensor_options, 24)     \
    X(shoal_variable_info, 608)     \
    X(shoal_variable_options, 456)  \
    X(shoal_worker_options, 24)     \
    X(shoal_workqueue_info, 88)     \
    X(shoal_workqueue_options, 112)

#define DECLARE_TAG(tag, bytes) struct tag;
EACH_FIRST_SIZE(DECLARE_TAG)

#define FIRST_SIZE_CASE(tag, bytes) , const struct tag * : (bytes)
#define FIRST_SIZE(of) _Generic((const __typeof__(of) *)0 EACH_FIRST_SIZE(FIRST_SIZE_CASE))
