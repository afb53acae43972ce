/* Bytes with descriptors attached, over Unix sockets. */
#pragma once

#include <stddef.h>
#include <sys/types.h>
#include <sys/un.h>

/* The kernel's own limit. With less room, it would close the rest in the receiver's thread, which can block. */
#define FDPASS_MAX 253

/* One sendmsg, without SIGPIPE. Returns the bytes sent, the descriptors going with the first, or a negative errno. */
ssize_t fdpass_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count);

/*
 * One recvmsg. Stores up to FDPASS_MAX close-on-exec descriptors and their number. Returns the bytes received, or a
 * negative errno: -EMFILE if descriptors were lost on the way.
 */
ssize_t fdpass_receive(int socket_fd, void *data, size_t size, int fds[FDPASS_MAX], size_t *fd_count);

/* -ENAMETOOLONG if the path does not fit. */
int unix_address(struct sockaddr_un *address, const char *path);

/* Of a short name in the abstract namespace. Returns the address's size. */
unsigned abstract_address(struct sockaddr_un *address, const char *name);
