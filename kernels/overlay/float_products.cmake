# Makes ggml's prefill of floats as fast as in a build by gcc for the CPU at hand.

get_target_property(ggml_source ggml-cpu SOURCE_DIR)
set(sgemm ${ggml_source}/ggml-cpu/llamafile/sgemm.cpp)

# Unless its loops over a tile are all unrolled, clang stores every sum in each iteration.
set(unrolling -mllvm -unroll-threshold=3000)
set_source_files_properties(${sgemm} TARGET_DIRECTORY ggml-cpu PROPERTIES COMPILE_OPTIONS "${unrolling}")

if(TMAC_IS_PINNED AND TMAC_CPU MATCHES "x86_64_v4")
    set(copy ${CMAKE_CURRENT_LIST_DIR}/bf16_products.cpp)
    target_sources(ggml-cpu PRIVATE ${copy})
    set_source_files_properties(${copy} TARGET_DIRECTORY ggml-cpu
                                PROPERTIES COMPILE_OPTIONS "${unrolling};-mcpu=${TMAC_CPU}+avx512bf16")
    set_source_files_properties(${sgemm} TARGET_DIRECTORY ggml-cpu
                                PROPERTIES COMPILE_DEFINITIONS llamafile_sgemm=tmac_plain_sgemm)
endif()
