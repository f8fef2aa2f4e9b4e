# cmake -S examples -B build -Dtmac_DIR=$PWD/lib/cmake/tmac [-DLLAMA_SOURCE=llama.cpp] && cmake --build build
#
# `generate` is built with the llama.cpp of LLAMA_SOURCE, or else with an installed one, if CMake finds any.
cmake_minimum_required(VERSION 3.21)
project(tmac_examples C CXX)
find_package(tmac REQUIRED)

add_executable(multiply multiply.c)
target_link_libraries(multiply PRIVATE tmac::tmac)

if(LLAMA_SOURCE)
    option(BUILD_SHARED_LIBS "" OFF)
    add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)
else()
    find_package(llama QUIET)
endif()
if(TARGET llama)
    add_executable(generate generate.cpp)
    target_link_libraries(generate PRIVATE llama tmac::ggml)
endif()
