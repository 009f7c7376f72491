# The package's own copy of libtutti, which it loads with ctypes.
cmake_minimum_required(VERSION 3.18)
if(SKBUILD)
  project(tutti_python LANGUAGES C)
  add_compile_definitions(_GNU_SOURCE TUTTI_VERSION="${SKBUILD_PROJECT_VERSION}")
  string(REPLACE "-DNDEBUG" "" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")
  include(../c/library.cmake)
endif()

add_library(tutti_python MODULE bridge.c)
target_link_libraries(tutti_python PRIVATE tutti_sdk)

if(SKBUILD)
  install(TARGETS tutti_python DESTINATION tutti)
else() # for tests and benchmarks, which put build/python on PYTHONPATH
  set(package ${PROJECT_BINARY_DIR}/python/tutti)
  set_target_properties(tutti_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tutti tutti/*.py)
  file(MAKE_DIRECTORY ${package})
  foreach(module ${modules})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tutti/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
