/*
 * The contract between sbxd and sbx-egress, on the socket JOB_FD_SOCKET.
 *
 * sbx-egress handles a sandbox's bytes and knows no policy; sbxd knows the policy and sees none of those bytes. So
 * sbx-egress asks before each step, and each question gets a FRAME_RESULT, or a FRAME_ERROR that the sandbox may read.
 * sbxd takes no descriptor from it, parses each host anew, and replaces a process that breaks these rules.
 */
#pragma once

#include "wire/frame.h"

/* On the sandbox's own loopback. */
#define EGRESS_PROXY_ADDRESS "127.0.0.1"
#define EGRESS_PROXY_PORT 3128
#define EGRESS_PROXY "127.0.0.1:3128"
#define EGRESS_GATEWAY_PATH "/gateway/"
#define EGRESS_GATEWAY_URL "http://" EGRESS_PROXY EGRESS_GATEWAY_PATH
#define EGRESS_DNS_ADDRESS "127.0.0.53"

/* By these words, sbx-agent knows a refusal that is not the model's server's, and a gateway's cap. */
#define EGRESS_SIGNATURE "sbx: "
#define EGRESS_CAP_REACHED "this sandbox has used all its"

enum egress_frame {
        /* From sbxd, with no reply */
        EGRESS_ATTACH = FRAME_FIRST_REQUEST, /* sandbox, owner, dns; with a listening socket, or with `dns` a UDP one */
        EGRESS_DETACH,                       /* sandbox */

        /* From sbx-egress; each has `sandbox` too, and the first two have `of_gateway` for a restricted one */
        EGRESS_ASK_HOST,      /* host, port */
        EGRESS_ASK_ADDRESSES, /* host, port, addresses, own (a mask of them), need_all -> allowed (a mask) */
        EGRESS_ASK_GATEWAY,   /* name -> url, header, prefix, secret, restricted (by the profile's lists) */
};
