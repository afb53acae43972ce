/*
 * bash writes each variable by itself, and being woken for each would cost more than a short command does. So the FIFO
 * is read when the list is needed or a while after the status, and watched only if the list is incomplete then.
 */
#include "guest/exports.h"

#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/limit.h"
#include "guest/scratch.h"

enum {
        PATIENCE_USEC = 10 * USEC_PER_MSEC,
        DEADLINE_USEC = USEC_PER_SEC,
        KEPT_IN_MEMORY = 32 * KIB,
        CHUNK_SIZE = 16 * KIB,
        READS_PER_TURN = MIB / CHUNK_SIZE, /* all that a pipe can hold */
};

void exports_init(struct exports *exports, unsigned number)
{
        *exports = (struct exports){ .number = number, .fifo_fd = -1, .fifo = WATCH_NONE, .overflow_fd = -1 };
}

int exports_open(struct exports *exports)
{
        exports->fifo_fd = scratch_make_fifo(exports->number, "variables", O_RDWR, 0600);
        if (exports->fifo_fd < 0)
                return exports->fifo_fd;
        return exports->known && !exports->in_file ? scratch_write(exports->number, "exports", &exports->kept) : 0;
}

/* Past the limit, or without room, the file is closed and the list is lost. */
static void overflow(struct exports *exports)
{
        if (exports->overflow_size == 0)
                exports->overflow_fd = scratch_make_file(exports->number, "overflow");
        exports->overflow_size += exports->incoming.size;
        if (exports->overflow_size > LIMIT_SHELL_EXPORTS_BYTES ||
            write_all(exports->overflow_fd, exports->incoming.data, exports->incoming.size) < 0)
                close_and_reset(&exports->overflow_fd);
        buffer_truncate(&exports->incoming, 0);
}

static void keep_incoming(struct exports *exports)
{
        if (exports->overflow_size == 0) {
                exports->incoming = TAKE_VALUE(exports->kept, exports->incoming);
                exports->known = true;
                exports->in_file = false;
                return;
        }
        overflow(exports);
        if (exports->overflow_fd >= 0 && scratch_rename(exports->number, "overflow", "exports") == 0) {
                buffer_free(&exports->kept);
                exports->known = exports->in_file = true;
        }
}

static void drop_incoming(struct exports *exports)
{
        if (TAKE_VALUE(exports->overflow_size, 0) > 0)
                scratch_remove(exports->number, "overflow");
        close_and_reset(&exports->overflow_fd);
        buffer_truncate(&exports->incoming, 0);
}

static void settle(struct exports *exports)
{
        timer_stop(&exports->timer);
        if (TAKE_VALUE(exports->due, false))
                exports->settled(exports);
}

static void take_chunk(struct exports *exports, const char *chunk, size_t count)
{
        for (size_t done = 0, size; done < count; done += size + 1) {
                size = strnlen(chunk + done, count - done);
                buffer_append(&exports->incoming, chunk + done, size);
                if (exports->incoming.size > KEPT_IN_MEMORY)
                        overflow(exports);
                if (done + size == count)
                        break;
                keep_incoming(exports);
                drop_incoming(exports);
                if (exports->fifo.fd >= 0)
                        exports->fifo_fd = watch_release(&exports->fifo);
                settle(exports);
        }
}

/* Returns whether there may be more. A short read has emptied the FIFO. */
static bool receive(struct exports *exports)
{
        int fd = MAX(exports->fifo_fd, exports->fifo.fd);
        static char chunk[CHUNK_SIZE];
        ssize_t count = sizeof(chunk);
        for (int turn = 0; turn < READS_PER_TURN && count == sizeof(chunk); turn++) {
                count = read(fd, chunk, sizeof(chunk));
                take_chunk(exports, chunk, MAX(count, 0));
        }
        return count == sizeof(chunk);
}

static void fifo_ready(struct watch *watch)
{
        if (receive(CONTAINER_OF(watch, struct exports, fifo)))
                watch_rearm(watch);
}

/* A trap can keep the shell from ever finishing its list. */
static void give_up(struct timer *timer)
{
        settle(CONTAINER_OF(timer, struct exports, timer));
}

bool exports_collect(struct exports *exports)
{
        if (exports->due)
                receive(exports);
        if (exports->due && exports->timer.expired != give_up) {
                timer_start(&exports->timer, DEADLINE_USEC, give_up);
                if (exports->fifo_fd >= 0)
                        watch_start(&exports->fifo, TAKE_FD(exports->fifo_fd), EPOLLIN, fifo_ready);
        }
        return !exports->due;
}

static void lose_patience(struct timer *timer)
{
        exports_collect(CONTAINER_OF(timer, struct exports, timer));
}

void exports_expect(struct exports *exports)
{
        if (!TAKE_VALUE(exports->due, true))
                timer_start(&exports->timer, PATIENCE_USEC, lose_patience);
}

void exports_close(struct exports *exports)
{
        exports_collect(exports);
        settle(exports);
        watch_close(&exports->fifo);
        close_and_reset(&exports->fifo_fd);
        drop_incoming(exports);
        buffer_free(&exports->incoming);
}

int exports_adopt(struct exports *exports, struct buffer *list)
{
        buffer_free(&exports->kept);
        exports->kept = TAKE_VALUE(*list, (struct buffer){ 0 });
        exports->known = true;
        exports->in_file = false;
        return scratch_write(exports->number, "exports", &exports->kept);
}

int exports_read(const struct exports *exports, struct buffer *out)
{
        if (!exports->in_file) {
                buffer_append(out, exports->kept.data, exports->kept.size);
                return out->failed ? -ENOMEM : 0;
        }
        AUTO_CLOSE int fd = scratch_open_read_only(exports->number, "exports");
        return fd < 0 ? fd : read_to_end(fd, LIMIT_SNAPSHOT_SHELL_BYTES, out);
}

void exports_forget(struct exports *exports)
{
        buffer_free(&exports->kept);
        exports->known = false;
}
