"""Show a run or a folder of runs in the browser, live while they go on. Two runs are shown side by side.

drillyard view runs/quickstart
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a job's --out-dir, or any folder that holds some")
    parser.add_argument("other", type=Path, nargs="?", metavar="OTHER_RUN", help="a run to compare it with")
    parser.add_argument("--port", type=int, default=8770, metavar="P", help="on 127.0.0.1; default 8770; 0 picks one")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write one self-contained HTML report instead")


def run(args: Namespace) -> int:
    import json

    from drillyard.view.study import Study

    def announce(key: str, value: str) -> None:
        print(json.dumps({key: value}) if args.json else value, flush=True)

    study = Study([path for path in (args.folder, args.other) if path])
    if args.out:
        from drillyard.view.report import write_report

        write_report(study, args.out)
        announce("out", str(args.out))
    else:
        from drillyard.view.server import serve

        serve(study, args.port, lambda url: announce("url", url))
    return 0
