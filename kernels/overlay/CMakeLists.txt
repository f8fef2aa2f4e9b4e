# Builds llama.cpp, with the insertions applied, together with the overlay and the generated kernels.
# tmac_py/llama_build/overlay.py lays out the folders of kernels/ beside llama.cpp/ and libtmac.a.
cmake_minimum_required(VERSION 3.21)
project(tmac C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
get_filename_component(ROOT ${CMAKE_CURRENT_SOURCE_DIR} DIRECTORY)
# Nothing calls the CPU check, which runs before main.
if(APPLE)
    add_link_options("LINKER:-u,_tmac_guard_cpu")
else()
    add_link_options("LINKER:-u,tmac_guard_cpu")
endif()
add_subdirectory(${ROOT}/llama.cpp llama.cpp EXCLUDE_FROM_ALL)

foreach(target ggml-base ggml-cpu llama)
    target_include_directories(${target} PRIVATE . ${ROOT}/include ${ROOT}/runtime ${ROOT}/ggml ${ROOT}/hosts)
endforeach()
target_sources(ggml-base PRIVATE file_reader.cpp)
target_sources(ggml-cpu PRIVATE finite.cpp loader.cpp memory_watch.cpp own_build.cpp placed_threads.cpp profile.cpp
                                report.cpp)
target_sources(llama PRIVATE tiling_probe.cpp)
target_sources(llama-server-impl PRIVATE server_defaults.cpp)
add_library(tmac-speculation OBJECT ${ROOT}/speculation/draft_length.cpp ${ROOT}/speculation/speculation.cpp)
target_include_directories(tmac-speculation PUBLIC ${ROOT}/speculation ${ROOT}/include ${ROOT}/llama.cpp/common)
target_link_libraries(tmac-speculation PUBLIC llama)
foreach(target llama-common server-context llama-server-impl)
    target_include_directories(${target} PRIVATE . ${ROOT}/speculation ${ROOT}/include)
endforeach()
target_sources(llama-common PRIVATE $<TARGET_OBJECTS:tmac-speculation>)
target_link_libraries(ggml-base PRIVATE ${ROOT}/libtmac.a)

# Only ggml-cpu depends on the feature level, so another level recompiles nothing else.
target_compile_options(ggml-cpu PRIVATE -mcpu=${TMAC_CPU})

include(build_time.cmake)
include(float_products.cmake)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ROOT}/programs/multicall.txt)
file(STRINGS ${ROOT}/programs/multicall.txt all_programs REGEX "^[a-z]")
file(STRINGS ${ROOT}/programs/multicall.txt own_programs REGEX "^tmac-")
foreach(program ${own_programs})
    string(REPLACE "tmac-" "" stem ${program})
    add_executable(${program} ${ROOT}/programs/${stem}.cpp)
    target_link_libraries(${program} PRIVATE llama)
    target_include_directories(${program} PRIVATE . ${ROOT}/runtime)
endforeach()
target_sources(tmac-generate PRIVATE ${ROOT}/speculation/lookup_alone.cpp)
target_link_libraries(tmac-generate PRIVATE tmac-speculation)

if(TMAC_IS_PINNED)
    include(multicall.cmake)
endif()
