# Each fuzz_NAME.c is one libFuzzer target, with its seeds in corpus/NAME/.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tutti_core)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()

# The independent parser that ours is compared with: libhttp-parser-dev, or http-parser-devel.
find_library(HTTP_PARSER http_parser REQUIRED)
target_link_libraries(fuzz_http PRIVATE ${HTTP_PARSER})

# Likewise libmsgpack-dev, or msgpack-devel.
find_library(MSGPACK NAMES msgpackc msgpack-c REQUIRED)
target_link_libraries(fuzz_msgpack PRIVATE ${MSGPACK})
