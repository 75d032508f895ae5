# libFuzzer comes with clang, whichever compiler builds the rest. So each parser is compiled here
# from its sources, when its test runs.

find_program(SHOAL_CLANG clang)
if(NOT SHOAL_CLANG)
    shoal_leave_out("the fuzzing of parsers" "clang and libclang-rt-dev")
    return()
endif()

# NAME.c is the harness, seeds/NAME/ has its first inputs, and PARSER is the source under test.
# Further arguments are for libFuzzer.
function(shoal_add_fuzzer name parser)
    # It brings its own sanitizers.
    if(NOT SHOAL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
        shoal_add_test(fuzz/${name} LABELS full
                       COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" "${SHOAL_CLANG}" ${name} ${parser}
                               ${ARGN})
    endif()
    # So that every build compiles the harness, and the linter knows how.
    add_library(fuzz_${name} OBJECT ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE shoal::shoal)
endfunction()

shoal_add_fuzzer(key ipc/rendezvous/key.c)
shoal_add_fuzzer(semver ipc/registry/semver.c)
shoal_add_fuzzer(checkpoint "ipc/checkpoint/file/*.c" -max_len=2000 -runs=100000)
target_link_libraries(fuzz_checkpoint PRIVATE shoal_internal)

# The readers also use tensors' sizes, which they take from the library as it was built.
if(TEST fuzz/checkpoint)
    set(libraries $<TARGET_FILE:shoal_internal> $<TARGET_FILE:shoal_jemalloc> ${SHOAL_STATIC_LINK_FLAGS})
    list(JOIN libraries "\\;" libraries)
    set_tests_properties(fuzz/checkpoint PROPERTIES ENVIRONMENT "FUZZ_LIBRARIES=${libraries}")
endif()
