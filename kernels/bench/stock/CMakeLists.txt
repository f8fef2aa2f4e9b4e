# llama-bench from the unmodified source, on the ggml that the folder above has built: the peer of a whole model.
cmake_minimum_required(VERSION 3.21)
project(stock C CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

add_library(ggml INTERFACE IMPORTED GLOBAL)
target_include_directories(ggml INTERFACE ${LLAMA_SOURCE}/ggml/include)
target_link_libraries(ggml INTERFACE ${GGML_FOLDER}/libggml.a ${GGML_FOLDER}/libggml-cpu.a ${GGML_FOLDER}/libggml-base.a)
add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)
target_sources(llama-bench PRIVATE huge_pages.c)

include(../../overlay/build_time.cmake)
foreach(untimed llama-common cpp-httplib)
    target_compile_options(${untimed} PRIVATE -O0)
endforeach()
