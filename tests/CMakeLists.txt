# Each test_*.c in the folders that mirror the source is one cmocka program and one ctest test:
# ipc/ring/test_spsc.c is the target test_ipc_ring_spsc and the test ipc/ring/spsc. A folder that
# needs more has its own CMakeLists.txt.

find_path(SHOAL_CMOCKA_INCLUDE_DIR cmocka.h)
find_library(SHOAL_CMOCKA_LIBRARY cmocka)
if(NOT SHOAL_CMOCKA_INCLUDE_DIR OR NOT SHOAL_CMOCKA_LIBRARY)
    shoal_leave_out("the tests" libcmocka-dev)
    return()
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(shoal_test_support STATIC ${support_sources})
target_include_directories(shoal_test_support SYSTEM PUBLIC "${SHOAL_CMOCKA_INCLUDE_DIR}")
target_link_libraries(shoal_test_support PUBLIC shoal_internal "${SHOAL_CMOCKA_LIBRARY}")
target_compile_definitions(shoal_test_support PUBLIC
                           "SHOAL_BIN_DIR=\"${CMAKE_RUNTIME_OUTPUT_DIRECTORY}\"")

# shoal_add_test(NAME {SOURCES file... | COMMAND word...} [TIMEOUT seconds] [LABELS label...])
#
# With SOURCES it builds a cmocka program, whose target is test_NAME with underscores for slashes.
# Exit status 77 is a skip. The label `full` keeps a test for `./dev test --full`.
function(shoal_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 test "" TIMEOUT "SOURCES;COMMAND;LABELS")
    if(test_SOURCES)
        string(MAKE_C_IDENTIFIER test_${name} target)
        add_executable(${target} ${test_SOURCES})
        target_link_libraries(${target} PRIVATE shoal_test_support)
        set_target_properties(${target} PROPERTIES
                              RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
        set(test_COMMAND ${target})
    endif()
    if(NOT test_TIMEOUT)
        set(test_TIMEOUT 300)
    endif()
    add_test(NAME ${name} COMMAND ${test_COMMAND})
    set_tests_properties(${name} PROPERTIES
                         TIMEOUT ${test_TIMEOUT} SKIP_RETURN_CODE 77 LABELS "${test_LABELS}")
    if(SHOAL_SANITIZE MATCHES "thread")
        # The deadlock detector aborts at 64 held locks, and jemalloc holds more across fork().
        set_tests_properties(${name} PROPERTIES
            ENVIRONMENT_MODIFICATION "TSAN_OPTIONS=string_prepend:detect_deadlocks=0:")
    endif()
endfunction()

function(shoal_add_folder_tests folder)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
         ${folder}/test_*.c)
    foreach(source IN LISTS sources)
        string(REGEX REPLACE "/test_([^/]*)\\.c$" "/\\1" name "${source}")
        shoal_add_test(${name} SOURCES ${source})
    endforeach()
endfunction()

foreach(folder shm alloc ipc cli examples)
    shoal_add_folder_tests(${folder})
endforeach()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory("${folder}")
endforeach()

# It spins on two cores of its own, and counts what a neighbour would disturb.
set_tests_properties(shm/wait PROPERTIES RUN_SERIAL ON)
