# The executable carries this library for members to preload, so it is plain whatever the build is.
# It is linked with nothing, so it asks for no version of libc, and loads in older containers too.
# Its dlsym() relies on the optimiser for a tail call.
file(GLOB slice_sources CONFIGURE_DEPENDS *.c)
add_library(tutti_slice MODULE ${slice_sources})
target_include_directories(tutti_slice PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(tutti_slice PRIVATE -O2 -fno-sanitize=all -fvisibility=hidden
                       -U_FORTIFY_SOURCE)
target_link_options(tutti_slice PRIVATE -fno-sanitize=all -nostdlib -s -Wl,-Bsymbolic -Wl,-z,lazy)
target_link_libraries(tutti_slice PRIVATE gcc)
