// llama.cpp's lookup, for a program that links none of its common library, and so has no log.
#include "log.h"

#undef LOG_TMPL
#define LOG_TMPL(...) ((void) 0)

#include "ngram-map.cpp"
