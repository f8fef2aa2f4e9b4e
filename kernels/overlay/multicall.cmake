# Every program in one file, for a release wheel. They share nearly all their code.
add_executable(tmac-multicall ${ROOT}/programs/multicall.cpp)
foreach(tool bench cli completion fit-params perplexity quantize server)
    target_link_libraries(tmac-multicall PRIVATE llama-${tool}-impl)
endforeach()

# The rest have no library of their own, so their `main` gets another name.
function(add_to_multicall function source)
    add_library(${function} OBJECT ${source})
    target_compile_definitions(${function} PRIVATE main=${function})
    target_include_directories(${function} PRIVATE . ${ROOT}/runtime ${ROOT}/speculation ${ROOT}/include)
    target_link_libraries(${function} PRIVATE llama llama-common)
    target_link_libraries(tmac-multicall PRIVATE ${function})
endfunction()
foreach(program ${own_programs})
    add_to_multicall(tmac_${program} ${ROOT}/programs/${program}.cpp)
endforeach()
add_to_multicall(llama_imatrix ${ROOT}/llama.cpp/tools/imatrix/imatrix.cpp)
