# Only the folders that read input are built again with the fuzzer's instrumentation.
add_compile_options(-fsanitize=fuzzer-no-link)
list(FILTER sources INCLUDE REGEX
     "/src/(base|wire|ontology|request|govern|place|schedule|ledger|cloud|route|dispatch|config|os|sense|kube)/")
list(APPEND sources ${PROJECT_SOURCE_DIR}/src/classify/examples.c
     ${PROJECT_SOURCE_DIR}/src/classify/settings.c)
add_library(tutti_fuzzed STATIC ${sources})
target_include_directories(tutti_fuzzed PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tutti_fuzzed PUBLIC PkgConfig::LIBS m)
set_target_properties(tutti_fuzzed PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Each fuzz_NAME.c is one libFuzzer target, with its seeds in corpus/NAME/.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tutti_fuzzed)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()

# The independent parser that ours is compared with: libhttp-parser-dev, or http-parser-devel.
find_library(HTTP_PARSER http_parser REQUIRED)
target_link_libraries(fuzz_http PRIVATE ${HTTP_PARSER})

# Likewise libmsgpack-dev, or msgpack-devel.
find_library(MSGPACK NAMES msgpackc msgpack-c REQUIRED)
target_link_libraries(fuzz_msgpack PRIVATE ${MSGPACK})
