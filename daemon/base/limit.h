/* Every fixed size, depth and count. docs/limits.md lists them for users; what an operator may set is in policy/. */
#pragma once

#include <stdint.h>

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* JSON */
#define LIMIT_REQUEST_BYTES (64 * MIB)
#define LIMIT_REPLY_BYTES (512 * MIB) /* that a client reads */
#define LIMIT_JSON_DEPTH 32
#define LIMIT_JSON_VALUES 65536
#define LIMIT_JSON_INTEGER ((INT64_C(1) << 53) - 1)
#define LIMIT_REQUEST_ID_BYTES 256
#define LIMIT_FOLLOWERS 16 /* calls that wait for one create */
#define LIMIT_FOLLOWER_BYTES (64 * KIB)
#define LIMIT_CONFIG_FILE_BYTES MIB

/* Names and paths */
#define LIMIT_NAME_BYTES 64
#define LIMIT_PATH_BYTES 4095

/* Sandboxes */
#define LIMIT_MOUNTS 16
#define LIMIT_ENV_BYTES MIB
#define LIMIT_MEMORY_BYTES_MIN (8 * MIB)
#define LIMIT_DISK_BYTES_MIN MIB
#define LIMIT_PIDS_MIN 4
#define LIMIT_IO_BYTES_PER_S_MIN MIB
#define LIMIT_ENV_VARIABLE_BYTES (128 * KIB)
#define LIMIT_OPEN_FILES 65536 /* of each process */
#define LIMIT_TERMINALS 64
#define LIMIT_SCRATCH_BYTES (80 * MIB + LIMIT_SAVED_OUTPUTS * LIMIT_SAVED_OUTPUT_BYTES)
#define LIMIT_START_S 60

/* The daemon */
#define LIMIT_ID_RANGES 16384
#define LIMIT_DAEMON_FILES (1 << 20)
#define LIMIT_ENDED_SANDBOXES 256 /* that are remembered for each user */
#define LIMIT_TEARDOWN_BACKLOG 8192
#define LIMIT_UNCLAIMED_DESCRIPTORS 32 /* on one connection */
#define LIMIT_CLOSING_THREADS 1024
#define LIMIT_POOLS 128
#define LIMIT_POOL_IDLE_S 600
#define LIMIT_DISK_TEMPLATES 64

/* The network */
#define LIMIT_HOST_RULES 1024
#define LIMIT_HOST_ADDRESSES 16 /* that are tried, of one name */
#define LIMIT_GATEWAYS 16
#define LIMIT_GATEWAY_SECRET_BYTES (8 * KIB)
#define LIMIT_CERTIFICATES_BYTES (16 * MIB)
#define LIMIT_SANDBOX_CONNECTIONS 512
#define LIMIT_PROXY_CONNECTIONS 4096
#define LIMIT_PROXY_BACKLOG 512
#define LIMIT_PROXY_REQUESTS_PER_S 1000 /* of one sandbox */
#define LIMIT_PROXY_REQUEST_S 120       /* of silence before or within a request's head */
#define LIMIT_PROXY_CONNECT_S 30
#define LIMIT_PROXY_IDLE_S 3600
#define LIMIT_REFUSAL_NOTES_BYTES 512
#define LIMIT_GATEWAY_MASKED_BYTES_MIN 16 /* a shorter secret may be a word that honest text holds */

/* The tool channel */
#define LIMIT_CHANNEL_CALL_BYTES (4 * MIB)
#define LIMIT_CHANNEL_VALUES 64 /* arguments of a call, and items of a list */
#define LIMIT_CHANNEL_CALLS_PER_S 1000
#define LIMIT_CHANNEL_BYTES_PER_S (8 * MIB)
#define LIMIT_CHANNEL_BACKLOG 4

/* Secrets, rules and the audit log */
#define LIMIT_SECRETS 32
#define LIMIT_SECRET_BYTES_MIN 4
#define LIMIT_SECRET_BYTES (16 * KIB)
#define LIMIT_RULES 256
#define LIMIT_RULE_TEXT_BYTES 512
#define DEFAULT_APPROVAL_TIMEOUT_S 300
#define LIMIT_APPROVALS 64 /* waiting, of one sandbox */
#define LIMIT_APPROVALS_LISTED 256
#define LIMIT_APPROVAL_SHOWN_BYTES (64 * KIB)
#define LIMIT_AUDIT_PARAMS 16
#define LIMIT_AUDIT_VALUE_BYTES (2 * KIB)
#define LIMIT_AUDIT_UNWRITTEN_BYTES (16 * MIB)

/* Images */
#define LIMIT_IMAGE_BYTES (256 * GIB)
#define LIMIT_IMAGE_ENTRIES 10000000
#define LIMIT_IMAGE_TARS 256      /* the layers that an import may bring */
#define LIMIT_IMAGE_LAYERS 48     /* that they are stored as, which leaves room for snapshots */
#define LIMIT_IMAGE_MEMBERS 65536 /* of an OCI or Docker archive */
#define LIMIT_MANIFEST_BYTES (4 * MIB)
#define LIMIT_IMAGE_SETTINGS_BYTES (256 * KIB)
#define LIMIT_LAYER_NAME_BYTES (512 * MIB)
#define LIMIT_IMAGE_MEMORY_BYTES (2 * GIB) /* of a process that packs or unpacks one */
#define LIMIT_IMAGE_TRANSFER_S 1800        /* of a member's import or export */

/* Snapshots */
#define LIMIT_LAYERS 64 /* under one sandbox */
#define LIMIT_SNAPSHOT_DEPTH 32768
#define LIMIT_SNAPSHOT_SHELL_BYTES (2 * MIB)
#define LIMIT_PENDING_FOLDER_BYTES (64 * MIB) /* of the names of folders that a copy has yet to enter */
#define LIMIT_FORK_COUNT 1024
#define LIMIT_COPY_S 1800

/* Diffs */
#define LIMIT_DIFF_S 60
#define LIMIT_DIFF_LIST_BYTES (5 * MIB / 2)
#define LIMIT_DIFF_LEFT_OUT 1000
#define DEFAULT_PATCH_BYTES (4 * MIB)
#define LIMIT_PATCH_BYTES (16 * MIB)
#define LIMIT_PATCHED_FILE_BYTES (4 * MIB)

/* Commands */
#define DEFAULT_TIMEOUT_S 120
#define LIMIT_TIMEOUT_S (INT64_C(30) * 86400)
#define LIMIT_MODEL_TIMEOUT_S 3600 /* that a model may ask for */
#define DEFAULT_OUTPUT_BYTES (32 * KIB)
#define LIMIT_OUTPUT_BYTES (16 * MIB)
#define LIMIT_SAVED_OUTPUTS 8
#define LIMIT_SAVED_OUTPUT_BYTES (8 * MIB)

/* Results */
#define LIMIT_RESULT_BYTES (4 * MIB) /* of a frame from sbx-init, apart from stdout and stderr */
#define LIMIT_INLINE_DOWNLOAD_BYTES (32 * MIB)
#define LIMIT_LISTED_ENTRIES 10000

/* Trees */
#define LIMIT_TREE_DEPTH 256
#define LIMIT_TREE_LINK_BYTES (4 * MIB) /* of paths kept for hard links, and again for symlinks */

/* sbxctl run --cache */
#define LIMIT_CACHES 16
#define LIMIT_CACHE_KEY_BYTES 200
#define DEFAULT_CACHE_BYTES (10 * GIB)
#define DEFAULT_CACHE_AGE_S (7 * 86400)

/* Shells and jobs */
#define LIMIT_SHELLS 32
#define LIMIT_QUEUED_COMMAND_BYTES (4 * MIB)
#define LIMIT_SHELL_EXPORTS_BYTES (16 * MIB)
#define LIMIT_KILL_S 8
#define LIMIT_JOB_LOGS 32
#define LIMIT_JOB_LOG_BYTES (64 * KIB)
#define LIMIT_JOB_LABEL_BYTES 256
#define LIMIT_USER_GROUPS 256

/* The editor and submit */
#define LIMIT_VIEW_BYTES (32 * KIB)
#define LIMIT_EDITED_FILE_BYTES (256 * MIB)
#define LIMIT_UNDO_STEPS 256
#define LIMIT_UNDO_BYTES (4 * MIB)
#define LIMIT_ANSWER_BYTES MIB
#define LIMIT_LISTED_NAME_BYTES MIB
#define LIMIT_SUBMIT_HASHED_BYTES (16 * GIB)
