# An edge whose functions are all defined here takes the place of its object in tutti_core. If the
# linker finds a name twice, the edge has gained a function, which needs a stand-in too. Single
# functions are replaced through `wrapped`.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(test_faults ${sources})
target_link_libraries(test_faults PRIVATE tutti_core)
file(STRINGS wrapped wraps)
list(TRANSFORM wraps PREPEND LINKER:)
target_link_options(test_faults PRIVATE ${wraps})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS wrapped)

if(TUTTI_SANITIZE)
  add_test(NAME test_faults COMMAND test_faults 60)
else()
  add_test(NAME test_faults COMMAND test_faults 400)
  add_test(NAME test_faults_crashes COMMAND test_faults --crashes 4)
  set_tests_properties(test_faults_crashes PROPERTIES TIMEOUT 600)
endif()
set_tests_properties(test_faults PROPERTIES TIMEOUT 600)
