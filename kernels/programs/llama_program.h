// What tmac's own programs on libllama share. They need none of llama.cpp's front ends, which are most of its build.
#pragma once

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "llama.h"
#include "os/affinity.h"
#include "placed_threads.h"

// Empty if there is no such file.
inline std::string read_file(const std::string &path) {
    std::string text;
    FILE *file = path == "-" ? stdin : fopen(path.c_str(), "rb");
    char piece[4096];
    for (size_t size; file && (size = fread(piece, 1, sizeof piece, file));) text.append(piece, size);
    if (file) fclose(file);
    return text;
}

// Ends the program if it cannot, and the log then says why.
inline llama_model *load_model(const char *path, llama_model_params parameters) {
    llama_log_set(
        [](ggml_log_level level, const char *text, void *) {
            if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
        },
        nullptr);
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(path, parameters);
    if (!model) exit(1);
    return model;
}

// Text can give more tokens than it has bytes, so the tokenizer is asked how many if the first guess is too few.
inline std::vector<llama_token> tokenize(const llama_vocab *vocab, const std::string &text, bool add_special) {
    std::vector<llama_token> tokens(text.size() + 2);
    auto attempt = [&] {
        return llama_tokenize(vocab, text.data(), int(text.size()), tokens.data(), int(tokens.size()), add_special,
                              true);
    };
    int count = attempt();
    if (count < 0) {
        tokens.resize(-int64_t(count));
        count = attempt();
    }
    tokens.resize(count);
    return tokens;
}

inline std::string piece_of(const llama_vocab *vocab, llama_token token, bool special) {
    std::string piece(-std::min(0, llama_token_to_piece(vocab, token, nullptr, 0, 0, special)), 0);
    llama_token_to_piece(vocab, token, piece.data(), int(piece.size()), 0, special);
    return piece;
}

#ifdef __APPLE__
inline int fast_cores() {
    int count = 1;
    size_t size = sizeof count;
    sysctlbyname("hw.perflevel0.physicalcpu", &count, &size, nullptr, 0);
    return count;
}
#else
// The physical cores that the process may use. Intel's efficiency cores count only if there are no others.
inline int fast_cores() {
    if (tmac_os_parks_cores()) return TMAC_MAX_CPUS;  // the mask hides some, and all that can be woken count
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return 1;
    int first_slow = 0, last_slow = -1;
    sscanf(read_file("/sys/devices/cpu_atom/cpus").c_str(), "%d-%d", &first_slow, &last_slow);
    std::set<std::string> fast, slow;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        std::string number = std::to_string(cpu);
        std::string siblings = read_file("/sys/devices/system/cpu/cpu" + number + "/topology/thread_siblings_list");
        (cpu >= first_slow && cpu <= last_slow ? slow : fast).insert(siblings.empty() ? number : siblings);
    }
    return int(fast.empty() ? slow.size() : fast.size());
}
#endif

// `given` is a command's argument, in which 0 means the usual number.
inline int thread_count(int given) { return given ? given : tmac_usual_threads(fast_cores()); }
