/*
 * What a helper process holds for all its jobs. Each sandbox has a folder, sandboxes/ID in the state folder, which is
 * made first and removed last, so that a teardown can always find the rest:
 *   cgroup, ids    symlinks that hold its cgroup's path under the root, and its first host id
 *   disk, files/   its writable layer: an ext4 image, or a plain folder where there is no cap
 *   storage/       where that layer is mounted, in the workshop namespace only
 *   record.json    a named sandbox's settings
 *   record.next    the same, until a rollback makes this folder the sandbox's
 *   gateway-NAME   as long as the count of its requests to that gateway
 *   init.sock      where a named sandbox's init waits for the next daemon
 *   upper          a symlink that identifies a named sandbox's upper layer (upper.h)
 *   paused-shell   init's report of its shell, from just before the last pause
 */
#pragma once

#include "sandbox/cgroup_root.h"

#define SANDBOX_RECORD "record.json"
#define SANDBOX_NEXT_RECORD "record.next"
#define SANDBOX_GATEWAY_PREFIX "gateway-"
#define SANDBOX_SOCKET "init.sock"
#define SANDBOX_UPPER "upper"
#define SANDBOX_PAUSED_SHELL "paused-shell"

struct site {
        int host_namespace_fd;
        int state_fd;
        int sandboxes_fd;
        int spares_fd;
        struct cgroup_root cgroups;
};

/* Moves this process into the workshop namespace. */
int site_open(struct site *site, const char *state_path, struct error *err);

/*
 * Make and remove a sandbox's folder. A few emptied folders wait in spares/, since allocating and freeing their blocks
 * can cost more than all the rest of a sandbox, above all where the host's disk is mounted with `discard`.
 */
int site_make_folder(const struct site *site, const char *id);
int site_remove_folder(const struct site *site, const char *id, bool may_reuse);

/* Reads one of the symlinks in a sandbox's folder. */
bool site_read_note(int folder_fd, const char *name, char *text, size_t size);
