shoal_add_test(format/1 SOURCES test_1.c)
target_compile_definitions(test_format_1 PRIVATE "FORMAT_1=\"${CMAKE_CURRENT_SOURCE_DIR}/1\"")

# Built so that it stays a true record of how the files were made. Nothing runs it.
add_executable(make_format_1 make_1.c)
target_link_libraries(make_format_1 PRIVATE shoal_test_support)
set_target_properties(make_format_1 PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
