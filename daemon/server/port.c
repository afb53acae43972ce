#include "server/port.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "server/closer.h"

/* What one peer gets of one turn. */
#define BYTES_PER_TURN (256 * KIB)

struct attachment {
        STAILQ_ENTRY(attachment) link;
        uint64_t position;
        size_t count;
        int fds[];
};

static void drop_first_attachment(struct port *port)
{
        struct attachment *attachment = STAILQ_FIRST(&port->attachments);
        STAILQ_REMOVE_HEAD(&port->attachments, link);
        port->attached_count -= attachment->count;
        close_many(attachment->fds, attachment->count);
        free(attachment);
}

static void drop_output(struct port *port)
{
        buffer_free(&port->out);
        for (struct attachment *unsent; (unsent = STAILQ_FIRST(&port->attachments));) {
                /* A stream's other end is with a peer already, who may have left anything in it. */
                for (size_t i = 0; i < unsent->count; i++)
                        closer_take_foreign(TAKE_FD(unsent->fds[i]));
                drop_first_attachment(port);
        }
}

/* The loop then reports a hang-up, and the owner takes its usual way out. */
static void break_off(struct port *port)
{
        shutdown(port->watch.fd, SHUT_RDWR);
        drop_output(port);
}

static void charge(struct port *port, int64_t cost)
{
        if (port->account)
                *port->account += cost - port->charged;
        port->charged = cost;
}

static bool send_some(struct port *port)
{
        const struct attachment *attachment = STAILQ_FIRST(&port->attachments);
        bool attach = attachment && attachment->position == port->sent;
        const struct attachment *next = attach ? STAILQ_NEXT(attachment, link) : attachment;
        size_t size = next ? next->position - port->sent : port->out.size;

        ssize_t sent = fdpass_send(port->watch.fd, port->out.data, size, attach ? attachment->fds : NULL,
                                   attach ? attachment->count : 0);
        if (sent == -EPIPE || sent == -ECONNRESET)
                drop_output(port);
        else if (sent < 0 && sent != -EAGAIN)
                break_off(port);
        if (sent < 0)
                return false;

        if (attach)
                drop_first_attachment(port);
        port->sent += sent;
        buffer_consume(&port->out, sent);
        return (size_t)sent == size;
}

void port_flush(struct port *port)
{
        if (!port_is_open(port))
                return;
        if (port->out.failed)
                break_off(port);
        if (port->hung_up)
                drop_output(port);
        while (port->out.size > 0 && send_some(port))
                continue;

        /* An idle port holds no memory. */
        if (port->out.size == 0)
                buffer_free(&port->out);
        if (port->in.size == 0)
                buffer_free(&port->in);
        charge(port, (int64_t)(port->in.size + port->out.size) +
                             (int64_t)(1 + port->fd_count + port->attached_count) * DESCRIPTOR_COST);

        uint32_t events = port->hung_up ? 0 : POLLHUP;
        if (!port->paused && !port->ended)
                events = POLLIN;
        if (port->out.size > 0)
                events |= POLLOUT;
        if (loop_watch(&port->watch, events) < 0)
                break_off(port);
}

/* Without asking the file system, which the peer may be serving. */
static bool is_folder(int fd)
{
        struct statx status;
        return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 && S_ISDIR(status.stx_mode);
}

/* Only folders are of use, and only they are safe to close in the loop. Any other leaves -1 in its place. */
static bool keep_fds(struct port *port, int *fds, size_t count)
{
        for (size_t i = 0; i < count; i++)
                if (!is_folder(fds[i]))
                        closer_take_foreign(TAKE_FD(fds[i]));
        if (port->takes_fds && !port->fds)
                port->fds = calloc(LIMIT_UNCLAIMED_DESCRIPTORS, sizeof(int));
        if (!port->fds || port->fd_count + count > LIMIT_UNCLAIMED_DESCRIPTORS) {
                close_many(fds, count);
                return false;
        }
        memcpy(port->fds + port->fd_count, fds, count * sizeof(int));
        port->fd_count += count;
        return true;
}

bool port_read(struct port *port)
{
        static char block[BYTES_PER_TURN];
        int fds[FDPASS_MAX];
        size_t fd_count = 0;

        ssize_t size = fdpass_receive(port->watch.fd, block, sizeof(block), fds, &fd_count);
        if (size == -EAGAIN)
                return false;
        if (size > 0)
                buffer_append(&port->in, block, size);
        if ((fd_count > 0 && !keep_fds(port, fds, fd_count)) || size < 0 || port->in.failed) {
                break_off(port);
                port->ended = port->hung_up = true;
        }
        port->ended |= size == 0;
        return size > 0;
}

static void on_ready(struct watch *watch, uint32_t events)
{
        struct port *port = CONTAINER_OF(watch, struct port, watch);

        port->hung_up |= (events & (POLLHUP | POLLERR)) != 0;
        if (!port->paused && !port->ended && (events & ~POLLOUT))
                port_read(port);
        port_flush(port);
        port->on_event(port);
}

void port_open(struct port *port, int fd, int64_t *account, void (*on_event)(struct port *port))
{
        *port = (struct port){ .watch = { fd, on_ready }, .on_event = on_event };
        port->account = account;
        STAILQ_INIT(&port->attachments);
        port_flush(port);
}

void port_close(struct port *port)
{
        if (!port_is_open(port))
                return;
        loop_watch(&port->watch, 0);
        closer_take_socket(port->watch.fd);
        drop_output(port);
        buffer_free(&port->in);
        close_many(port->fds, port->fd_count);
        free(port->fds);
        charge(port, 0);
        *port = (struct port){ 0 };
}

void port_attach(struct port *port, int *fds, size_t count)
{
        struct attachment *attachment = count > 0 ? malloc(sizeof(*attachment) + count * sizeof(int)) : NULL;
        if (!attachment) {
                close_many(fds, count);
                port->out.failed |= count > 0;
                return;
        }
        attachment->position = port->sent + port->out.size;
        attachment->count = count;
        for (size_t i = 0; i < count; i++)
                attachment->fds[i] = TAKE_FD(fds[i]);
        STAILQ_INSERT_TAIL(&port->attachments, attachment, link);
        port->attached_count += count;
}

bool port_claim_fds(struct port *port, int *fds, size_t count)
{
        if (count == 0 || count > port->fd_count)
                return count == 0;
        if (fds)
                memcpy(fds, port->fds, count * sizeof(int));
        else
                close_many(port->fds, count);
        port->fd_count -= count;
        memmove(port->fds, port->fds + count, port->fd_count * sizeof(int));
        return true;
}

int port_socket_pair(int fds[2])
{
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
                return -errno;
        int r = set_nonblocking(fds[0], true);
        if (r < 0)
                close_many(fds, 2);
        return r;
}
