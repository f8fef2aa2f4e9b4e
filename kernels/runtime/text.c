#include "text.h"

#include <string.h>

char *tmac_next_line(char **next) {
    char *line = *next, *end = line + strcspn(line, "\r\n");
    if (!*line) return NULL;
    *next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != 0);
    *end = 0;
    return line;
}

/* The bytes of the white space character that starts here, or 0. */
static size_t space_bytes(const char *text) {
    static const char *const wide[] = {"\xc2\x85", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003",
                                       "\u2004",   "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200a",
                                       "\u2028",   "\u2029", "\u202f", "\u205f", "\u3000"};
    if (!(*text & 0x80)) return *text && strchr(" \t\n\v\f\r\x1c\x1d\x1e\x1f", *text);
    for (size_t i = 0; i < sizeof wide / sizeof *wide; i++)
        if (!strncmp(text, wide[i], strlen(wide[i]))) return strlen(wide[i]);
    return 0;
}

char *tmac_trim(char *text) {
    while (space_bytes(text)) text += space_bytes(text);
    char *end = text;
    for (char *at = text; *at;) {
        size_t space = space_bytes(at);
        if (space) at += space;
        else end = ++at;
    }
    *end = 0;
    return text;
}

/* Not tolower, which follows the locale. */
char *tmac_lowered(char *text) {
    for (char *letter = text; *letter; letter++) *letter += *letter >= 'A' && *letter <= 'Z' ? 'a' - 'A' : 0;
    return text;
}

bool tmac_starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

bool tmac_is_among(const char *word, const char *words) {
    while (*words) {
        const size_t length = strcspn(words, " ");
        if (length == strlen(word) && !strncmp(word, words, length)) return true;
        words += length + (words[length] == ' ');
    }
    return false;
}
