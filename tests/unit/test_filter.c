/* The compiled seccomp program, run by a small interpreter against lists that no operator would write. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/json.h"
#include "policy/filter.h"

enum {
        CALLS = 1100
};

static bool holds(const struct sock_filter *test, uint32_t value)
{
        switch (BPF_OP(test->code)) {
        case BPF_JEQ:
                return value == test->k;
        case BPF_JGT:
                return value > test->k;
        case BPF_JGE:
                return value >= test->k;
        default:
                return value & test->k;
        }
}

static uint32_t verdict(const struct buffer *program, const struct seccomp_data *call)
{
        const struct sock_filter *at = (const struct sock_filter *)program->data;
        for (uint32_t value = 0;; at++) {
                assert_true((const char *)at < program->data + program->size);
                if (BPF_CLASS(at->code) == BPF_RET)
                        return at->k;
                if (BPF_CLASS(at->code) == BPF_LD)
                        memcpy(&value, (const char *)call + at->k, sizeof(value));
                else if (at->code == (BPF_ALU | BPF_AND | BPF_K))
                        value &= at->k;
                else if (at->code == (BPF_JMP | BPF_JA))
                        at += at->k;
                else
                        at += holds(at, value) ? at->jt : at->jf;
        }
}

/* With `period` 1, neighbours always differ, which takes the longest jumps. */
static void check_list(int period)
{
        static const char *const keys[] = { "allow", "deny", NULL };
        const uint32_t actions[] = { SCMP_ACT_ALLOW, SCMP_ACT_ERRNO(EPERM), SCMP_ACT_ERRNO(ENOSYS) };
        AUTO_JSON cJSON *list = cJSON_Parse("{\"allow\": [], \"deny\": []}");
        AUTO_BUFFER struct buffer program = { 0 };
        uint32_t expected[CALLS];
        struct error err;

        for (int number = 0; number < CALLS; number++) {
                AUTO_FREE char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
                int kind = name && number != SCMP_SYS(clone3) ? number / period % 3 : 2;
                if (keys[kind])
                        cJSON_AddItemToArray(json_get(list, keys[kind]), cJSON_CreateString(name));
                expected[number] = actions[kind];
        }
        assert_int_equal(filter_compile(list, &program, &err), 0);

        /* These arguments set off no guard. */
        for (int number = 0; number < CALLS; number++) {
                struct seccomp_data call = { number, seccomp_arch_native() };
                call.args[0] = number == SCMP_SYS(socket) || number == SCMP_SYS(socketpair);
                assert_int_equal(verdict(&program, &call), expected[number]);
        }
}

static void every_call_gets_its_verdict_however_the_list_is_cut_up(void **state)
{
        for (int period = 1; period < CALLS; period *= 2)
                check_list(period);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(every_call_gets_its_verdict_however_the_list_is_cut_up),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
