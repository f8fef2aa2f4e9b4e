#include "slots.h"

#include <string.h>

#include "status.h"

#define host tmac_ggml.host

static _Alignas(TMAC_ALIGNMENT) char memory[TMAC_ALIGNMENT];
static tmac_ggml_tensor *subject;
static uintptr_t seen[5];
static bool was_called;

/* Any result will do, if it is no null pointer and no small size. */
static void *ignore(void) { return memory; }

static void *record(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e) {
    memcpy(seen, (uintptr_t[]){a, b, c, d, e}, sizeof seen);
    was_called = true;
    return memory;
}

static void install_stubs(tmac_method **table, int count, int recording) {
    for (int i = 0; i < count; i++) table[i] = i == recording ? (tmac_method *) record : (tmac_method *) ignore;
    was_called = false;
}

static bool saw_subject(void) { return seen[1] == (uintptr_t) subject; }

/* Each calls one method, and says whether what was recorded are its arguments. */
typedef bool trial(void *table);

static bool name(void *type) {
    host.backend_buft_name(type);
    return true;
}

static bool allocate(void *type) {
    host.backend_buft_alloc_buffer(type, 12345);
    return seen[1] == 12345;
}

static bool alignment(void *type) {
    host.backend_buft_get_alignment(type);
    return true;
}

static bool tensor_bytes(void *type) {
    host.backend_buft_get_alloc_size(type, subject);
    return saw_subject();
}

static bool registration_name(void *table) {
    host.backend_reg_name(table);
    return true;
}

static int find_in_table(int count, trial *call) {
    tmac_method *table[TMAC_METHODS] = {0};
    for (int slot = 0; slot < count; slot++) {
        install_stubs(table, count, slot);
        if (call(table) && was_called) return slot;
    }
    return -1;
}

static bool is_a_transfer(void) {
    return saw_subject() && seen[2] == (uintptr_t) memory && seen[3] == 4 && seen[4] == 8;
}

static bool base(void *buffer) {
    host.backend_buffer_get_base(buffer);
    return true;
}

static bool init_tensor(void *buffer) {
    host.backend_buffer_init_tensor(buffer, subject);
    return saw_subject();
}

static bool set(void *buffer) {
    host.backend_tensor_set(subject, memory, 4, 8);
    return is_a_transfer();
}

static bool get(void *buffer) {
    host.backend_tensor_get(subject, memory, 4, 8);
    return is_a_transfer();
}

static bool clear(void *buffer) {
    host.backend_buffer_clear(buffer, 7);
    return (uint8_t) seen[1] == 7;
}

/* Without a trial, it finds the method that frees the buffer. */
static int find_in_buffer(int count, trial *call) {
    for (int slot = 0; slot < count; slot++) {
        void *buffer = subject->buffer = host.backend_cpu_buffer_from_ptr(memory, sizeof memory);
        install_stubs(buffer, count, slot);
        bool is_found = call && call(buffer) && was_called;
        host.backend_buffer_free(buffer);
        subject->buffer = NULL;
        if (call ? is_found : was_called) return slot;
    }
    return -1;
}

static int find_type_of_buffer(void) {
    void **buffer = host.backend_cpu_buffer_from_ptr(memory, sizeof memory),
         *type = host.backend_buffer_get_type(buffer);
    int slot = 0;
    while (slot < TMAC_METHODS && buffer[slot] != type) slot++;
    host.backend_buffer_free(buffer);
    return slot;
}

static int find_device_of_type(void) {
    uintptr_t numbers[2 * TMAC_METHODS];
    for (int i = 0; i < 2 * TMAC_METHODS; i++) numbers[i] = i;
    uintptr_t slot = (uintptr_t) host.backend_buft_get_device(numbers);
    return slot < TMAC_METHODS ? (int) slot : TMAC_METHODS;
}

static bool are_all_found(const int *slots, int count) {
    for (int i = 0; i < count; i++)
        for (int j = 0; j <= i; j++)
            if (slots[i] < 0 || (j < i && slots[i] == slots[j])) return false;
    return true;
}

tmac_status tmac_find_slots(tmac_ggml_tensor *tensor, tmac_slots *s, tmac_error *error) {
    subject = tensor;
    if ((s->device = find_device_of_type()) >= TMAC_METHODS - 1) return tmac_unknown_host(error, "buffer types are");
    s->name = find_in_table(s->device, name);
    s->allocate = find_in_table(s->device, allocate);
    s->alignment = find_in_table(s->device, alignment);
    s->tensor_bytes = find_in_table(s->device, tensor_bytes);
    if (!are_all_found((int[]){s->name, s->allocate, s->alignment, s->tensor_bytes}, 4))
        return tmac_unknown_host(error, "buffer types are");

    if ((s->type = find_type_of_buffer()) == TMAC_METHODS) return tmac_unknown_host(error, "buffers are");
    s->free = find_in_buffer(s->type, NULL);
    s->base = find_in_buffer(s->type, base);
    s->init_tensor = find_in_buffer(s->type, init_tensor);
    s->clear = find_in_buffer(s->type, clear);
    s->set = find_in_buffer(s->type, set);
    s->get = find_in_buffer(s->type, get);
    bool are_known = are_all_found((int[]){s->free, s->base, s->init_tensor, s->clear, s->set, s->get}, 6);
    return are_known ? TMAC_OK : tmac_unknown_host(error, "buffers are");
}

static const char *own_name(void) { return "TMAC"; }

void *tmac_ggml_empty_registration(void) {
    static tmac_object registration; /* its first word is a version, and its methods follow */
    int slot = find_in_table(TMAC_METHODS, registration_name);
    if (slot < 1) return NULL;
    tmac_make_object(&registration, NULL, NULL);
    registration.methods[TMAC_FIRST_VIRTUAL] = registration.methods[TMAC_SECOND_VIRTUAL] = registration.methods[0];
    registration.methods[slot] = (tmac_method *) own_name;
    return memcpy(registration.methods, host.cpu, sizeof(int));
}
