# Builds llama.cpp, with the insertions applied, together with the overlay and the generated kernels.
# tmac_py/llama/build.py lays out this folder beside runtime/, programs/ and llama.cpp/.
cmake_minimum_required(VERSION 3.21)
project(tmac C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
get_filename_component(ROOT ${CMAKE_CURRENT_SOURCE_DIR} DIRECTORY)
# Nothing calls the CPU check, which runs before main.
add_link_options("LINKER:-u,tmac_cpu_lacks")
add_subdirectory(${ROOT}/llama.cpp llama.cpp EXCLUDE_FROM_ALL)

foreach(target ggml-base ggml-cpu llama)
    target_include_directories(${target} PRIVATE . ${ROOT}/runtime)
endforeach()
target_sources(ggml-base PRIVATE file_reader.cpp ${ROOT}/runtime/layout.c ${ROOT}/runtime/kcfg.c)
target_sources(ggml-cpu PRIVATE buffer.cpp)
target_link_libraries(ggml-cpu PRIVATE ${ROOT}/libtmac.a)

# Only ggml-cpu depends on the feature level, so another level recompiles nothing else.
target_compile_options(ggml-cpu PRIVATE -mcpu=${TMAC_CPU})

# Front ends are most of the build time and none of the run time.
foreach(target llama-common server-context llama-server-impl llama-cli-impl llama-bench-impl
               llama-completion-impl cpp-httplib)
    if(TARGET ${target})
        target_compile_options(${target} PRIVATE -Os)
    endif()
endforeach()
set(UNOPTIMISED -O0 -fno-sanitize=all)
target_compile_options(mtmd PRIVATE ${UNOPTIMISED})
set_source_files_properties(${ROOT}/llama.cpp/common/arg.cpp TARGET_DIRECTORY llama-common
                            PROPERTIES COMPILE_OPTIONS "${UNOPTIMISED}")

add_executable(tmac-score ${ROOT}/programs/score.cpp)
target_link_libraries(tmac-score PRIVATE llama)
add_executable(tmac-tokenize ${ROOT}/programs/tokenize.cpp)
target_link_libraries(tmac-tokenize PRIVATE llama)
