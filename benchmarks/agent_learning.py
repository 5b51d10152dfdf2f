"""A small model learns under an outside agent: a warm start in the call format, then GRPO through the gateway.

The warm start's commands change no file, so they solve no task. The held-out tasks play no part in any choice.

    python benchmarks/agent_learning.py OUT_DIR [--steps 10] [--seed 0] [--openai]
"""

import argparse
import json
import logging
import time
from pathlib import Path
from random import Random

import drillyard
from drillyard import quickstart
from drillyard.core.chat import as_chat
from drillyard.core.tools import calling
from drillyard.worlds import words
from drillyard.worlds.terminal.spec import Spec

HERE = Path(__file__).parent
PLAIN = {"agent_command": "python3 -S /agent/a.py", "agent_files": {"a.py": (HERE / "plain_agent.py").read_text()}}
OPENAI = {
    "agent_setup": "python3 -m pip install --target /opt/agent openai",
    "agent_command": "PYTHONPATH=/opt/agent python3 /agent/a.py",
    "agent_files": {"a.py": (HERE.parent / "examples/agent.py").read_text()},
}
PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": PARAMETERS}}]


def lessons(rng):
    for instruction, command in quickstart._FORMAT_LESSONS * 6:
        names = words.names(rng, 2)
        reply = as_chat(calling("bash", command=command.format(*names)).message)
        yield {"messages": [{"role": "user", "content": instruction.format(*names)}, reply], "tools": TOOLS}


def tasks(folder, count, seed):
    drillyard.generate_tasks("terminal", folder, num_tasks=count, seed=seed, families=quickstart.FAMILIES, repeats=1)
    return {Spec.from_task(task).instruction: task for task in drillyard.load_tasks(folder)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--openai", action="store_true", help="run examples/agent.py itself")
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("drillyard").setLevel(logging.INFO)
    held_out = tasks(args.out_dir / "held-out", 60, 2 * args.seed + 1)
    training = [
        task for text, task in tasks(args.out_dir / "training", 60, 2 * args.seed).items() if text not in held_out
    ]
    (rows := args.out_dir / "lessons.jsonl").write_text("\n".join(map(json.dumps, lessons(Random(args.seed)))))
    report = drillyard.train_model(
        training,
        out_dir=args.out_dir / "run",
        model=quickstart.MODEL,
        eval_tasks={"path": str(args.out_dir / "held-out")},
        warm_start={"steps": 6, "run": str(rows)},
        limits={"max_turns": 1, "max_tokens": 56},
        sandbox=quickstart.SANDBOX,
        steps=args.steps,
        eval_every=args.steps,
        checkpoint_every=args.steps,
        seed=args.seed,
        **(OPENAI if args.openai else PLAIN),
    )
    print(json.dumps(report | {"trainer_cpu_s": round(time.process_time())}, indent=2))


if __name__ == "__main__":
    main()
