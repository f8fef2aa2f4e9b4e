/* tmac-probe: prints the main id register and the hardware capabilities of the ARM core that it runs on. */
#include <stdio.h>
#include <sys/auxv.h>

int main(void) {
    unsigned long midr;
    __asm__("mrs %0, midr_el1" : "=r"(midr));
    printf("%lu %lu %lu\n", midr, getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
}
