file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(shoal-soak ${sources})
target_link_libraries(shoal-soak PRIVATE shoal_test_support)

# shoal_add_soak_test(NAME STATUS COUNTS ARGUMENT...): the run exits with STATUS, and its last line
# matches COUNTS.
function(shoal_add_soak_test name status counts)
    shoal_add_test(soak/${name} COMMAND sh "${CMAKE_CURRENT_SOURCE_DIR}/expect.sh" ${status}
                   "${counts}" $<TARGET_FILE:shoal-soak> ${ARGN})
endfunction()

set(clean "lost=0 duplicated=0 corrupted=0 leaked_bytes=0 errors=0 stalls=0")
shoal_add_soak_test(brief 0 "${clean}" --kills 1000)
shoal_add_soak_test(crowd 0 "${clean}" --kills 5000 --workers 32 --seed 2)
set_tests_properties(soak/crowd PROPERTIES LABELS full)

# Each kind of misbehaviour must move its own counter, and no other.
function(shoal_add_sabotage_test how counter)
    string(REPLACE "${counter}=0" "${counter}=[1-9][0-9]*" counts "${clean}")
    shoal_add_soak_test(catches/${how} 1 "${counts}" --sabotage ${how} ${ARGN})
endfunction()

shoal_add_sabotage_test(lose-item lost)
shoal_add_sabotage_test(lose-work lost)
shoal_add_sabotage_test(repeat-item duplicated)
shoal_add_sabotage_test(repeat-work duplicated)
shoal_add_sabotage_test(corrupt corrupted)
shoal_add_sabotage_test(leak-tensor leaked_bytes)
shoal_add_sabotage_test(leak-object leaked_bytes --kills 200)
shoal_add_sabotage_test(crash errors)
shoal_add_sabotage_test(hang stalls --patience 1)
