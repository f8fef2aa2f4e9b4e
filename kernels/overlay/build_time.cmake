# Spends the compiler's time only where a model's time goes, which is ggml-cpu and the generated kernels.

foreach(target llama-common server-context llama-server-impl llama-cli-impl llama-bench-impl
               llama-completion-impl cpp-httplib)
    if(TARGET ${target})
        target_compile_options(${target} PRIVATE -Os)
    endif()
endforeach()
target_compile_options(mtmd PRIVATE -O0)

# The rest relies on which of the pinned source's files can share a translation unit.
if(NOT TMAC_IS_PINNED)
    return()
endif()

# Moves the target's sources whose paths match `pattern` into one translation unit, at the end of the target. The C++
# library's headers and templates cost each unit about two seconds.
function(compile_together target name optimisation pattern)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    set(includes "")
    foreach(source ${sources})
        if(source MATCHES "(^|/)(${pattern})\\.cpp$" AND NOT source MATCHES "/units/[^/]*$")
            list(REMOVE_ITEM sources ${source})
            get_filename_component(path ${source} ABSOLUTE BASE_DIR ${folder})
            string(APPEND includes "#include \"${path}\"\n")
        endif()
    endforeach()
    set(unit ${CMAKE_BINARY_DIR}/units/${name}.cpp)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}" @ONLY)
    set_target_properties(${target} PROPERTIES SOURCES "${sources};${unit}" UNITY_BUILD OFF)
    set_source_files_properties(${unit} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS ${optimisation})
endfunction()

# Of a template that several units instantiate, the linker keeps the first copy. So optimised units come first.
compile_together(llama decoding -O2 "llama|llama-(arch|batch|context|[ch]params|graph|impl|io|kv-|memory|mmap|moe-)[a-z-]*")
compile_together(llama text -Os "llama-(vocab|sampler|grammar|kv-cache-dsv4)|unicode|tiling_probe")
# These run once, or never; and a model's graph is built once and then reused from token to token.
compile_together(llama loading -O0 "llama-(model[a-z-]*|quant|adapter|chat)|unicode-data|models/(glm5-next|modern-bert)")
compile_together(llama models -O0 "models/[^/]*")

# What the server runs for each token is optimised. The rest costs a request about a millisecond.
compile_together(llama-common sampling -Os "common|log|ngram-[a-z]*|reasoning-budget|sampling|speculative|trie|unicode")
compile_together(llama-common jinja -Os "jinja/[^/]*")
compile_together(llama-common chat -Os "chat|chat-peg-parser|peg-parser|json-schema[a-z-]*")
compile_together(llama-common formats -O0 "parsers/[^/]*|chat-(auto-parser-[a-z]*|diff-analyzer|tts-norm)")
compile_together(llama-common options -O0
                 "arg|console|debug|download|file-lock|fit|hf-cache|imatrix-loader|llguidance|preset|subproc")
compile_together(mtmd media -O0 "mtmd|mtmd-(audio|graph|image|model|subcontext)|models/[^/]*")
if(TARGET server-context)
    compile_together(server-context slots -Os "server-(chat|common|context|queue|schema|slot-sched|stream|task)")
    compile_together(server-context extras -O0 "server-(decision|mcp|realtime|tools)")
    compile_together(llama-server-impl routes -O0 "server|server-[a-z-]*")
endif()

if(NOT TARGET ggml-base) # the peer of `tmac bench` brings its ggml ready built, and fully optimised
    return()
endif()
compile_together(ggml-base backend -Os "ggml|ggml-(backend|threading)|gguf|file_reader")
compile_together(ggml-base unused -O0 "ggml-(opt|backend-meta)")
compile_together(ggml registry -O0 "ggml-backend-(reg|dl)")
compile_together(ggml-cpu buffers -O2
                 "ggml-cpu|traits|hbm|amx|mmq|finite|loader|memory_watch|own_build|placed_threads|profile|report")
