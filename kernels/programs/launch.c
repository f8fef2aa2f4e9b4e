/* tmac-launch SECONDS MAX_BYTES CPUS TAKES_INPUT [NAME=VALUE]... -- PROGRAM [ARGUMENT]...
 *
 * Runs a program on a remote device under limits. An old adbd merges the two output streams,
 * rewrites line ends and hides the exit status, so all three travel as lines of plain text:
 *
 *   @pid N | @out HEX | @err HEX | @alive | @granted CPUS WANTED_CPUS | @slept SECONDS
 *   @end STATUS | @end time | @end output
 *
 * When the link or this program goes, the program and all that it started are killed.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cpu_list.h"

static pid_t child;

static void kill_and_exit(int number) {
    if (child > 0) {
        kill(child, SIGKILL);
        kill(-child, SIGKILL);
    }
    _exit(128 + number);
}

static void send_line(const char *text) {
    if (puts(text) < 0 || fflush(stdout)) kill_and_exit(SIGPIPE);
}

static double seconds_of(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static double now(void) { return seconds_of(CLOCK_MONOTONIC); }
static double seconds_asleep(void) { return seconds_of(CLOCK_BOOTTIME) - now(); }

static void pin(const char *wanted) {
    int cpus[TMAC_MAX_CPUS], count = tmac_parse_cpus(wanted, cpus, TMAC_MAX_CPUS);
    cpu_set_t granted;
    if (!count || tmac_os_pin_awake(cpus, count) || sched_getaffinity(0, sizeof granted, &granted)) return;
    for (int cpu = count = 0; cpu < TMAC_MAX_CPUS; cpu++)
        if (CPU_ISSET(cpu, &granted)) cpus[count++] = cpu;
    char text[TMAC_CPU_TEXT_BYTES];
    printf("\n@granted %s %s\n", tmac_format_cpus(cpus, count, text), wanted);
    fflush(stdout);
}

static void exec_program(char **argv, int out, int err) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* adbd shields its children from the killer, so a model that is too large would take the user's apps down first. */
    FILE *score = fopen("/proc/self/oom_score_adj", "w");
    if (score) {
        fputs("1000", score);
        fclose(score);
    }
    const int no_input = atoi(argv[1]) ? -1 : open("/dev/null", O_RDONLY);
    if (no_input >= 0) dup2(no_input, 0);
    pin(argv[0]);
    dup2(out, 1);
    dup2(err, 2);
    for (argv += 2; *argv && strcmp(*argv, "--"); argv++) putenv(*argv);
    execv(argv[1], argv + 1);
    fprintf(stderr, "cannot execute %s: %s\n", argv[1], strerror(errno));
    _exit(126);
}

static ssize_t forward(struct pollfd *stream, const char *tag) {
    unsigned char data[2048];
    char line[8 + 2 * sizeof data], *at = stpcpy(line, tag);
    ssize_t size = read(stream->fd, data, sizeof data);
    if (size <= 0) {
        stream->fd = -1;
        return 0;
    }
    for (ssize_t i = 0; i < size; i++) {
        *at++ = "0123456789abcdef"[data[i] >> 4];
        *at++ = "0123456789abcdef"[data[i] & 15];
    }
    *at = 0;
    send_line(line);
    return size;
}

int main(int argc, char **argv) {
    int out[2], err[2], status = 0;
    if (argc < 7 || pipe2(out, O_CLOEXEC) || pipe2(err, O_CLOEXEC)) return 2;
    signal(SIGHUP, kill_and_exit);
    signal(SIGINT, kill_and_exit);
    signal(SIGTERM, kill_and_exit);
    signal(SIGPIPE, kill_and_exit);
    if ((child = fork()) < 0) {
        perror("cannot fork");
        return 126;
    }
    if (!child) exec_program(argv + 3, out[1], err[1]);
    close(out[1]);
    close(err[1]);
    char line[32];
    snprintf(line, sizeof line, "\n@pid %d", getpid());
    send_line(line);

    struct pollfd streams[2] = {{out[0], POLLIN, 0}, {err[0], POLLIN, 0}};
    double deadline = now() + atof(argv[1]), next_beat = now() + 1, slept_before = seconds_asleep();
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
            kill(child, SIGKILL);
            kill(-child, SIGKILL);
            waitpid(child, NULL, 0);
            strcpy(line, bytes_left < 0 ? "@end output" : "@end time");
            break;
        }
        /* Writing is also how a lost link is noticed, where no signal tells of it. */
        if (now() > next_beat) {
            next_beat = now() + 1;
            send_line("@alive");
        }
    }
    if (seconds_asleep() - slept_before >= 1) printf("@slept %.0f\n", seconds_asleep() - slept_before);
    send_line(line);
}
