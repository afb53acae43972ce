#include "server/audit_log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <time.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/limit.h"
#include "base/log.h"

#define LINE_START "{\"seq\":"
#define HASH_START ",\"hash\":\""
#define LINE_END_SIZE (strlen(HASH_START) + SHA256_HEX_SIZE - 1 + strlen("\"}"))

/* Calls are admitted while this much is allocated beyond the end, so that their records will fit. */
#define RESERVE_BYTES (512 * KIB)
#define TAIL_BYTES MIB

bool audit_link_read(struct audit_link *link, const char *line, size_t size)
{
        if (size < strlen(LINE_START) + LINE_END_SIZE || memcmp(line, LINE_START, strlen(LINE_START)) != 0 ||
            memcmp(line + size - LINE_END_SIZE, HASH_START, strlen(HASH_START)) != 0 ||
            memcmp(line + size - 2, "\"}", 2) != 0)
                return false;
        link->seq = strtoll(line + strlen(LINE_START), NULL, 10);
        FORMAT(link->hash, "%.*s", SHA256_HEX_SIZE - 1, line + size - LINE_END_SIZE + strlen(HASH_START));
        return true;
}

bool audit_link_follows(const struct audit_link *before, const char *line, size_t size)
{
        AUTO_BUFFER struct buffer hashed = { 0 };
        struct audit_link link;
        char hash[SHA256_HEX_SIZE];

        if (!audit_link_read(&link, line, size))
                return false;
        buffer_append_text(&hashed, before->hash);
        buffer_append(&hashed, line, size - LINE_END_SIZE);
        sha256_hex(hashed.data, hashed.size, hash);
        return link.seq == before->seq + 1 && strcmp(link.hash, hash) == 0;
}

static int is_full_file(const struct dirent *entry)
{
        return strcmp(entry->d_name + strspn(entry->d_name, "0123456789"), ".jsonl") == 0;
}

int audit_list_files(int state_fd, struct dirent ***files)
{
        *files = NULL;
        int count = scandirat(state_fd, AUDIT_FOLDER, files, is_full_file, alphasort);
        return count < 0 && errno == ENOENT ? 0 : or_errno(count);
}

void audit_free_files(struct dirent **files, int count)
{
        for (int i = 0; i < count; i++)
                free(files[i]);
        free(files);
}

static int write_out(struct audit_log *log)
{
        while (log->unwritten.size > 0) {
                ssize_t count = write(log->fd, log->unwritten.data, log->unwritten.size);
                if (count < 0)
                        return -errno;
                log->size += count;
                buffer_consume(&log->unwritten, count);
        }
        return 0;
}

/* Without printf, whose code is cold when a call comes after a pause. */
static void append_time(struct buffer *line)
{
        static time_t dated;
        static char date[32];
        struct timespec now;
        struct tm parts;

        clock_gettime(CLOCK_REALTIME, &now);
        if (TAKE_VALUE(dated, now.tv_sec) != now.tv_sec || !date[0])
                strftime(date, sizeof(date), "%FT%T", gmtime_r(&now.tv_sec, &parts));
        buffer_append_text(line, date);
        buffer_append_text(line, ".");
        for (long unit = 100000000; unit >= 1000; unit /= 10)
                buffer_append_integer(line, now.tv_nsec / unit % 10);
        buffer_append_text(line, "Z");
}

bool audit_log_append(struct audit_log *log, const char *fields, size_t size)
{
        AUTO_BUFFER struct buffer line = { 0 };
        struct audit_link link = { .seq = log->last.seq + 1 };

        buffer_reserve(&line, size + 256);
        buffer_append_text(&line, log->last.hash);
        buffer_append_text(&line, LINE_START);
        buffer_append_integer(&line, link.seq);
        buffer_append_text(&line, ",\"time\":\"");
        append_time(&line);
        buffer_append_text(&line, "\",");
        buffer_append(&line, fields + 1, size - 2);
        sha256_hex(line.data, line.size, link.hash);
        buffer_consume(&line, strlen(log->last.hash));
        buffer_append_text(&line, HASH_START);
        buffer_append_text(&line, link.hash);
        buffer_append_text(&line, "\"}\n");
        if (line.failed || log->unwritten.size > LIMIT_AUDIT_UNWRITTEN_BYTES ||
            !buffer_reserve(&log->unwritten, line.size)) {
                log->unwritten.failed = false;
                return false;
        }

        log->last = link;
        buffer_append(&log->unwritten, line.data, line.size);
        write_out(log);
        if (log->settings->journal)
                sd_journal_send("MESSAGE=%.*s", (int)line.size - 1, line.data, "SYSLOG_IDENTIFIER=sbx-audit", NULL);
        return true;
}

static void add_own_record(struct audit_log *log, const char *event, const char *key, const char *value)
{
        char fields[256];
        FORMAT(fields, "{\"event\":\"%s\",\"uid\":0,\"%s\":\"%s\"}", event, key, value);
        audit_log_append(log, fields, strlen(fields));
}

static int open_file(struct audit_log *log)
{
        struct stat status;
        AUTO_CLOSE int fd = openat(log->state_fd, AUDIT_FILE, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0 || fstat(fd, &status) < 0)
                return -errno;
        if (!S_ISREG(status.st_mode))
                return -EINVAL;

        close_and_reset(&log->fd);
        log->fd = TAKE_FD(fd);
        log->inode = status.st_ino;
        log->size = log->reserved = status.st_size;
        log->day = status.st_mtime / DAY_S;
        return 0;
}

static void begin_file(struct audit_log *log)
{
        if (log->size == 0)
                add_own_record(log, "log", "previous", log->last.hash);
}

static void drop_old_files(const struct audit_log *log)
{
        struct dirent **files;
        int count = audit_list_files(log->state_fd, &files);
        AUTO_CLOSE int folder_fd = open_beneath(log->state_fd, AUDIT_FOLDER, O_PATH | O_DIRECTORY);
        int64_t total = log->settings->file_bytes;

        for (int i = count - 1; i >= 0; i--) {
                struct stat status;
                if (fstatat(folder_fd, files[i]->d_name, &status, 0) < 0)
                        continue;
                total += status.st_size;
                if (total > log->settings->keep_bytes ||
                    time(NULL) - status.st_mtime > log->settings->keep_days * DAY_S)
                        unlinkat(folder_fd, files[i]->d_name, 0);
        }
        audit_free_files(files, count);
}

static int rotate(struct audit_log *log)
{
        char name[32];
        FORMAT(name, "%016" PRId64 ".jsonl", log->last.seq);
        AUTO_CLOSE int folder_fd = open_folder_at(log->state_fd, AUDIT_FOLDER, 0700);
        if (folder_fd < 0)
                return folder_fd;
        /* Truncating gives the reserve back. */
        if (ftruncate(log->fd, log->size) < 0 || renameat(log->state_fd, AUDIT_FILE, folder_fd, name) < 0)
                return -errno;
        drop_old_files(log);
        return 0;
}

/* Also notices a file that someone else has moved or removed. */
static int keep_file_current(struct audit_log *log)
{
        struct stat status;
        bool in_place = fstatat(log->state_fd, AUDIT_FILE, &status, 0) == 0 && status.st_ino == log->inode;
        bool is_full = log->size >= log->settings->file_bytes || log->day != time(NULL) / DAY_S;

        if (in_place && !is_full)
                return 0;
        int r = in_place ? rotate(log) : 0;
        if (r == 0)
                r = open_file(log);
        if (r == 0)
                begin_file(log);
        return r;
}

static int reserve(struct audit_log *log)
{
        if (log->size + RESERVE_BYTES <= log->reserved)
                return 0;
        if (fallocate(log->fd, FALLOC_FL_KEEP_SIZE, log->size, 2 * RESERVE_BYTES) < 0 && errno != EOPNOTSUPP)
                return -errno;
        log->reserved = log->size + 2 * RESERVE_BYTES;
        return 0;
}

int audit_log_check(struct audit_log *log, struct error *err)
{
        int r = write_out(log);
        if (r == 0)
                r = keep_file_current(log);
        if (r == 0)
                r = reserve(log);
        /* Even a write of nothing fails on a file that has been made immutable. */
        if (r == 0)
                r = or_errno(write(log->fd, "", 0));
        if (r == 0)
                return 0;
        return error_set(err, ERR_UNAVAILABLE, "the audit log cannot be written (%s), so only destroy is served",
                         strerror(-r));
}

/* Finds the last whole record in the end of a file. Returns how many bytes follow its last line feed. */
static int64_t read_last_link(int fd, struct audit_link *link)
{
        AUTO_BUFFER struct buffer tail = { 0 };
        off_t size = lseek(fd, 0, SEEK_END);
        int r = size < 0 || lseek(fd, MAX(size - TAIL_BYTES, 0), SEEK_SET) < 0 ? -errno
                                                                               : read_to_end(fd, TAIL_BYTES, &tail);
        if (r < 0)
                return r;

        const char *line = buffer_text(&tail);
        const char *last = line + tail.size;
        for (const char *end; (end = memchr(line, '\n', last - line)); line = end + 1)
                audit_link_read(link, line, end - line);
        return last - line;
}

static int read_last_full_file(struct audit_log *log)
{
        struct dirent **files;
        char path[NAME_MAX + sizeof(AUDIT_FOLDER) + 1];
        int count = audit_list_files(log->state_fd, &files);
        if (count > 0)
                FORMAT(path, AUDIT_FOLDER "/%s", files[count - 1]->d_name);
        audit_free_files(files, count);
        if (count <= 0)
                return count;

        AUTO_CLOSE int fd = open_beneath(log->state_fd, path, O_RDONLY);
        return fd < 0 ? fd : (int)MIN(read_last_link(fd, &log->last), 0);
}

int audit_log_open(struct audit_log *log, int state_fd, const struct audit_settings *settings, struct error *err)
{
        *log = (struct audit_log){ .settings = settings, .state_fd = state_fd, .fd = -1 };
        memset(log->last.hash, '0', SHA256_HEX_SIZE - 1);

        int r = read_last_full_file(log);
        if (r == 0)
                r = open_file(log);
        int64_t torn = r < 0 ? r : read_last_link(log->fd, &log->last);
        if (torn > 0 && ftruncate(log->fd, log->size -= torn) < 0)
                torn = -errno;
        if (torn < 0)
                return error_errno(err, (int)torn, "open the audit log, " AUDIT_FILE);

        log->reserved = 0;
        begin_file(log);
        if (torn > 0) {
                char note[64];
                FORMAT(note, "cut off a torn line of %" PRId64 " bytes", torn);
                log_warning("audit log: %s", note);
                add_own_record(log, "recovered", "message", note);
        }
        add_own_record(log, "start", "version", SBX_VERSION);
        drop_old_files(log);
        return 0;
}

void audit_log_close(struct audit_log *log)
{
        if (!log->settings)
                return;
        if (log->fd >= 0) {
                add_own_record(log, "stop", "version", SBX_VERSION);
                if (write_out(log) < 0)
                        log_error("%zu bytes of the audit log could not be written", log->unwritten.size);
        }
        close_and_reset(&log->fd);
        buffer_free(&log->unwritten);
        log->settings = NULL;
}
