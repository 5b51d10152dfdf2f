"""Small problems in AgentBench's format, written for these tests."""

import json

INTEGERS = "import sys\nsys.exit(int(sys.argv[1]) != int(sys.argv[2]))\n"
COMPARE = [None, {"language": "python", "file": "check/integers.py"}]


def counting(count=3, example="ls ~/notes | wc -l"):
    return {
        "description": f"How many notes are in ~/notes? ({count + 100})",
        "create": {"local": "default", "init": f"mkdir ~/notes; cd ~/notes; touch $(seq {count})"},
        "evaluation": {"check": COMPARE, "example": {"code": example}},
    }


def write_data_set(root):
    files = {
        "data/1/notes.json": [counting(3), counting(4)],
        "data/4/Q1.json": counting(5) | {"labels": ["file"]},
        "data/7/more.json": [counting(3, "find ~/notes -type f | wc -l"), counting(7)],
        "data/6-backup.json": [counting(8)],
        "data/dev.json": [counting(9)],
        "train_0317/training.json": [counting(10)],
    }
    texts = {name: json.dumps(value, indent=1) for name, value in files.items()}
    texts |= {f"scripts/{name}/check/integers.py": INTEGERS for name in ("1", "4", "7", "dev")}
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def write_problems(folder, *problems):
    (folder / "check").mkdir(exist_ok=True)
    (folder / "check/integers.py").write_text(INTEGERS)
    (folder / "own.json").write_text(json.dumps(problems))
    return folder / "own.json"


def bash(code):
    return f"Think: look.\nAct: bash\n```bash\n{code}\n```"


def answer(value):
    return f"Think: so.\nAct: answer({value})"
