# The extension, as the target shoal_python. With the build's python/ folder on its path, an
# interpreter finds the extension beside links to the Python source.

execute_process(COMMAND "${SHOAL_PYTHON}" -c "import sysconfig; print(sysconfig.get_path('include'))"
                OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(NOT EXISTS "${headers}/Python.h")
    message(FATAL_ERROR "${SHOAL_PYTHON} has no headers (python3-dev on Debian and Ubuntu)")
endif()

set(package "${CMAKE_CURRENT_BINARY_DIR}/shoal")
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(shoal_python MODULE ${sources})
set_target_properties(shoal_python PROPERTIES
    PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY "${package}"
    C_VISIBILITY_PRESET hidden)
target_include_directories(shoal_python SYSTEM PRIVATE "${headers}")
target_compile_options(shoal_python PRIVATE -fno-plt)
# With the library inside, calls to it are direct, and a wheel has nothing else to find.
target_link_libraries(shoal_python PRIVATE shoal::static)
target_link_options(shoal_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)

if(SKBUILD)
    install(TARGETS shoal_python DESTINATION shoal)
    install(TARGETS shoal_cli DESTINATION "${SKBUILD_SCRIPTS_DIR}")
    return()
endif()

file(GLOB links LIST_DIRECTORIES true "${package}/*")
foreach(link IN LISTS links)
    if(IS_SYMLINK "${link}" AND NOT EXISTS "${link}")
        file(REMOVE "${link}")
    endif()
endforeach()
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/shoal" shoal/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
    if(NOT IS_SYMLINK "${package}/${entry}")
        file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/shoal/${entry}" "${package}/${entry}" SYMBOLIC)
    endif()
endforeach()
