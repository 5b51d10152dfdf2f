"""Writes a task's image in the other language: a Dockerfile as an Apptainer definition, and the reverse."""

import base64
import json
import posixpath
import re
import shlex
import stat
from collections.abc import Iterator

from drillyard.core.errors import TaskError
from drillyard.sandbox import builtin
from drillyard.sandbox.file import Copy, File
from drillyard.sandbox.image import DEFAULT_PATH, Image
from drillyard.sandbox.images import base_image
from drillyard.sandbox.images.definition import ENV_FOLDER
from drillyard.sandbox.images.recipe import CopyFrom, MakeFolder, Recipe, Run, Step
from drillyard.worlds.terminal import endless

_MAX_INLINE_BYTES = 32 << 10
_STAGE = "/.drillyard-files"
# Apptainer reads these as its own syntax even inside quotes, and a carriage return would not survive an editor.
_UNQUOTABLE = re.compile(r"(?mi)^\s*(%|bootstrap:)|\{\{|[\x00-\x08\x0b-\x1f\ufffd]")
_PAIR = r"""\w+=(?:"(?:[^"`$]|\$(?!\())*"|'[^']*'|[^\s"'`;(])*"""
_ASSIGNMENTS = re.compile(rf"\s*(?:export\s+)?((?:{_PAIR}(?:\s+|$))*)(?:#.*)?")
_OWNED = 'owned_folder() { [ -d "$1" ] || { owned_folder "$(dirname "$1")" "$2"; mkdir "$1"; chown "$2" "$1"; }; }\n'
_DEBIAN = f"debian:{builtin.SUITE}-slim"
_INSTALL_BASE = (
    f"apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {builtin.PACKAGES}"
    " && rm -f /usr/lib/python3*/EXTERNALLY-MANAGED"
)
BASE_DOCKERFILE = f"# docker build -t {base_image.NAME} - < base.Dockerfile\nFROM {_DEBIAN}\nRUN {_INSTALL_BASE}\n"


def definition_of(recipe: Recipe) -> dict[str, File]:
    """container.def, and the files beside it that were too large to write into it."""
    staged: dict[str, File] = {}
    post = "".join(_step(step, recipe, staged) for step in recipe.steps)
    text = f"{header_of(recipe.base)}mkdir -p {endless.HOME}\n{_OWNED * ('owned_folder ' in post)}{post}"
    if staged:
        text += f"rm -r {_STAGE}\n\n%files\nfiles {_STAGE}\n"
    if exports := [f"export {_setting(*pair)}\n" for pair in recipe.env.items() if pair != ("PATH", DEFAULT_PATH)]:
        text += f"\n%environment\n{''.join(exports)}"
    # An entry point is given `true` as the command to hand over to, so that it ends once it is ready.
    if start := (*recipe.entrypoint, "true") if recipe.entrypoint else recipe.start:
        text += f"\n%startscript\n{_run(Run('', start, {}, recipe.workdir, recipe.user))}"
    return {"container.def": File(text.encode())} | {f"files/{name}": file for name, file in staged.items()}


def header_of(base: str) -> str:
    """Up to the start of %post. Apptainer cannot fetch the built-in image, so that one is spelled out."""
    if not base_image.is_named(base):
        return f"Bootstrap: {'localimage' if base.endswith('.sif') else 'docker'}\nFrom: {base}\n\n%post\n"
    return f"Bootstrap: docker\nFrom: {_DEBIAN}\n\n%post\n{endless.BASE_BEGINS}{_INSTALL_BASE}\n{endless.BASE_ENDS}"


def _quote(text: str) -> str:
    if _UNQUOTABLE.search(text):
        return f'"$(echo {base64.b64encode(text.encode()).decode()} | base64 -d)"'
    return shlex.quote(text)


def _setting(name: str, value: str) -> str:
    """The recipe was read without its base, whose own PATH must stay."""
    parts = value.split(DEFAULT_PATH) if name == "PATH" else [value]
    return f"{name}=" + '"$PATH"'.join(map(_quote, parts))


def _step(step: Step, recipe: Recipe, staged: dict[str, File]) -> str:
    if isinstance(step, CopyFrom) and (archive := recipe.stages[step.stage].archive):
        staged[name := str(len(staged))] = archive
        unpack = f"cd {_quote(step.target)}; tar -xpf {_STAGE}/{name} --keep-directory-symlink\n"
        if step.owner:
            unpack += f"tar -tf {_STAGE}/{name} | xargs -d '\\n' chown -h {_owner(step.owner)} --\n"
        if step.mode is not None:
            unpack += f"tar -tf {_STAGE}/{name} | xargs -d '\\n' chmod {step.mode:o} --\n"
        return _folder(step.target, step.owner) + unpack
    if isinstance(step, CopyFrom) or (isinstance(step, Run) and any(mount.stage for mount in step.mounts)):
        raise TaskError(f"{step.origin}: a definition cannot take files from a stage or a URL. Use --format harbor.")
    if isinstance(step, MakeFolder):
        return _folder(step.argv[-1], step.owner)
    return _run(step) if isinstance(step, Run) else "".join(_copy(step, staged))


def _folder(path: str, owner: str | None) -> str:
    return f"owned_folder {_quote(path)} {_owner(owner)}\n" if owner else f"mkdir -p {_quote(path)}\n"


def _owner(owner: str) -> str:
    return _quote(owner if ":" in owner else f"{owner}:{owner if owner.isdecimal() else ''}")


def _run(step: Run) -> str:
    usual = Image(()).env
    words = [_setting(name, value) for name, value in step.env.items() if usual.get(name) != value]
    switch = ""
    if step.user:
        user, _, group = (shlex.quote(part) if part else "" for part in step.user.partition(":"))
        own = f'"$(id -g {user} 2>/dev/null || echo 0)"'
        home = f'HOME="$(getent passwd {user} | cut -d: -f6)"'
        switch = f"env {home} setpriv --reuid {user} --regid {group or own} --groups \"$(id -G {user} | tr ' ' ,)\" "
    return f"(cd {_quote(step.cwd)} && exec {switch}env {' '.join([*words, *map(_quote, step.argv)])})\n"


def _copy(step: Copy, staged: dict[str, File]) -> Iterator[str]:
    inline = sum(file.size + 200 for file in step.files.values()) <= _MAX_INLINE_BYTES
    for path, file in step.files.items():
        target, text = _quote(path), file.data.decode(errors="replace")
        yield _folder(posixpath.dirname(path), step.owner)
        if step.name:
            yield f't={target}; if [ -d "$t" ]; then t="$t"/{_quote(step.name)}; fi\n'
            target = '"$t"'
        if stat.S_ISLNK(file.mode):
            yield f"ln -sfn {_quote(text)} {target}\n"
            continue
        if stat.S_ISDIR(file.mode):
            yield f"mkdir -p {target}\n"
        elif not inline:
            staged[name := str(len(staged))] = File(file.data)
            yield f"cat {_STAGE}/{name} > {target}\n"
        elif _UNQUOTABLE.search(text):
            yield f"echo {base64.b64encode(file.data).decode()} | base64 -d > {target}\n"
        else:
            yield f"printf %s {shlex.quote(text)} > {target}\n"
        if step.owner:
            yield f"chown {_owner(step.owner)} {target}\n"
        yield f"chmod {stat.S_IMODE(file.mode):o} {target}\n"


def dockerfile_of(recipe: Recipe) -> dict[str, File]:
    """Turns the recipe of an Apptainer definition into a Dockerfile and the files that it copies."""
    base = base_image.NAME if base_image.is_named(recipe.base) else recipe.base
    if named := re.fullmatch(r".*/([a-z]+)_([\w.-]+)\.sif", base):  # as `apptainer pull` names its files
        base = f"{named[1]}:{named[2]}"
    if "://" in base or base.startswith((".", "/")):
        raise TaskError(f"A Dockerfile cannot start from {base}. Pass --base-image with an image to use instead.")
    lines, context, exports = [f"FROM {base}"], dict[str, File](), list[str]()
    for step in recipe.steps:
        if isinstance(step, Run):
            *shell, script = step.argv
            if re.search(r"(APPTAINER|SINGULARITY)_ENVIRONMENT", script):
                raise TaskError("A Dockerfile has no $APPTAINER_ENVIRONMENT. Set those variables under %environment.")
            lines += [f"ARG {name}={shlex.quote(value)}" for name, value in step.env.items()]
            lines += [f"SHELL {json.dumps(shell)}", f"RUN <<'END_OF_POST'\n{script.strip()}\nEND_OF_POST"]
            continue
        assert isinstance(step, Copy)
        for path, file in step.files.items():
            if stat.S_ISDIR(file.mode):
                lines.append(f"RUN {json.dumps(['mkdir', '-p', path], ensure_ascii=False)}")
                continue
            context[name := f"files/{len(context)}/{step.name or posixpath.basename(path)}"] = file
            lines.append(f"COPY {json.dumps([name, path], ensure_ascii=False)}")
            if path.startswith(ENV_FOLDER):
                exports += _assignments(file.data.decode(errors="replace"))
    lines += [f"ENV {assignment}" for assignment in exports]
    if recipe.start:
        lines.append("ENTRYPOINT " + json.dumps([*recipe.start[:-1], f'{recipe.start[-1]}\nexec "$@"', "-"]))
    return {"Dockerfile": File(("\n".join(lines) + "\n").encode()), **context}


def _assignments(script: str) -> Iterator[str]:
    """A command that sets no variable is left out, as it has no lasting effect in our sandbox either."""
    for line in script.splitlines():
        if match := _ASSIGNMENTS.fullmatch(line):
            yield from re.findall(_PAIR, match[1])
        elif re.search(r"=|(^|[;&|])\s*(\.|source|eval|export|unset|if|case)\s", line):
            raise TaskError(f"A Dockerfile cannot run {line.strip()[:80]!r} from %environment. Use plain assignments.")
