pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each test_*.c is one program. It runs in tests/, so it finds its samples under fixtures/.
file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tutti_core PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endforeach()

# Each fake_*.c is a shared library that stands in for one that is loaded at run time. Python loads
# some, so they have no sanitizer.
function(add_fake name source)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all -Wl,-Bsymbolic)
endfunction()
file(GLOB fakes CONFIGURE_DEPENDS fake_*.c)
foreach(source ${fakes})
  get_filename_component(name ${source} NAME_WE)
  add_fake(${name} ${source})
endforeach()
add_fake(fake_cuda_old fake_cuda.c)
target_compile_definitions(fake_cuda_old PRIVATE FAKE_OLD)

# The executable as the next two releases would be if each raised the version of RPC.
foreach(version 2 3)
  add_executable(tutti_rpc${version} ${PROJECT_SOURCE_DIR}/src/cli/main.c
                 ${PROJECT_SOURCE_DIR}/src/wire/frame.c)
  target_compile_definitions(tutti_rpc${version} PRIVATE FRAME_VERSION=${version})
  target_link_libraries(tutti_rpc${version} PRIVATE tutti_core)
endforeach()

# These have the SDK built in, so that a sanitizer sees it.
add_executable(drill ../e2e/drill.c)
add_executable(price ${PROJECT_SOURCE_DIR}/examples/monte_carlo/price.c)
target_link_libraries(drill PRIVATE tutti_core)
target_link_libraries(price PRIVATE tutti_core)
