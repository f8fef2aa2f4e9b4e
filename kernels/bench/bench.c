/* tmac-bench: the command `time` of tmac-kernels, with the peers "read:WAY", "peak:" and "ggml:TYPE:IS_REPACKED:COLS".
 */
#include <string.h>

#include "peers.h"

static readiness make_peer(const char *name, contender *self) {
    int type, way, cols;
    if (sscanf(name, "read:%d", &way) == 1) return make_reader(way, self);
    if (!strcmp(name, "peak:")) return make_peak(self);
    require_usage(sscanf(name, "ggml:%d:%d:%d", &type, &way, &cols) == 3, "tmac-bench knows no such peer");
    return make_ggml_product(type, way, cols, self);
}

int main(int argc, char **argv) {
    require_usage(argc > 1, "tmac-bench takes the command `time`");
    return time_command(argc - 2, argv + 2, make_peer);
}
