# libFuzzer comes with clang, whichever compiler builds the rest. The parser needs nothing but the
# error messages, so it is compiled here from its sources, when the test runs.

find_program(SHOAL_CLANG clang)
if(NOT SHOAL_CLANG)
    shoal_leave_out("the fuzzing of keys" "clang and libclang-rt-dev")
    return()
endif()
# It brings its own sanitizers.
if(NOT SHOAL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    shoal_add_test(fuzz/key LABELS full COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" "${SHOAL_CLANG}")
endif()

# So that every build compiles the harness, and the linter knows how.
add_library(fuzz_key OBJECT key.c)
target_link_libraries(fuzz_key PRIVATE shoal::shoal)
