# llama-bench and llama-server from the unmodified source, on the ggml that the folder above has built: the peers.
cmake_minimum_required(VERSION 3.21)
project(stock C CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

add_library(ggml INTERFACE IMPORTED GLOBAL)
target_include_directories(ggml INTERFACE ${LLAMA_SOURCE}/ggml/include)
target_link_libraries(ggml INTERFACE ${GGML_FOLDER}/libggml.a ${GGML_FOLDER}/libggml-cpu.a ${GGML_FOLDER}/libggml-base.a)
add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)
target_sources(${TMAC_PROGRAM} PRIVATE huge_pages.c)

include(../../overlay/build_time.cmake)
if(TMAC_PROGRAM STREQUAL llama-bench) # the server spends time in these, and so has them as tmac's own does
    foreach(untimed llama-common cpp-httplib)
        target_compile_options(${untimed} PRIVATE -O0)
    endforeach()
endif()
