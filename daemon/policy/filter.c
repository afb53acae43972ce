/*
 * A seccomp list names system calls; everything else gives ENOSYS, and another ABI kills the process. Guards on
 * arguments hold whatever the list says.
 *
 * libseccomp compiles the ABI check and the guards, and where they would allow, they jump to the list instead. The list
 * follows as a binary search over ranges of numbers. libseccomp would test each number by itself, and for every sandbox
 * the kernel translates the whole program anew and walks it once for each system call.
 */
#include "policy/filter.h"

#include <linux/filter.h>
#include <linux/ioprio.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/schema.h"

static const struct schema call_name = { .type = SCHEMA_TEXT, .min = 1, .max = 64 };
static const struct schema list_schema[] = {
        { "$schema", SCHEMA_TEXT },
        { "description", SCHEMA_TEXT },
        { "allow", SCHEMA_ARRAY, .required = true, .members = &call_name },
        { "allow_if_known", SCHEMA_ARRAY, .members = &call_name },
        { "deny", SCHEMA_ARRAY, .members = &call_name },
        { 0 },
};

/* The kernel ignores the upper half of an int argument, so a comparison for equality must too. */
#define INT_IS(index, value) \
        { \
                index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value \
        }
#define HAS_BIT(index, bit) \
        { \
                index, SCMP_CMP_MASKED_EQ, bit, bit \
        }
#define EXCEEDS(index, value) \
        { \
                index, SCMP_CMP_GT, value, 0 \
        }

#define SOCKET_TYPE_MASK 0xf

enum {
        CALL_NUMBERS = 1024
};

enum fate {
        FATE_UNKNOWN,
        FATE_ALLOWED,
        FATE_DENIED
};

struct guard {
        int call;
        int error;
        struct scmp_arg_cmp when[3];
};

static const struct guard guards[] = {
        /* With no capability outside, a new user namespace is the only way to any other namespace. */
        { SCMP_SYS(clone), EPERM, { HAS_BIT(0, CLONE_NEWUSER) } },
        { SCMP_SYS(unshare), EPERM, { HAS_BIT(0, CLONE_NEWUSER) } },
        { SCMP_SYS(clone3), ENOSYS }, /* its flags are out of a filter's sight; libc falls back to clone */

        { SCMP_SYS(ioctl), EPERM, { INT_IS(1, TIOCSTI) } },
        { SCMP_SYS(ioctl), EPERM, { INT_IS(1, TIOCLINUX) } },
        { SCMP_SYS(ioctl), EPERM, { INT_IS(1, TIOCSETD) } }, /* loads line disciplines */

        /* sbx-init shares its uid with the workload. */
        { SCMP_SYS(prlimit64), EPERM, { INT_IS(0, 1) } },
        { SCMP_SYS(sched_setaffinity), EPERM, { INT_IS(0, 1) } },
        { SCMP_SYS(sched_setattr), EPERM, { INT_IS(0, 1) } },
        { SCMP_SYS(sched_setparam), EPERM, { INT_IS(0, 1) } },
        { SCMP_SYS(sched_setscheduler), EPERM, { INT_IS(0, 1) } },
        { SCMP_SYS(setpriority), EPERM, { INT_IS(1, 1) } },
        { SCMP_SYS(setpriority), EPERM, { INT_IS(0, PRIO_USER) } },
        { SCMP_SYS(ioprio_set), EPERM, { INT_IS(1, 1) } },
        { SCMP_SYS(ioprio_set), EPERM, { INT_IS(0, IOPRIO_WHO_USER) } },

        /*
         * Any core limit but 1, even 0, lets a crash start the host's core handler, as root. Programs that hold secrets
         * set 0 and give up if they cannot, so the change only seems to succeed.
         */
        { SCMP_SYS(setrlimit), 0, { INT_IS(0, RLIMIT_CORE) } },
        { SCMP_SYS(prlimit64), 0, { INT_IS(1, RLIMIT_CORE), EXCEEDS(2, 0), { 3, SCMP_CMP_EQ, 0 } } },
        { SCMP_SYS(prlimit64), EPERM, { INT_IS(1, RLIMIT_CORE), EXCEEDS(2, 0), EXCEEDS(3, 0) } },

        /* Rare protocols load kernel modules on demand. Programs take EAFNOSUPPORT calmly, where EPERM aborts them. */
        { SCMP_SYS(socket), EAFNOSUPPORT, { EXCEEDS(0, AF_NETLINK) } },
        { SCMP_SYS(socket), EAFNOSUPPORT, { { 0, SCMP_CMP_EQ, AF_NETLINK }, EXCEEDS(2, NETLINK_ROUTE) } },
        { SCMP_SYS(socket), EPROTONOSUPPORT, { { 0, SCMP_CMP_EQ, AF_INET }, EXCEEDS(2, IPPROTO_UDP) } },
        { SCMP_SYS(socket), EPROTONOSUPPORT, { { 0, SCMP_CMP_EQ, AF_INET6 }, EXCEEDS(2, IPPROTO_ICMPV6) } },
        { SCMP_SYS(socketpair), EAFNOSUPPORT, { { 0, SCMP_CMP_NE, AF_UNIX } } },
};

static void cleanup_context(scmp_filter_ctx *context)
{
        if (*context)
                seccomp_release(*context);
}

static int add_guard(scmp_filter_ctx context, const struct guard *guard)
{
        unsigned count = (guard->when[0].op != 0) + (guard->when[1].op != 0) + (guard->when[2].op != 0);
        return seccomp_rule_add_array(context, SCMP_ACT_ERRNO(guard->error), guard->call, count, guard->when);
}

/* A socket's type can choose a rare protocol too: SCTP, DCCP or packet sockets. */
static int add_internet_guards(scmp_filter_ctx context, int family)
{
        static const struct scmp_arg_cmp rare[] = {
                { 1, SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_SEQPACKET },
                { 1, SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_DCCP },
                { 1, SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_PACKET },
                { 2, SCMP_CMP_EQ, IPPROTO_DCCP },
        };
        int r = 0;
        for (size_t i = 0; r == 0 && i < ARRAY_SIZE(rare); i++) {
                struct guard guard = { SCMP_SYS(socket), EPROTONOSUPPORT, { { 0, SCMP_CMP_EQ, family }, rare[i] } };
                r = add_guard(context, &guard);
        }
        return r;
}

static int add_guards(scmp_filter_ctx context)
{
        int r = 0;
        for (size_t i = 0; r == 0 && i < ARRAY_SIZE(guards); i++)
                r = add_guard(context, &guards[i]);
        for (int family = 0; r == 0 && family < AF_NETLINK; family++) {
                struct guard guard = { SCMP_SYS(socket), EAFNOSUPPORT, { { 0, SCMP_CMP_EQ, family } } };
                if (family == AF_INET || family == AF_INET6)
                        r = add_internet_guards(context, family);
                else if (family != AF_UNIX)
                        r = add_guard(context, &guard);
        }
        return r;
}

static int assign_fates(enum fate *fates, const cJSON *list, const char *key, enum fate fate, struct error *err)
{
        const cJSON *name;
        cJSON_ArrayForEach(name, json_get(list, key)) {
                int call = seccomp_syscall_resolve_name(name->valuestring);
                if (call == __NR_SCMP_ERROR && strcmp(key, "allow_if_known") != 0)
                        return error_set(err, ERR_INVALID_PARAMS, "key '%s' names an unknown system call, '%s'", key,
                                         name->valuestring);
                if (fate == FATE_ALLOWED && json_array_has_text(json_get(list, "deny"), name->valuestring))
                        return error_set(err, ERR_INVALID_PARAMS, "'%s' is under both '%s' and 'deny'",
                                         name->valuestring, key);
                /* A negative number is a call of other architectures. */
                if (call >= 0 && call < CALL_NUMBERS)
                        fates[call] = fate;
        }
        return 0;
}

static void emit(struct buffer *program, struct sock_filter instruction)
{
        buffer_append(program, &instruction, sizeof(instruction));
}

/* A search over the runs of calls that share a fate, which begin at starts[0] to starts[count - 1]. */
static void emit_search(struct buffer *program, const enum fate *fates, const unsigned *starts, size_t count)
{
        static const uint32_t actions[] = {
                [FATE_UNKNOWN] = SCMP_ACT_ERRNO(ENOSYS),
                [FATE_ALLOWED] = SCMP_ACT_ALLOW,
                [FATE_DENIED] = SCMP_ACT_ERRNO(EPERM),
        };

        if (count == 1) {
                emit(program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, actions[fates[starts[0]]]));
                return;
        }
        /* N runs take 2N - 1 instructions, and a test can jump over no more than 255. */
        size_t lower = MIN(count / 2, (UINT8_MAX + 1) / 2);
        emit(program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, starts[lower], 2 * lower - 1, 0));
        emit_search(program, fates, starts, lower);
        emit_search(program, fates, starts + lower, count - lower);
}

static void emit_list(struct buffer *program, const enum fate *fates)
{
        unsigned starts[CALL_NUMBERS + 1];
        size_t count = 0;

        for (unsigned call = 0; call <= CALL_NUMBERS; call++)
                if (call == 0 || fates[call] != fates[call - 1])
                        starts[count++] = call;
        emit(program, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)));
        emit_search(program, fates, starts, count);
}

static int export_program(scmp_filter_ctx context, struct buffer *program)
{
        AUTO_CLOSE int fd = memfd_create("seccomp", MFD_CLOEXEC);
        if (fd < 0)
                return -errno;
        int r = seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
        if (r == 0)
                r = seccomp_export_bpf(context, fd);
        if (r == 0)
                r = or_errno(lseek(fd, 0, SEEK_SET));
        return r < 0 ? r : read_to_end(fd, BPF_MAXINSNS * sizeof(struct sock_filter), program);
}

static void continue_where_allowed(struct buffer *program)
{
        struct sock_filter *code = (struct sock_filter *)program->data;
        size_t count = program->size / sizeof(*code);
        for (size_t i = 0; i < count; i++)
                if (code[i].code == (BPF_RET | BPF_K) && code[i].k == SCMP_ACT_ALLOW)
                        code[i] = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, count - i - 1);
}

int filter_compile(const cJSON *list, struct buffer *program, struct error *err)
{
        enum fate fates[CALL_NUMBERS + 1] = { FATE_UNKNOWN }; /* the last stands for all higher numbers */
        if (schema_check(list_schema, list, "key", err) < 0 ||
            assign_fates(fates, list, "allow", FATE_ALLOWED, err) < 0 ||
            assign_fates(fates, list, "allow_if_known", FATE_ALLOWED, err) < 0 ||
            assign_fates(fates, list, "deny", FATE_DENIED, err) < 0)
                return -EINVAL;

        CLEANUP(cleanup_context) scmp_filter_ctx guarded = seccomp_init(SCMP_ACT_ALLOW);
        int r = guarded ? add_guards(guarded) : -ENOMEM;
        if (r == 0)
                r = export_program(guarded, program);
        if (r < 0)
                return error_errno(err, r, "compile the seccomp filter");
        continue_where_allowed(program);
        emit_list(program, fates);
        return program->failed ? error_errno(err, ENOMEM, "compile the seccomp filter") : 0;
}
