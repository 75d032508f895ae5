# The job's state, loaders, checkpoints and supervision, which shoal-pipeline builds on too.
add_library(shoal_training STATIC flags.c job.c progress.c resume.c workers.c)
target_include_directories(shoal_training PUBLIC .)
target_link_libraries(shoal_training PUBLIC shoal_examples)

add_executable(shoal-train main.c ranks.c)
target_link_libraries(shoal-train PRIVATE shoal_training)
