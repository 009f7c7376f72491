cmake_minimum_required(VERSION 3.18)
project(tutti VERSION 0.1.0 LANGUAGES C)

option(TUTTI_WERROR "Treat warnings as errors" OFF)
option(TUTTI_TESTS "Build the unit tests (needs cmocka)" OFF)
option(TUTTI_FUZZ "Build the fuzzers (needs Clang)" OFF)
option(TUTTI_LTO "Optimise the executable as a whole (needs GCC)" ON)
set(TUTTI_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
# Invariants stay checked in every build.
string(REPLACE "-DNDEBUG" "" CMAKE_C_FLAGS_RELWITHDEBINFO "${CMAKE_C_FLAGS_RELWITHDEBINFO}")
string(REPLACE "-DNDEBUG" "" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE TUTTI_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wformat=2 -Wno-missing-field-initializers -fstack-protector-strong)
if(TUTTI_WERROR)
  add_compile_options(-Werror)
endif()
if(TUTTI_SANITIZE)
  add_compile_options(-fsanitize=${TUTTI_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${TUTTI_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET
                  libuv>=1.40 libcrypto>=3 sqlite3 hwloc>=2.1 yaml-0.1 jansson libxxhash)
pkg_check_modules(CURL REQUIRED libcurl) # for its headers; it is loaded on first use

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c sdk/c/*.c)
list(FILTER sources EXCLUDE REGEX "/cli/main\\.c$")
add_library(tutti_core STATIC ${sources})
target_include_directories(tutti_core PUBLIC src sdk/c/include)
target_include_directories(tutti_core SYSTEM PUBLIC ${CURL_INCLUDE_DIRS})
target_link_libraries(tutti_core PUBLIC PkgConfig::LIBS Threads::Threads ${CMAKE_DL_LIBS} m)

# The executable carries this library for Open MPI to load, so it is plain whatever the build is.
add_library(tutti_pmi MODULE src/exec/libpmi/libpmi.c)
target_include_directories(tutti_pmi PRIVATE src)
target_compile_options(tutti_pmi PRIVATE -fno-sanitize=all -Wno-missing-prototypes)
target_link_options(tutti_pmi PRIVATE -fno-sanitize=all -s)
add_dependencies(tutti_core tutti_pmi)
set(pmi_library ${CMAKE_CURRENT_BINARY_DIR}/libtutti_pmi.so)
set_source_files_properties(src/exec/open_mpi.c PROPERTIES
                            COMPILE_DEFINITIONS TUTTI_PMI_LIBRARY="${pmi_library}"
                            COMPILE_OPTIONS -fno-lto OBJECT_DEPENDS ${pmi_library})

add_subdirectory(preload)
add_dependencies(tutti_core tutti_slice)
set(slice_library ${CMAKE_CURRENT_BINARY_DIR}/preload/libtutti_slice.so)
set_source_files_properties(src/exec/gpu_slice.c PROPERTIES
                            COMPILE_DEFINITIONS TUTTI_SLICE_LIBRARY="${slice_library}"
                            COMPILE_OPTIONS -fno-lto OBJECT_DEPENDS ${slice_library})

# It carries the classifiers' examples too.
set(examples_folder ${PROJECT_SOURCE_DIR}/src/classify/examples)
file(GLOB examples ${examples_folder}/*.jsonl)
set_source_files_properties(src/classify/shipped.c PROPERTIES
                            COMPILE_DEFINITIONS TUTTI_EXAMPLES="${examples_folder}"
                            COMPILE_OPTIONS -fno-lto OBJECT_DEPENDS "${examples}")

# And the program that `tutti jupyter` submits.
set(jupyter_server ${PROJECT_SOURCE_DIR}/src/cli/jupyter_server.py)
set_source_files_properties(src/cli/jupyter.c PROPERTIES
                            COMPILE_DEFINITIONS TUTTI_JUPYTER_SERVER="${jupyter_server}"
                            COMPILE_OPTIONS -fno-lto OBJECT_DEPENDS ${jupyter_server})

add_executable(tutti src/cli/main.c)
target_link_libraries(tutti PRIVATE tutti_core)

# The objects hold plain code too, so that the many test programs link quickly.
if(TUTTI_LTO AND CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT TUTTI_SANITIZE)
  target_compile_options(tutti_core PRIVATE -flto -ffat-lto-objects)
  target_link_options(tutti_core INTERFACE
                      $<IF:$<STREQUAL:$<TARGET_PROPERTY:NAME>,tutti>,-flto=auto,-fno-lto>)
endif()

foreach(name decision fleet job_rate ledger overflow placement rebalance scaling upkeep)
  add_executable(bench_${name} EXCLUDE_FROM_ALL bench/${name}.c)
  target_link_libraries(bench_${name} PRIVATE tutti_core)
endforeach()
target_sources(bench_fleet PRIVATE bench/fleet_host.c)
target_sources(bench_scaling PRIVATE bench/scaling_hpa.c)

include(sdk/c/library.cmake)
add_library(libtutti SHARED)
set_target_properties(libtutti PROPERTIES OUTPUT_NAME tutti VERSION ${PROJECT_VERSION} SOVERSION 0)
target_include_directories(libtutti INTERFACE sdk/c/include)
target_link_libraries(libtutti PRIVATE tutti_sdk)
add_subdirectory(sdk/python)

include(GNUInstallDirs)
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(sdk/c/tutti.pc.in tutti.pc @ONLY)
install(TARGETS tutti libtutti)
install(FILES sdk/c/include/tutti.h TYPE INCLUDE)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tutti.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(DIRECTORY providers DESTINATION ${CMAKE_INSTALL_DATADIR}/tutti USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

if(TUTTI_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  if(NOT TUTTI_SANITIZE STREQUAL "thread") # they have only one
    add_subdirectory(tests/property)
    add_subdirectory(tests/faults)
  endif()
endif()
if(TUTTI_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
