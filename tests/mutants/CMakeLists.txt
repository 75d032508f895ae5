# Each patch here puts one defect into a copy of the library, and names the crash case that must
# catch it. Its test passes only if the patch applies and that case then fails in a trial.

if(NOT TARGET shoal_crash_objects OR SHOAL_SANITIZE)
    return()
endif()

string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
separate_arguments(flags UNIX_COMMAND "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${build_type}}")
set(includes "$<TARGET_PROPERTY:shoal_objects,INCLUDE_DIRECTORIES>")
set(definitions "$<TARGET_PROPERTY:shoal_objects,COMPILE_DEFINITIONS>")
set(compile ${SHOAL_CC} -std=c11 -I. ${flags} "$<TARGET_PROPERTY:shoal_objects,COMPILE_OPTIONS>" -w
    "-I$<JOIN:${includes},\n-I>" "-D$<JOIN:${definitions},\n-D>")
# The linker takes from the archive only what the changed files do not define.
set(link "$<TARGET_OBJECTS:shoal_crash_objects>" "$<TARGET_FILE:shoal_test_support>"
    "$<TARGET_FILE:shoal_internal>" "$<TARGET_FILE:shoal_jemalloc>" "${SHOAL_CMOCKA_LIBRARY}"
    ${SHOAL_STATIC_LINK_FLAGS} -ldl "-Wl$<COMMA>-z$<COMMA>now")
foreach(step compile link)
    file(GENERATE OUTPUT ${step}.words CONTENT "$<JOIN:${${step}},\n>\n"
         CONDITION $<COMPILE_LANGUAGE:C>)
endforeach()

file(GLOB patches CONFIGURE_DEPENDS *.patch)
foreach(patch IN LISTS patches)
    cmake_path(GET patch STEM name)
    shoal_add_test(mutants/${name} LABELS full
                   COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/try.sh" "${patch}" "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
