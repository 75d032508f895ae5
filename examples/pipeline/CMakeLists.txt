add_executable(shoal-pipeline driver.c graph.c main.c stages.c)
target_link_libraries(shoal-pipeline PRIVATE shoal_training)
# As in examples/common: this vectorises the sums.
target_compile_options(shoal-pipeline PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
