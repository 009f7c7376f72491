file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(test_property ${sources})
target_link_libraries(test_property PRIVATE tutti_core)
add_test(NAME test_property COMMAND test_property 500)
set_tests_properties(test_property PROPERTIES TIMEOUT 600)

# Each has found a fault that is too rare for those to meet.
foreach(seed 4512 13912 211615 229099 249939)
  add_test(NAME test_property_${seed} COMMAND test_property 1 ${seed})
endforeach()
