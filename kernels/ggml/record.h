/* The record of a run: facts for tmac to judge, written as JSON beside the log lines that are for people.
 * tmac_py/llama_run/run_record.py reads it. Only tmac's own programs write it, and only with TMAC_RECORD=1. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Raise it when a field changes its meaning or goes. A reader ignores events and fields that it does not know. */
#define TMAC_RECORD_VERSION 1

typedef struct {
    const char *name;
    const char *text; /* if NULL, the value is the number */
    int64_t number;
} tmac_record_field;

/* Gets one JSON object, without a line end. */
typedef void tmac_record_fn(const char *json);

/* Until this is called, no record is written. */
void tmac_record_start(tmac_record_fn *write);

/* Writes {"version": 1, "event": EVENT, FIELDS...}. The last field has no name. */
void tmac_record(const char *event, const tmac_record_field *fields);

#ifdef __cplusplus
}
#endif
