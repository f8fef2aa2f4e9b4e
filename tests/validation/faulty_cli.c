/* Stands in for a user's llama-cli that has the fault which FAULT names. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 3) {
        puts("-m FILE -f FILE -n N -c N -t N --temp N --no-display-prompt");
        return 0;
    }
    fputs("ggml-tmac.cpp:38: ggml_tmac_init\n", stderr);
    if (!strcmp(FAULT, "write-to-mapping")) {
        volatile char *model = mmap(NULL, 4096, PROT_READ, MAP_SHARED, open(argv[2], O_RDONLY), 0);
        fputs("..", stderr);
        model[0] = 0;
    }
#ifdef __aarch64__
    if (!strcmp(FAULT, "i8mm")) __asm__ volatile(".inst 0x4e82a420" ::: "v0"); /* smmla */
#endif
    if (!strcmp(FAULT, "wait")) {
        fputs("main: interactive mode on.\n", stderr);
        fputs("\n> ", stdout);
        fflush(stdout);
        pause();
    }
    return 0;
}
