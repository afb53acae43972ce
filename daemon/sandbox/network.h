/*
 * A sandbox's network namespace, from outside. sbxd keeps no descriptor of it and takes none from the sandbox: whenever
 * the egress process needs a socket there, sbxd finds the namespace by the sandbox's cgroup and makes a new one.
 */
#pragma once

#include "sandbox/cgroup.h"

/* Read-only files that all sandboxes share. */
#define NETWORK_FILES "/dev/.network"
#define NETWORK_CERTIFICATES NETWORK_FILES "/ca-certificates.crt"

/* The host's bundle of certificate authorities, or NULL. */
const char *network_host_certificates(void);

/* Copies those files into the skeleton. */
int network_furnish(int root_fd, struct error *err);

/* These return a descriptor or a negative errno. `first_id` tells the sandbox's namespace from any other. */
int network_open_namespace(const struct cgroup *cgroup, uid_t first_id);

/* A non-blocking socket in that namespace, bound and, if `type` is SOCK_STREAM, listening. */
int network_listen(int namespace_fd, int type, const char *address, uint16_t port);

/* The same for a Unix stream socket with an abstract name. */
int network_listen_abstract(int namespace_fd, const char *name);
