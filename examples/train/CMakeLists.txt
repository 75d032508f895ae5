add_executable(shoal-train flags.c job.c main.c progress.c ranks.c resume.c workers.c)
target_link_libraries(shoal-train PRIVATE shoal_examples)
