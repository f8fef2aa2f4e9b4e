/* A stand-in for the NDK's log, which log.c prints as `adb logcat -v tag` does. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

enum {
    ANDROID_LOG_DEFAULT = 1,
    ANDROID_LOG_VERBOSE,
    ANDROID_LOG_DEBUG,
    ANDROID_LOG_INFO,
    ANDROID_LOG_WARN,
    ANDROID_LOG_ERROR,
};
int __android_log_write(int priority, const char *tag, const char *text);
int __android_log_print(int priority, const char *tag, const char *format, ...);
int __android_log_is_loggable(int priority, const char *tag, int least);

#ifdef __cplusplus
}
#endif
