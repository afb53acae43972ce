#include "image/confine.h"

#include <seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/cleanup.h"

static int drop_capabilities(const struct confinement *confinement)
{
        cap_t set = cap_init();
        if (!set)
                return -ENOMEM;
        cap_set_flag(set, CAP_PERMITTED, confinement->capability_count, confinement->capabilities, CAP_SET);
        cap_set_flag(set, CAP_EFFECTIVE, confinement->capability_count, confinement->capabilities, CAP_SET);
        int r = or_errno(cap_set_proc(set));
        cap_free(set);
        return r;
}

static int load_filter(const char *const *calls)
{
        scmp_filter_ctx context = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
        if (!context)
                return -ENOMEM;

        /* No new code: libc would otherwise load character-set and NSS modules from the untrusted files. */
        int r = seccomp_rule_add(context, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
        /* AddressSanitizer asks for it before _exit(). */
        if (r == 0)
                r = seccomp_rule_add(context, SCMP_ACT_ALLOW, SCMP_SYS(sigaltstack), 0);
        for (; r == 0 && *calls; calls++)
                r = seccomp_rule_add(context, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*calls), 0);
        if (r == 0)
                r = seccomp_load(context);
        seccomp_release(context);
        return r;
}

static int limit_memory(int64_t bytes)
{
#ifdef __SANITIZE_ADDRESS__
        bytes = 0; /* its shadow memory would count */
#endif
        struct rlimit limit;
        if (getrlimit(RLIMIT_DATA, &limit) < 0)
                return -errno;
        if (bytes == 0 || limit.rlim_cur <= (rlim_t)bytes)
                return 0;
        return or_errno(setrlimit(RLIMIT_DATA, &(struct rlimit){ bytes, bytes }));
}

int confine(const struct confinement *confinement)
{
        int r = confinement->keeps_root ? 0 : or_errno(chroot("."));
        if (r == 0)
                r = limit_memory(confinement->memory_bytes);
        if (r == 0)
                r = drop_capabilities(confinement);
        return r < 0 ? r : load_filter(confinement->calls);
}
