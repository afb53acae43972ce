/* For programs that work as root on files that someone else chose. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/capability.h>

struct confinement {
        const cap_value_t *capabilities;
        int capability_count;
        const char *const *calls; /* ended by NULL; every other system call gives ENOSYS */
        bool keeps_root;          /* for a process that may open nothing, or that has no privilege */
        int64_t memory_bytes;     /* beyond which allocations fail; 0 for no limit */
};

/* Makes the working folder this process's root, and leaves it only what is listed. Returns 0 or a negative errno. */
int confine(const struct confinement *confinement);
