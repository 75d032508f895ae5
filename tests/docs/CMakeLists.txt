# Every C block in the README or the docs that has a main() is built against the shared library, and
# must run to exit status 0 in an empty folder.

file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/*.md")
foreach(page IN ITEMS "${PROJECT_SOURCE_DIR}/README.md" ${pages})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page}")
    cmake_path(GET page STEM name)
    file(READ "${page}" text)
    set(number 0)
    while(text MATCHES "\n```c\n(.*)")
        set(text "${CMAKE_MATCH_1}")
        string(FIND "${text}" "\n```" length)
        string(SUBSTRING "${text}" 0 ${length} code)
        string(SUBSTRING "${text}" ${length} -1 text)
        if(NOT code MATCHES "\nint main\\(")
            continue()
        endif()
        math(EXPR number "${number} + 1")
        set(target example_${name}_${number})
        set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}.c")
        # By way of a copy, so that an unchanged example is not built again.
        file(WRITE "${source}.new" "${code}\n")
        configure_file("${source}.new" "${source}" COPYONLY)
        add_executable(${target} "${source}")
        target_link_libraries(${target} PRIVATE shoal::shoal)
        set_target_properties(${target} PROPERTIES
                              RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
        shoal_add_test(docs/${name}/${number} TIMEOUT 60
                       COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" $<TARGET_FILE:${target}>)
    endwhile()
endforeach()
