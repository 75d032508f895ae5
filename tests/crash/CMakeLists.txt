# One program holds every case. Each file in cases/ is a ctest test, which runs the cases whose
# names start with that of the file.

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|aarch64|arm64)$" OR SHOAL_SANITIZE MATCHES thread)
    message(STATUS "Leaving out the crash suite, which cannot step this build")
    return()
endif()

file(GLOB harness CONFIGURE_DEPENDS *.c)
file(GLOB cases CONFIGURE_DEPENDS cases/*.c)
add_library(shoal_crash_objects OBJECT ${harness} ${cases})
target_link_libraries(shoal_crash_objects PUBLIC shoal_test_support ${CMAKE_DL_LIBS})
# Lazy binding would put the dynamic linker into the traces.
target_link_options(shoal_crash_objects INTERFACE LINKER:-z,now)
if(SHOAL_SANITIZE)
    target_compile_definitions(shoal_crash_objects PRIVATE SANITIZED)
endif()

add_executable(test_crash)
target_link_libraries(test_crash PRIVATE shoal_crash_objects)
set_target_properties(test_crash PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

foreach(file IN LISTS cases)
    cmake_path(GET file STEM name)
    shoal_add_test(crash/${name} COMMAND test_crash ${name}/* TIMEOUT 1800)
endforeach()
