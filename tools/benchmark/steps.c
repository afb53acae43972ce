#include "bench.h"

#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

#include "base/io.h"

#define WORDS_MAX 64

double seconds_now(void)
{
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int64_t send_echo(struct sbx *sbx, const char *id, struct error *err)
{
        cJSON *params = sbx_params(id);
        json_set_text(params, "command", "echo hi");
        return sbx_send(sbx, "bash", params, err);
}

static int check_echo(struct sbx *sbx, int64_t call, struct error *err)
{
        AUTO_JSON cJSON *result = call < 0 ? NULL : sbx_wait(sbx, call, err);
        if (!result)
                return -EIO;
        if (strcmp(json_text(result, "stdout", ""), "hi\n") != 0)
                return error_set(err, ERR_INTERNAL, "'echo hi' gave: %s", json_text(result, "text", ""));
        return 0;
}

int sandbox_echo(struct sbx *sbx, const char *id, struct error *err)
{
        return check_echo(sbx, send_echo(sbx, id, err), err);
}

static int64_t send_create(const struct bench *bench, struct sbx *sbx, const char *storage, struct error *err)
{
        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "image", bench->image);
        json_set_text(params, "storage", storage);
        return sbx_send(sbx, "create", params, err);
}

static int take_id(struct sbx *sbx, int64_t call, char id[64], struct error *err)
{
        AUTO_JSON cJSON *result = call < 0 ? NULL : sbx_wait(sbx, call, err);
        format_into(id, 64, "%s", json_text(result, "sandbox", ""));
        return result ? 0 : -EIO;
}

int sandbox_start(const struct bench *bench, struct sbx *sbx, const char *storage, char id[64], struct error *err)
{
        int64_t create = send_create(bench, sbx, storage, err);
        int64_t echo = create < 0 ? create : send_echo(sbx, ".", err);
        return take_id(sbx, create, id, err) < 0 ? -EIO : check_echo(sbx, echo, err);
}

int sandbox_start_in_turns(const struct bench *bench, struct sbx *sbx, const char *storage, char id[64],
                           struct error *err)
{
        return take_id(sbx, send_create(bench, sbx, storage, err), id, err) < 0 ? -EIO : sandbox_echo(sbx, id, err);
}

int sandbox_destroy(struct sbx *sbx, const char *id, struct error *err)
{
        AUTO_JSON cJSON *result = sbx_call(sbx, "destroy", sbx_params(id), err);
        return result ? 0 : -EIO;
}

static int daemon_settle(const struct daemon *daemon, struct error *err)
{
        for (double deadline = seconds_now() + 120; seconds_now() < deadline; usleep(2000)) {
                AUTO_JSON cJSON *info = sbx_call(daemon->sbx, "info", NULL, err);
                if (!info)
                        return -EIO;
                if (json_integer(info, "busy", 0) == 0)
                        return 0;
        }
        return error_set(err, ERR_TIMED_OUT, "the daemon at %s stays busy", daemon->socket);
}

int daemons_settle(const struct bench *bench, struct error *err)
{
        int r = daemon_settle(&bench->pooled, err);
        return r < 0 ? r : daemon_settle(&bench->cold, err);
}

pid_t process_start(char *const *wrapper, const char *const *command, int io, struct error *err)
{
        char *words[WORDS_MAX + 1] = { 0 };
        size_t count = 0;
        while (wrapper && *wrapper && count < WORDS_MAX)
                words[count++] = *wrapper++;
        while (*command && count < WORDS_MAX)
                words[count++] = (char *)*command++;
        if (count == 0 || *command)
                return error_set(err, ERR_LIMIT_EXCEEDED, "a command must have 1 to %d words", WORDS_MAX);

        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        if (io >= 0) {
                posix_spawn_file_actions_adddup2(&actions, io, STDIN_FILENO);
                posix_spawn_file_actions_adddup2(&actions, io, STDOUT_FILENO);
        }
        pid_t pid;
        int code = posix_spawnp(&pid, words[0], &actions, NULL, words, environ);
        posix_spawn_file_actions_destroy(&actions);
        return code ? error_errno(err, code, "start %s", words[0]) : pid;
}

int process_wait(pid_t pid, const char *name, struct error *err)
{
        int status;
        if (waitpid(pid, &status, 0) < 0)
                return error_errno(err, errno, "wait for %s", name);
        return status ? error_set(err, ERR_INTERNAL, "%s failed", name) : 0;
}

int process_run(char *const *wrapper, const char *const *command, struct error *err)
{
        pid_t pid = process_start(wrapper, command, -1, err);
        return pid < 0 ? pid : process_wait(pid, wrapper ? wrapper[0] : command[0], err);
}

int script_sample(const char *const *script, double *value, struct error *err)
{
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return error_errno(err, errno, "make a socket pair");
        AUTO_CLOSE int ours = ends[0];
        AUTO_CLOSE int theirs = ends[1];

        pid_t pid = process_start((char *const[]){ "python3", "-B", NULL }, script, theirs, err);
        if (pid < 0 || process_wait(pid, script[0], err) < 0)
                return -EIO;
        if (recv(ours, value, sizeof(*value), MSG_DONTWAIT) != sizeof(*value))
                return error_set(err, ERR_INTERNAL, "%s gave no figure", script[0]);
        return 0;
}
