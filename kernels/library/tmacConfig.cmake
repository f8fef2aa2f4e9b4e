# find_package(tmac) gives two targets:
#   tmac::tmac   the C interface of tmac.h
#   tmac::ggml   that, and tmac_add_to_ggml for the project's own llama.cpp
# The archive holds no call to the operating system. Those are compiled here from source, with the project's toolchain.
get_filename_component(tmac_ROOT_DIR "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(TARGET tmac::tmac)
    return()
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(@PROCESSORS@)$")
    set(tmac_FOUND FALSE)
    set(tmac_NOT_FOUND_MESSAGE "This tmac is for @ARCH@, and the build is for ${CMAKE_SYSTEM_PROCESSOR}. Run `tmac library` with another --target.")
    return()
endif()

enable_language(C)
find_package(Threads REQUIRED)

add_library(tmac_archive STATIC IMPORTED GLOBAL)
file(GLOB tmac_os_sources "${tmac_ROOT_DIR}/src/os/*.c")
add_library(tmac_os STATIC EXCLUDE_FROM_ALL ${tmac_os_sources})
set_target_properties(tmac_archive PROPERTIES IMPORTED_LOCATION "${tmac_ROOT_DIR}/lib/libtmac.a" INTERFACE_LINK_LIBRARIES tmac_os)
set_target_properties(tmac_os PROPERTIES C_STANDARD 11 C_EXTENSIONS ON POSITION_INDEPENDENT_CODE ON)
target_include_directories(tmac_os PUBLIC "${tmac_ROOT_DIR}/include" PRIVATE "${tmac_ROOT_DIR}/src")
target_link_libraries(tmac_os PUBLIC tmac_archive Threads::Threads m)
if(ANDROID)
    target_link_options(tmac_os INTERFACE "LINKER:-z,max-page-size=16384") # the default only from NDK r28
endif()
add_library(tmac::tmac ALIAS tmac_os)

if(CMAKE_CXX_COMPILER_LOADED)
    add_library(tmac_ggml STATIC EXCLUDE_FROM_ALL "${tmac_ROOT_DIR}/src/ggml/app.cpp" "${tmac_ROOT_DIR}/src/ggml/by_name.c")
    set_target_properties(tmac_ggml PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_include_directories(tmac_ggml PRIVATE "${tmac_ROOT_DIR}/src")
    target_link_libraries(tmac_ggml PUBLIC tmac_os ${CMAKE_DL_LIBS}
                                    PRIVATE $<TARGET_NAME_IF_EXISTS:ggml> $<TARGET_NAME_IF_EXISTS:ggml::ggml>)
    add_library(tmac::ggml ALIAS tmac_ggml)
endif()
