# Unmodified ggml, with the best flags for one CPU: the peer of `tmac bench`.
cmake_minimum_required(VERSION 3.21)
project(peer C CXX)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
add_compile_options(-mcpu=${TMAC_CPU})
add_subdirectory(${LLAMA_SOURCE}/ggml ggml EXCLUDE_FROM_ALL)
include(../overlay/float_products.cmake) # only its compiler flag applies here
