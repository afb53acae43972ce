/* All that the builder needs to know of a sandbox. Its strings are borrowed. */
#pragma once

#include <sys/types.h>

#include "base/limit.h"
#include "policy/allowance.h"
#include "sandbox/stack.h"

struct host_folder {
        const char *target;
        bool writable;
};

struct sandbox_spec {
        const char *id;
        uid_t owner;
        gid_t owner_gid;
        int64_t owner_memory_bytes; /* the quotas that all the owner's sandboxes share */
        int64_t owner_pids;
        struct stack stack; /* read only: sbxd writes the field `layers` itself */
        bool in_memory;
        bool preallocated;
        int64_t reserve_bytes; /* that preallocating leaves free on the host */
        struct allowance limits;
        const char *filter;
        size_t filter_size;
        const char *record; /* the contents of a named sandbox's record, else NULL */
        bool revive;        /* its folder and files exist already */
        bool provisional;   /* its record does not count until sbxd renames it */
        bool idle;          /* see GUEST_IDLE */
        struct host_folder folders[LIMIT_MOUNTS];
        size_t folder_count;
};

void spec_write(const struct sandbox_spec *spec, struct buffer *out);
int spec_read(struct sandbox_spec *spec, struct fields fields, struct error *err);
