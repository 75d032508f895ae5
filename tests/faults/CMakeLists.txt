# The linker sends the library's calls to whatever inject.c stands in for.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS inject.c)
file(STRINGS inject.c wrapped REGEX "^(WRAP|FALLIBLE|ALLOCATOR)\\(")
list(TRANSFORM wrapped REPLACE "^[A-Z]+\\(([a-z_0-9]+),.*" "LINKER:--wrap=\\1")

add_library(shoal_test_faults OBJECT inject.c sweep.c)
target_link_libraries(shoal_test_faults PUBLIC shoal_test_support)
target_link_options(shoal_test_faults INTERFACE ${wrapped})

foreach(name domain messages store checkpoint serving)
    shoal_add_test(faults/${name} SOURCES ${name}.c)
    target_link_libraries(test_faults_${name} PRIVATE shoal_test_faults)
endforeach()
