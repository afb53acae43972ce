/* The methods that sbx-init carries out: what each takes, and what is taken from its reply. */
#include "server/methods.h"
#include "server/notebook.h"
#include "server/observation.h"
#include "server/task.h"
#include "server/tools.h"

/* clang-format off */
#define PARAM_PATH         { "path", SCHEMA_TEXT, .required = true, .min = 1, .max = LIMIT_PATH_BYTES }
#define PARAM_TIMEOUT      { "timeout_s", SCHEMA_NUMBER, .min = 0.001, .max = LIMIT_TIMEOUT_S }
#define PARAM_OUTPUT_BYTES { "max_output_bytes", SCHEMA_INTEGER, .max = LIMIT_OUTPUT_BYTES }
#define PARAM_JOB          { "job", SCHEMA_INTEGER, .required = true }
#define PARAM_OFFSET       { "offset", SCHEMA_INTEGER }

#define TEXT(key)    { key, SCHEMA_TEXT, .required = true }
#define INTEGER(key) { key, SCHEMA_INTEGER, .required = true }
#define SECONDS(key) { key, SCHEMA_NUMBER, .required = true }
#define FLAG(key)    { key, SCHEMA_FLAG }
#define RECORDS(key, ...) { key, SCHEMA_ARRAY, .members = FIELDS(__VA_ARGS__) }

#define COMMAND_RESULT \
        INTEGER("exit_code"), TEXT("stdout"), TEXT("stderr"), FLAG("timed_out"), FLAG("cancelled"), FLAG("truncated")
#define STAT_RESULT \
        TEXT("type"), INTEGER("size"), INTEGER("mode"), INTEGER("uid"), INTEGER("gid"), SECONDS("modified"), \
        { "target", SCHEMA_TEXT }

#define GUEST(...) &(const struct guest_method){ __VA_ARGS__ }

static const struct schema bash_params[] = {
        PARAM_SANDBOX,
        { "command", SCHEMA_TEXT, .required = true },
        PARAM_TIMEOUT,
        PARAM_OUTPUT_BYTES,
        { "shell", SCHEMA_NAME },
        PARAM_STREAM(false),
        { 0 },
};
static const struct schema bash_result[] = {
        COMMAND_RESULT, FLAG("shell_restarted"), { "job", SCHEMA_INTEGER }, { "stdout_path", SCHEMA_TEXT }, { "stderr_path", SCHEMA_TEXT }, { 0 },
};

static const struct schema exec_params[] = {
        PARAM_SANDBOX,
        { "argv", SCHEMA_ARRAY, .required = true, .min = 1, .members = &any_text },
        { "user", SCHEMA_TEXT, .min = 1, .max = 256 },
        { "cwd", SCHEMA_TEXT, .min = 1, .max = LIMIT_PATH_BYTES },
        PARAM_ENV,
        PARAM_TIMEOUT,
        { "stdin", SCHEMA_TEXT },
        { "stdin_base64", SCHEMA_TEXT },
        PARAM_OUTPUT_BYTES,
        { "terminal", SCHEMA_OBJECT, .members = FIELDS(PARAM_ROWS, PARAM_COLUMNS) },
        PARAM_STREAM(false),
        { 0 },
};
static const struct schema exec_result[] = {
        COMMAND_RESULT, { "signal", SCHEMA_INTEGER }, SECONDS("cpu_s"), SECONDS("duration_s"),
        INTEGER("memory_peak_bytes"), { "job", SCHEMA_INTEGER }, { 0 },
};

/* A line number out of range is the editor's to explain. */
static const struct schema line_number = { .type = SCHEMA_INTEGER, .min = -LIMIT_JSON_INTEGER };
static const struct schema editor_params[] = {
        PARAM_SANDBOX,
        { "command", SCHEMA_TEXT, .required = true, .choices = editor_commands },
        PARAM_PATH,
        { "file_text", SCHEMA_TEXT },
        { "old_str", SCHEMA_TEXT },
        { "new_str", SCHEMA_TEXT },
        { "insert_line", SCHEMA_INTEGER, .min = -LIMIT_JSON_INTEGER },
        { "view_range", SCHEMA_ARRAY, .min = 2, .max = 2, .members = &line_number },
        { 0 },
};

static const struct schema submit_result[] = {
        { "answer", SCHEMA_TEXT }, RECORDS("files", TEXT("path"), INTEGER("size"), TEXT("sha256")), FLAG("truncated"), { 0 },
};

static const struct schema upload_params[] = {
        PARAM_SANDBOX,
        PARAM_PATH,
        { "content", SCHEMA_TEXT },
        { "content_base64", SCHEMA_TEXT },
        PARAM_STREAM(false),
        { "mode", SCHEMA_INTEGER, .max = 07777 },
        { "size", SCHEMA_INTEGER },
        { 0 },
};

static const struct schema tree_params[] = { PARAM_SANDBOX, PARAM_PATH, PARAM_STREAM(true), { 0 } };
static const struct schema tree_result[] = { INTEGER("entries"), INTEGER("bytes"), INTEGER("skipped"), { 0 } };

static const struct schema connect_params[] = {
        PARAM_SANDBOX,
        { "port", SCHEMA_INTEGER, .required = true, .min = 1, .max = UINT16_MAX },
        { "stream", SCHEMA_TEXT, .required = true, .choices = (const char *const[]){ "descriptors", NULL } },
        { 0 },
};

const struct method guest_methods[] = {
        { "bash", task_start, bash_params,
          GUEST(GUEST_BASH, TOOL_BASH, bash_result, .streamed_channels = CHANNEL_OUTPUT | CHANNEL_ERROR,
                .runs_workload = true, .observe = observe_bash) },
        { "exec", task_start, exec_params,
          GUEST(GUEST_EXEC, TOOL_EXEC, exec_result, .streamed_channels = CHANNEL_INPUT | CHANNEL_OUTPUT | CHANNEL_ERROR,
                .runs_workload = true) },
        { "run_code", task_start, FIELDS(PARAM_SANDBOX, { "code", SCHEMA_TEXT, .required = true }, PARAM_TIMEOUT),
          GUEST(GUEST_EXEC, TOOL_BASH,
                FIELDS(TEXT("stdout"), TEXT("stderr"), FLAG("timed_out"), FLAG("cancelled"), FLAG("truncated")),
                .runs_workload = true, .observe = notebook_observe, .write_request = notebook_write_request) },
        { "editor", task_start, editor_params,
          GUEST(GUEST_EDITOR, TOOL_EDITOR, FIELDS(FLAG("ok"), TEXT("text"))) },
        { "submit", task_start,
          FIELDS(PARAM_SANDBOX, { "answer_path", SCHEMA_TEXT, .min = 1, .max = LIMIT_PATH_BYTES }, FLAG("reuse_approved")),
          GUEST(GUEST_SUBMIT, TOOL_SUBMIT, submit_result, .observe = observe_submit) },

        { "upload", task_start, upload_params,
          GUEST(GUEST_UPLOAD, TOOL_FILES, FIELDS(INTEGER("size")), CHANNEL_INPUT) },
        { "download", task_start,
          FIELDS(PARAM_SANDBOX, PARAM_PATH, PARAM_OFFSET, { "length", SCHEMA_INTEGER }, PARAM_STREAM(false)),
          GUEST(GUEST_DOWNLOAD, TOOL_FILES, FIELDS(INTEGER("size")), CHANNEL_OUTPUT) },
        { "upload_tree", task_start, tree_params,
          GUEST(GUEST_UPLOAD_TREE, TOOL_FILES, tree_result, CHANNEL_INPUT) },
        { "download_tree", task_start, tree_params,
          GUEST(GUEST_DOWNLOAD_TREE, TOOL_FILES, tree_result, CHANNEL_OUTPUT) },
        { "stat", task_start, FIELDS(PARAM_SANDBOX, PARAM_PATH, { "follow", SCHEMA_FLAG }),
          GUEST(GUEST_STAT, TOOL_FILES, FIELDS(STAT_RESULT)) },
        { "list_folder", task_start, FIELDS(PARAM_SANDBOX, PARAM_PATH, { "after", SCHEMA_TEXT, .max = LIMIT_PATH_BYTES }),
          GUEST(GUEST_LIST_FOLDER, TOOL_FILES, FIELDS(RECORDS("entries", TEXT("name"), STAT_RESULT), FLAG("truncated"))) },

        { "shell_list", task_start, FIELDS(PARAM_SANDBOX),
          GUEST(GUEST_SHELL_LIST, TOOL_BASH, FIELDS(RECORDS("shells", TEXT("shell"), FLAG("busy"), TEXT("cwd")))) },
        { "shell_close", task_start, FIELDS(PARAM_SANDBOX, { "shell", SCHEMA_NAME, .required = true }),
          GUEST(GUEST_SHELL_CLOSE, TOOL_BASH) },
        { "job_list", task_start, FIELDS(PARAM_SANDBOX),
          GUEST(GUEST_JOB_LIST, TOOL_BASH,
                FIELDS(RECORDS("jobs", INTEGER("job"), { "shell", SCHEMA_TEXT }, TEXT("command"), FLAG("running"), INTEGER("log_bytes")))) },
        { "job_read", task_start, FIELDS(PARAM_SANDBOX, PARAM_JOB, PARAM_OFFSET),
          GUEST(GUEST_JOB_READ, TOOL_BASH, FIELDS(TEXT("output"), INTEGER("offset"), INTEGER("next_offset"), FLAG("running"))) },
        { "job_stop", task_start, FIELDS(PARAM_SANDBOX, PARAM_JOB),
          GUEST(GUEST_JOB_STOP, TOOL_BASH) },
        { "connect", task_start, connect_params,
          GUEST(GUEST_CONNECT, TOOL_EXEC, .channels = CHANNEL_INPUT) },
        { 0 },
};
/* clang-format on */
