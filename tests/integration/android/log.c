#include <android/log.h>
#include <stdarg.h>
#include <stdio.h>

int __android_log_write(int priority, const char *tag, const char *text) {
    return fprintf(stderr, "%c/%s: %s\n", "??VDIWE"[priority], tag, text);
}

int __android_log_print(int priority, const char *tag, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return __android_log_write(priority, tag, text);
}

int __android_log_is_loggable(int priority, const char *tag, int least) { return priority >= least; }
