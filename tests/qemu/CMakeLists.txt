# Shoal on machines that this one is not: NUMA machines under qemu-system, and arm64 under qemu-user.
if(SHOAL_SANITIZE OR CMAKE_CROSSCOMPILING)
    return()
endif()

shoal_cache_directory(cache)

add_executable(qemu_init init.c)
add_executable(qemu_numa numa.c)
target_link_libraries(qemu_numa PRIVATE shoal_test_support)
set_target_properties(qemu_init qemu_numa PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
foreach(machine two-nodes memoryless cpuset)
    shoal_add_test(qemu/${machine} LABELS full TIMEOUT 600
        COMMAND sh "${CMAKE_CURRENT_SOURCE_DIR}/boot.sh" "${cache}" ${machine}
                $<TARGET_FILE:qemu_init> $<TARGET_FILE:qemu_numa>)
endforeach()

shoal_add_test(qemu/arm64 LABELS full TIMEOUT 1200
    COMMAND sh "${CMAKE_CURRENT_SOURCE_DIR}/arm64.sh" "${cache}" "${CMAKE_CURRENT_BINARY_DIR}/arm64")
set_tests_properties(qemu/arm64 PROPERTIES
                     ENVIRONMENT "CMAKE=${CMAKE_COMMAND};CTEST=${CMAKE_CTEST_COMMAND}")
