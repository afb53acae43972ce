/* The connection to sbxd, and the calls in flight on it. */
#pragma once

#include "guest/loop.h"
#include "wire/guest.h"

/* Lasts until its handler returns. A handler keeps a channel with TAKE_FD. */
struct request {
        uint16_t type;
        uint32_t call;
        struct fields fields;
        int input;      /* -1 if absent */
        int outputs[2]; /* stdout and stderr */
};

/* Starts a call that answers later. If it fails, the error is the answer. */
typedef int call_starter(struct request *request, struct error *err);

/* Does a whole call, and appends the fields of its result. */
typedef int call_task(struct request *request, struct buffer *result, struct error *err);

struct call {
        LIST_ENTRY(call) link;
        uint32_t number;
        bool abandoned; /* its connection has gone */
        void (*cancel)(struct call *call);
        void (*signal)(struct call *call, int number);            /* may be NULL */
        void (*resize)(struct call *call, struct fields request); /* may be NULL */
};

/* Sends GUEST_READY. Frames that act on a call are handled here, and `serve` gets the others. */
int control_start(bool named, bool (*may_serve)(void), void (*serve)(struct request *request));

/* Has `may_serve` asked again, after it has said no. */
void control_resume(void);

void request_fail(const struct request *request, const struct error *err);

/* Runs the task, and appends the frame that answers the request. */
void request_answer(struct request *request, call_task *task, struct buffer *out);

/* Runs the task here and now, and answers. */
void request_run(struct request *request, call_task *task);

/* Every open call ends with call_fail(), or with call_begin_result(), its fields and call_end_result(). */
void call_open(struct call *call, const struct request *request);
void call_fail(struct call *call, const struct error *err);
struct buffer *call_begin_result(struct call *call);
void call_end_result(struct call *call);
