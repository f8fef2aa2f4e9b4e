/* For reading a kcfg, /proc/cpuinfo and settings. Functions that take a `char *` change it. */
#pragma once

#include <stdbool.h>

/* Ends the line at `*next`, whatever its line end, and moves on to the following one. NULL after the last. */
char *tmac_next_line(char **next);

/* Without white space at either end, as Unicode defines it: text from a web page or a chat has no-break spaces. */
char *tmac_trim(char *text);

/* In place. */
char *tmac_lowered(char *text);

bool tmac_starts_with(const char *text, const char *prefix);

/* `words` are separated by single spaces. */
bool tmac_is_among(const char *word, const char *words);
