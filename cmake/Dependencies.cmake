# The system libraries that libshoal needs, as the target shoal_dependencies.

# Reports an optional part that cannot be built, and the Debian packages that it lacks.
function(shoal_leave_out part packages)
    if(SHOAL_REQUIRE_ALL)
        message(SEND_ERROR "Cannot build ${part} without ${packages}")
    else()
        message(STATUS "Leaving out ${part}, for want of ${packages}")
    endif()
endfunction()

# Adds a header, and optionally a library, to shoal_dependencies.
function(shoal_require package header)
    string(MAKE_C_IDENTIFIER "SHOAL_${package}" name)
    string(TOUPPER ${name} name)
    find_path(${name}_INCLUDE_DIR ${header})
    set(library "")
    if(ARGN)
        find_library(${name}_LIBRARY ${ARGN})
        set(library "${${name}_LIBRARY}")
    endif()
    if(NOT ${name}_INCLUDE_DIR OR (ARGN AND NOT library))
        message(SEND_ERROR "Shoal needs ${package} (${package}-dev on Debian and Ubuntu)")
        return()
    endif()
    target_include_directories(shoal_dependencies INTERFACE "${${name}_INCLUDE_DIR}")
    target_link_libraries(shoal_dependencies INTERFACE ${library})
endfunction()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

add_library(shoal_dependencies INTERFACE IMPORTED GLOBAL)
shoal_require(liburing liburing.h uring)
shoal_require(libnuma numa.h numa)
shoal_require(libjansson jansson.h jansson)
shoal_require(libxxhash xxhash.h)
target_compile_definitions(shoal_dependencies INTERFACE XXH_INLINE_ALL=)
target_link_libraries(shoal_dependencies INTERFACE ${CMAKE_THREAD_LIBS_INIT} m)

# The same libraries by name, for programs that link an installed libshoal.a.
set(SHOAL_STATIC_LINK_FLAGS -luring -lnuma -ljansson -lm -pthread)
