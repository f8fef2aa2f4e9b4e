/* tmac-launch SECONDS MAX_BYTES CPUS [NAME=VALUE]... -- PROGRAM [ARGUMENT]...
 *
 * Runs a program on a remote device with no input and under limits. An old adbd merges the two output streams,
 * rewrites line ends and hides the exit status, so all three travel as lines of plain text:
 *
 *   @pid N | @out HEX | @err HEX | @alive | @end STATUS | @end time | @end output
 *
 * When the link or this program goes, the program and all that it started are killed.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cpu_list.h"

static pid_t child;

static void abandon(int number) {
    if (child > 0) kill(-child, SIGKILL);
    _exit(128 + number);
}

static void send_line(const char *text) {
    if (puts(text) < 0 || fflush(stdout)) abandon(SIGPIPE);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static void become(char **argv, int out, int err) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_RDONLY), 0), dup2(out, 1), dup2(err, 2);
    int cpus[CPU_SETSIZE], count = tmac_parse_cpus(argv[0], cpus, CPU_SETSIZE);
    if (count && !tmac_pin(cpus, count)) fprintf(stderr, "tmac: warning: the device did not grant all of cores %s\n", argv[0]);
    for (argv++; *argv && strcmp(*argv, "--"); argv++) putenv(*argv);
    execv(argv[1], argv + 1);
    fprintf(stderr, "cannot execute %s: %s\n", argv[1], strerror(errno));
    _exit(126);
}

static ssize_t forward(struct pollfd *stream, const char *tag) {
    unsigned char data[2048];
    char line[8 + 2 * sizeof data], *at = stpcpy(line, tag);
    ssize_t size = read(stream->fd, data, sizeof data);
    if (size <= 0) return stream->fd = -1, 0;
    for (ssize_t i = 0; i < size; i++) *at++ = "0123456789abcdef"[data[i] >> 4], *at++ = "0123456789abcdef"[data[i] & 15];
    *at = 0;
    send_line(line);
    return size;
}

int main(int argc, char **argv) {
    int out[2], err[2], status = 0;
    if (argc < 6 || pipe2(out, O_CLOEXEC) || pipe2(err, O_CLOEXEC)) return 2;
    signal(SIGHUP, abandon), signal(SIGINT, abandon), signal(SIGTERM, abandon), signal(SIGPIPE, abandon);
    if ((child = fork()) < 0) return perror("cannot fork"), 126;
    if (!child) become(argv + 3, out[1], err[1]);
    setpgid(child, child);
    close(out[1]), close(err[1]);
    char line[32];
    snprintf(line, sizeof line, "\n@pid %d", getpid());
    send_line(line);

    struct pollfd streams[2] = {{out[0], POLLIN, 0}, {err[0], POLLIN, 0}};
    double deadline = now() + atof(argv[1]), next_beat = now() + 1;
    long long bytes_left = atoll(argv[2]);
    for (int has_ended = 0;;) {
        if (!has_ended && (has_ended = waitpid(child, &status, WNOHANG) == child)) kill(-child, SIGKILL);
        int ready = poll(streams, 2, has_ended ? 0 : streams[0].fd < 0 && streams[1].fd < 0 ? 5 : 500);
        if (streams[0].revents) bytes_left -= forward(&streams[0], "@out ");
        if (streams[1].revents) bytes_left -= forward(&streams[1], "@err ");
        if (has_ended && ready <= 0) {
            snprintf(line, sizeof line, "@end %d", WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
            break;
        }
        if (bytes_left < 0 || now() > deadline) {
            kill(-child, SIGKILL), waitpid(child, NULL, 0);
            strcpy(line, bytes_left < 0 ? "@end output" : "@end time");
            break;
        }
        /* Writing is also how a lost link is noticed, where no signal tells of it. */
        if (now() > next_beat) next_beat = now() + 1, send_line("@alive");
    }
    send_line(line);
}
