# Spends the compiler's time only where a model's time goes, which is ggml-cpu and the generated kernels.

set(UNOPTIMISED -O0 -fno-sanitize=all)

function(compile_with target folder flags)
    list(TRANSFORM ARGN PREPEND ${ROOT}/llama.cpp/${folder}/)
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS "${flags}")
endfunction()

foreach(target llama-common server-context llama-server-impl llama-cli-impl llama-bench-impl
               llama-completion-impl cpp-httplib)
    if(TARGET ${target})
        target_compile_options(${target} PRIVATE -Os)
    endif()
endforeach()
target_compile_options(mtmd PRIVATE ${UNOPTIMISED})
compile_with(llama-common common "${UNOPTIMISED}" arg.cpp)

# The rest relies on which of the pinned source's files can share a translation unit.
if(NOT TMAC_IS_PINNED)
    return()
endif()

# The C++ library's headers and templates cost each file about two seconds, which files in one unit pay only once.
function(compile_together target folder group)
    list(TRANSFORM ARGN PREPEND ${ROOT}/llama.cpp/${folder}/)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group}
                                SKIP_UNITY_BUILD_INCLUSION OFF)
endfunction()

# These build a model's graph, which is then reused from token to token, or run once, or never.
file(GLOB models RELATIVE ${ROOT}/llama.cpp/src ${ROOT}/llama.cpp/src/models/*.cpp)
set(loading llama-model.cpp llama-model-saver.cpp llama-quant.cpp llama-adapter.cpp llama-chat.cpp llama-grammar.cpp)
set(text llama-vocab.cpp unicode.cpp llama-sampler.cpp)
set(apart llama-kv-cache-dsv4.cpp llama-model-loader.cpp unicode-data.cpp)
file(GLOB running RELATIVE ${ROOT}/llama.cpp/src ${ROOT}/llama.cpp/src/*.cpp)
list(REMOVE_ITEM running ${loading} ${text} ${apart})

target_compile_options(llama PRIVATE -O2)
compile_together(llama src models ${models})
compile_together(llama src loading ${loading} llama-kv-cache-dsv4.cpp llama-model-loader.cpp)
compile_together(llama src text ${text})
compile_together(llama src running ${running})
compile_with(llama src "${UNOPTIMISED}" unicode-data.cpp)
foreach(group models loading)
    set_source_files_properties(${CMAKE_BINARY_DIR}/llama.cpp/src/CMakeFiles/llama.dir/Unity/unity_${group}_cxx.cxx
                                TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O1)
endforeach()
