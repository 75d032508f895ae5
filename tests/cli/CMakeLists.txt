# The tests here and in ../examples run the real programs.
add_library(shoal_test_program STATIC program.c)
target_link_libraries(shoal_test_program PUBLIC shoal_test_support)
if(TARGET shoal_cli)
    add_dependencies(shoal_test_program shoal_cli)
endif()

foreach(test checkpoint commands run)
    target_link_libraries(test_cli_${test} PRIVATE shoal_test_program)
endforeach()
target_sources(test_cli_placement PRIVATE "${PROJECT_SOURCE_DIR}/cli/launch/placement.c")
target_sources(test_cli_gpu PRIVATE "${PROJECT_SOURCE_DIR}/cli/launch/gpu.c")
