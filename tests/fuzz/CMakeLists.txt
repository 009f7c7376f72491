# Each fuzz_NAME.c is one libFuzzer target, with its seeds in corpus/NAME/.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tutti_core)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
