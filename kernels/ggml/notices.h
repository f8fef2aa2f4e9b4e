// Lines on stderr that a program gives once, however often their cause returns.
#pragma once

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "tmac.h"

namespace tmac {

inline void say_once(const std::string &line) {
    static std::mutex mutex;
    static auto &said = *new std::set<std::string>;
    std::lock_guard<std::mutex> guard(mutex);
    if (said.insert(line).second) fprintf(stderr, "%s\n", line.c_str());
}

// For a fault that the program can work round. It ends with its kind, by which `tmac validate` fails on it.
inline void warn_of_fallback(const tmac_error &why, const char *instead) {
    say_once(std::string("tmac: warning: ") + why.cause + ", so " + instead + ". " + why.fix + ". [" +
             tmac_status_name(why.status) + "]");
}

}  // namespace tmac
