/* Preloaded into adbd. It would also listen on vsock, which no network namespace confines. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int socket(int domain, int type, int protocol) {
    return domain == AF_VSOCK ? (errno = EAFNOSUPPORT, -1) : (int) syscall(SYS_socket, domain, type, protocol);
}
