#define _GNU_SOURCE
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "affinity.h"
#include "os.h"

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#define SPARE_DISK_BYTES (512 << 20) /* Android starts deleting apps' caches at about this */
#define PARTIAL_PATH_BYTES (TMAC_PATH_BYTES + 16)
#define POPULATE_READ 22   /* Linux 5.14's, which older headers lack */
#define SETTLING_SECONDS 2 /* the coarsest timestamps, FAT's, would miss a second change within this time */

static bool map_whole(tmac_file *file) {
    void *mapped = mmap(NULL, file->bytes, PROT_READ, MAP_SHARED, file->descriptor, 0);
    if (mapped == MAP_FAILED) return false;
#ifdef MADV_HUGEPAGE
    madvise(mapped, file->bytes, MADV_HUGEPAGE);
#endif
    file->mapped = mapped;
    return true;
}

static bool give_up(tmac_file *file, int why) {
    tmac_os_close_file(file);
    errno = why;
    return false;
}

bool tmac_os_open_file(const char *path, size_t bytes, tmac_file *file) {
    int descriptor = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0) descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    *file = (tmac_file){descriptor, bytes, NULL, descriptor >= 0};
    struct stat facts;
    bool fits =
        file->is_open && !fstat(descriptor, &facts) && S_ISREG(facts.st_mode) && (size_t) facts.st_size == bytes;
    return (fits && map_whole(file)) || give_up(file, errno);
}

void tmac_os_read_ahead(const tmac_file *file) {
#ifdef __linux__
    if (!madvise((void *) file->mapped, file->bytes, POPULATE_READ)) return;
#endif
    madvise((void *) file->mapped, file->bytes, MADV_WILLNEED);
}

void tmac_os_close_file(tmac_file *file) {
    if (file->mapped) munmap((void *) file->mapped, file->bytes);
    if (file->is_open) close(file->descriptor);
    *file = (tmac_file){0};
}

static const char *partial_path(const char *path, char partial[PARTIAL_PATH_BYTES]) {
    snprintf(partial, PARTIAL_PATH_BYTES, "%s.partial", path);
    return partial;
}

bool tmac_os_begin_file(const char *path, size_t bytes, tmac_file *file) {
    char partial[PARTIAL_PATH_BYTES];
    int descriptor = open(partial_path(path, partial), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    *file = (tmac_file){descriptor, bytes, NULL, descriptor >= 0};
    if (!file->is_open) return false;
    if (flock(descriptor, LOCK_EX | LOCK_NB)) return give_up(file, errno == EWOULDBLOCK ? EBUSY : errno);
    /* The last holder of the lock may have renamed this file meanwhile, and be running on it. */
    struct stat held, named;
    if (fstat(descriptor, &held) || lstat(partial, &named) || held.st_ino != named.st_ino) return give_up(file, EBUSY);
    if (held.st_mode & 077) fchmod(descriptor, 0600); /* one that was left behind. Some file systems have no modes */
    struct statvfs disk = {0};
    int why = ftruncate(descriptor, 0) || fstatvfs(descriptor, &disk) ? errno : 0;
    if (!why && (uint64_t) disk.f_bavail * disk.f_frsize < bytes + SPARE_DISK_BYTES) why = ENOSPC;
    if (!why && ftruncate(descriptor, (off_t) bytes)) why = errno;
    if (why) tmac_os_abandon_file(path, file);
    errno = why;
    return !why;
}

bool tmac_os_commit_file(const char *path, tmac_file *file) {
    char partial[PARTIAL_PATH_BYTES];
    return !fsync(file->descriptor) && map_whole(file) && !rename(partial_path(path, partial), path);
}

void tmac_os_abandon_file(const char *path, tmac_file *file) {
    char partial[PARTIAL_PATH_BYTES];
    if (file->is_open) unlink(partial_path(path, partial));
    tmac_os_close_file(file);
}

static bool transfer(const tmac_file *file, size_t offset, char *data, size_t bytes, bool is_writing) {
    for (size_t done = 0; done < bytes;) {
        size_t piece = bytes - done < 1 << 30 ? bytes - done : 1 << 30;
        ssize_t moved = is_writing ? pwrite(file->descriptor, data + done, piece, (off_t) (offset + done))
                                   : pread(file->descriptor, data + done, piece, (off_t) (offset + done));
        if (moved > 0) {
            done += (size_t) moved;
        } else if (!moved || errno != EINTR) {
            errno = moved ? errno : EIO;
            return false;
        }
    }
    return true;
}

bool tmac_os_write_at(const tmac_file *file, size_t offset, const void *data, size_t bytes) {
    return transfer(file, offset, (char *) data, bytes, true);
}

bool tmac_os_read_at(const tmac_file *file, size_t offset, void *data, size_t bytes) {
    return transfer(file, offset, data, bytes, false);
}

void tmac_os_make_folder(const char *path) { mkdir(path, 0700); }

#ifdef __linux__
/* Through a mapping, only the first write to a clean page moves the file's times. So all pages are made clean, which
 * those of a file system in memory never become. */
static bool will_show_writes(int descriptor) {
    struct statfs system;
    if (fstatfs(descriptor, &system)) return false;
    const uint32_t kind = (uint32_t) system.f_type;
    if (kind == TMPFS_MAGIC || kind == RAMFS_MAGIC || kind == HUGETLBFS_MAGIC) return false;
    return !fdatasync(descriptor);
}

void tmac_os_identify(tmac_mapping *mapping) {
    struct stat s;
    memset(mapping->identity, 0, sizeof mapping->identity);
    const int descriptor = open(mapping->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return;
    if (will_show_writes(descriptor) && !fstat(descriptor, &s) && s.st_ctime + SETTLING_SECONDS < time(NULL)) {
        const uint64_t facts[] = {s.st_dev, s.st_ino, s.st_size, s.st_mtime, s.st_ctime, s.st_ctim.tv_nsec};
        memcpy(mapping->identity, facts, sizeof facts);
    }
    close(descriptor);
}

/* One system call, where /proc/self/maps has thousands of lines in an app. */
static bool is_still_mapped(const tmac_mapping *mapping) {
    char link[64], path[TMAC_PATH_BYTES];
    snprintf(link, sizeof link, "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, mapping->start, mapping->end);
    const ssize_t length = readlink(link, path, sizeof path);
    return length == (ssize_t) strlen(mapping->path) && !memcmp(path, mapping->path, length);
}

bool tmac_os_find_mapping(const void *address, tmac_mapping *mapping) {
    if (mapping->start <= (uintptr_t) address && (uintptr_t) address < mapping->end && is_still_mapped(mapping))
        return true;
    FILE *maps = fopen("/proc/self/maps", "re");
    bool is_found = false;
    for (char line[TMAC_PATH_BYTES], rights[5]; maps && !is_found && fgets(line, sizeof line, maps);) {
        int path_at = 0;
        sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %*s %*s %n", &mapping->start, &mapping->end, rights,
               &mapping->offset, &path_at);
        is_found = path_at && mapping->start <= (uintptr_t) address && (uintptr_t) address < mapping->end &&
                   !strcmp(rights, "r--s") && line[path_at] == '/' && !strstr(line, " (deleted)\n");
        if (is_found)
            snprintf(mapping->path, TMAC_PATH_BYTES, "%.*s", (int) strcspn(line + path_at, "\n"), line + path_at);
    }
    if (maps) fclose(maps);
    if (!is_found) mapping->start = mapping->end = 0;
    return is_found;
}

bool tmac_os_prefers_mapped_weights(void) {
    if (tmac_os_is_android()) return true;
    size_t size;
    char *setting = tmac_os_read_file("/sys/kernel/mm/transparent_hugepage/enabled", 100, &size);
    bool lacks = !setting || strstr(setting, "[never]");
    free(setting);
    return lacks;
}
#else
bool tmac_os_find_mapping(const void *address, tmac_mapping *mapping) { return false; }
void tmac_os_identify(tmac_mapping *mapping) {}
bool tmac_os_prefers_mapped_weights(void) { return false; } /* unknown */
#endif

void tmac_os_drop_pages(const void *start, size_t bytes) {
    const uintptr_t page = (uintptr_t) sysconf(_SC_PAGESIZE);
    const uintptr_t first = ((uintptr_t) start + page - 1) / page * page,
                    end = ((uintptr_t) start + bytes) / page * page;
    if (first < end) madvise((void *) first, end - first, MADV_DONTNEED);
}

bool tmac_os_lock_pages(const void *start, size_t bytes) { return !mlock(start, bytes); }
