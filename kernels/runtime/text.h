/* What the readers of kcfg and of /proc/cpuinfo share. Both work in place. */
#pragma once

/* Ends the line at `*next`, whatever its line end, and moves on to the following one. NULL after the last. */
char *tmac_next_line(char **next);

/* Without white space at either end, as Unicode defines it: text from a web page or a chat has no-break spaces. */
char *tmac_trim(char *text);

/* In place. */
char *tmac_lowered(char *text);
