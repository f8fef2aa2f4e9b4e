# Unmodified ggml, built for this very CPU, behind the few functions of peer.c.
cmake_minimum_required(VERSION 3.21)
project(peer C CXX)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-mcpu=native)
add_subdirectory(${LLAMA_SOURCE}/ggml ggml EXCLUDE_FROM_ALL)
add_library(peer SHARED peer.c)
set_target_properties(peer PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(peer PRIVATE ggml)
