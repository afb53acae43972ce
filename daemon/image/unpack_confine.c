#include "image/confine.h"
#include "image/unpack.h"

static const cap_value_t kept[] = { CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_SETFCAP };

static const char *const calls[] = {
        "brk",        "chdir",     "chmod",     "chown",    "clock_gettime", "close",    "exit_group",
        "fchdir",     "fchmod",    "fchmodat",  "fchown",   "fchownat",      "fcntl",    "fsetxattr",
        "fstat",      "ftruncate", "futex",     "geteuid",  "getrandom",     "lchown",   "link",
        "linkat",     "lseek",     "lsetxattr", "lstat",    "madvise",       "mkdir",    "mkdirat",
        "mknod",      "mknodat",   "mremap",    "munmap",   "newfstatat",    "open",     "openat",
        "read",       "rmdir",     "stat",      "symlink",  "symlinkat",     "setxattr", "statfs",
        "getdents64", "umask",     "unlink",    "unlinkat", "utimensat",     "write",    NULL,
};

int unpack_confine(struct error *err)
{
        int r = confine(
                &(struct confinement){ kept, ARRAY_SIZE(kept), calls, .memory_bytes = LIMIT_IMAGE_MEMORY_BYTES });
        return r < 0 ? error_errno(err, r, "confine the unpacker") : 0;
}
