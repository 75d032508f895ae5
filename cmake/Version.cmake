# Sets SHOAL_VERSION from the public header, the one place where the version is written.

function(shoal_read_version header)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
    file(READ "${header}" text)
    set(numbers "")
    foreach(part MAJOR MINOR PATCH)
        if(NOT text MATCHES "#define SHOAL_VERSION_${part} +([0-9]+)")
            message(FATAL_ERROR "${header} does not define SHOAL_VERSION_${part}")
        endif()
        list(APPEND numbers ${CMAKE_MATCH_1})
    endforeach()
    list(JOIN numbers . version)
    set(SHOAL_VERSION ${version} PARENT_SCOPE)
endfunction()

shoal_read_version("${CMAKE_CURRENT_SOURCE_DIR}/include/shoal/core.h")
