# Flags for all of Shoal's own code. They belong to this directory, so none reaches a parent project.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_definitions(_GNU_SOURCE)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64)$")
    add_compile_options(-mcx16)
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wpointer-arith -Wwrite-strings
                    -Wimplicit-fallthrough
    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes;-Wold-style-definition>")
if(SHOAL_WERROR)
    add_compile_options(-Werror)
endif()

if(SHOAL_SANITIZE)
    add_compile_options(-fsanitize=${SHOAL_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -UNDEBUG)
    add_link_options(-fsanitize=${SHOAL_SANITIZE})
    if(SHOAL_SANITIZE MATCHES "thread" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
        # gcc warns at every fence that ThreadSanitizer does not model it.
        add_compile_options(-Wno-tsan)
    endif()
endif()

option(SHOAL_COVERAGE "Count the library's lines for gcov" OFF)
if(SHOAL_COVERAGE)
    add_compile_definitions(SHOAL_COVERAGE)
    add_compile_options(-O0
        "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,shoal_objects>:--coverage;-fprofile-update=atomic>")
    add_link_options(--coverage)
endif()

# The compiler as a command, for the steps that CMake does not drive itself.
separate_arguments(SHOAL_CC UNIX_COMMAND "${CMAKE_C_COMPILER_ARG1}")
list(PREPEND SHOAL_CC "${CMAKE_C_COMPILER}")
if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILER_ID STREQUAL "Clang")
    list(APPEND SHOAL_CC --target=${CMAKE_C_COMPILER_TARGET})
endif()
if(CMAKE_SYSROOT)
    list(APPEND SHOAL_CC "--sysroot=${CMAKE_SYSROOT}")
endif()
