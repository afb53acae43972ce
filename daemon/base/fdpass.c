#include "base/fdpass.h"

#include <string.h>
#include <sys/socket.h>

#include "base/io.h"

union control {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(FDPASS_MAX * sizeof(int))];
};

ssize_t fdpass_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count)
{
        union control control = { .bytes = { 0 } };
        struct iovec vector = { (void *)data, size };
        struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };

        if (fd_count > FDPASS_MAX)
                return -E2BIG;
        if (fd_count > 0) {
                control.header.cmsg_level = SOL_SOCKET;
                control.header.cmsg_type = SCM_RIGHTS;
                control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
                memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
                message.msg_control = &control;
                message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        }
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, MSG_NOSIGNAL));
        return sent < 0 ? -errno : sent;
}

ssize_t fdpass_receive(int socket_fd, void *data, size_t size, int fds[FDPASS_MAX], size_t *fd_count)
{
        union control control;
        struct iovec vector = { data, size };
        struct msghdr message = {
                .msg_iov = &vector,
                .msg_iovlen = 1,
                .msg_control = &control,
                .msg_controllen = sizeof(control),
        };

        *fd_count = 0;
        ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC));
        if (received < 0)
                return -errno;

        const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
                *fd_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
                memcpy(fds, control.bytes + CMSG_LEN(0), *fd_count * sizeof(int));
        }
        if (message.msg_flags & MSG_CTRUNC) {
                close_many(fds, TAKE_VALUE(*fd_count, 0));
                return -EMFILE;
        }
        return received;
}

int unix_address(struct sockaddr_un *address, const char *path)
{
        *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
        return FORMAT(address->sun_path, "%s", path);
}

unsigned abstract_address(struct sockaddr_un *address, const char *name)
{
        size_t size = strnlen(name, sizeof(address->sun_path) - 1);
        *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
        memcpy(address->sun_path + 1, name, size);
        return offsetof(struct sockaddr_un, sun_path) + 1 + size;
}
