/* Asks a model for its next reply, and copes with its server. */
#pragma once

#include <stdatomic.h>

#include "agent/conversation.h"
#include "agent/http.h"
#include "agent/options.h"

/* Shared by all episodes, so that a quirk is learnt once. */
struct model {
        const struct options *options;
        const struct dialect *dialect;
        const char *name;
        struct buffer url;
        struct buffer shown_url;
        struct curl_slist *headers;
        bool has_gateway;
        atomic_uint quirks;
        atomic_bool reached; /* the server has answered at least once */
};

#define AUTO_MODEL CLEANUP(model_free)

/* Connects to nothing. */
int model_init(struct model *model, const struct options *options, struct error *err);
void model_free(struct model *model);

/* In a sandbox: requests go to exactly `url`, a gateway that leads to `shown_url`. */
void model_use_gateway(struct model *model, const char *url, const char *shown_url);

/* One episode's line to the model. */
struct line {
        struct model *model;
        struct http *http;
        int64_t max_tokens;     /* lowered while the server refuses it */
        const char *log_folder; /* gets each request and reply; may be NULL */
        size_t logged;
};

/* Returned with `err` set when the prompt is too long for the server. */
#define MODEL_CONTEXT_FULL (-EMSGSIZE)

/* And this when the gateway's cap has been reached. */
#define MODEL_OUT_OF_REQUESTS (-EDQUOT)

/* A refused key is ERR_DENIED, and an interrupt ERR_CANCELLED. */
int model_ask(struct line *line, struct conversation *conversation, struct reply *reply, struct error *err);
