"""Our AReaL entry point and AReaL's own `worker`, which starts `server` in place of SGLang and notes its rows."""

import json
import runpy
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import stand_ins
import torch


def controller():
    from areal.infra.scheduler.local import LocalScheduler

    LocalScheduler._wait_for_fork_ready.__defaults__ = (600,)  # a busy machine needs more than AReaL's minute
    runpy.run_module("drillyard.integrations.areal", run_name="__main__")


def worker():
    from areal.api.cli_args import SGLangConfig
    from areal.trainer.ppo.actor import PPOActor
    from transformers.models.llama import modeling_llama

    # AReaL packs rows for flash attention. Without a mask, transformers builds one for SDPA from their positions.
    make_mask = modeling_llama.create_causal_mask
    modeling_llama.create_causal_mask = lambda **given: make_mask(**given | {"attention_mask": None})
    torch.compiler.set_stance("force_eager")  # compiling for a CPU would take minutes
    update = PPOActor._ppo_update

    def noting(self, data):
        for at, length in enumerate(data["attention_mask"].sum(-1).tolist()):
            on = data["loss_mask"][at].bool()  # AReaL has moved masks and logprobs to the token before
            gap = (data["prox_logp"][at] - data["logprobs"][at])[on].abs().max()
            ids, mask = data["input_ids"][at, :length].tolist(), on.roll(1)[:length].tolist()
            stand_ins.received(ids, mask, data["rewards"][at], data["advantages"][at][on].mean(), gap)
        update(self, data)

    PPOActor._ppo_update = noting
    SGLangConfig.build_cmd_from_args = lambda args: [
        sys.executable,
        __file__,
        "server",
        args["host"],
        str(args["port"]),
    ]
    runpy.run_module("areal.infra.rpc.rpc_server", run_name="__main__")


def server():
    model = stand_ins.Server()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request, answer = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}"), {}
            if self.path == "/generate":
                ids, logprobs = model.reply(request["input_ids"])
                sampled = list(zip(logprobs, ids, strict=True))
                answer = {"meta_info": {"finish_reason": {"type": "stop"}, "output_token_logprobs": sampled}}
            elif self.path == "/update_weights_from_disk":
                model.net = stand_ins.load(request["model_path"])
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST

    HTTPServer.request_queue_size = 64
    HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()


if __name__ == "__main__":
    # AReaL's saver imports an engine that needs Triton, only to see that ours is not that one.
    sys.modules["areal.experimental.engine.archon_engine"] = SimpleNamespace(ArchonEngine=type("ArchonEngine", (), {}))
    roles = {"worker": worker, "server": server}
    (roles[sys.argv.pop(1)] if sys.argv[1] in roles else controller)()
