# `./dev test --full` runs these again under ThreadSanitizer, and builds only this target for it.
add_custom_target(thread_tests)
foreach(name rings tensors executor rendezvous workqueue objects collective registry)
    shoal_add_test(threads/${name} SOURCES ${name}.c threads.c LABELS threads)
    add_dependencies(thread_tests test_threads_${name})
endforeach()

if(SHOAL_SANITIZE MATCHES "thread")
    shoal_add_test(threads/race_is_reported SOURCES race.c threads.c LABELS threads)
    set_tests_properties(threads/race_is_reported PROPERTIES
                         PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race")
    add_dependencies(thread_tests test_threads_race_is_reported)
endif()
