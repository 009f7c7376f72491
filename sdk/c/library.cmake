# The objects of libtutti, for the main build and the Python package's. They need only libcrypto.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto>=3)

get_filename_component(tutti_src ${CMAKE_CURRENT_LIST_DIR}/../../src ABSOLUTE)
file(GLOB sdk_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
set(borrowed base/arena base/buffer base/error base/memory base/slice base/text base/units
    wire/frame wire/msgpack wire/url os/clock os/file os/log os/symbols
    net/certificate net/socket net/tls net/tls_context net/tls_library auth/secret auth/token
    client/addresses client/client client/locator client/locator_connect
    client/seek client/target)
list(TRANSFORM borrowed REPLACE "(.+)" "${tutti_src}/\\1.c")

# Programs without a sanitizer load it, so it is plain whatever the build is.
add_library(tutti_sdk OBJECT ${sdk_sources} ${borrowed})
set_target_properties(tutti_sdk PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(tutti_sdk PUBLIC ${CMAKE_CURRENT_LIST_DIR}/include ${tutti_src})
target_compile_options(tutti_sdk PUBLIC -fno-sanitize=all -fvisibility=hidden -ffunction-sections)
target_link_options(tutti_sdk INTERFACE -fno-sanitize=all LINKER:--gc-sections,--no-undefined)
target_link_libraries(tutti_sdk PUBLIC PkgConfig::CRYPTO Threads::Threads ${CMAKE_DL_LIBS} m)
