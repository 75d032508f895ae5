add_executable(shoal-serve client.c main.c server.c stages.c)
target_link_libraries(shoal-serve PRIVATE shoal_examples)
