#include "record.h"

#include <stdio.h>

#define EVENT_BYTES 8192
#define RESERVED_BYTES 512 /* a long text is cut short, so that the other fields still fit */

typedef struct {
    char text[EVENT_BYTES];
    size_t used;
} json;

static tmac_record_fn *write_event;

static void append(json *out, const char *text) {
    while (*text && out->used < EVENT_BYTES - 1) out->text[out->used++] = *text++;
    out->text[out->used] = 0;
}

static void append_string(json *out, const char *text) {
    append(out, "\"");
    for (; *text && out->used < EVENT_BYTES - RESERVED_BYTES; text++) {
        const unsigned char byte = *text;
        char spelling[8];
        snprintf(spelling, sizeof spelling, byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
        append(out, spelling);
    }
    append(out, "\"");
}

void tmac_record(const char *event, const tmac_record_field *fields) {
    if (!write_event) return;
    json out;
    out.used = snprintf(out.text, EVENT_BYTES, "{\"version\": %d, \"event\": \"%s\"", TMAC_RECORD_VERSION, event);
    for (; fields->name; fields++) {
        char piece[64];
        snprintf(piece, sizeof piece, ", \"%s\": ", fields->name);
        append(&out, piece);
        if (fields->text) {
            append_string(&out, fields->text);
        } else {
            snprintf(piece, sizeof piece, "%lld", (long long) fields->number);
            append(&out, piece);
        }
    }
    append(&out, "}");
    write_event(out.text);
}

void tmac_record_start(tmac_record_fn *write) {
    write_event = write;
    tmac_record("start", &(tmac_record_field){0});
}
