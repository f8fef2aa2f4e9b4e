/* store_user MODEL SETTING PLAN
 *
 * Loads a file of three Q4_0 matrices into a store, and compares the result with repacking them plainly. It prints the
 * store's note. After the second matrix, the PLAN "wait" waits for a line, and "fail" makes all further writes fail.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "command.h"
#include "store/store.h"

enum { MATRICES = 3, COLS = 1024, ROW_BYTES = COLS / 32 * 18 };

int main(int argc, char **argv) {
    tmac_error error;
    tmac_plan *plan;
    const int file = open(argv[1], O_RDONLY);
    const size_t bytes = file < 0 ? 0 : lseek(file, 0, SEEK_END) / MATRICES;
    if (file < 0 || !bytes) exit_for_usage("cannot read the model");
    require(tmac_plan_new(start_runtime(), &(tmac_tensor){TMAC_SOURCE_Q4_0, bytes / ROW_BYTES, COLS}, &plan, &error),
            &error);
    const uint8_t *model = mmap(NULL, MATRICES * bytes, PROT_READ, MAP_SHARED, file, 0);
    const size_t stride = tmac_stored_matrix_bytes(plan);
    tmac_store *store = tmac_store_new(MATRICES * stride);
    for (int i = 0; i < MATRICES; i++) require(tmac_store_announce(store, i * stride, plan, 1, &error), &error);
    tmac_store_use_cache(store, argv[2], NULL);
    for (int i = 0; i < MATRICES; i++) {
        require(tmac_store_fill(store, i * stride, model + i * bytes, &error), &error);
        if (i == 1 && !strcmp(argv[3], "wait")) {
            puts("waiting");
            fflush(stdout);
            getchar();
        }
        if (i == 1 && !strcmp(argv[3], "fail")) {
            signal(SIGXFSZ, SIG_IGN);
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, 1});
        }
    }
    uint8_t *expected = allocate(MATRICES * stride);
    for (int i = 0; i < MATRICES; i++)
        require(tmac_repack(plan, model + i * bytes, expected + i * stride, &error), &error);
    if (*tmac_store_note(store)) fputs(tmac_store_note_is_warning(store) ? "tmac: warning: " : "tmac: ", stdout);
    puts(tmac_store_note(store));
    return memcmp(expected, tmac_store_weights(store), MATRICES * stride) != 0;
}
