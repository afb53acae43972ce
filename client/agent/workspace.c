#include "agent/workspace.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "agent/bounds.h"
#include "agent/channel.h"
#include "agent/display.h"
#include "agent/folder.h"
#include "agent/interrupt.h"
#include "agent/text.h"
#include "base/base64.h"
#include "base/fs.h"
#include "base/io.h"
#include "lib/picture.h"

#define SETUP_OUTPUT_BYTES 600

static cJSON *wait_until_interrupt(struct sbx *sbx, int64_t call, struct error *err)
{
        for (;;) {
                AUTO_MESSAGE struct sbx_message message = { 0 };
                int r = sbx_receive(sbx, &message, err);
                if (r < 0)
                        return NULL;
                if (r == 0 && !interrupt_wait(sbx_fd(sbx), sbx_events(sbx), -1))
                        break;
                if (r > 0 && message.call == call && message.kind == SBX_RESULT)
                        return TAKE_PTR(message.body);
                if (r > 0 && message.call == call && message.kind == SBX_ERROR) {
                        *err = message.error;
                        return NULL;
                }
        }

        cJSON *cancel = cJSON_CreateObject();
        json_set_integer(cancel, "call", call);
        cJSON_Delete(sbx_call(sbx, "cancel", cancel, err));
        return sbx_wait(sbx, call, err);
}

static cJSON *call_until_interrupt(struct sbx *sbx, const char *method, cJSON *params, struct error *err)
{
        int64_t call = sbx_send(sbx, method, params, err);
        return call < 0 ? NULL : wait_until_interrupt(sbx, call, err);
}

cJSON *workspace_wait(struct workspace *workspace, int64_t call, struct error *err)
{
        return wait_until_interrupt(workspace->sbx, call, err);
}

static const char *widest_profile(const cJSON *profiles)
{
        static const char *const wider_than_offline[] = { "web", "packages" };
        const cJSON *profile;

        for (size_t i = 0; i < ARRAY_SIZE(wider_than_offline); i++)
                cJSON_ArrayForEach(profile, profiles)
                        if (strcmp(json_text(profile, "name", ""), wider_than_offline[i]) == 0 &&
                            json_flag(profile, "permitted", false))
                                return wider_than_offline[i];
        return "offline";
}

int workspace_connect(struct workspace *workspace, const char *socket, const char *profile, struct error *err)
{
        workspace->sbx = sbx_connect(socket, err);
        if (!workspace->sbx)
                return -EIO;
        if (!profile) {
                AUTO_JSON cJSON *list = sbx_call(workspace->sbx, "policy_list", NULL, err);
                if (!list)
                        return -EIO;
                profile = widest_profile(json_get(list, "profiles"));
        }
        int r = FORMAT(workspace->profile, "%s", profile);
        return r < 0 ? error_errno(err, r, "use the profile '%s'", profile) : 0;
}

static int create_sandbox(struct workspace *workspace, const struct task *task, bool named, struct error *err)
{
        const char *image = image_name(task->image);
        char name[LIMIT_NAME_BYTES + 1];
        uint32_t number;

        if (getrandom(&number, sizeof(number), 0) < 0)
                return error_errno(err, errno, "name the sandbox");
        FORMAT(name, "agent-%08" PRIx32, number);

        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "image", image);
        json_set_text(params, "profile", workspace->profile);
        json_set_text(params, "name", named ? name : NULL);
        json_set_copy(params, "gateways", task->gateways);
        if (task->gateways)
                cJSON_AddTrueToObject(params, "tool_channel");
        json_set_integer(params, "wait_s", AGENT_CREATE_WAIT_S);
        AUTO_JSON cJSON *result = call_until_interrupt(workspace->sbx, "create", params, err);
        if (!result) {
                error_prefix(err, "cannot make a sandbox of image '%s'", image);
                return -EIO;
        }
        FORMAT(workspace->sandbox, "%s", named ? name : json_text(result, "sandbox", ""));
        return 0;
}

static int run_command(struct workspace *workspace, const char *what, const char *command, struct error *err)
{
        cJSON *params = sbx_params(workspace->sandbox);
        json_set_text(params, "command", command);
        json_set_integer(params, "timeout_s", AGENT_SETUP_S);
        AUTO_JSON cJSON *result = call_until_interrupt(workspace->sbx, "bash", params, err);
        if (!result)
                return -EIO;
        if (json_integer(result, "exit_code", -1) == 0)
                return 0;

        const char *output = json_text(result, "text", "");
        return error_set(err, ERR_IO, "%s failed with exit code %" PRId64 ": %s", what,
                         json_integer(result, "exit_code", -1),
                         output + strlen(output) - MIN(strlen(output), SETUP_OUTPUT_BYTES));
}

static void append_shell_word(struct buffer *out, const char *word)
{
        buffer_append_text(out, " '");
        for (; *word; word++)
                buffer_append(out, *word == '\'' ? "'\\''" : word, *word == '\'' ? strlen("'\\''") : 1);
        buffer_append_text(out, "'");
}

static int make_layout(struct workspace *workspace, const struct task *task, struct error *err)
{
        const struct layout *layout = &task->layout;
        AUTO_BUFFER struct buffer command = { 0 };

        /* Writing a file makes its folders, at a fraction of the cost of a process. */
        bool input_dir_comes = strcmp(layout->input_dir, DEFAULT_INPUT_DIR) == 0 ||
                               (!task->host_input_dir && cJSON_IsString(json_last(task->input_files)));
        if (strcmp(layout->working_dir, DEFAULT_WORKING_DIR) == 0 && input_dir_comes &&
            strcmp(layout->output_dir, DEFAULT_OUTPUT_DIR) == 0)
                return 0;
        buffer_append_text(&command, "mkdir -p --");
        append_shell_word(&command, layout->working_dir);
        append_shell_word(&command, layout->input_dir);
        append_shell_word(&command, layout->output_dir);
        buffer_append_text(&command, " && cd --");
        append_shell_word(&command, layout->working_dir);
        return run_command(workspace, "making the prompt's folders", buffer_text(&command), err);
}

static int copy_input_dir(struct workspace *workspace, const struct task *task, struct error *err)
{
        struct sbx_copied copied;
        char folder[PATH_MAX];

        if (!task->host_input_dir)
                return 0;
        if (!realpath(task->host_input_dir, folder))
                return error_errno(err, errno, "read the input folder %s", task->host_input_dir);
        if (sbx_copy_in(workspace->sbx, workspace->sandbox, folder, task->layout.input_dir, &copied, err) < 0)
                return -EIO;
        if (copied.skipped > 0)
                display_warning("%" PRId64 " special files in %s were not copied", copied.skipped, folder);
        return 0;
}

/* A null text is a data set's way to say that this row lacks a file that others have. */
static int write_input_files(struct workspace *workspace, const struct task *task, struct error *err)
{
        const cJSON *file;
        cJSON_ArrayForEach(file, task->input_files) {
                AUTO_BUFFER struct buffer path = { 0 };
                buffer_printf(&path, "%s/%s", task->layout.input_dir, file->string);
                if (cJSON_IsString(file) && workspace_write(workspace, buffer_text(&path), file->valuestring, err) < 0)
                        return -EIO;
        }
        return 0;
}

static int run_setup(struct workspace *workspace, const struct task *task, struct error *err)
{
        return task->setup ? run_command(workspace, "the set-up command", task->setup, err) : 0;
}

int workspace_create(struct workspace *workspace, const struct task *task, bool keep, struct error *err)
{
        static int (*const steps[])(struct workspace *, const struct task *, struct error *) = {
                make_layout,
                copy_input_dir,
                write_input_files,
                run_setup,
        };

        if (create_sandbox(workspace, task, keep, err) < 0)
                return -EIO;
        for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
                if (steps[i](workspace, task, err) < 0) {
                        workspace_destroy(workspace);
                        return -EIO;
                }
        }
        workspace->kept = keep;
        return 0;
}

void workspace_destroy(struct workspace *workspace)
{
        struct error ignored;
        if (workspace->sandbox[0])
                cJSON_Delete(sbx_call(workspace->sbx, "destroy", sbx_params(workspace->sandbox), &ignored));
        workspace->sandbox[0] = '\0';
        workspace->kept = false;
}

void workspace_close(struct workspace *workspace)
{
        sbx_close(TAKE_PTR(workspace->sbx));
}

/* Takes `params`. */
static cJSON *ask_about_profile(struct workspace *workspace, const char *method, cJSON *params, struct error *err)
{
        AUTO_JSON cJSON *owned = params;
        if (workspace_is_here(workspace))
                return cJSON_Duplicate(json_get(workspace->answers, method), true);
        json_set_text(params, "profile", workspace->profile);
        return sbx_call(workspace->sbx, method, TAKE_PTR(owned), err);
}

cJSON *workspace_tools(struct workspace *workspace, const char *format, bool run_code, struct error *err)
{
        cJSON *params = cJSON_CreateObject();
        json_set_text(params, "format", format);
        cJSON_AddBoolToObject(params, "run_code", run_code);
        return ask_about_profile(workspace, "tools", params, err);
}

cJSON *workspace_policy(struct workspace *workspace, struct error *err)
{
        return ask_about_profile(workspace, "policy_show", cJSON_CreateObject(), err);
}

cJSON *workspace_tool_call(struct workspace *workspace, const char *name, const char *arguments, struct error *err)
{
        if (workspace_is_here(workspace))
                return channel_tool_call(name, arguments, err);
        cJSON *params = sbx_params(workspace->sandbox);
        json_set_text(params, "name", name);
        json_set_text(params, "arguments", arguments);
        return call_until_interrupt(workspace->sbx, "tool_call", params, err);
}

static int write_here(const char *path, const char *text, struct error *err)
{
        AUTO_FREE char *folder = strndup(path, basename(path) - path);
        struct buffer contents = { .data = (char *)text, .size = strlen(text) };
        int r = folder ? make_folders_at(AT_FDCWD, folder, 0755) : -ENOMEM;
        return r < 0 ? error_errno(err, r, "write %s", path) : folder_save(folder, basename(path), &contents, err);
}

int workspace_write(struct workspace *workspace, const char *path, const char *text, struct error *err)
{
        if (workspace_is_here(workspace))
                return write_here(path, text, err);
        cJSON *params = sbx_params(workspace->sandbox);
        json_set_text(params, "path", path);
        json_set_text(params, "content", text);
        AUTO_JSON cJSON *result = sbx_call(workspace->sbx, "upload", params, err);
        return result ? 0 : -EIO;
}

/* Gives what `download` would. */
static cJSON *read_here(const char *path, int64_t length)
{
        AUTO_CLOSE int folder_fd = open(DEFAULT_WORKING_DIR, O_PATH | O_CLOEXEC);
        AUTO_CLOSE int fd = openat(folder_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        AUTO_BUFFER struct buffer encoded = { 0 };
        struct stat status;

        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
                return NULL;
        size_t size = MIN(length, status.st_size);
        AUTO_FREE char *data = malloc(size + 1);
        if (!data || read_exactly(fd, data, size) < 0)
                return NULL;
        base64_encode(&encoded, data, size);
        cJSON *result = cJSON_CreateObject();
        json_set_integer(result, "size", status.st_size);
        json_set_text(result, "content_base64", buffer_text(&encoded));
        return result;
}

static cJSON *download(struct workspace *workspace, const char *path, int64_t length)
{
        struct error ignored;
        if (workspace_is_here(workspace))
                return read_here(path, length);
        cJSON *params = sbx_params(workspace->sandbox);
        json_set_text(params, "path", path);
        json_set_integer(params, "length", length);
        return call_until_interrupt(workspace->sbx, "download", params, &ignored);
}

cJSON *workspace_picture(struct workspace *workspace, const char *path)
{
        AUTO_JSON cJSON *start = download(workspace, path, PICTURE_SIGNATURE_BYTES);
        const char *media_type = picture_media_type(start);
        if (!media_type)
                return NULL;

        AUTO_JSON cJSON *file = download(workspace, path, PICTURE_BYTES_MAX);
        if (!json_get(file, "content_base64"))
                return NULL;
        cJSON *picture = cJSON_CreateObject();
        json_set_text(picture, "media_type", media_type);
        json_set_copy(picture, "data", json_get(file, "content_base64"));
        return picture;
}

cJSON *workspace_submit(struct workspace *workspace, const char *output_dir, struct error *err)
{
        if (strcmp(output_dir, DEFAULT_OUTPUT_DIR) != 0) {
                AUTO_BUFFER struct buffer path = { 0 };
                cJSON *params = sbx_params(workspace->sandbox);
                buffer_printf(&path, "%s/answer.txt", output_dir);
                json_set_text(params, "answer_path", buffer_text(&path));
                AUTO_JSON cJSON *result = sbx_call(workspace->sbx, "submit", params, err);
                if (!result || json_get(result, "answer"))
                        return TAKE_PTR(result);
        }
        return sbx_call(workspace->sbx, "submit", sbx_params(workspace->sandbox), err);
}
