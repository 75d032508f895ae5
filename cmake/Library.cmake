# The library, compiled once and packed three ways:
#   shoal::shoal    libshoal.so
#   shoal::static   libshoal.a
#   shoal_internal  the same code with its internal symbols in reach, for tests

include(GNUInstallDirs)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS shm/*.c alloc/*.c ipc/*.c)
add_library(shoal_objects OBJECT ${sources})
set_target_properties(shoal_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(shoal_objects PUBLIC "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}")
target_link_libraries(shoal_objects PUBLIC shoal_jemalloc shoal_dependencies)
# No LTO, because objcopy cannot localise the symbols of bytecode. No -mtls-dialect=gnu2, though it
# is faster: in a library loaded by dlopen, glibc 2.36 on x86-64 lets a thread's first access through
# a TLS descriptor overwrite vector registers that the compiler counts on.
target_compile_options(shoal_objects PRIVATE -fno-plt -fno-semantic-interposition -fno-lto)
# A fused multiply-add rounds once, so kernels would give other bits on processors that have it.
target_compile_options(shoal_objects PRIVATE -ffp-contract=off)

# Without nodelete, a thread that exits after dlclose runs a destructor that is no longer mapped.
add_library(shoal SHARED $<TARGET_OBJECTS:shoal_objects>)
target_link_libraries(shoal PRIVATE shoal_jemalloc shoal_dependencies)
target_link_options(shoal PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map"
                    LINKER:-z,nodelete)
if(NOT SHOAL_SANITIZE)
    target_link_options(shoal PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(shoal PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
    LINK_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/exports.map")

# Internal names have no prefix, and hidden visibility means nothing to a static link. So the archive
# holds one object, with jemalloc inside, in which every symbol but the public ones is local.
set(merged "${PROJECT_BINARY_DIR}/shoal.o")
add_custom_command(OUTPUT "${merged}"
    COMMAND ${SHOAL_CC} -r -nostdlib -o "${merged}.all" "$<TARGET_OBJECTS:shoal_objects>"
            "$<TARGET_FILE:shoal_jemalloc>"
    COMMAND "${CMAKE_OBJCOPY}" --localize-hidden --wildcard --keep-global-symbol=shoal_*
            "${merged}.all" "${merged}"
    DEPENDS shoal_objects "$<TARGET_OBJECTS:shoal_objects>" "$<TARGET_FILE:shoal_jemalloc>"
    BYPRODUCTS "${merged}.all"
    COMMENT "Merging the library into one object" COMMAND_EXPAND_LISTS VERBATIM)
add_library(shoal_static STATIC "${merged}")
set_target_properties(shoal_static PROPERTIES OUTPUT_NAME shoal EXPORT_NAME static LINKER_LANGUAGE C)
target_link_libraries(shoal_static INTERFACE "$<BUILD_INTERFACE:$<LINK_ONLY:shoal_dependencies>>")
foreach(flag IN LISTS SHOAL_STATIC_LINK_FLAGS)
    target_link_libraries(shoal_static INTERFACE "$<INSTALL_INTERFACE:${flag}>")
endforeach()

foreach(library shoal shoal_static)
    target_include_directories(${library} INTERFACE
        "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
        "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
    if(SHOAL_SANITIZE)
        target_link_options(${library} INTERFACE -fsanitize=${SHOAL_SANITIZE})
    endif()
endforeach()
add_library(shoal::shoal ALIAS shoal)
add_library(shoal::static ALIAS shoal_static)

add_library(shoal_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(shoal_internal PUBLIC shoal_objects)
