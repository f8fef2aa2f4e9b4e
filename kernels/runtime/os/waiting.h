/* How a thread waits for others at a barrier: it spins for a moment, and then sleeps. A thread that only spins keeps
 * the one that it waits for off its core, and one that yields loses a whole time slice to any other program there. */
#pragma once

#include <stdatomic.h>

/* One round of spinning. */
void tmac_os_relax(void);

void tmac_os_wait_for_change(atomic_int *word, int old);

/* Adds one to `word`, and wakes those that wait for it. */
void tmac_os_advance(atomic_int *word);
