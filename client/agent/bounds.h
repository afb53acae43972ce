/* The agent's sizes, counts and times. docs/agent.md lists them for users. */
#pragma once

#include "base/limit.h"

/* What users give */
#define AGENT_MAX_STEPS 100000
#define AGENT_MAX_TOKENS 100000000
#define AGENT_MAX_WORKERS 4096
#define AGENT_MAX_RETRIES 100
#define AGENT_DOCUMENT_BYTES GIB /* of a task file, a result file or a trajectory */
#define AGENT_DOCUMENT_DEPTH 64
#define AGENT_DOCUMENT_VALUES (16 * MIB)

/* The model's server */
#define AGENT_REPLY_BYTES (128 * MIB)
#define AGENT_CALLS_PER_REPLY 128
#define AGENT_CONNECT_S 30
#define AGENT_BACKOFF_MAX_S 30
#define AGENT_RETRY_AFTER_MAX_S 600

/* The sandbox */
#define AGENT_BATCH_SAVE_S 30
#define AGENT_CREATE_WAIT_S 600
#define AGENT_SETUP_S 3600
#define AGENT_PATCH_BYTES MIB
#define AGENT_PICTURES_IN_CONTEXT 8

/* A loop inside its sandbox */
#define AGENT_SPARE_REQUESTS 20 /* beyond two for each step, in the usual cap */
#define AGENT_REPORT_BYTES (256 * MIB)
#define AGENT_STOP_S 20
#define AGENT_DAEMON_WAIT_S 60 /* on the host; the loop itself waits for as long as it takes */
#define AGENT_DAEMON_RETRY_MSEC 200

/* The page and the terminal */
#define AGENT_PAGE_EMBEDDED_BYTES (32 * MIB) /* for the steps' pictures, and again for the files */
#define AGENT_PAGE_PREVIEW_BYTES (32 * KIB)
#define AGENT_PAGE_FILES 500
#define AGENT_SHOWN_BYTES (4 * KIB)
